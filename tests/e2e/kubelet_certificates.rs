//! `--metrics`, as far as it goes with no memory controller. `vm::metrics` has the real metrics-server.

use rekind_tests::{Cluster, NODE_IMAGE};

use crate::checks::{RESTORE, dev_on, in_node, nothing_is_left, saved_and_deleted};

/// Connects as metrics-server does: to each node's address, trusting only the cluster's CA.
#[track_caller]
fn kubelets_are_verified(cluster: &Cluster, count: usize) {
    let addresses = cluster
        .kubectl(r#"get nodes -o jsonpath='{..addresses[?(@.type=="InternalIP")].address}'"#);
    let ask = format!(
        "for address in {addresses}; do
          curl -sS --retry 20 --retry-delay 1 --retry-connrefused --cacert /etc/kubernetes/pki/ca.crt https://$address:10250/metrics/resource
        done"
    );
    assert_eq!(in_node(cluster, "control-plane", &ask), "Unauthorized".repeat(count));
}

#[test]
fn it_is_refused_where_it_would_report_nothing_and_every_kubelet_has_a_certificate() {
    let cluster = dev_on("podman").cluster("measured");
    let (shell, create) =
        (cluster.shell(), format!("rekind create cluster --image {NODE_IMAGE} --metrics"));
    shell.output(&create).failure().says("lack the memory controller").says("Delegate=");
    nothing_is_left(&cluster);

    let stuck = shell.output(format!("{create} --skip-checks --wait 12s")).failure();
    stuck.says("has no metrics: timed out waiting for Deployment kube-system/metrics-server");
    shell.run("rekind create node --skip-checks");
    kubelets_are_verified(&cluster, 2);

    let _snapshot = saved_and_deleted(&cluster);
    let clone = dev_on("podman").cluster("measured-clone");
    shell.run(format!(
        "{RESTORE} --name measured-clone --skip-checks --kubeconfig {}/kubeconfig",
        clone.scratch().path()
    ));
    kubelets_are_verified(&clone, 2);
}
