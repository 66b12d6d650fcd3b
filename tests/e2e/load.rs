//! Loading images, and the other commands that need a cluster, on one whose containerd config is version 4.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, KUBERNETES, NODE_IMAGE, Shell, testbed};

const CONTROL_PLANE: &str = "load-control-plane";
const WORKER: &str = "load-worker";
const LOADING: &str = "not yet present on node";
const PRESENT: &str = "found to be already present on all nodes";

/// Images of this test in Podman's store, which are removed on drop.
struct Images(Shell);

impl Images {
    /// Makes `localhost/<name>` from BusyBox and `megabytes` of data, and returns its ID.
    /// Its file `/mark` holds its name.
    fn make(&self, name: &str, megabytes: u32) -> String {
        self.0.run(format!(
            "cd $(mktemp -d -p $SCRATCH)
            echo {name} >mark
            truncate -s {megabytes}M data
            printf 'FROM {BUSYBOX_IMAGE}\\nCOPY mark data /\\n' >Containerfile
            podman build --quiet --layers=false --label rekind-test=load --tag {name} . >/dev/null
            podman image inspect --format '{{{{.Id}}}}' {name}",
        ))
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        self.0.clean_up(
            "podman images -q --filter label=rekind-test=load | sort -u | xargs -r podman rmi -f",
        );
    }
}

#[test]
fn images_reach_pods_and_logs_are_exported() {
    testbed(&["node-image", &format!("{KUBERNETES}-config4")]);
    let cluster = Shell::sandbox("dev").cluster("load").create_with(
        "nodes: [{role: control-plane}, {role: worker}]",
        &format!("--image {NODE_IMAGE}-config4 --wait 2m"),
    );
    let shell = &cluster.shell().clone().env("SCRATCH", cluster.scratch().path());
    let images = &Images(shell.clone());
    shell.run(format!("podman exec {WORKER} grep -x 'version = 4' /etc/containerd/config.toml"));

    only_what_a_node_lacks_is_sent(shell, images);
    digests_and_ids_can_be_used(shell, images);
    archives_are_read_from_files_and_pipes(shell, images);
    platforms_that_lack_blobs_are_left_out(shell, images);
    memory_does_not_grow_with_the_image(shell, images);
    logs_have_kinds_layout(&cluster);
    a_terminal_gets_a_progress_bar(shell, images);
    the_cluster_can_be_listed_and_reached(shell);
    a_stopped_node_does_not_stop_the_other(shell, images);
    deleting_goes_by_name_and_forgives_absence(shell);
}

/// Runs a pod from `image` on the worker, and returns the name that the image was made under.
#[track_caller]
fn mark_in_pod(shell: &Shell, image: &str) -> String {
    let spec = format!(r#"{{"spec": {{"nodeName": "{WORKER}"}}}}"#);
    shell.run(format!(
        "pod=mark-$RANDOM$RANDOM
        kubectl run $pod --image {image} --image-pull-policy Never --restart Never \
            --overrides '{spec}' --command -- cat /mark >&2
        kubectl wait pod/$pod --for jsonpath={{.status.phase}}=Succeeded --timeout 90s >&2 ||
            kubectl describe pod/$pod >&2
        kubectl logs $pod"
    ))
}

fn only_what_a_node_lacks_is_sent(shell: &Shell, images: &Images) {
    let load = |arguments: &str| shell.output(format!("rekind load docker-image {arguments}"));
    images.make("load-web:one", 0);
    load(&format!("load-web:one --nodes {CONTROL_PLANE}")).success();
    let rest = load("load-web:one load-web:one").success().says(&format!("{LOADING} {WORKER:?}"));
    assert_eq!((rest.stderr.matches(LOADING).count(), &*rest.stdout), (1, ""));
    load("load-web:one").success().says(PRESENT);
    assert_eq!(mark_in_pod(shell, "load-web:one"), "load-web:one");
    assert_eq!(mark_in_pod(shell, "localhost/load-web:one"), "load-web:one");

    shell.run("podman tag load-web:one localhost:5111/load-web");
    let tagged = load("localhost:5111/load-web").success().says("re-tagging");
    assert!(!tagged.stderr.contains(LOADING), "{tagged}");
    assert_eq!(mark_in_pod(shell, "localhost:5111/load-web"), "load-web:one");

    images.make("load-web:two", 0);
    shell.run("podman tag load-web:two load-web:one");
    load("load-web:one").success().says(LOADING);
    assert_eq!(mark_in_pod(shell, "load-web:one"), "load-web:two");

    // Podman shows a node's files, so its containerd is asked directly, and nothing is remembered.
    let again = load("load-web:one -v 9").success().says(PRESENT);
    assert!(!again.stderr.contains("running ctr"), "{again}");
    shell.run(format!("podman exec {WORKER} crictl rmi load-web:one"));
    let gone = load("load-web:one -v 9").success().says(&format!("{LOADING} {WORKER:?}"));
    assert!(!gone.stderr.contains("running containerd"), "{gone}");
    gone.says("running ctr images import");

    load("load-absent").failure().says(r#"image: "load-absent" not present locally"#);
    load(&format!("load-web:one --nodes {WORKER},other"))
        .failure()
        .says(r#"unknown node: "other""#);
    load("load-web:one -n load-none").failure().says(r#"no nodes found for cluster "load-none""#);
}

fn digests_and_ids_can_be_used(shell: &Shell, images: &Images) {
    images.make("load-pinned:1", 0);
    let pinned =
        shell.run("podman image inspect --format '{{index .RepoDigests 0}}' load-pinned:1");
    let id = images.make("load-nameless:1", 0);
    let short = images.make("load-short:1", 0)[..12].to_owned();
    shell.run(format!("podman untag {id}; rekind load image {pinned} sha256:{id} {short}"));
    assert_eq!(mark_in_pod(shell, &pinned), "load-pinned:1");
    assert_eq!(mark_in_pod(shell, &format!("sha256:{id}")), "load-nameless:1");
    assert_eq!(mark_in_pod(shell, &short), "load-short:1");
}

fn archives_are_read_from_files_and_pipes(shell: &Shell, images: &Images) {
    images.make("load-file:1", 1);
    images.make("load-file:2", 0);
    shell.run("podman save -q --multi-image-archive -o $SCRATCH/two.tar load-file:1 load-file:2");
    shell
        .output("head -c 1500000 $SCRATCH/two.tar | rekind load image-archive -")
        .failure()
        .says("cut short");
    shell.output(format!("podman exec {WORKER} crictl inspecti localhost/load-file:1")).failure();

    let load = || shell.output("rekind load image-archive $SCRATCH/two.tar").success();
    load().says("Loaded image: localhost/load-file:1").says("Loaded image: localhost/load-file:2");
    assert!(!load().says(PRESENT).stderr.contains(LOADING));
    assert_eq!(mark_in_pod(shell, "localhost/load-file:2"), "load-file:2");

    images.make("load-piped:1", 0);
    shell.run(
        "podman save -q --format oci-archive load-piped:1 | gzip | rekind load image-archive -",
    );
    assert_eq!(mark_in_pod(shell, "localhost/load-piped:1"), "load-piped:1");
}

fn platforms_that_lack_blobs_are_left_out(shell: &Shell, images: &Images) {
    images.make("load-multi:1", 0);
    shell.run(
        r#"podman save -q --format oci-dir -o $SCRATCH/layout load-multi:1
        cd $SCRATCH/layout
        jq -c --arg own "$(podman info --format '{{.Host.Arch}}')" '.manifests |= [
            .[0] + {platform: {os: "linux", architecture: "s390x"}, digest: ("sha256:" + "0" * 64)},
            .[0] + {platform: {os: "linux", architecture: $own}}]' index.json >nested
        sum=$(sha256sum nested | cut -c 1-64)
        jq -n --arg digest sha256:$sum --argjson size $(wc -c <nested) '{schemaVersion: 2, manifests: [{
            mediaType: "application/vnd.oci.image.index.v1+json", $digest, $size,
            annotations: {"io.containerd.image.name": "docker.io/library/load-multi:1"}}]}' >index.json
        mv nested blobs/sha256/$sum
        tar -cf ../multi.tar ."#,
    );
    shell.run("rekind load image-archive $SCRATCH/multi.tar");
    shell.output("rekind load image-archive $SCRATCH/multi.tar").success().says(PRESENT);
    assert_eq!(mark_in_pod(shell, "load-multi:1"), "load-multi:1");
}

fn memory_does_not_grow_with_the_image(shell: &Shell, images: &Images) {
    images.make("load-large:1", 300);
    let peak = shell.run(
        "rekind load image load-large:1 &
        while now=$(grep -s VmHWM /proc/$!/status); do peak=$now; sleep 0.1; done
        wait $!
        echo $peak | cut -d ' ' -f 2",
    );
    assert!(peak.parse::<u32>().unwrap() < 100_000, "{peak} kB");
    assert_eq!(mark_in_pod(shell, "load-large:1"), "load-large:1");
}

fn logs_have_kinds_layout(cluster: &Cluster) {
    let (shell, scratch) = (cluster.shell(), cluster.scratch().path());
    let directory = shell.run(format!("TMPDIR={scratch} rekind export logs"));
    assert!(directory.starts_with(scratch), "{directory}");
    shell.run(format!(
        "cd {directory}
        set -x
        test \"$(cat kind-version.txt)\" = \"$(rekind version)\"
        test -s podman-info.txt
        test -z \"$(find . -type l)\"
        grep -q load-large {WORKER}/containers/mark-*.log
        test -s {CONTROL_PLANE}/pods/kube-system_etcd-*/etcd/0.log
        for node in {CONTROL_PLANE} {WORKER}; do
            test $(jq -r '.[0].Name' $node/inspect.json) = $node
            grep -qx {KUBERNETES} $node/kubernetes-version.txt
            grep -q load-web $node/images.log
            grep -q systemd $node/serial.log
            grep -q 'systemd\\[1\\]' $node/journal.log
            grep -q 'kubelet\\[' $node/kubelet.log
            grep -q 'containerd\\[' $node/containerd.log
        done"
    ));
    shell
        .output("rekind export logs -n load-none")
        .failure()
        .says(r#"unknown cluster "load-none""#);
}

fn a_stopped_node_does_not_stop_the_other(shell: &Shell, images: &Images) {
    images.make("load-late:1", 0);
    shell.run(format!("podman stop --time 0 {WORKER}"));
    shell
        .output("rekind load image load-late:1")
        .failure()
        .says(&format!("{WORKER:?}: it is not running"));
    shell.run(format!("podman exec {CONTROL_PLANE} crictl inspecti load-late:1"));

    shell.output("rekind export logs $SCRATCH/partial").failure().says(WORKER);
    shell.run(format!(
        "cd $SCRATCH/partial; test -s {CONTROL_PLANE}/kubelet.log -a -s {WORKER}/serial.log"
    ));
}

fn a_terminal_gets_a_progress_bar(shell: &Shell, images: &Images) {
    let on_terminal = |name: &str, variables: &str| {
        images.make(name, 20);
        let load = format!("stty cols 100 rows 24; {variables} rekind load image {name}");
        shell.run(format!("TERM=xterm script -qec '{load}' /dev/null"))
    };
    let drawn = on_terminal("load-drawn:1", "");
    assert!(
        drawn.contains(" MiB") && drawn.contains("\x1b[32m✓\x1b[0m Loading load-drawn:1"),
        "{drawn:?}"
    );
    let plain = on_terminal("load-plain:1", "NO_COLOR=");
    assert!(
        plain.ends_with(" • Loading load-plain:1 🚚  ...\r\n ✓ Loading load-plain:1 🚚\r"),
        "{plain:?}"
    );
}

fn the_cluster_can_be_listed_and_reached(shell: &Shell) {
    shell.run("rekind get clusters | grep -x load");
    assert_eq!(shell.run("rekind get nodes"), format!("{CONTROL_PLANE}\n{WORKER}"));
    let none = shell.output("rekind get nodes -n load-none").success();
    assert_eq!(none.says(r#"No kind nodes found for cluster "load-none"."#).stdout, "");

    let internal = shell.run("rekind get kubeconfig --internal");
    assert!(internal.contains(&format!("server: https://{CONTROL_PLANE}:6443\n")));
    let export = shell.output("rekind export kubeconfig --kubeconfig $SCRATCH/other").success();
    export.says(r#"Set kubectl context to "kind-load""#);
    assert_eq!(shell.run("kubectl --kubeconfig $SCRATCH/other get --raw /livez"), "ok");

    let again = shell.output(format!("rekind create cluster --image {NODE_IMAGE}")).failure();
    again.says(r#"node(s) already exist for a cluster with the name "load""#);
}

fn deleting_goes_by_name_and_forgives_absence(shell: &Shell) {
    shell
        .output("rekind delete clusters load load-none")
        .success()
        .says(&format!("Deleted nodes: [{CONTROL_PLANE:?} {WORKER:?}]\n"))
        .says(r#"Deleted clusters: ["load" "load-none"]"#);
    assert_eq!(shell.run("kubectl config get-contexts -o name"), "");

    let absent = "rekind delete cluster --provider podman --kubeconfig $SCRATCH/other";
    let absent = shell.output(absent).success();
    assert_eq!(absent.stderr, "Deleting cluster \"load\" ...\n");
    assert_eq!(shell.run("kubectl --kubeconfig $SCRATCH/other config get-contexts -o name"), "");
}
