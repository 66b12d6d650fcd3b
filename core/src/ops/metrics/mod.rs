//! `--metrics`: metrics-server, which verifies the kubelets that it asks.

mod certificate;

use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

pub(super) use self::certificate::renew as certify_node;
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::kubernetes::objects::{NodeExt, object};
use crate::kubernetes::rollout::{self, Named};
use crate::kubernetes::{ApiClient, create_all, unless_overtaken};
use crate::model::Config;
use crate::node::NodeShell;
use crate::util::error::Context;
use crate::util::json::Json;
use crate::util::yaml;
use crate::{Error, ErrorKind, Result, Step};

const MANIFEST: &str = include_str!("metrics-server.yaml");
const NODE_METRICS: &str = "/apis/metrics.k8s.io/v1beta1/nodes";

/// It does nothing unless the config asks for metrics, and neither does [`certify`].
pub(super) async fn install(engine: &Engine, config: &Config) -> Result<()> {
    if !config.settings.metrics {
        return Ok(());
    }
    let install = async {
        let api = Cluster::named(engine, config.name()).await?.api().await?;
        certify(&api, engine, config).await?;
        create_all(&api, &yaml::parse_all(MANIFEST)?).await
    };
    engine.reporter().step(Step::Other("Installing metrics-server 📈".into()), install).await
}

/// The kubelets keep their certificates.
pub(super) async fn remove(api: &ApiClient) -> Result<()> {
    for json in yaml::parse_all(MANIFEST)?.iter().rev() {
        let (objects, name) = (api.collection_of(json).await?, json["metadata"]["name"].text());
        unless_overtaken(objects.delete(name, &DeleteParams::background()).await)?;
    }
    Ok(())
}

/// Gives every kubelet a certificate for the addresses that it has now.
pub(super) async fn certify(api: &ApiClient, engine: &Engine, config: &Config) -> Result<()> {
    let nodes = config.nodes.iter().filter(|_| config.settings.metrics);
    try_join_all(nodes.map(|node| certify_node(api, NodeShell::new(engine, &node.name))))
        .await
        .map(drop)
}

/// Waits until `kubectl top` shows every node that is Ready.
pub async fn await_metrics(cluster: &Cluster, limit: Duration) -> Result<()> {
    let (api, deadline) = (cluster.api().await?, Instant::now() + limit);
    let wait = async {
        for json in yaml::parse_all(MANIFEST)? {
            rollout::settle(&api, &[Named::of(&object(json)?)], deadline).await?;
        }
        timeout_at(deadline, await_every_node(&api)).await.map_err(|_| {
            Error::of(ErrorKind::TimedOut, "metrics-server does not report every node")
                .with_hint("see `kubectl logs -n kube-system deployment/metrics-server`")
        })?
    };
    cluster.reporter().step(Step::Other("Waiting for metrics ⏳".into()), wait).await
}

async fn await_every_node(api: &ApiClient) -> Result<()> {
    loop {
        let request = hyper::Request::get(NODE_METRICS).body(Vec::new()).context(NODE_METRICS)?;
        let (reported, nodes) =
            (api.kube().request::<Value>(request).await?, api.list::<Node>().await?);
        let is_reported = |node: &Node| {
            reported["items"].items().iter().any(|it| it["metadata"]["name"] == node.name_any())
        };
        if nodes.iter().filter(|node| node.is_ready()).all(is_reported) {
            return Ok(());
        }
        sleep(Duration::from_millis(500)).await;
    }
}
