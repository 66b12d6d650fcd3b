//! rekind's own document, and the record that a cluster keeps of it all.

use super::*;

const SCHEMA: &str = include_str!("../../../../docs/settings.schema.json");

fn document(fields: &str) -> String {
    format!("---\n{{apiVersion: rekind.dev/v1alpha1, kind: Settings, {fields}}}")
}

fn names(config: &Config) -> Vec<&str> {
    config.nodes.iter().map(|node| node.name.trim_start_matches("kind-")).collect()
}

#[test]
fn the_schema_has_every_field_and_each_of_its_examples_has_an_effect() {
    let published: Value = serde_json::from_str(SCHEMA).unwrap();
    let properties = published["properties"].as_object().unwrap();
    let mut fields = schema::SETTINGS;
    fields.sort();
    assert_eq!(Vec::from_iter(properties.keys()), Vec::from_iter(fields));
    // Their examples are files that are not here.
    let others =
        schema::SETTINGS[2..].iter().filter(|it| !["apply", "caCertificates"].contains(it));
    for name in others {
        let example = &properties[*name]["examples"][0];
        assert_ne!(accepted(&document(&format!("{name}: {example}"))), accepted(""), "{name}");
    }
}

#[test]
fn a_login_is_for_a_host_and_a_mistyped_one_is_not_shown() {
    let config = accepted(&document(
        "registryLogins: ['https://ghcr.io/', quay.io/team, 'depot:5000', docker.io]",
    ));
    assert_eq!(config.registry_logins(), ["ghcr.io", "quay.io/team", "depot:5000", "docker.io"]);
    for given in ["me:tangerine@ghcr.io", "tangerine", "*.tangerine.io", "a.io,tangerine.io"] {
        let flag = Overrides { registry_logins: vec![given.into()], ..Overrides::default() };
        let error = parse_with(HEADER, &flag).unwrap_err().to_string();
        assert!(error.contains("is a host") && !error.contains("tangerine"), "{error}");
    }
}

#[test]
fn counts_add_to_the_list_of_nodes_and_a_version_chooses_their_image() {
    let settings = document("controlPlanes: 2, workers: 2, kubernetesVersion: 1.34");
    let config = accepted(&format!("nodes: [{{}}, {{role: worker, image: own}}]\n{settings}"));
    assert_eq!(names(&config), ["control-plane", "worker", "control-plane2", "worker2"]);
    assert_eq!(config.nodes[1].image, "own");
    assert!(config.nodes[3].image.starts_with("kindest/node:v1.34.11@sha256:"));

    let flag = Overrides { kubernetes_version: Some("v1.34.8".into()), ..Overrides::default() };
    let forced = parse_with(format!("{HEADER}nodes: [{{image: own}}]"), &flag).unwrap();
    assert!(forced.nodes[0].image.contains("v1.34.8@"));
    assert!(parse_with(HEADER, &Overrides { image: Some("own".into()), ..flag }).is_err());
}

#[test]
fn a_node_has_its_own_limits_or_else_those_of_all() {
    let config =
        accepted(&document("workers: 1, cpus: 2, memory: 1g, nodes: {worker: {cpus: 500m}}"));
    let limits = config.nodes.iter().map(|it| (it.resources.cpu_millis, it.resources.memory_bytes));
    assert_eq!(Vec::from_iter(limits), [(Some(2000), Some(1 << 30)), (Some(500), Some(1 << 30))]);
}

#[test]
fn the_registry_is_a_port_or_any_spelling_of_a_boolean() {
    let ports =
        ["True", "on", "NO", "5002"].map(|it| accepted(&document(&format!("registry: {it}"))));
    assert_eq!(
        ports.map(|config| config.registry_port()),
        [Some(5001), Some(5001), None, Some(5002)]
    );
}

#[test]
fn a_bad_setting_is_refused_with_its_remedy() {
    for (fields, remedy) in [
        ("kubernetesVersion: 1.3", "1.33.12"),
        ("kubernetesVersion: 1", "1.33.12"),
        ("kubernetesVersion: 1.34.0", "1.34.8"),
        ("controlPlanes: 0", "from 1 to 250"),
        ("workers: -1", "from 0 to 250"),
        ("cpus: 0.5", "at least 1000m"),
        ("memory: 2", "at least 768Mi"),
        ("devices: [sda]", "absolute path"),
        ("nodes: {worker: {cpus: 1}}", "no such node"),
        ("subnet: 10.244.1.0/24", "overlaps 10.244.0.0/16"),
        ("subnet: 'fd00::/64'", "IPv4"),
        ("ports: ['1-2:3']", "differ in length"),
        ("registry: 70000", "true or false"),
        ("registryCaches: ['me:s3cret@host']", "no path or login"),
        ("ingressPorts: [0]", "1 to 65535"),
        ("ingressPorts: [80, 80]", "one other for HTTPS"),
        ("mounts: [/src]", "HOST:NODE"),
        ("mounts: ['src:src']", "absolute path"),
        ("mounts: ['/a:/b:z']", "HOST:NODE:ro"),
        ("mounts: ['/a:/src', '/b:/src/']", "duplicate mount point"),
        ("caCertificates: [Cargo.toml]", "has no certificate"),
    ] {
        let refusal = refusal(&document(fields));
        assert!(refusal.contains(remedy) && !refusal.contains("s3cret"), "{fields}: {refusal}");
    }
}

#[test]
fn only_the_certificates_of_a_file_are_taken() {
    let made = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
    let config = accepted(&document(&format!("caCertificates: [{}]", json!(file.path()))));
    assert_eq!(config.settings.ca_certificates, [made.cert.pem()]);
}

#[test]
fn a_record_gives_back_the_config_with_nodes_that_came_and_went() {
    let settings = document(
        "workers: 2, memory: 1g, registry: 5001, subnet: 10.77.0.0/24, mounts: ['/a:/shared:ro'], engineImages: true, metrics: true, ingressPorts: [1]",
    );
    let mut config = parse(format!("{EVERYTHING}{settings}")).unwrap();
    config.nodes.remove(0);
    let taken = |name: &str| config.nodes.iter().any(|node| node.name == name);
    let added =
        crate::config::added_node(&config, Role::Worker, &Overrides::default(), taken).unwrap();
    assert_eq!(
        (&*added.name, added.resources.memory_bytes),
        ("harbour.test-worker", Some(1 << 30))
    );
    config.nodes.push(added);
    let stored = json!(Record::of(&config)).to_string();
    assert_eq!(crate::config::from_record(Record::parse(&stored).unwrap()).unwrap(), config);
    assert!(Record::parse(&stored.replace(r#""format":1"#, r#""format":2"#)).is_err());
}

#[test]
fn every_node_has_the_mounts_and_so_does_a_first_worker_that_is_added() {
    let flag = Overrides { mounts: vec!["~/a:b:/b:ro".into()], ..Overrides::default() };
    let config =
        parse_with(format!("{HEADER}{}", document("mounts: ['src:/src:rw']")), &flag).unwrap();
    let added =
        crate::config::added_node(&config, Role::Worker, &Overrides::default(), |_| false).unwrap();
    let (here, home) = (std::env::current_dir().unwrap(), std::env::home_dir().unwrap());
    for node in [&config.nodes[0], &added] {
        let mounts = node
            .mounts
            .iter()
            .map(|it| (std::path::PathBuf::from(&it.source), &*it.target, it.read_only));
        assert_eq!(
            Vec::from_iter(mounts),
            [(here.join("src"), "/src", false), (home.join("a:b"), "/b", true)]
        );
    }
}
