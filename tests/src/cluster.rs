use crate::{BUSYBOX_IMAGE, NODE_IMAGE, Scratch, Shell, quote};

/// A cluster's name and kubeconfig. Whatever cluster has that name is deleted on drop.
#[must_use]
pub struct Cluster {
    name: String,
    shell: Shell,
    scratch: Scratch,
}

impl Shell {
    /// Claims a name, and deletes what an aborted run may have left under it.
    #[track_caller]
    pub fn cluster(&self, name: &str) -> Cluster {
        let scratch = self.scratch();
        let kubeconfig = format!("{}/kubeconfig", scratch.path());
        let shell = self.clone().env("KUBECONFIG", &kubeconfig).env("KIND_CLUSTER_NAME", name);
        shell.run("rekind delete cluster");
        Cluster { name: name.into(), shell, scratch }
    }
}

impl Cluster {
    /// Runs `rekind create cluster` on [`NODE_IMAGE`], unless the flags name another.
    #[track_caller]
    pub fn create(self, flags: &str) -> Self {
        let image =
            if flags.contains("--image") { String::new() } else { format!("--image {NODE_IMAGE}") };
        self.shell.run(format!("rekind create cluster {image} {flags}"));
        self
    }

    /// As [`create`](Self::create), with a config that is given without `kind` and `apiVersion`.
    #[track_caller]
    pub fn create_with(self, config: &str, flags: &str) -> Self {
        let config = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{config}\n");
        let path = self.scratch.write("config.yaml", config);
        self.create(&format!("--config {path} {flags}"))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A shell in which `rekind`, `kind` and `kubectl` mean this cluster.
    pub fn shell(&self) -> &Shell {
        &self.shell
    }

    /// A directory that lasts as long as the cluster.
    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// Runs `kubectl`, which must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.shell.run(format!("kubectl {arguments}"))
    }

    /// Applies a manifest, as soon as the API accepts it.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.shell.eventually(format!("kubectl apply -f - <<<{}", quote(manifest)));
    }

    /// Loads [`BUSYBOX_IMAGE`] from the engine into every node.
    #[track_caller]
    pub fn load_busybox(&self) {
        self.shell.run(format!("rekind load image {BUSYBOX_IMAGE}"));
    }

    /// Starts a BusyBox pod with the label `app=<name>` that runs `script`, and waits until it is ready.
    #[track_caller]
    pub fn run_pod(&self, name: &str, script: &str) {
        self.run_pod_with(name, script, serde_json::json!({}));
    }

    /// As [`run_pod`](Self::run_pod), with more fields for the pod's spec, such as `nodeName`.
    /// Those of its first container are kept too.
    #[track_caller]
    pub fn run_pod_with(&self, name: &str, script: &str, mut spec: serde_json::Value) {
        spec["terminationGracePeriodSeconds"] = 0.into();
        if spec["containers"].is_null() {
            spec["containers"] = serde_json::json!([{}]);
        }
        let container = &mut spec["containers"][0];
        container["name"] = name.into();
        container["image"] = BUSYBOX_IMAGE.into();
        container["command"] = serde_json::json!(["sh", "-c", script]);
        let metadata = serde_json::json!({"name": name, "labels": {"app": name}});
        let pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        self.apply(&pod.to_string());
        self.shell.eventually(format!(
            "kubectl wait --for condition=Ready --timeout 20s pod/{name} ||
            {{ kubectl describe pod/{name}; false; }}"
        ));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state =
                "test -s $KUBECONFIG && kubectl --request-timeout 10s get nodes,pods -A -o wide";
            eprintln!("{}", self.shell.command(state).finish());
        }
        self.shell.clean_up("rekind delete cluster");
    }
}
