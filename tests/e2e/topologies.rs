//! Clusters of other shapes and versions. Each proves as many settings as can share it.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, KUBERNETES, Shell, testbed};
use serde_json::json;

use crate::checks::{PAGE, all_ready, dev_on, fetch_in_pod, flags_of, pods_talk};

/// The sandbox's own address that is not its loopback.
const SANDBOX: &str = "192.0.2.1";

/// Builds a node image, and returns the flag that names it.
fn image(version: &str) -> String {
    testbed(&["node-image", version]);
    format!("--image localhost/rekind/node:{version}")
}

#[track_caller]
fn in_node(cluster: &Cluster, node: &str, command: &str) -> String {
    cluster.shell().run(format!("podman exec {}-{node} {command}", cluster.name()))
}

#[track_caller]
fn has_flag(cluster: &Cluster, component: &str, flag: &str) {
    let flags = flags_of(cluster, component);
    let name = flag.split_inclusive('=').next().unwrap_or(flag);
    assert_eq!(Vec::from_iter(flags.iter().filter(|given| given.starts_with(name))), [flag]);
}

#[track_caller]
fn runs(cluster: &Cluster, kubernetes: &str, containerd: &str, kubeadm_api: &str) {
    let fields = "{.items[0].status.nodeInfo['kubeletVersion','containerRuntimeVersion']}";
    let versions = cluster.kubectl(&format!("get nodes -o jsonpath=\"{fields}\""));
    assert!(versions.starts_with(&format!("{kubernetes} containerd://{containerd}")), "{versions}");
    let config = in_node(cluster, "control-plane", "cat /kind/kubeadm.conf");
    assert_eq!(config.matches(&format!("kubeadm.k8s.io/{kubeadm_api}")).count(), 3);
}

#[track_caller]
fn kubeadm_still_works(cluster: &Cluster) {
    let expiry = in_node(cluster, "control-plane", "kubeadm certs check-expiration");
    assert!(expiry.contains("apiserver-etcd-client") && !expiry.contains("MISSING"), "{expiry}");
    let join = in_node(cluster, "control-plane", "kubeadm token create --print-join-command");
    assert!(join.starts_with(&format!("kubeadm join {}-", cluster.name())), "{join}");
}

#[test]
fn three_control_planes_outlast_one_and_pull_through_an_old_style_mirror() {
    let dev = dev_on("podman");
    let registry = dev.registry();
    let port = registry.port();
    dev.run(format!("podman push -q {BUSYBOX_IMAGE} localhost:{port}/tools/box:1"));
    let config = format!(
        r#"nodes: [{{role: control-plane}}, {{role: control-plane}}, {{role: control-plane}}]
containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."depot.test"]
  endpoint = ["http://host.containers.internal:{port}"]"#
    );
    let cluster = dev.cluster("ha").create_with(&config, "--wait 3m");
    let shell = cluster.shell();
    all_ready(&cluster, 3);
    cluster.kubectl(
        r#"run pulled --image depot.test/tools/box:1 --restart Never \
            --overrides '{"spec": {"nodeName": "ha-control-plane3"}}' -- echo mirrored"#,
    );
    shell.eventually("kubectl logs pulled | grep -x mirrored");
    kubeadm_still_works(&cluster);

    // A write needs etcd's quorum. The node that stops is the one that made the keys.
    let writes = |name: &str| {
        shell.eventually(format!(
            "kubectl --request-timeout 10s create configmap {name}-$RANDOM
            for _ in 1 2 3 4 5 6; do kubectl --request-timeout 10s get configmaps; done"
        ))
    };
    shell.run("podman stop -t 0 ha-control-plane");
    assert!(writes("without-one").contains("kube-root-ca.crt"));
    shell.run("podman restart -t 0 ha-external-load-balancer");
    assert!(writes("restarted").contains("without-one"));
}

#[test]
fn dual_stack_with_nftables_and_every_setting_of_a_node() {
    let dev = dev_on("podman");
    let files = dev.scratch();
    files.write("given", "from the host");
    let path = files.path();
    let config = format!(
        "networking: {{ipFamily: dual, kubeProxyMode: nftables, dnsSearch: [one.test, two.test]}}
featureGates: {{MutatingAdmissionPolicy: true}}
runtimeConfig: {{admissionregistration.k8s.io/v1beta1: 'true'}}
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer: {{extraArgs: {{event-ttl: 20m}}}}
  controllerManager: {{extraArgs: {{kube-api-qps: '77'}}}}
nodes:
- role: control-plane
- role: worker
  labels: {{tier: web, node-role.kubernetes.io/edge: ''}}
  extraMounts:
  - {{hostPath: {path}, containerPath: /mnt/fixed, readOnly: true}}
  - {{hostPath: {path}, containerPath: /var/lib/shared}}
  - {{hostPath: {path}, containerPath: /tmp}}
  extraPortMappings:
  - {{containerPort: 30080, hostPort: 18080, listenAddress: 127.0.0.1}}
  - {{containerPort: 30080, hostPort: 18081, listenAddress: ''}}"
    );
    // Nothing listens there, so whatever wrongly uses the proxy fails.
    let proxy = format!("http://{SANDBOX}:9");
    let proxied = dev.clone().env("HTTPS_PROXY", &proxy).env("NO_PROXY", "mine.test");
    let cluster = proxied.cluster("dual").create_with(&config, "--wait 2m");
    all_ready(&cluster, 2);
    runs(&cluster, KUBERNETES, "2.3", "v1beta4");
    pods_talk(&cluster, "worker", "control-plane");

    for list in [
        "pod web -o jsonpath={.status.podIPs[*].ip}",
        "service web -o jsonpath={.spec.clusterIPs[*]}",
    ] {
        let addresses = cluster.kubectl(&format!("get {list}"));
        let (ipv4, ipv6) = addresses.split_once(' ').expect(&addresses);
        assert_eq!(fetch_in_pod(&cluster, ipv4), PAGE);
        assert_eq!(fetch_in_pod(&cluster, &format!("[{ipv6}]")), PAGE);
    }
    let log = cluster.kubectl("-n kube-system logs daemonset/kube-proxy");
    assert!(log.contains("Using nftables Proxier"), "{log}");
    assert_eq!(fetch(&dev, "127.0.0.1:18080"), PAGE);
    assert_eq!(fetch(&dev, &format!("{SANDBOX}:18081")), PAGE);
    dev.output(format!("curl -sS -m 5 http://{SANDBOX}:18080")).failure();

    assert_eq!(in_node(&cluster, "worker", "cat /mnt/fixed/given"), "from the host");
    dev.output("podman exec dual-worker touch /mnt/fixed/new").failure().says("Read-only");
    in_node(&cluster, "worker", "cp /tmp/given /var/lib/shared/copy");
    assert_eq!(dev.run(format!("cat {path}/copy")), "from the host");
    assert_eq!(
        cluster.kubectl("get nodes -o name -l tier=web,node-role.kubernetes.io/edge"),
        "node/dual-worker"
    );
    let search = cluster.kubectl("exec web -- grep ^search /etc/resolv.conf");
    assert!(search.ends_with("cluster.local one.test two.test"), "{search}");
    let environment =
        in_node(&cluster, "worker", "sh -c 'xargs -0n1 </proc/$(pidof -s containerd)/environ'");
    assert!(environment.contains(&format!("HTTPS_PROXY={proxy}")), "{environment}");
    assert!(environment.contains(",mine.test,"), "{environment}");
    let environment = in_node(
        &cluster,
        "control-plane",
        "sh -c 'xargs -0n1 </proc/$(pidof kube-apiserver)/environ'",
    );
    assert!(environment.contains(&format!("HTTPS_PROXY={proxy}")), "{environment}");

    cluster.kubectl("get --raw /apis/admissionregistration.k8s.io/v1beta1");
    has_flag(
        &cluster,
        "kube-scheduler",
        "--feature-gates=KubeletInUserNamespace=true,MutatingAdmissionPolicy=true",
    );
    has_flag(&cluster, "kube-apiserver", "--event-ttl=20m");
    has_flag(&cluster, "kube-controller-manager", "--kube-api-qps=77");
    kubeadm_still_works(&cluster);
}

#[track_caller]
fn fetch(shell: &Shell, address: &str) -> String {
    shell.eventually(format!("curl -sSf -m 5 'http://{address}'"))
}

#[test]
fn ipv6_on_1_34_through_v1beta4() {
    let config = "networking: {ipFamily: ipv6}
nodes:
- role: control-plane
- {role: worker, extraPortMappings: [{containerPort: 8080, hostPort: 18082}]}
---
{apiVersion: rekind.dev/v1alpha1, kind: Settings, kubeadmAPIVersion: v1beta4}";
    let flags = format!("{} --wait 2m", image("v1.34.3"));
    let cluster = dev_on("podman").cluster("six").create_with(config, &flags);
    all_ready(&cluster, 2);
    runs(&cluster, "v1.34.3", "2.3", "v1beta4");
    pods_talk(&cluster, "worker", "control-plane");
    let addresses = cluster.kubectl("get pod web -o jsonpath={.status.podIPs[*].ip}");
    assert!(addresses.starts_with("fd00:10:244:") && !addresses.contains(' '), "{addresses}");

    cluster.shell().run("rekind create port 18083:30080");
    assert_eq!(fetch(cluster.shell(), "127.0.0.1:18083"), PAGE);

    // Rootless Podman forwards to the node's IPv4 address, where an IPv6 Service has no node port.
    let serve = format!("echo {PAGE} >/var/www/index.html; httpd -f -p 8080 -h /var/www");
    cluster.run_pod_with("edge", &serve, json!({ "hostNetwork": true, "nodeName": "six-worker" }));
    assert_eq!(fetch(cluster.shell(), "[::1]:18082"), PAGE);
}

#[test]
fn no_pod_network_and_no_kube_proxy_on_1_34_through_v1beta3() {
    let config = "networking: {disableDefaultCNI: true, kubeProxyMode: none}";
    let cluster = dev_on("podman").cluster("bare").create_with(config, &image("v1.34.3"));
    runs(&cluster, "v1.34.3", "2.3", "v1beta3");
    assert_eq!(cluster.kubectl("get daemonsets -A -o name"), "");
    assert_eq!(in_node(&cluster, "control-plane", "sh -c 'ls /etc/cni/net.d || true'"), "");
    let why = cluster.kubectl("get nodes -o jsonpath={..conditions[*].message}");
    assert!(why.contains("NetworkPluginNotReady"), "{why}");

    // This is how a CNI's own installer gets to run.
    cluster.load_busybox();
    let spec = json!({ "hostNetwork": true, "tolerations": [{ "operator": "Exists" }] });
    cluster.run_pod_with("installer", "sleep 9999", spec);
    kubeadm_still_works(&cluster);
}

#[test]
fn kubernetes_1_30_on_containerd_1_7() {
    let config = "nodes: [{role: control-plane}, {role: worker}]";
    let flags = format!("{} --wait 2m", image("v1.30.3"));
    let cluster = dev_on("podman").cluster("old").create_with(config, &flags);
    all_ready(&cluster, 2);
    runs(&cluster, "v1.30.3", "1.7", "v1beta3");
    pods_talk(&cluster, "worker", "control-plane");
    kubeadm_still_works(&cluster);
}
