//! What valid configs mean.

use super::*;
use crate::util::yaml;

#[test]
fn no_file_is_the_defaults() {
    let config = crate::config::load(None, &Overrides::default(), &Reporter::default()).unwrap();
    let expected = json!({
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "name": "kind",
        "nodes": [{"role": "control-plane", "image": DEFAULT_IMAGE}],
        "networking": {
            "ipFamily": "ipv4",
            "apiServerAddress": "127.0.0.1",
            "apiServerPort": 0,
            "podSubnet": "10.244.0.0/16",
            "serviceSubnet": "10.96.0.0/16",
            "kubeProxyMode": "iptables",
            "disableDefaultCNI": false,
        },
    });
    assert_eq!(config.to_v1alpha4(), expected);
    for unset in [
        "",
        "name:\nnodes:\nnetworking:\nfeatureGates: ~\nkubeadmConfigPatches: null\n",
        "name: ''\nnodes: []\nnetworking: {ipFamily: '', podSubnet: '', dnsSearch: }\n",
        "nodes:\n-\n- role:\n  image: ''\n  labels:\n  extraMounts: [~]\n",
    ] {
        assert_eq!(accepted(unset), config, "{unset}");
    }
}

#[test]
fn every_field_is_read_and_written_back() {
    assert_eq!(parse(EVERYTHING).unwrap().to_v1alpha4(), yaml::parse(EVERYTHING).unwrap());
}

#[test]
fn defaults_follow_the_family() {
    let defaults = |family: &str| {
        let config = exported(&format!(
            "networking: {{ipFamily: {family}}}\n{}",
            ports("{containerPort: 80}")
        ));
        let [api, pods, services] = ["apiServerAddress", "podSubnet", "serviceSubnet"]
            .map(|key| &config["networking"][key]);
        json!([api, pods, services, config["nodes"][0]["extraPortMappings"][0]["listenAddress"]])
    };
    assert_eq!(defaults("ipv6"), json!(["::1", "fd00:10:244::/56", "fd00:10:96::/112", "::"]));
    assert_eq!(
        defaults("dual"),
        json!([
            "127.0.0.1",
            "10.244.0.0/16,fd00:10:244::/56",
            "10.96.0.0/16,fd00:10:96::/112",
            "0.0.0.0"
        ])
    );
}

#[test]
fn the_wildcard_is_reported_once() {
    let events = events(&ports("{containerPort: 80}, {containerPort: 81}"));
    assert!(
        matches!(&events[..], [Event::Quirk { name, .. }] if name == "wildcard-listen-address")
    );
}

#[test]
fn nodes_are_numbered_within_their_role() {
    let config = accepted("name: a\nnodes: [{role: worker}, {}, {role: worker}, {}, {}]");
    let names: Vec<_> = config.nodes.iter().map(|node| node.name.as_str()).collect();
    assert_eq!(
        names,
        ["a-worker", "a-control-plane", "a-worker2", "a-control-plane2", "a-control-plane3"]
    );
}

#[test]
fn any_scalar_fits_a_string_and_keeps_its_spelling() {
    let config = exported(
        "name: 007\nruntimeConfig: {api/all: True}\n\
         nodes: [{labels: {a: 07, b: 1.10, c: no, d: 2024-01-02, e: , 1.0: 0x1F}}]",
    );
    assert_eq!(config["name"], "007");
    assert_eq!(config["runtimeConfig"], json!({"api/all": "True"}));
    assert_eq!(
        config["nodes"][0]["labels"],
        json!({"a": "07", "b": "1.10", "c": "no", "d": "2024-01-02", "e": "", "1.0": "0x1F"})
    );
}

#[test]
fn booleans_and_numbers_are_read_as_go_reads_them() {
    let gates = exported("featureGates: {A: yes, B: Off, C: 'on', D: TRUE, E: }");
    assert_eq!(
        gates["featureGates"],
        json!({"A": true, "B": false, "C": true, "D": true, "E": false})
    );
    for port in ["8080", "8_080", "0x1F90", "8080.0", "+8080", "08080"] {
        let config = accepted(&format!("networking: {{apiServerPort: {port}}}"));
        assert_eq!(config.networking.api_port, HostPort::Fixed(8080), "{port}");
    }
}

#[test]
fn an_empty_search_list_differs_from_none() {
    assert_eq!(accepted("networking: {dnsSearch: []}").networking.dns_search, Some(vec![]));
    assert_eq!(exported("networking: {dnsSearch: []}")["networking"]["dnsSearch"], json!([]));
}

#[test]
fn a_protocol_may_be_in_lower_case() {
    let config = exported(&ports("{containerPort: 53, protocol: udp}"));
    assert_eq!(config["nodes"][0]["extraPortMappings"][0]["protocol"], "UDP");
}

#[test]
fn a_relative_host_path_starts_in_the_working_directory() {
    let config = accepted(&mounts("{hostPath: ./absent/x, containerPath: /x}"));
    let expected = std::env::current_dir().unwrap().join("absent/x");
    assert_eq!(Path::new(&config.nodes[0].mounts[0].source), expected);
}

#[test]
fn overrides_replace_values_that_need_not_be_valid() {
    let text =
        format!("{HEADER}name: ${{NAME}}\nnodes: [{{image: '${{IMAGE}}'}}, {{role: worker}}]");
    let overrides =
        Overrides { name: Some("b".into()), image: Some("node:1".into()), ..Overrides::default() };
    let config = parse_with(text, &overrides).unwrap();
    let nodes: Vec<_> = config.nodes.iter().map(|node| (&*node.name, &*node.image)).collect();
    assert_eq!(nodes, [("b-control-plane", "node:1"), ("b-worker", "node:1")]);

    let empty = Overrides { name: Some(String::new()), ..Overrides::default() };
    assert_eq!(parse_with(format!("{HEADER}name: a"), &empty).unwrap().name(), "a");
}

#[test]
fn settings_come_from_our_document_or_from_overrides() {
    let text = format!(
        "{HEADER}---\n---\napiVersion: rekind.dev/v1alpha1\nkind: Settings\n\
         kubeadmAPIVersion: v1beta4\nloadBalancerImage: envoy:1\nuserNamespaces: true\n"
    );
    let settings = |image: &str| Settings {
        prefer_v1beta4: true,
        load_balancer_image: Some(image.into()),
        user_namespaces: true,
        ..Settings::default()
    };
    assert_eq!(parse(&text).unwrap().settings, settings("envoy:1"));
    let overrides = Overrides {
        kubeadm_api_version: Some("v1beta4".into()),
        load_balancer_image: Some("envoy:2".into()),
        user_namespaces: true,
        ..Overrides::default()
    };
    assert_eq!(parse_with(&text, &overrides).unwrap().settings, settings("envoy:2"));
    assert_eq!(parse_with(HEADER, &overrides).unwrap().settings, settings("envoy:2"));
}

#[test]
fn what_kind_can_create_passes_in_silence() {
    for body in [
        "---\n# nothing more\n",
        "networking: {ipFamily: ipv6, apiServerAddress: 127.0.0.1}",
        "networking: {ipFamily: dual, podSubnet: 10.1.0.0/16, serviceSubnet: 10.2.0.0/16}",
        "networking: {podSubnet: 10.1.2.3/24, serviceSubnet: 10.96.0.0/12}",
        "networking: {podSubnet: 10.0.0.0/8, serviceSubnet: 172.30.0.0/28}",
        "networking: {kubeProxyMode: none, disableDefaultCNI: true, apiServerPort: -1}",
        "nodes: [{}, {}]",
        "nodes: [{labels: {node-role.kubernetes.io/batch: '', A_b.c: D-e}}]",
        "kubeadmConfigPatches: ['', '# later', 'metadata: {name: config}']",
        "networking: {podSubnet: 10.1.0.0/25}\nkubeadmConfigPatches:\n- |\n  \
         kind: ClusterConfiguration\n  controllerManager: {extraArgs: {node-cidr-mask-size-ipv4: '27'}}",
        &format!("name: {}", "a".repeat(49)),
        &ports(
            "{containerPort: 53, hostPort: 53}, {containerPort: 53, hostPort: 53, protocol: UDP}",
        ),
        &ports(
            "{containerPort: 1}, {containerPort: 1}, {containerPort: 1, hostPort: -1}, {containerPort: 1, hostPort: -1}",
        ),
        &ports(
            "{containerPort: 1, hostPort: 9, listenAddress: 127.0.0.1}, {containerPort: 1, hostPort: 9, listenAddress: 127.0.0.2}",
        ),
        "nodes:\n- extraPortMappings: [{containerPort: 1, hostPort: 9}]\n\
         - extraPortMappings: [{containerPort: 1, hostPort: 9, listenAddress: '::'}]",
        &mounts("{hostPath: /a, containerPath: /a}, {hostPath: /a, containerPath: /a}"),
    ] {
        assert_eq!(warnings(body), [""; 0], "{body}");
    }
}

#[test]
fn what_kind_gets_wrong_in_silence_is_a_warning() {
    for (body, expected) in [
        (format!("name: a\n---\n{HEADER}name: b"), "c.yaml:5:1: this document is ignored"),
        ("---\n[broken".into(), "everything after the first document is ignored"),
        (mounts("{hostPath: $PWD/a, containerPath: /a}"), "hostPath: $PWD/a is taken literally"),
        (mounts("{hostPath: ~/a, containerPath: /a}"), "hostPath: ~/a is taken literally"),
        (mounts("{containerPath: /a}"), "the working directory is mounted"),
        (mounts("{hostPath: /a, containerPath: '/a:ro'}"), "not options"),
        ("networking: {apiServerPort: 80.5}".into(), "80.5 is read as 80"),
        ("networking: {podSubnet: 10.0.0.0/8}".into(), "overlaps the service subnet"),
        (
            "networking: {podSubnet: 10.1.0.0/24, disableDefaultCNI: true}\nnodes: [{}, {}]".into(),
            "10.1.0.0/24 is too small",
        ),
    ] {
        let warnings = warnings(&body);
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{body}: {warnings:?}");
    }
    assert_eq!(accepted(&format!("name: a\n---\n{HEADER}name: b")).name(), "a");
}
