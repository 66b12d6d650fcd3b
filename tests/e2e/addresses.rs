//! A Docker network that kind made and something still uses, which gives no fixed addresses at first.

use rekind_tests::BUSYBOX_IMAGE;

use crate::checks::{PAGE, dev_on, fetch_in_pod, listed, pods_talk};

#[test]
fn nodes_that_have_swapped_addresses_get_their_own_back() {
    let dev = dev_on("docker").env("KIND_EXPERIMENTAL_DOCKER_NETWORK", "used");
    let _network = dev.change(
        format!(
            "docker network create used -o com.docker.network.bridge.enable_ip_masquerade=true
            docker run -d --name user --network used --restart always --stop-signal KILL {BUSYBOX_IMAGE} sleep 9999"
        ),
        "docker rm -f user; docker network rm used",
    );
    let cluster = dev.cluster("swapped").create("--workers 1");
    let shell = cluster.shell();
    pods_talk(&cluster, "worker", "control-plane");
    let addresses =
        || Vec::from_iter(listed(shell, "nodes").iter().map(|it| it["addresses"][0].to_string()));
    let before = addresses();

    let mut order = ["swapped-control-plane", "swapped-worker"];
    if before.is_sorted() {
        order.reverse();
    }
    // Rootless Docker would take a running containerd for its own.
    shell.run(format!(
        "rekind stop cluster; systemctl --user stop containerd; systemctl --user restart docker
        docker kill user $(rekind get nodes) || true; docker start user; docker start {}; docker start {}",
        order[0], order[1]
    ));
    assert_ne!(addresses(), before);
    shell.output("rekind start cluster").success().says("has lost its address");
    assert_eq!(addresses(), before);
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
}
