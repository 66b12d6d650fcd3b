//! Checks of a cluster that exists, from the outside in.

use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::ResourceExt;
use rekind_plugin_api::message::Location;
use tokio::net::TcpStream;

use super::{Finding, failures};
use crate::cluster::compare::{Difference, Impact, Repair, Stage, compare};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, access};
use crate::kubernetes::objects::{NodeExt, PodExt, qualified_name};
use crate::node::health;
use crate::util::symptoms;
use crate::util::text::{last_lines, plain};

/// More faults than this are only counted.
const LISTED: usize = 5;
const DOWN_ON_REQUEST: &str = "the control plane is down on request";

pub(super) async fn examine(cluster: &Cluster) -> Vec<Finding> {
    let observed = match observe(cluster, Depth::Api).await {
        Ok(observed) => observed,
        Err(error) => return vec![Finding::from_error(&error).named("containers")],
    };
    let mut differences = compare(&observed);
    differences.retain(|it| !failures::explain(&observed, it));
    let of = |stages: &[Stage]| {
        Vec::from_iter(differences.iter().filter(|it| stages.contains(&it.stage)).cloned())
    };
    let (containers, services, endpoint, objects) = tokio::join!(
        containers(&observed, of(&[Stage::Replacement, Stage::Containers])),
        services(&observed, of(&[Stage::Kubelets])),
        endpoint(cluster),
        objects(&observed),
    );
    // Without the API and the record, only a fault is certain.
    let judged = |stages, agreement: &str| match (
        unrepaired(cluster, &of(stages)),
        &observed.api,
        &observed.recorded,
    ) {
        (Some(finding), ..) => finding,
        (None, Err(error), _) | (None, _, Err(error)) => Finding::unknown(error.to_string()),
        _ => Finding::ok(agreement),
    };
    let mut findings = vec![
        containers.named("containers"),
        services.named("services"),
        endpoint.named("endpoint"),
        judged(
            &[Stage::Etcd, Stage::Members],
            "the containers, the Nodes and etcd's members agree",
        )
        .named("members"),
        judged(
            &[Stage::Links, Stage::Endpoint, Stage::Network],
            "the nodes have routes to each other, and ports forward",
        )
        .named("network"),
    ];
    findings.extend(objects);
    findings.extend(failures::finding(&observed).map(|it| it.named("failures")));
    findings.extend(unrepaired(cluster, &of(&[Stage::Update])).map(|it| it.named("update")));
    for daemon in
        cluster.daemons(observed.recorded.as_ref().ok()).into_iter().filter(|it| !it.is_serving())
    {
        let finding = Finding::warning(format!("the {} is not running", daemon.title));
        findings.push(finding.so(daemon.absence).remedy(cluster.start_hint()).named(daemon.verb));
    }
    findings
}

/// The differences as one finding, unless there are none.
fn unrepaired(cluster: &Cluster, differences: &[Difference]) -> Option<Finding> {
    differences.first()?;
    let descriptions = Vec::from_iter(differences.iter().map(|it| it.description.clone()));
    let is_outage = differences.iter().any(|it| it.impact != Impact::Latent);
    let manual = differences.iter().find_map(|it| it.refusal()?.hint().map(String::from));
    Some(
        Finding::fault(is_outage, list(&descriptions))
            .remedy(manual.unwrap_or(cluster.start_hint())),
    )
}

/// Adds the remedy of a known symptom, or else the way to the whole logs.
fn explained(finding: Finding, cluster: &Cluster) -> Finding {
    let logs = format!(
        "{}; if that does not help, read the logs: `rekind export logs --name {}`",
        cluster.start_hint(),
        cluster.name()
    );
    let remedy = symptoms::remedy(&finding.finding).map_or(logs, Into::into);
    finding.remedy(remedy)
}

fn list(faults: &[String]) -> String {
    let more = faults.len().saturating_sub(LISTED);
    let rest = (more > 0).then(|| format!("and {more} more"));
    faults.iter().take(LISTED).cloned().chain(rest).collect::<Vec<_>>().join("\n")
}

async fn containers(observed: &Observed, mut differences: Vec<Difference>) -> Finding {
    let cluster = &observed.cluster;
    for stopped in differences.iter_mut().filter(|it| matches!(it.repair, Repair::Start)) {
        let log = plain(&cluster.engine().log(&stopped.container).await.unwrap_or_default());
        if let Some(line) =
            last_lines(&log, 20).lines().rfind(|line| symptoms::remedy(line).is_some())
        {
            stopped.description += &format!(": {line}");
        }
    }
    let Some(finding) = unrepaired(cluster, &differences) else {
        let (all, running) =
            (cluster.nodes(), cluster.nodes().iter().filter(|it| it.is_running()).count());
        let which = if running == all.len() { "all" } else { "the other" };
        return Finding::ok(format!("{which} {} are running", running + observed.helpers.len()));
    };
    let first =
        symptoms::remedy(&finding.finding).map(|it| format!("{it}; then ")).unwrap_or_default();
    let remedy = first + finding.remedy.as_deref().unwrap_or_default();
    finding.so("what ran there is down").remedy(remedy)
}

async fn services(observed: &Observed, differences: Vec<Difference>) -> Finding {
    let cluster = &observed.cluster;
    if failures::keep_api_down(observed) {
        return Finding::unknown(DOWN_ON_REQUEST);
    }
    let untouched = observed.running_members().filter(|(node, _)| !observed.fails_on_request(node));
    let complaints = join_all(untouched.map(async |(node, _)| {
        let lines = match cluster.shell(node).status_with_logs().await {
            Ok(status) => health::complaints(&status).into_iter().map(|(_, line)| line).collect(),
            Err(error) => vec![error.to_string()],
        };
        Vec::from_iter(lines.into_iter().map(|line| format!("{node}: {line}")))
    }));
    let faults = complaints.await.concat();
    if observed.running_members().next().is_none() {
        return Finding::unknown("no node is running");
    }
    if faults.is_empty() {
        let fine =
            || Finding::ok("containerd, the kubelets and the control plane's components run");
        return unrepaired(cluster, &differences).unwrap_or_else(fine);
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
    let address = match access::published_api(engine, node).await {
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

/// The findings about the API, and about the Nodes and the pods in it.
async fn objects(observed: &Observed) -> Vec<Finding> {
    if observed.control_planes().next().is_none() {
        return vec![Finding::unknown("no control plane is running").named("api")];
    }
    if failures::keep_api_down(observed) {
        return vec![Finding::unknown(DOWN_ON_REQUEST).named("api")];
    }
    let failing = observed.nodes.iter().filter(|it| observed.fails_on_request(it.name()));
    let failing = Vec::from_iter(
        failing.filter_map(|it| observed.registration(it.name())).map(Node::name_any),
    );
    let listed = async {
        let api = observed.api()?;
        let (mut all_pods, events): (Vec<Pod>, _) =
            tokio::try_join!(api.client.list(), api.client.list())?;
        all_pods.retain(|pod| failing.iter().all(|it| pod.node_name() != Some(it)));
        Ok(vec![
            Finding::ok("the API server answers").named("api"),
            nodes(&api.nodes, &failing).named("nodes"),
            pods(&all_pods, &events).named("pods"),
        ])
    };
    listed.await.unwrap_or_else(|error| {
        vec![explained(Finding::from_error(&error), &observed.cluster).named("api")]
    })
}

/// Those that are `failing` on request are left out.
fn nodes(nodes: &[Node], failing: &[String]) -> Finding {
    let describe =
        |node: &Node| format!("{} is not Ready: {}", node.name_any(), node.ready_message());
    let faults: Vec<_> = nodes
        .iter()
        .filter(|it| !it.is_ready() && !failing.contains(&it.name_any()))
        .map(describe)
        .collect();
    if faults.is_empty() {
        return Finding::ok(if failing.is_empty() {
            "all are Ready"
        } else {
            "the others are Ready"
        });
    }
    let finding = list(&faults);
    let remedy = match finding.contains("cni plugin not initialized") {
        true => "install a pod network, or make the cluster without disableDefaultCNI",
        false => symptoms::remedy(&finding).unwrap_or("see `kubectl describe nodes`"),
    };
    Finding::warning(finding).so("no pod is scheduled there").remedy(remedy)
}

fn pods(pods: &[Pod], events: &[Event]) -> Finding {
    let stuck = pods.iter().filter(|pod| pod.phase() != "Succeeded" && !pod.is_ready());
    let describe = |pod: &Pod| {
        let about = |event: &&Event| {
            event.type_.as_deref() == Some("Warning") && event.involved_object.uid == pod.uid()
        };
        // The longest has the cause. The others say that the kubelet backs off.
        let warning = events
            .iter()
            .filter(about)
            .filter_map(|it| it.message.as_deref())
            .max_by_key(|it| it.len());
        format!("{} is not ready: {}", qualified_name(pod), warning.unwrap_or(pod.phase()))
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
    use crate::kubernetes::objects::object;

    #[test]
    fn a_stuck_pod_is_explained_by_its_most_telling_warning() {
        let warning = |uid, message| json!({ "kind": "Event", "type": "Warning", "involvedObject": { "uid": uid }, "message": message });
        let stuck = json!([
            json!({ "kind": "Pod", "metadata": { "namespace": "a", "name": "web", "uid": "1" } }),
            json!({ "kind": "Pod", "metadata": { "uid": "2" }, "status": { "phase": "Succeeded" } }),
        ]);
        let events = json!([
            warning("1", "x509: certificate signed by unknown authority"),
            warning("1", "Error: ImagePullBackOff"),
            warning("2", "the engine's disk has said for a long time now: no space left on device"),
        ]);
        let finding = pods(&object::<Vec<_>>(stuck).unwrap(), &object::<Vec<_>>(events).unwrap());
        assert_eq!(
            finding.finding,
            "a/web is not ready: x509: certificate signed by unknown authority"
        );
        assert!(finding.remedy.unwrap().contains("--ca-certificate"));
    }
}
