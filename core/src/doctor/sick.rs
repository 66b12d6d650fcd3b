//! Checks of a cluster that exists, from the outside in.

use std::time::Duration;

use futures_util::future::join_all;
use rekind_plugin_api::message::Location;
use serde_json::Value;
use tokio::net::TcpStream;

use super::{Finding, symptoms};
use crate::api::ready_condition;
use crate::cluster::{ADMIN_CONF, published_api};
use crate::engine::last_lines;
use crate::node::{Running, plain};
use crate::{Cluster, Node, NodeRole, Result};

/// More faults than this are only counted.
const LISTED: usize = 5;

pub(super) async fn examine(cluster: &Cluster) -> Vec<Finding> {
    let (containers, services, endpoint, objects) =
        tokio::join!(containers(cluster), services(cluster), endpoint(cluster), objects(cluster));
    let mut findings = vec![
        containers.named("containers"),
        services.named("services"),
        endpoint.named("endpoint"),
    ];
    match objects {
        Some(Ok(objects)) => findings.extend([
            Finding::ok("the API server answers").named("api"),
            nodes(&objects).named("nodes"),
            pods(&objects).named("pods"),
        ]),
        Some(Err(error)) => {
            findings.push(explained(Finding::from_error(&error), cluster).named("api"))
        }
        None => findings.push(Finding::unknown("no control plane is running").named("api")),
    }
    findings
}

/// Adds the remedy of a known symptom, or else the way to the whole logs.
fn explained(finding: Finding, cluster: &Cluster) -> Finding {
    let logs = format!("read the logs: `rekind export logs --name {}`", cluster.name());
    let remedy = symptoms::remedy(&finding.finding).map_or(logs, Into::into);
    finding.remedy(remedy)
}

fn list(faults: &[String]) -> String {
    let more = faults.len().saturating_sub(LISTED);
    let rest = (more > 0).then(|| format!("and {more} more"));
    faults.iter().take(LISTED).cloned().chain(rest).collect::<Vec<_>>().join("\n")
}

async fn containers(cluster: &Cluster) -> Finding {
    let stopped = cluster.nodes().iter().filter(|node| !node.is_running());
    let faults = join_all(stopped.map(async |node| {
        let log = plain(&cluster.engine().log(node.name()).await.unwrap_or_default());
        let telling = last_lines(&log, 20).lines().rfind(|line| symptoms::remedy(line).is_some());
        format!(
            "{} is not running{}",
            node.name(),
            telling.map(|it| format!(": {it}")).unwrap_or_default()
        )
    }))
    .await;
    if faults.is_empty() {
        return Finding::ok(format!("all {} are running", cluster.nodes().len()));
    }
    let start = format!("run `rekind start cluster --name {}`", cluster.name());
    let finding = list(&faults);
    let remedy =
        symptoms::remedy(&finding).map_or(start.clone(), |first| format!("{first}; then {start}"));
    Finding::fatal(finding).so("what ran there is down").remedy(remedy)
}

async fn services(cluster: &Cluster) -> Finding {
    let running: Vec<_> = cluster.kubernetes_nodes().filter(|node| node.is_running()).collect();
    if running.is_empty() {
        return Finding::unknown("no node is running");
    }
    let complaints = join_all(running.into_iter().map(async |node: &Node| {
        let lines = Running::new(cluster.engine(), node.name()).complaints().await;
        let lines = lines.unwrap_or_else(|error| vec![error.to_string()]);
        lines.into_iter().map(|line| format!("{}: {line}", node.name())).collect::<Vec<_>>()
    }));
    let faults = complaints.await.concat();
    if faults.is_empty() {
        return Finding::ok("containerd, the kubelets and the control plane's components run");
    }
    explained(Finding::fatal(list(&faults)).so("the node cannot do its work"), cluster)
}

async fn endpoint(cluster: &Cluster) -> Finding {
    let engine = cluster.engine();
    if !engine.info().await.is_ok_and(|info| info.location != Location::Remote) {
        return Finding::unknown("the API's port is on another machine");
    }
    let Some(node) = cluster.endpoint().filter(|node| node.is_running()) else {
        return Finding::unknown("the container that publishes the API is not running");
    };
    let address = match published_api(engine, node).await {
        Ok(address) => address,
        Err(error) => return Finding::from_error(&error),
    };
    match tokio::time::timeout(Duration::from_secs(5), TcpStream::connect(address)).await {
        Ok(Ok(_)) => Finding::ok(format!("{address} takes connections")),
        _ => Finding::fatal(format!("{address} takes no connections"))
            .so("kubectl cannot reach the cluster")
            .remedy(format!(
                "run `rekind stop cluster --name {0} && rekind start cluster --name {0}`",
                cluster.name()
            )),
    }
}

async fn objects(cluster: &Cluster) -> Option<Result<Vec<Value>>> {
    let node = cluster.nodes_with(NodeRole::ControlPlane).find(|node| node.is_running())?;
    let get = "get nodes,pods,events --all-namespaces --output json --request-timeout 15s";
    let words = ["kubectl", "--kubeconfig", ADMIN_CONF].into_iter().chain(get.split(' '));
    let listed = cluster.engine().command(node.name(), words).run().await;
    Some(listed.map(|json| {
        let mut list: Value = serde_json::from_slice(&json).unwrap_or_default();
        list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
    }))
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn nodes(objects: &[Value]) -> Finding {
    let unready = of_kind(objects, "Node").filter(|node| ready_condition(node)["status"] != "True");
    let describe = |node: &Value| {
        format!(
            "{} is not Ready: {}",
            text(&node["metadata"]["name"]),
            text(&ready_condition(node)["message"])
        )
    };
    let faults: Vec<_> = unready.map(describe).collect();
    if faults.is_empty() {
        return Finding::ok("all are Ready");
    }
    let finding = list(&faults);
    let remedy = match finding.contains("cni plugin not initialized") {
        true => "install a pod network, or make the cluster without disableDefaultCNI",
        false => symptoms::remedy(&finding).unwrap_or("see `kubectl describe nodes`"),
    };
    Finding::warning(finding).so("no pod is scheduled there").remedy(remedy)
}

fn pods(objects: &[Value]) -> Finding {
    let stuck = of_kind(objects, "Pod").filter(|pod| {
        pod["status"]["phase"] != "Succeeded" && ready_condition(pod)["status"] != "True"
    });
    let describe = |pod: &Value| {
        let about = |event: &&Value| {
            event["type"] == "Warning" && event["involvedObject"]["uid"] == pod["metadata"]["uid"]
        };
        // The longest has the cause. The others say that the kubelet backs off.
        let warning = of_kind(objects, "Event")
            .filter(about)
            .map(|event| text(&event["message"]))
            .max_by_key(|it| it.len());
        let (namespace, name) =
            (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        format!(
            "{namespace}/{name} is not ready: {}",
            warning.unwrap_or(text(&pod["status"]["phase"]))
        )
    };
    let faults: Vec<_> = stuck.map(describe).collect();
    if faults.is_empty() {
        return Finding::ok("all are ready");
    }
    let remedy = symptoms::remedy(&faults.concat()).unwrap_or("see `kubectl describe pod`");
    Finding::warning(list(&faults)).so("they do not serve").remedy(remedy)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stuck_pod_is_explained_by_its_most_telling_warning() {
        let warning = |uid, message| json!({ "kind": "Event", "type": "Warning", "involvedObject": { "uid": uid }, "message": message });
        let finding = pods(&[
            json!({ "kind": "Pod", "metadata": { "namespace": "a", "name": "web", "uid": "1" } }),
            json!({ "kind": "Pod", "metadata": { "uid": "2" }, "status": { "phase": "Succeeded" } }),
            warning("1", "x509: certificate signed by unknown authority"),
            warning("1", "Error: ImagePullBackOff"),
            warning("2", "the engine's disk has said for a long time now: no space left on device"),
            json!("nonsense"),
        ]);
        assert_eq!(
            finding.finding,
            "a/web is not ready: x509: certificate signed by unknown authority"
        );
        assert!(finding.remedy.unwrap().contains("--ca-certificate"));
    }
}
