//! kind and rekind, each with a cluster that the other has made.

use rekind_tests::{Cluster, KUBERNETES, NODE_IMAGE};

use crate::checks::{HEADER, dev_on, nothing_is_left};

#[test]
fn kind_manages_a_cluster_of_rekind() {
    let cluster = dev_on("podman").cluster("ours").create("");
    lists_exports_and_deletes("kind", &cluster);
}

#[test]
fn rekind_manages_a_cluster_of_kind() {
    let cluster = dev_on("podman").cluster("theirs");
    // kind passes over rekind's document.
    let settings =
        "---\n{apiVersion: rekind.dev/v1alpha1, kind: Settings, workers: 1, registry: true}";
    let create = format!("kind-here create cluster --image {NODE_IMAGE} --config <(cat)");
    let config = format!("{HEADER}kubeadmConfigPatches:\n- 'kind: InitConfiguration'\n{settings}");
    cluster.shell().command(create).stdin(config).run();
    cluster.shell().output("rekind create node").failure().says("kind made it");
    resolves_names_on_our_image(&cluster);
    outlives_a_change_of_address(&cluster);
    lists_exports_and_deletes("rekind", &cluster);
}

fn resolves_names_on_our_image(cluster: &Cluster) {
    cluster.load_busybox();
    cluster.run_pod("client", "sleep 9999");
    let lookup = "kubectl exec client -- nslookup kubernetes.default.svc.cluster.local";
    assert!(cluster.shell().eventually(lookup).ends_with("Address: 10.96.0.1"));
}

fn outlives_a_change_of_address(cluster: &Cluster) {
    let shell = cluster.shell();
    let address =
        "podman exec theirs-control-plane ip -4 -o address show eth0 | awk 'NR == 1 { print $4 }'";
    let before = shell.run(address);
    shell.run("podman kill theirs-control-plane; rekind start cluster; kubectl get pod client");
    assert_ne!(shell.run(address), before);
}

fn lists_exports_and_deletes(program: &str, cluster: &Cluster) {
    let (shell, name) = (cluster.shell(), cluster.name());
    let run = |command: &str| shell.run(format!("{program} {command} --name {name}"));
    let node = format!("{name}-control-plane");
    assert!(shell.run(format!("{program} get clusters")).lines().any(|line| line == name));
    assert_eq!(run("get nodes"), node);

    shell.run("rm $KUBECONFIG");
    run("export kubeconfig");
    assert_eq!(cluster.kubectl("get nodes -o name"), format!("node/{node}"));
    assert!(run("get kubeconfig --internal").contains(&format!("https://{node}:6443")));

    let logs = format!("{}/logs", cluster.scratch().path());
    run(&format!("export logs {logs}"));
    shell.run(format!(
        "cd {logs}/{node}
        grep -q {KUBERNETES} kubernetes-version.txt
        test -s kubelet.log -a -s containerd.log -a -s serial.log
        grep -q . pods/kube-system_kube-apiserver-*/kube-apiserver/*.log"
    ));

    run("delete cluster");
    nothing_is_left(cluster);
}
