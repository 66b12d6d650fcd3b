//! Repairs of etcd's membership.

use serde_json::Value;

use crate::cluster::observe::Observed;
use crate::kubernetes::etcd::{EtcdClient, EtcdMember, FORCE_NEW_CLUSTER};
use crate::model::paths::ETCD_MANIFEST;
use crate::util::json::Json;
use crate::util::yaml;
use crate::{Error, Result};

async fn client(observed: &Observed, node: &str) -> Result<EtcdClient> {
    let client = EtcdClient::of(observed.cluster.engine(), node, observed.status_of(node)?).await?;
    client.ok_or_else(|| Error::new(format!("{node} has no etcd")))
}

/// Waits until a control plane's member runs, with or without a quorum.
pub(super) async fn await_member(observed: &Observed, node: &str) -> Result<()> {
    let wait = async {
        observed.cluster.shell(node).resume(observed.status_of(node)?).await?;
        client(observed, node).await?.await_members(|_| true).await.map(drop)
    };
    match wait.await {
        Err(error) => Err(super::revive::explain(observed, node, error).await),
        answered => answered,
    }
}

/// With an external etcd there is nothing to remove.
pub(super) async fn remove_members(
    observed: &Observed,
    is_meant: impl Fn(&EtcdMember) -> bool,
) -> Result<()> {
    let with_etcd = observed.control_planes().filter(|(_, status)| status.has(ETCD_MANIFEST));
    let Some((node, _)) = with_etcd.min_by_key(|(_, status)| status.process_id("etcd").is_none())
    else {
        return Ok(());
    };
    let removed = client(observed, node).await?.remove_members(is_meant).await;
    removed.map_err(|error| {
        error.with_hint(format!("see `rekind doctor --name {}`", observed.cluster.name()))
    })
}

/// Has the last member carry on alone. The next round takes the flag away again.
pub(super) async fn force_new_cluster(observed: &Observed, node: &str) -> Result<()> {
    restart_with(observed, node, Some(format!("--{FORCE_NEW_CLUSTER}"))).await?;
    client(observed, node).await?.await_members(|members| members.len() == 1).await.map(drop)
}

pub(super) async fn unforce(observed: &Observed, node: &str) -> Result<()> {
    // If the forced start is still to come, it must be seen through.
    await_member(observed, node).await?;
    restart_with(observed, node, None).await
}

async fn restart_with(observed: &Observed, node: &str, flag: Option<String>) -> Result<()> {
    let (shell, status) = (observed.cluster.shell(node), observed.status_of(node)?);
    let mut pod = yaml::parse(status.text(ETCD_MANIFEST))?;
    if let Some(command) =
        pod.pointer_mut("/spec/containers/0/command").and_then(Value::as_array_mut)
    {
        command.retain(|word| !word.text().contains(FORCE_NEW_CLUSTER));
        command.extend(flag.map(Value::from));
    }
    shell.resume(status).await?;
    shell.replace_static_pod("etcd", yaml::to_string(&pod)?).await
}
