//! What is refused, and in which words.

use super::*;

/// Each body must have exactly one fault.
#[track_caller]
fn assert_refusals<B: AsRef<str>>(cases: &[(B, &str)]) {
    for (body, expected) in cases {
        let message = refusal(body.as_ref());
        assert!(
            message.contains(expected) && !message.contains('\n'),
            "{}: {message}",
            body.as_ref()
        );
    }
}

#[test]
fn all_faults_are_listed_in_order_with_their_places() {
    let body = "\
nodes:
- role: wroker
  extraMount: []
  extraPortMappings:
  - containerPort: '80'
networking:
  ipFamily: IPv6
  podSubnet: fd00:1::/56
name: Big
";
    let expected = "\
unable to decode config: 5 faults:
  c.yaml:4:9: invalid configuration for node 0: nodes[0].role: not a valid node role: wroker; did you mean worker?
  c.yaml:5:3: invalid configuration for node 0: nodes[0].extraMount: unknown field; did you mean extraMounts?
  c.yaml:7:20: invalid configuration for node 0: nodes[0].extraPortMappings[0].containerPort: expected a number, found the string \"80\"
  c.yaml:9:13: networking.ipFamily: invalid ipFamily: IPv6; did you mean ipv6?
  c.yaml:11:7: name: 'Big' is not a valid cluster name, cluster names must match `^[a-z0-9.-]+$`";
    assert_eq!(refusal(body), expected);
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let message = refusal(&format!("nodes: [{}]", "{x: 1},".repeat(200)));
    assert!(message.ends_with("and 150 more"), "{message}");
}

#[test]
fn only_one_header_will_do() {
    for (text, expected) in [
        ("", "unknown apiVersion: c.yaml is empty"),
        ("just words", "expected a map, found just words"),
        ("apiversion: kind.x-k8s.io/v1alpha4", "is \"apiversion\" misspelt?"),
        ("apiVersion: kind.x-k8s.io/v1alpha4", "unknown kind for apiVersion"),
        ("kind: Cluster", "unknown apiVersion"),
        (
            "kind: Cluster\napiVersion: kind.sigs.k8s.io/v1alpha3\nx: 1",
            "2:13: apiVersion: unknown apiVersion: kind.sigs.k8s.io/v1alpha3",
        ),
        (
            "kind: Node\napiVersion: kind.x-k8s.io/v1alpha4",
            "unknown kind Node for apiVersion: kind.x-k8s.io/v1alpha4",
        ),
        ("kind: Settings\napiVersion: rekind.dev/v1alpha1", "unknown apiVersion: rekind.dev"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.to_string().contains(expected) && error.hint().is_some(), "{text}: {error}");
    }
}

#[test]
fn the_schema_is_strict() {
    assert_refusals(&[
        ("  apiServerPort: 1\n", "unable to decode config: c.yaml:3:"),
        ("name: a\nname: b", "c.yaml:4:1: duplicate key \"name\""),
        ("Name: a", "did you mean name?"),
        ("zzz: 1", "zzz: unknown field; use one of kind, apiVersion, name"),
        ("networking: {disableDefaultCni: true}", "did you mean disableDefaultCNI?"),
        ("kubeadmConfigPatchesJSON6902: [{name: a, patch: '[]'}]", "[0].name: unknown field"),
        ("nodes: [{containerdConfigPatches: []}]", "unknown field; it belongs at the top level"),
        ("nodes: [{extraMounts: [], hostPort: 1}]", "it belongs in an item of extraPortMappings"),
        ("podSubnet: 10.1.0.0/16", "it belongs under networking"),
        ("nodes: {role: worker}", "nodes: expected a list, found a map"),
        ("nodes: [worker]", "nodes[0]: expected a map, found worker"),
        (&ports("80"), "extraPortMappings[0]: expected a map, found 80"),
        ("name: [a]", "name: expected a string, found a list"),
        ("featureGates: {A: 'true'}", "featureGates.A: expected true or false"),
        ("kubeadmConfigPatches: [{kind: InitConfiguration}]", "expected a string, found a map"),
        ("containerdConfigPatchesJSON6902: [{op: add}]", "expected a string, found a map"),
    ]);
}

#[test]
fn a_name_must_make_host_names() {
    let long = |length| format!("name: {}\n", "a".repeat(length));
    assert_refusals(&[
        ("name: a_b".into(), "is not a valid cluster name"),
        ("name: -a".into(), "must start and end with a letter or digit"),
        ("name: a.".into(), "must start and end with a letter or digit"),
        ("name: a..b".into(), "must start and end with a letter or digit"),
        (long(50), "use at most 49 characters"),
        (long(41) + "nodes: [{}, {}]", "use at most 40 characters"),
    ]);
}

#[test]
fn networking_is_checked() {
    let cases = [
        ("apiServerPort: 65536", "invalid apiServerPort"),
        ("apiServerPort: -2", "invalid apiServerPort"),
        ("apiServerPort: 1e30", "invalid apiServerPort"),
        ("apiServerAddress: localhost", "invalid apiServerAddress: localhost"),
        ("kubeProxyMode: ebpf", "invalid kubeProxyMode: ebpf; use one of iptables"),
        ("podSubnet: 10.1.0.0", "invalid pod subnet: failed to parse cidr"),
        ("podSubnet: 010.1.0.0/16", "invalid pod subnet: failed to parse cidr"),
        ("serviceSubnet: 'fd00::/112'", "invalid service subnet: expected IPv4"),
        ("ipFamily: ipv6, podSubnet: 10.1.0.0/16", "expected IPv6 CIDR"),
        ("podSubnet: '10.1.0.0/16,fd00::/56'", "only one CIDR allowed"),
        ("ipFamily: dual, podSubnet: '10.1.0.0/16, fd00::/56'", "failed to parse cidr"),
        ("ipFamily: dual, podSubnet: '10.1.0.0/16,10.2.0.0/16'", "one of each family"),
        ("serviceSubnet: 10.96.0.0/11", "use /12 to /28"),
        ("serviceSubnet: 10.96.0.0/29", "use /12 to /28"),
        ("ipFamily: ipv6, serviceSubnet: 'fd00::/64'", "use /108 to /124"),
        ("podSubnet: 10.1.0.0/25", "use /8 to /24"),
        ("podSubnet: 0.0.0.0/0", "use /8 to /24"),
        ("ipFamily: ipv6, podSubnet: 'fd00::/40'", "use /48 to /64"),
        ("podSubnet: 10.96.0.0/16", "overlaps the service subnet"),
        ("podSubnet: 10.96.4.0/22", "overlaps the service subnet"),
    ];
    assert_refusals(
        &cases.map(|(fields, expected)| (format!("networking: {{{fields}}}"), expected)),
    );
    assert_refusals(&[(
        "networking: {podSubnet: 10.1.0.0/23}\nnodes: [{}, {}, {}]",
        "is too small",
    )]);
}

#[test]
fn nodes_are_checked() {
    assert_refusals(&[
        ("nodes: [{role: worker}]", "must have at least one control-plane node"),
        ("nodes: [{}, {image: 'Node:1'}]", "node 1: nodes[1].image: invalid image reference"),
        ("nodes: [{labels: {a b: c}}]", "invalid label name"),
        ("nodes: [{labels: {A.test/b: c}}]", "invalid label name"),
        ("nodes: [{labels: {a/b/c: d}}]", "invalid label name"),
        ("nodes: [{labels: {a: 'b,c=d'}}]", "invalid label value"),
        (&mounts("{hostPath: /a}"), "invalid containerPath"),
        (&mounts("{hostPath: /a, containerPath: a}"), "invalid containerPath"),
        (&mounts("{hostPath: /a, containerPath: /a/..}"), "invalid containerPath"),
        (&mounts("{hostPath: \"/a\\0\", containerPath: /a}"), "NUL"),
        (&mounts("{hostPath: /a, containerPath: /a, propagation: none}"), "did you mean None?"),
        (
            &mounts("{hostPath: /a, containerPath: /m}, {hostPath: /b, containerPath: //m/}"),
            "duplicate mount point",
        ),
        (&ports("{hostPort: 80}"), "invalid containerPort"),
        (&ports("{containerPort: 0}"), "invalid containerPort"),
        (&ports("{containerPort: -1}"), "invalid containerPort"),
        (&ports("{containerPort: 1, hostPort: 65536}"), "invalid hostPort"),
        (&ports("{containerPort: 1, protocol: http}"), "use one of TCP, UDP, SCTP"),
        (&ports("{containerPort: 1, listenAddress: localhost}"), "invalid listen address"),
    ]);
}

#[test]
fn a_host_port_has_one_owner() {
    let pair = |a: &str, b: &str| {
        ports(&format!(
            "{{containerPort: 1, hostPort: 9, {a}}}, {{containerPort: 2, hostPort: 9, {b}}}"
        ))
    };
    let one = "{extraPortMappings: [{containerPort: 1, hostPort: 9}]}";
    let bodies = [
        pair("", "protocol: tcp"),
        pair("", "listenAddress: 127.0.0.1"),
        pair("listenAddress: '::1'", "listenAddress: '0::0:1'"),
        pair("listenAddress: 0.0.0.0", "listenAddress: '::'"),
        pair("", "listenAddress: '::1'") + "networking: {ipFamily: ipv6}",
        format!("nodes: [{one}, {one}]"),
        format!("nodes: [{one}]\nnetworking: {{apiServerPort: 9}}"),
        format!("nodes: [{one}]\nnetworking: {{apiServerPort: 9, ipFamily: ipv6}}"),
    ];
    let clash = "port mapping with same listen address, port and protocol already configured";
    assert_refusals(&bodies.map(|body| (body, clash)));
}

#[test]
fn patches_must_parse() {
    assert_refusals(&[
        ("kubeadmConfigPatches: ['a: [']", "kubeadmConfigPatches[0]: invalid patch"),
        ("nodes: [{kubeadmConfigPatches: ['- a']}]", "nodes[0].kubeadmConfigPatches[0]: invalid"),
        ("kubeadmConfigPatchesJSON6902: [{patch: 'op: add'}]", "[0].patch: invalid patch"),
        ("containerdConfigPatches: ['[a']", "containerdConfigPatches[0]: invalid patch"),
        ("containerdConfigPatchesJSON6902: ['- op: add']", "JSON6902[0]: invalid patch"),
    ]);
}

#[test]
fn our_own_document_is_as_strict() {
    let ours = "---\napiVersion: rekind.dev/v1alpha1\nkind: Settings\n";
    assert_refusals(&[
        (format!("{ours}kubeadmApiVersion: v1beta4"), "did you mean kubeadmAPIVersion?"),
        (format!("{ours}kubeadmAPIVersion: v1"), "invalid kubeadm API version: v1"),
        (format!("{ours}loadBalancerImage: a b"), "invalid image reference"),
        (format!("{ours}a: ["), "unable to decode config"),
        (ours.replace("alpha1", "beta1"), "unknown apiVersion: rekind.dev/v1beta1"),
        (ours.replace("Settings", "Setting"), "unknown kind Setting"),
        (ours.repeat(2), "a second Settings document"),
    ]);
}

#[test]
fn an_override_is_not_blamed_on_the_file() {
    let overrides = Overrides { name: Some("A".into()), ..Overrides::default() };
    let message = parse_with(format!("{HEADER}name: a"), &overrides).unwrap_err().to_string();
    assert!(message.starts_with("invalid config: 'A' is not a valid cluster name"), "{message}");
}
