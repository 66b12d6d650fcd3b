use proptest::{prop_assume, proptest};
use rekind_tests::fuzz::{seeded, text_with};

use super::*;
use crate::Reporter;
use crate::config::{Overrides, from_record, parse};
use crate::model::files::{archive, unpack};
use crate::model::paths::{BRING_UP_CONF, CONTAINERD_CONFIG, KUBEADM_CONF, KUBELET_FLAGS};
use crate::model::stored::Record;
use crate::util::yaml;

const SAVED: &str = "
{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, name: a, networking: {ipFamily: dual, apiServerPort: 7443},
 nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 8080}]}, {role: worker}]}
---
{kind: Settings, apiVersion: rekind.dev/v1alpha1, registry: true}";

fn configs() -> [Config; 2] {
    let saved = parse(SAVED.as_bytes(), "", &Overrides::default(), &Reporter::default()).unwrap();
    let clone = clone_of(&saved, "b", Some(6001)).unwrap();
    [saved, clone]
}

fn relocation([saved, config]: &[Config; 2]) -> Relocation<'_> {
    let both = |host: u8| {
        [format!("10.0.0.{host}"), format!("fc00::{host}")].map(|it| it.parse().unwrap())
    };
    let moves = config.nodes.iter().zip([(9, 7), (8, 6)]).map(|(node, (from, to))| Move {
        container: node.name.clone(),
        from: both(from).into(),
        to: both(to).into(),
    });
    Relocation { saved, config, moves: moves.collect() }
}

#[test]
fn a_clone_of_a_clone_has_the_first_node_names_and_no_fixed_port() {
    let [_, first] = configs();
    let second = clone_of(&from_record(Record::of(&first)).unwrap(), "c", Some(7001)).unwrap();
    let names =
        second.nodes.iter().map(|it| format!("{} {}", it.name, Forecast::of(&second, it).name));
    assert_eq!(Vec::from_iter(names), ["c-control-plane a-control-plane", "c-worker a-worker"]);
    assert_eq!(
        [second.networking.api_port, second.nodes[0].ports[0].host_port],
        [HostPort::Free; 2]
    );
    assert_eq!(second.nodes[0].kubeadm_patches, first.nodes[0].kubeadm_patches);
    let mirrors = second.containerd_patches.merge.concat();
    assert!(mirrors.contains("localhost:5001") && mirrors.contains("localhost:6001"), "{mirrors}");
    assert_eq!(mirrors.matches("http://c-registry:5000").count(), 2);
}

#[test]
fn hosts_and_addresses_change_and_what_only_looks_like_them_does_not() {
    let configs = configs();
    let relocation = relocation(&configs);
    for (old, new) in [
        ("https://a-control-plane:6443", "https://b-control-plane:6443"),
        ("x,a-worker,a-registry", "x,b-worker,b-registry"),
        ("--node-ip=10.0.0.9,fc00::9", "--node-ip=10.0.0.7,fc00::7"),
        ("x,a-control-plane=https://[fc00::8]:2380", "x,a-control-plane=https://[fc00::6]:2380"),
    ] {
        assert_eq!(relocation.rewrite(old), new);
    }
    let kept = "--name=a-worker kind://podman/a/a-worker na-worker:1 a-worker2:1 10.0.0.99 110.0.0.9 fc00::9a fc00::9:1";
    assert_eq!(relocation.rewrite(kept), kept);
}

#[test]
fn a_control_plane_keeps_its_node_name_and_is_certified_for_both_endpoints() {
    let configs = configs();
    let kubeadm = "{kind: ClusterConfiguration, apiVersion: kubeadm.k8s.io/v1beta4, apiServer: {certSANs: [mine]}}
---
{kind: InitConfiguration, localAPIEndpoint: {advertiseAddress: 10.0.0.9}}";
    let saved = [
        NodeFile::plain(KUBEADM_CONF, kubeadm),
        NodeFile::plain(KUBELET_FLAGS, r#"KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.9""#),
        NodeFile::plain(CONTAINERD_CONFIG, "version = 2"),
    ];
    let saved = unpack(&archive(&saved).unwrap()).unwrap();
    let files = relocation(&configs).files(&configs[1].nodes[0], &saved, &saved).unwrap();
    let files = unpack(&archive(&files).unwrap()).unwrap();
    let text = |path| files.text(path).unwrap();

    let flags = r#"KUBELET_KUBEADM_ARGS="--hostname-override=a-control-plane --node-ip=10.0.0.7""#;
    assert_eq!(text(KUBELET_FLAGS), flags);
    let [cluster, init] = &yaml::parse_all(&text(BRING_UP_CONF)).unwrap()[..] else { panic!() };
    let names = json!(["mine", "a-control-plane", "b-external-load-balancer"]);
    assert_eq!(cluster["apiServer"]["certSANs"], names);
    assert_eq!(init["localAPIEndpoint"]["advertiseAddress"], "10.0.0.7");
    assert!(text(HOSTS).contains("10.0.0.7 a-control-plane\n"));
    assert!(text(CONTAINERD_CONFIG).contains("localhost:6001"));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn moving_back_gives_the_text_that_there_was(
        text in text_with(&["a-worker", "a-registry", "10.0.0.9", "fc00::8", ":", ",", "=", ".", "é"]),
    ) {
        prop_assume!(!["10.0.0.6", "10.0.0.7"].iter().any(|new| text.contains(new)));
        let [saved, config] = configs();
        let (there, back) = ([saved.clone(), config.clone()], [config, saved]);
        let (there, mut back) = (relocation(&there), relocation(&back));
        back.moves.iter_mut().for_each(|it| std::mem::swap(&mut it.from, &mut it.to));
        assert_eq!(back.rewrite(&there.rewrite(&text)), text);
    }
}
