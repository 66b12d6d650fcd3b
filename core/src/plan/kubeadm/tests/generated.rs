use serde_json::json;

use super::*;

fn with_facts(config: &Config, addresses: &[&str], rootless: bool) -> Result<Documents> {
    let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
    let version = &V1BETA4.parse().unwrap();
    let facts = NodeFacts { version, addresses: &addresses, provider: "acme", rootless };
    documents(config, &config.nodes[0], &facts)
}

#[test]
fn the_api_follows_the_version_and_the_preference() {
    let mut config = config("");
    for (version, usual, preferred) in [
        ("v1.22.9", ApiVersion::V1beta2, ApiVersion::V1beta2),
        ("v1.23.0", ApiVersion::V1beta3, ApiVersion::V1beta3),
        ("v1.30.9", ApiVersion::V1beta3, ApiVersion::V1beta3),
        ("v1.31.0", ApiVersion::V1beta3, ApiVersion::V1beta4),
        ("v1.35.9", ApiVersion::V1beta3, ApiVersion::V1beta4),
        ("v1.36.0-alpha.1", ApiVersion::V1beta4, ApiVersion::V1beta4),
        ("v1.50.0", ApiVersion::V1beta4, ApiVersion::V1beta4),
    ] {
        for (prefer, api) in [(false, usual), (true, preferred)] {
            config.settings.prefer_v1beta4 = prefer;
            let documents = of_node(&config, 0, version);
            assert_eq!(documents.join["apiVersion"], format!("kubeadm.k8s.io/{api}"), "{version}");
        }
    }
}

#[test]
fn flags_are_where_json_patches_expect_them() {
    let config = config(
        "networking: {ipFamily: ipv6}\nfeatureGates: {B: false, A: true}\nruntimeConfig: {x/v1: true}",
    );
    let Documents { cluster, init, .. } =
        with_facts(&config, &["10.0.0.2", "fd00::2"], false).unwrap();
    let gates = "feature-gates=A=true,B=false";
    assert_eq!(cluster["apiServer"]["certSANs"], json!(["localhost", "::1"]));
    assert_eq!(flags(&cluster["apiServer"]["extraArgs"]), ["runtime-config=x/v1=true", gates]);
    assert_eq!(
        flags(&cluster["controllerManager"]["extraArgs"]),
        [gates, "enable-hostpath-provisioner=true", "bind-address=::"]
    );
    assert_eq!(flags(&cluster["scheduler"]["extraArgs"]), [gates, "bind-address=::1"]);
    assert_eq!(
        flags(&init["nodeRegistration"]["kubeletExtraArgs"]),
        ["node-ip=fd00::2", "provider-id=kind://acme/lab/lab-control-plane", "node-labels="]
    );
}

#[test]
fn the_first_service_subnet_chooses_the_advertised_family() {
    let config = config("networking: {ipFamily: dual, serviceSubnet: 'fd00:1::/112,10.9.0.0/16'}");
    let init = with_facts(&config, &["10.0.0.2", "fd00::2"], false).unwrap().init;
    assert_eq!(init["localAPIEndpoint"]["advertiseAddress"], "fd00::2");
    let node_ip = args::get(&init["nodeRegistration"], "kubeletExtraArgs", "node-ip");
    assert_eq!(node_ip, Some("fd00::2,10.0.0.2"));

    let error = with_facts(&config, &["10.0.0.2"], false).unwrap_err();
    assert_eq!(error.to_string(), "node lab-control-plane has no IPv6 address");
}

#[test]
fn rootless_forces_the_gate_and_leaves_conntrack_alone() {
    let config = config(
        "networking: {kubeProxyMode: nftables}\nfeatureGates: {KubeletInUserNamespace: false}",
    );
    let rootless = with_facts(&config, &["10.0.0.2"], true).unwrap();
    let proxy = rootless.proxy.unwrap();
    for component in ["apiServer", "controllerManager", "scheduler"] {
        let gates = args::get(&rootless.cluster[component], "extraArgs", "feature-gates");
        assert_eq!(gates, Some("KubeletInUserNamespace=true"));
    }
    for document in [&rootless.kubelet, &proxy] {
        assert_eq!(document["featureGates"], json!({"KubeletInUserNamespace": true}));
    }
    assert_eq!(
        proxy["conntrack"],
        json!({"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"})
    );
    let rootful = with_facts(&config, &["10.0.0.2"], false).unwrap().proxy.unwrap();
    assert_eq!(rootful["conntrack"], json!({"maxPerCore": 0, "tcpBeLiberal": true}));
}

#[test]
fn without_kube_proxy_its_document_and_phase_are_left_out() {
    let config = config("networking: {kubeProxyMode: none}");
    let documents = of_node(&config, 0, V1BETA3);
    assert_eq!(documents.init["skipPhases"], json!(["preflight", "addon/kube-proxy"]));
    assert_eq!(yaml::parse_all(&documents.to_yaml().unwrap()).unwrap().len(), 4);
    assert_eq!(of_node(&config, 0, V1BETA2).init.get("skipPhases"), None);
}

#[test]
fn labels_that_would_stop_the_kubelet_go_through_the_api() {
    let for_kubelet = [
        "a.node.kubernetes.io/x",
        "example.test/x",
        "kubernetes.io",
        "notkubernetes.io/x",
        "topology.kubernetes.io/zone",
    ];
    let for_api = ["a.k8s.io/x", "kubernetes.io/role", "node-role.kubernetes.io/batch"];
    let labels: Value = for_kubelet.iter().chain(&for_api).map(|key| (*key, "1")).collect();
    let config = config(&format!("nodes: [{{}}, {{role: worker, labels: {labels}}}]"));
    let join = of_node(&config, 1, V1BETA3).join;
    assert_eq!(
        join["nodeRegistration"]["kubeletExtraArgs"]["node-labels"],
        for_kubelet.map(|key| format!("{key}=1")).join(",")
    );
    assert_eq!(labels_for_api(&config.nodes[1]).keys().collect::<Vec<_>>(), for_api);
}

#[test]
fn a_default_flag_yields_to_the_users() {
    for api in [ApiVersion::V1beta3, ApiVersion::V1beta4] {
        let mut owner = Value::Null;
        args::set_default(&mut owner, api, "extraArgs", "v", "1");
        args::set_default(&mut owner, api, "extraArgs", "v", "2");
        assert_eq!(flags(&owner["extraArgs"]), ["v=1"]);
        assert_eq!(owner["extraArgs"].is_array(), api == ApiVersion::V1beta4);
    }
}
