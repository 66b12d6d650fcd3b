//! The fake's API server and etcd, behind real TLS and HTTP.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Fake;
use super::world::{REPORTED, World};
use crate::util::json::Json;

/// One certificate serves every party.
static IDENTITY: LazyLock<rcgen::CertifiedKey<rcgen::KeyPair>> = LazyLock::new(|| {
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let names = rcgen::CertificateParams::new(["kubernetes".into(), "localhost".into()]).unwrap();
    rcgen::CertifiedKey { cert: names.self_signed(&signing_key).unwrap(), signing_key }
});

pub(super) fn pem(is_key: bool) -> String {
    if is_key { IDENTITY.signing_key.serialize_pem() } else { IDENTITY.cert.pem() }
}

pub(super) fn kubeconfig(endpoint: &str) -> String {
    let [certificate, key] = [false, true].map(|is_key| BASE64_STANDARD.encode(pem(is_key)));
    let cluster = json!({ "server": format!("https://{endpoint}"), "certificate-authority-data": certificate });
    json!({
        "clusters": [{ "name": "a", "cluster": cluster }],
        "users": [{ "name": "a", "user": { "client-certificate-data": certificate, "client-key-data": key } }],
        "contexts": [{ "name": "a", "context": {} }],
    })
    .to_string()
}

/// Serves one connection to a port of a node, once that listens.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub(super) async fn serve(
    fake: &Fake,
    node: &str,
    port: &str,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let is_api = port == "6443";
    let program = if is_api { "kube-apiserver" } else { "etcd" };
    if !fake.until(node, |world| world.containers[node].programs.contains_key(program)).await {
        return;
    }
    let key = PrivatePkcs8KeyDer::from(IDENTITY.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![IDENTITY.cert.der().clone()], key.into());
    let Ok(stream) = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap())).accept(stream).await
    else {
        return;
    };
    let service =
        hyper::service::service_fn(|request| respond(fake.clone(), node.into(), is_api, request));
    let _ = match is_api {
        true => {
            http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await
        }
        false => http1::Builder::new().serve_connection(TokioIo::new(stream), service).await,
    };
}

async fn respond(
    fake: Fake,
    node: String,
    is_api: bool,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await.unwrap_or_default().to_bytes())
        .unwrap_or_default();
    let (method, path, query) =
        (head.method.as_str(), head.uri.path(), head.uri.query().unwrap_or_default());
    let answer = async {
        let world = &mut *fake.world();
        match is_api {
            true if world.serves_api(&node) => kubernetes(world, method, path, query, body),
            true => Err(503),
            false => etcd(world, path, &body),
        }
    };
    let (code, reply) = match fake
        .call(format!("{method} {path}"), answer)
        .await
        .unwrap_or(Err(400))
    {
        Ok(reply) => (200, reply),
        Err(code) => {
            let reason = if code == 404 { "NotFound" } else { "" };
            (
                code,
                json!({ "status": "Failure", "code": code, "reason": reason, "message": format!("error {code}") }),
            )
        }
    };
    let text = if reply.is_null() { String::new() } else { format!("{reply}\n") };
    Ok(Response::builder().status(code).body(text.into()).unwrap())
}

fn kubernetes(
    world: &mut World,
    method: &str,
    path: &str,
    query: &str,
    body: Value,
) -> Result<Value, u16> {
    let objects = &mut world.objects;
    let (parent, last) = path.rsplit_once('/').unwrap();
    match (method, last) {
        ("GET", "readyz") => Ok(Value::Null),
        ("GET", _) if parent == "/api/v1/namespaces" => {
            Ok(json!({ "metadata": { "creationTimestamp": REPORTED } }))
        }
        ("GET", "v1") => {
            let class = json!({ "name": "storageclasses", "singularName": "", "kind": "StorageClass", "namespaced": false, "verbs": [] });
            Ok(json!({ "groupVersion": "storage.k8s.io/v1", "resources": [class] }))
        }
        ("GET", _) if last.ends_with('s') && last != "coredns" => {
            let selector = query.split("%3D").nth(1).map(|rest| rest.split('&').next().unwrap());
            let mut listed = objects
                .iter()
                .filter(|(own, _)| own.rsplit('/').nth(1) == Some(last))
                .map(|(_, it)| it)
                .filter(|it| {
                    selector.is_none_or(|name| {
                        it["metadata"]["name"] == name || it["spec"]["nodeName"] == name
                    })
                });
            // A watch ends after its first event, and is begun again.
            Ok(match query.contains("watch=true") {
                true => listed
                    .next()
                    .map_or(Value::Null, |object| json!({ "type": "ADDED", "object": object })),
                false => json!({ "metadata": {}, "items": Vec::from_iter(listed) }),
            })
        }
        ("GET", _) => objects.get(path).cloned().ok_or(404),
        ("POST", "eviction") => objects.remove(parent).map(|_| json!({})).ok_or(404),
        ("POST", _) => {
            let path = format!("{path}/{}", body["metadata"]["name"].text());
            if objects.contains_key(&path) {
                return Err(409);
            }
            Ok(objects.entry(path).or_insert(body).clone())
        }
        ("PATCH", _) => {
            let object =
                objects.get_mut(if last == "status" { parent } else { path }).ok_or(404_u16)?;
            json_patch::merge(object, &body);
            Ok(object.clone())
        }
        ("DELETE", _) => objects.remove(path).ok_or(404),
        _ => panic!("the fake knows no {method} {path}"),
    }
}

fn etcd(world: &mut World, path: &str, body: &Value) -> Result<Value, u16> {
    let id =
        |address: &std::net::IpAddr| address.to_string().rsplit('.').next().unwrap().to_owned();
    match path {
        "/members" => Ok(Value::from_iter(world.etcd.iter().map(|(name, address)| {
            json!({ "id": id(address).parse::<u64>().unwrap(), "name": name, "peerURLs": [format!("https://{address}:2380")] })
        }))),
        _ if !world.has_quorum() => Err(503),
        "/v3/cluster/member/remove" => {
            world.etcd.retain(|(_, address)| body["ID"] != id(address));
            Ok(json!({}))
        }
        "/v3/cluster/member/update" => {
            let member = world.etcd.iter_mut().find(|(_, address)| body["ID"] == id(address));
            let host = body["peerURLs"][0].text().trim_start_matches("https://");
            member.unwrap().1 = host.trim_end_matches(":2380").parse().unwrap();
            Ok(json!({}))
        }
        "/v3/kv/deleterange" => Ok(json!({})),
        "/v3/maintenance/hashkv" => Ok(json!({ "header": { "revision": "7" }, "hash": 1 })),
        _ => panic!("the fake knows no {path}"),
    }
}
