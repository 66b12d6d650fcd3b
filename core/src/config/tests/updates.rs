//! From a cluster's config and what `update cluster` is given to the changes.

use proptest::prelude::*;
use proptest::sample::subsequence;

use super::*;
use crate::plan::changes::changes;

const SETTINGS: &str = "---\nkind: Settings\napiVersion: rekind.dev/v1alpha1\n";

fn cluster(text: &str) -> Config {
    parse(format!("{HEADER}{text}")).unwrap()
}

/// Flags are written `workers=2 without=registry`.
fn wanted(current: &Config, file: Option<&str>, flags: &str) -> Result<Config> {
    let (mut overrides, mut without, mut nodes) = (Overrides::default(), Vec::new(), Vec::new());
    for flag in flags.split_whitespace() {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        let value = value.to_owned();
        match name {
            "without" => without.push(value),
            "nodes" => nodes.push(value),
            "image" => overrides.image = Some(value),
            "workers" => overrides.workers = Some(value),
            "control-planes" => overrides.control_planes = Some(value),
            "memory" => overrides.memory = Some(value),
            "subnet" => overrides.subnet = Some(value),
            "registry" => overrides.registry = Some(value),
            "registry-cache" => overrides.registry_caches.push(value),
            "registry-login" => overrides.registry_logins.push(value),
            "ingress-ports" => overrides.ingress_ports.push(value),
            "mount" => overrides.mounts.push(value),
            "port" => overrides.ports.push(value),
            "metrics" => overrides.metrics = true,
            _ => overrides.engine_images = true,
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("c.yaml");
    std::fs::write(&path, format!("{HEADER}{}", file.unwrap_or_default())).unwrap();
    let update =
        Update::load(file.map(|_| &*path), &overrides, &without, nodes, &Reporter::default())?;
    update.wanted(current, |name| Ok(format!("kind-{name}")))
}

#[track_caller]
fn planned(current: &Config, file: Option<&str>, flags: &str) -> Vec<String> {
    let all = changes(current, &wanted(current, file, flags).unwrap());
    all.into_iter().map(|it| it.description).filter(|it| !it.starts_with("record")).collect()
}

#[test]
fn flags_add_to_what_a_cluster_has() {
    let current = cluster(&format!(
        "{SETTINGS}registry: 5007\nports: ['8080:30080']\nregistryCaches: [quay.io]"
    ));
    assert_eq!(planned(&current, None, "registry port=8080:30080"), [""; 0]);
    assert_eq!(
        planned(
            &current,
            None,
            "port=8080:30081 registry-cache=docker.io mount=/a:/b workers=1 without=registry"
        ),
        [
            "stop publishing 127.0.0.1:8080:30080/tcp",
            "delete the registry",
            "change the registry caches from quay.io to quay.io, docker.io",
            "replace the container of kind-control-plane: mount /a at /b",
            "add kind-worker",
            "publish 127.0.0.1:8080:30081/tcp",
        ]
    );
}

#[test]
fn a_file_says_all_but_what_a_flag_may_have_fixed() {
    let mut current = cluster(&format!(
        "networking: {{podSubnet: 10.129.0.0/16, serviceSubnet: 10.97.0.0/16}}\n\
         nodes: [{{image: 'n:v1.36.0'}}, {{role: worker}}, {{role: worker}}]\n{SETTINGS}metrics: true\nsubnet: 10.7.0.0/24"
    ));
    current.nodes.remove(1);
    let file = "nodes: [{}, {role: worker, labels: {a: b}}]";
    assert_eq!(
        planned(&current, Some(file), ""),
        ["switch off metrics", "set the labels of kind-worker2 to a=b"]
    );
    let grown = wanted(&current, Some(""), "control-planes=2").unwrap();
    assert_eq!(grown.nodes[1].image, "n:v1.36.0");
    assert_eq!(
        planned(&current, Some(""), "control-planes=2 metrics"),
        [
            "drain and delete kind-worker2",
            "put a load balancer in front of the API",
            "add kind-control-plane2"
        ]
    );
}

#[test]
fn control_planes_are_upgraded_first_and_new_nodes_need_no_upgrade() {
    let current = cluster("nodes: [{role: worker, image: 'n:1'}, {image: 'n:1'}]");
    let all =
        ["upgrade kind-control-plane to n:2", "upgrade kind-worker to n:2", "add kind-worker2"];
    assert_eq!(planned(&current, None, "image=n:2 workers=2"), all);
    assert_eq!(wanted(&current, None, "image=n:2 workers=2").unwrap().nodes[2].image, "n:2");
    assert_eq!(planned(&current, None, "image=n:2 nodes=control-plane"), all[..1]);
}

#[test]
fn what_cannot_change_is_refused_by_name() {
    let current = cluster("");
    let file = "networking: {ipFamily: dual}\nfeatureGates: {A: true}";
    for (file, flags, cause) in [
        (
            Some(file),
            "",
            "networking.ipFamily; networking.podSubnet; networking.serviceSubnet; featureGates",
        ),
        (None, "subnet=10.7.0.0/24", "exists: subnet"),
        (None, "mount=/a:/var/lib/etcd", "the mount at /var/lib/etcd of kind-control-plane"),
        (None, "mount=/a:/etc/containerd", "the mount at /etc/containerd of"),
        (None, "memory=100Mi", "needs at least 768Mi"),
        (None, "without=regsitry", "regsitry is nothing that can be switched off"),
        (None, "without=metrics=1", "metrics takes no value"),
        (None, "without=ca-certificate=/absent", "/absent cannot be read"),
        (None, "nodes=worker", "--nodes chooses the nodes of an upgrade"),
    ] {
        let error = wanted(&current, file, flags).unwrap_err().to_string();
        assert!(error.contains(cause), "{flags}: {error}");
    }
}

/// Each with what takes it back.
const FLAGS: [(&str, &str); 10] = [
    ("workers=2", "workers=0"),
    ("memory=2Gi", "without=memory"),
    ("registry=5009", "registry=false"),
    ("registry-cache=http://a:1", "without=registry-cache=a:1"),
    ("registry-login=a.b", "without=registry-login"),
    ("ingress-ports=8081", "without=cloud-provider"),
    ("mount=/a:/b:ro", "without=mount=/a:/b:ro"),
    ("port=8080:30080", "without=port=8080"),
    ("metrics", "without=metrics"),
    ("engine-images", "without=--engine-images"),
];

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(32))]

    #[test]
    fn changes_lead_to_what_is_wanted_and_back(flags in subsequence(&FLAGS[..], 0..FLAGS.len())) {
        let (on, off): (Vec<_>, Vec<_>) = flags.into_iter().unzip();
        let apply = |current: &Config, flags: &[&str]| {
            let all = changes(current, &wanted(current, None, &flags.join(" ")).unwrap());
            Config { revision: 0, ..all.last().map_or(current, |it| &it.after).clone() }
        };
        let (plain, updated) = (cluster(""), apply(&cluster(""), &on));
        prop_assert_eq!(updated == plain, on.is_empty());
        prop_assert_eq!(planned(&updated, None, &on.join(" ")), [""; 0]);
        prop_assert_eq!(apply(&updated, &off), plain);
    }
}
