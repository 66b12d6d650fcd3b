//! The registry, in front of an engine that has one image.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use http_body_util::BodyExt;
use hyper::{Method, Uri};
use proptest::proptest;
use rekind_plugin_api::message::{Empty, Image, Named};
use rekind_plugin_api::{Call, ErrorKind, Provider};
use rekind_tests::fuzz::seeded;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::api::{Wanted, respond};
use super::exports::Exports;
use crate::Reporter;
use crate::engine::Engine;
use crate::ops::load::archive::samples::Sample;
use crate::util::digest::sha256;
use crate::util::json::Json;

const TAG: &str = "/v2/library/web/manifests/dev?ns=docker.io";

/// `localhost/web:dev`, which it finds under any name.
#[derive(Default)]
struct Builder {
    top_layer: Mutex<&'static str>,
    saves: Mutex<usize>,
}

#[async_trait]
impl Provider for Builder {
    async fn inspect_image(&self, _: Named, _: Call) -> rekind_plugin_api::Result<Image> {
        let id = self.top_layer.lock().unwrap().to_string();
        Ok(Image { id, names: vec!["localhost/web:dev".into()], ..Image::default() })
    }

    async fn save_image(&self, _: Named, mut call: Call) -> rekind_plugin_api::Result<Empty> {
        let (mut sample, top) = (Sample::default(), *self.top_layer.lock().unwrap());
        if top == "broken" {
            return Err(rekind_plugin_api::Error::new(ErrorKind::Other, "no space"));
        }
        let (layers, config) =
            (["base", top].map(|it| sample.blob(it)), sample.blob(json!({ "top": top })));
        let manifest = sample.blob(json!({ "config": config, "layers": layers }));
        sample.oci_table(json!([manifest]));
        *self.saves.lock().unwrap() += 1;
        call.take_output()?.into_async()?.write_all(&sample.bytes()).await?;
        Ok(Empty {})
    }
}

struct Registry(Arc<Builder>, Arc<Exports>);

impl Registry {
    fn new() -> Self {
        let builder = Arc::new(Builder::default());
        let engine = Engine::new("builder", &[], builder.clone(), Reporter::default());
        Self(builder, Arc::new(Exports::new(&engine)))
    }

    fn build(&self, top: &'static str) {
        *self.0.top_layer.lock().unwrap() = top;
    }

    fn saves(&self) -> usize {
        *self.0.saves.lock().unwrap()
    }

    async fn ask(&self, method: Method, path: &str) -> (u16, String) {
        let response = respond(&method, &path.parse().unwrap(), self.1.clone()).await;
        let (status, digest) =
            (response.status().as_u16(), response.headers().get("docker-content-digest").cloned());
        let body = response.into_body().collect().await.unwrap().to_bytes();
        assert!(digest.is_none_or(|it| it == format!("sha256:{}", sha256(&body))));
        (status, String::from_utf8(body.into()).unwrap())
    }

    /// The contents of the image's layers.
    async fn pull(&self) -> Vec<String> {
        let manifest: Value = serde_json::from_str(&self.ask(Method::GET, TAG).await.1).unwrap();
        let mut layers = Vec::new();
        for layer in manifest["layers"].items() {
            layers.push(
                self.ask(Method::GET, &format!("/v2/web/blobs/{}", layer["digest"].text())).await.1,
            );
        }
        layers
    }
}

#[tokio::test]
async fn each_build_is_saved_once_and_again_for_a_layer_that_is_no_longer_kept() {
    let registry = Registry::new();
    for (saves, top) in [(1, "one"), (2, "two")] {
        registry.build(top);
        let (first, second) = tokio::join!(registry.pull(), registry.pull());
        assert_eq!((&first, registry.saves()), (&second, saves));
        assert_eq!(first, ["base", top]);
    }
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(600)).await;
    tokio::time::resume();
    assert_eq!((registry.ask(Method::HEAD, TAG).await.0, registry.saves()), (200, 2));
    assert_eq!(registry.pull().await, ["base", "two"]);
    assert_eq!(registry.saves(), 3);
}

#[tokio::test]
async fn nothing_else_is_found_or_taken_and_a_failure_is_no_absence() {
    let registry = Registry::new();
    let unasked = format!("/v2/web/blobs/sha256:{}", sha256("base"));
    for path in
        [&TAG.replace("docker.io", "quay.io"), &TAG.replace("dev", "1"), &unasked, "/v2/_catalog"]
    {
        assert_eq!(registry.ask(Method::GET, path).await.0, 404, "{path}");
    }
    assert_eq!(registry.ask(Method::PUT, TAG).await.0, 405);
    registry.build("broken");
    assert_eq!(registry.ask(Method::GET, TAG).await.0, 500);
}

#[test]
fn a_registrys_port_is_part_of_the_name() {
    let wanted = Wanted::of(&Uri::from_static("/v2/a/manifests/b/manifests/1?ns=localhost%3A5001"));
    assert_eq!(wanted, Some(Wanted::Tag("localhost:5001/a/manifests/b:1".parse().unwrap())));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_request_names_a_tagged_image_and_never_a_flag(path in "/v2(/(a|-a|library|@|:|)){1,2}/manifests/(1|-a|a@b|)[?]ns=(docker[.]io|a[.]io|-a|%2F|)") {
        if let Some(Wanted::Tag(name)) = path.parse().ok().and_then(|uri| Wanted::of(&uri)) {
            assert!(name.tag().is_some() && !super::super::names::shortest(&name).starts_with('-'));
        }
    }
}
