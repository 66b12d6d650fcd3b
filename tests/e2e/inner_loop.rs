//! From an edit to new code in a running pod.

use rekind_tests::{BUSYBOX_IMAGE, Cluster};

use crate::checks::{dev_on, listed};

/// Each pod is ready only once it runs, and says which edit it has.
const WORKLOADS: &str = "
x: &pod {terminationGracePeriodSeconds: 0, containers: [{name: web, image: 'edited:dev'}]}
kind: List
apiVersion: v1
items:
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
   spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: *pod}}}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db},
   spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: *pod}}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent},
   spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}}, spec: *pod}}}
- {apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {app: bare}}, spec: *pod}
";

/// Gives the engine `edited:dev` with this text in `/edit`. Only Podman can build here.
#[track_caller]
fn build(cluster: &Cluster, text: &str) {
    let file = format!("FROM {BUSYBOX_IMAGE}\nCOPY edit /\nCMD [\"sleep\", \"999\"]\n");
    cluster.scratch().write("image/Containerfile", file);
    cluster.scratch().write("image/edit", text);
    cluster.shell().run(format!(
        "podman build --quiet --layers=false --label rekind-test=edited --tag docker.io/library/edited:dev {}/image
        [[ $ENGINE == podman ]] || podman save edited:dev | $ENGINE load",
        cluster.scratch().path()
    ));
}

/// What the pods of the Deployment, the StatefulSet and the DaemonSet, and the bare one, run.
#[track_caller]
fn edits(cluster: &Cluster) -> String {
    cluster.shell().run(
        "for app in web db agent bare; do
          kubectl exec $(kubectl get pods -l app=$app -o json |
            jq -r '.items[].metadata | select(.deletionTimestamp | not).name') -- cat /edit
        done",
    )
}

fn edits_reach_workloads(engine: &str) {
    let dev = dev_on(engine);
    let _images = dev.change(
        "true",
        "[[ $ENGINE == podman ]] || $ENGINE rmi edited:dev
        podman images -q --filter label=rekind-test=edited | sort -u | xargs -r podman rmi -f",
    );
    let cluster = dev.cluster("loop").create("");
    let shell = cluster.shell();
    assert_eq!(listed(shell, "images"), Vec::<serde_json::Value>::new());
    build(&cluster, "1");
    assert!(!shell.output("rekind load image edited:dev").success().stderr.contains("WARNING"));
    shell.eventually(format!("kubectl apply --validate=false -f - <<'END'{WORKLOADS}END"));
    shell.eventually("test $(kubectl wait pods --all --for condition=Ready | wc -l) = 4");

    build(&cluster, "2");
    let mut warned = shell.output("rekind load image edited:dev").success();
    for name in ["Deployment default/web", "StatefulSet default/db", "Pod default/bare"] {
        warned = warned.says(&format!("{name} still runs the earlier edited:dev"));
    }
    let restart = "rekind load image edited:dev --restart";
    shell
        .output(restart)
        .success()
        .says("Restarted DaemonSet default/agent")
        .says("Pod default/bare");
    assert_eq!(edits(&cluster), "2221");
    assert!(!shell.output(restart).success().stderr.contains("Restarted"));

    let images = listed(shell, "images");
    let names = Vec::from_iter(images.iter().map(|it| it["name"].as_str()));
    assert_eq!(names, [Some("docker.io/library/edited:dev"), None]);
    shell.output("rekind delete image edited:dev absent:1").failure().says("\"absent:1\"");
    assert_eq!(listed(shell, "images"), images);
    shell.run(format!("rekind delete image edited:dev {}", images[1]["id"]));
    assert_eq!(
        shell.run("rekind get images; $ENGINE exec loop-control-plane crictl images | sed -n '/edited\\|<none>/p'"),
        ""
    );

    if engine == "podman" {
        what_will_not_run_is_named(&cluster);
    }
}

fn what_will_not_run_is_named(cluster: &Cluster) {
    let shell = cluster.shell();
    let latest = "podman tag edited:dev edited; rekind load image edited";
    shell.output(latest).success().says("by default a pod ignores what was loaded");
    shell.run("kubectl delete all --all; kubectl create deployment pulling --image edited");
    shell.eventually("kubectl wait pods --all --for condition=PodScheduled");
    shell
        .output("rekind load image edited --restart")
        .failure()
        .says("Deployment default/pulling ignores");

    shell.run("kubectl create deployment broken --image edited:dev -- /absent");
    shell.eventually("kubectl wait pods -l app=broken --for condition=PodScheduled");
    let piped = "podman save edited:dev | rekind load image-archive - --restart --wait 4s";
    shell.output(piped).failure().says("timed out waiting for Deployment default/broken: the pod");
}

#[test]
fn on_podman() {
    edits_reach_workloads("podman");
}

#[test]
fn on_docker() {
    edits_reach_workloads("docker");
}

#[test]
fn on_nerdctl() {
    edits_reach_workloads("nerdctl");
}
