//! Faults in the middle of a load, on an engine whose nodes behave as they are named.

use std::sync::{Arc, Mutex};

use rekind_plugin_api::message::{
    Container, Containers, Empty, Exec, Exit, Filter, Image, Named, State,
};
use rekind_plugin_api::{Call, Provider, async_trait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Loader;
use super::archive::samples::Sample;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::model::labels;
use crate::{Reporter, Result};

const CONFIG_DUMP: &str =
    "version = 4\n[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'native'";
/// More than the queue and the pipe of a node can hold.
const LAYER_BYTES: usize = 12 * 1024 * 1024;

#[derive(Default)]
struct Fake {
    nodes: &'static [&'static str],
    save_fails_at_the_end: bool,
    /// The nodes that were sent a table of contents.
    named: Mutex<Vec<String>>,
}

#[async_trait]
impl Provider for Fake {
    async fn list_containers(&self, _: Filter, _: Call) -> rekind_plugin_api::Result<Containers> {
        let labels = [(labels::CLUSTER, "dev"), (labels::ROLE, labels::WORKER)];
        let containers = self.nodes.iter().map(|name| Container {
            volatile: None,
            name: (*name).into(),
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            state: if *name == "stopped" { State::Stopped } else { State::Running },
        });
        Ok(Containers { containers: containers.collect() })
    }

    async fn inspect_image(&self, _: Named, _: Call) -> rekind_plugin_api::Result<Image> {
        Ok(Image { id: "sha256:1234".into(), ..Image::default() })
    }

    async fn save_image(&self, _: Named, mut call: Call) -> rekind_plugin_api::Result<Empty> {
        let archive = Sample::docker(&[], vec![0; LAYER_BYTES]).bytes();
        call.take_output()?.into_async()?.write_all(&archive).await?;
        if self.save_fails_at_the_end {
            return Err(rekind_plugin_api::Error::other("a layer is corrupt"));
        }
        Ok(Empty {})
    }

    async fn exec(&self, exec: Exec, mut call: Call) -> rekind_plugin_api::Result<Exit> {
        if exec.command[0] == "containerd" {
            call.take_output()?.into_async()?.write_all(CONFIG_DUMP.as_bytes()).await?;
        } else if exec.command.contains(&"import".into()) {
            if exec.container.starts_with("full") {
                return Ok(Exit { code: 1 });
            }
            let mut archive = Vec::new();
            call.take_input()?.into_async()?.read_to_end(&mut archive).await?;
            if String::from_utf8_lossy(&archive).contains("docker.io/library/web:1") {
                self.named.lock().unwrap().push(exec.container);
            }
        }
        Ok(Exit { code: 0 })
    }
}

/// The error, if any, and the nodes that got the image.
async fn load(fake: Fake, only: &[String]) -> (Option<String>, Vec<String>) {
    let fake = Arc::new(fake);
    let engine = Engine::new("fake", &[], fake.clone(), Reporter::default());
    let cluster = crate::cluster::Cluster::find(&engine, "dev").await.unwrap().unwrap();
    let providers = Providers::new(Reporter::default());
    let outcome: Result<_> =
        async { Loader::new(&cluster, only)?.images(&["web:1".into()], &providers).await }.await;
    let named = fake.named.lock().unwrap().clone();
    (outcome.err().map(|error| error.to_string()), named)
}

#[tokio::test]
async fn nodes_that_fail_do_not_stop_the_others() {
    let (error, named) =
        load(Fake { nodes: &["full", "good", "stopped"], ..Fake::default() }, &[]).await;
    let expected = "[failed to load image into node \"stopped\": it is not running, \
        failed to load image into node \"full\": ctr images import in full failed with status 1]";
    assert_eq!(error.unwrap(), expected);
    assert_eq!(named, ["good"]);
}

#[tokio::test]
async fn when_every_node_fails_the_source_is_not_blamed() {
    let (error, _) = load(Fake { nodes: &["full1", "full2"], ..Fake::default() }, &[]).await;
    let error = error.unwrap();
    assert!(
        error.contains("full1") && error.contains("full2") && !error.contains("save"),
        "{error}"
    );
}

#[tokio::test]
async fn a_save_that_fails_names_no_image_even_if_it_looked_whole() {
    let fake = Fake { nodes: &["good"], save_fails_at_the_end: true, ..Fake::default() };
    let expected = "failed to load web:1: fake cannot save it: a layer is corrupt";
    assert_eq!(load(fake, &[]).await, (Some(expected.into()), Vec::new()));
}

#[tokio::test]
async fn only_the_nodes_that_were_named_are_loaded() {
    let fake = || Fake { nodes: &["first", "second"], ..Fake::default() };
    assert_eq!(load(fake(), &["second".into()]).await, (None, vec!["second".into()]));
    let refused = (Some(r#"unknown node: "third""#.into()), Vec::new());
    assert_eq!(load(fake(), &["second".into(), "third".into()]).await, refused);
}
