//! Running both programs, and bringing what they produce into one form.

use std::collections::BTreeMap;

use rekind_tests::{Output, Scratch, Shell};
use serde_json::Value;

/// Each node's kubeadm documents, by its name.
pub(super) type Documents = BTreeMap<String, Vec<Value>>;

pub(super) struct Programs {
    shell: Shell,
    scratch: Scratch,
}

pub(super) struct Outcome {
    pub output: Output,
    documents: Documents,
}

impl Outcome {
    #[track_caller]
    pub(super) fn success(self) -> Documents {
        self.output.success();
        assert!(!self.documents.is_empty());
        self.documents
    }
}

impl Programs {
    pub(super) fn new() -> Self {
        let dev = Shell::sandbox("dev");
        let scratch = dev.scratch();
        dev.run(format!("chmod +x {}", scratch.write("bin/docker", include_str!("docker.sh"))));
        dev.run(format!("ln -s \"$(command -v rekind)\" {}/kind", scratch.path()));
        Self { shell: dev.env("KUBECONFIG", &format!("{}/kubeconfig", scratch.path())), scratch }
    }

    /// What kind and rekind make of a command line, on Podman. rekind runs under kind's name.
    pub(super) fn command(&self, line: &str) -> (Output, Output) {
        let shell = self.shell.clone().env("KIND_EXPERIMENTAL_PROVIDER", "podman");
        let run = |program| shell.output(format!("cd {}; {program} {line}", self.scratch.path()));
        (run("kind"), run("./kind"))
    }

    /// What kind and rekind make of a config, for nodes of one Kubernetes version.
    pub(super) fn documents(&self, body: &str, version: &str) -> (Outcome, Outcome) {
        let config = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{body}\n");
        (self.written_by_kind(&config, version), self.exported_by_rekind(&config, version))
    }

    fn written_by_kind(&self, config: &str, version: &str) -> Outcome {
        let directory = self.scratch.path();
        let shell = self.shell.clone().env("STATE", &format!("{directory}/state"));
        let create = format!(
            "rm -rf $STATE; mkdir -p $STATE/nodes $STATE/written
             PATH={directory}/bin:$PATH KIND_EXPERIMENTAL_PROVIDER=docker kind create cluster --config -"
        );
        let output = shell.command(create).env("VERSION", version).stdin(config).output();
        let files = shell.run("find $STATE/written -type f -printf '\\0%f\\n' -exec cat {} ';'");
        let node = |file: &str| {
            let (name, yaml) = file.split_once('\n').unwrap();
            // The stand-in's addresses, and its name.
            let yaml = neutral(yaml, "198.51.100.1", "2001:db8:1::1", "docker");
            (name.into(), serde_saphyr::from_multiple(&yaml).unwrap())
        };
        Outcome { output, documents: files.split('\0').skip(1).map(node).collect() }
    }

    fn exported_by_rekind(&self, config: &str, version: &str) -> Outcome {
        let export =
            format!("rekind export config --config - --kubernetes-version {version} -o json");
        let output = self.shell.command(export).stdin(config).output();
        let exported: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let node = |(node, host): (&Value, u8)| {
            let (ipv4, ipv6) = (format!("192.0.2.{host}"), format!("2001:db8::{host:x}"));
            let json = neutral(&node["kubeadm"].to_string(), &ipv4, &ipv6, "provider");
            (node["name"].as_str().unwrap().into(), serde_json::from_str(&json).unwrap())
        };
        let nodes = exported["nodes"].as_array().into_iter().flatten();
        Outcome { documents: nodes.zip(2..).map(node).collect(), output }
    }
}

fn neutral(text: &str, ipv4: &str, ipv6: &str, provider: &str) -> String {
    text.replace(ipv4, "IPV4").replace(ipv6, "IPV6").replace(&format!("//{provider}/"), "//ENGINE/")
}
