//! The connection to the outer cluster.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ipnet::IpNet;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};
use rekind_plugin_api::message::{EngineInfo, Location};
use rekind_plugin_api::support::variable;
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::fault::{explain, unless_gone};
use crate::names::INSTANCE;
use crate::settings::{CONTEXT, KUBECONFIG, Settings};

/// A kind of object in the namespace.
pub(crate) trait Object:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + 'static
{
}

impl<T> Object for T where
    T: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + 'static
{
}

pub(crate) struct Outer {
    pub settings: Settings,
    pub client: Client,
    /// Held from choosing an address until its container exists.
    pub address_lock: tokio::sync::Mutex<()>,
    version: OnceCell<Info>,
    notes: Mutex<Notes>,
}

/// What earlier calls have said or found, most of it of things that no object records yet.
#[derive(Default)]
pub(crate) struct Notes {
    /// The ID of each image that was pulled or found.
    pub images: BTreeMap<String, String>,
    /// The subnets of each network that was ensured.
    pub subnets: BTreeMap<String, Vec<IpNet>>,
    /// The image of a system container that was admitted.
    pub system_image: Option<String>,
    /// Whether each container that was seen is a system container.
    pub is_system: BTreeMap<String, bool>,
}

impl Outer {
    pub(crate) async fn connect(settings: Settings) -> Result<Self> {
        let files = kubeconfig(settings.kubeconfig.as_deref(), variable("KUBECONFIG"));
        let context = Some(settings.context.clone());
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = async { Config::from_custom_kubeconfig(files?, &options).await };
        let mut config = config.await.map_err(|it| unusable(&settings.context, &it))?;
        // A command or a connection may be silent for hours. rekind has time limits of its own.
        (config.read_timeout, config.write_timeout) = (None, None);
        Ok(Self {
            client: Client::try_from(config).map_err(explain)?,
            settings,
            address_lock: Default::default(),
            version: OnceCell::new(),
            notes: Mutex::default(),
        })
    }

    pub(crate) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn place(&self) -> String {
        format!("namespace {} of context {}", self.settings.namespace, self.settings.context)
    }

    pub(crate) async fn version(&self) -> Result<&Info> {
        self.version.get_or_try_init(|| self.client.apiserver_version()).await.map_err(explain)
    }

    /// The machines are not asked about, since that takes rights beyond the namespace.
    pub(crate) async fn info(&self) -> Result<EngineInfo> {
        let version = self.version().await?;
        Ok(EngineInfo {
            version: version.git_version.clone(),
            architecture: version.platform.rsplit('/').next().unwrap_or_default().into(),
            location: Location::Cluster,
            // A pod refuses any other.
            cgroup_version: Some(2),
            report: format!("{}\n{:#}\n", self.place(), json!(version)),
            ..EngineInfo::default()
        })
    }

    pub(crate) fn api<K: Object>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.settings.namespace)
    }

    pub(crate) async fn list<K: Object>(&self, selector: &str) -> Result<Vec<K>> {
        Ok(self.api().list(&ListParams::default().labels(selector)).await.map_err(explain)?.items)
    }

    pub(crate) async fn create<K: Object>(&self, manifest: Value) -> Result<K> {
        self.api().create(&PostParams::default(), &typed(manifest)?).await.map_err(explain)
    }

    /// What it owns goes too. It is no fault if it is gone already.
    pub(crate) async fn delete<K: Object>(&self, name: &str) -> Result<()> {
        unless_gone(self.api::<K>().delete(name, &DeleteParams::background()).await).map(drop)
    }

    /// Deletes a container's pod or claim by its label, since someone else's could have its name.
    pub(crate) async fn delete_part<K: Object>(&self, instance: &str, grace: u32) -> Result<()> {
        let how = DeleteParams::default().grace_period(grace);
        let which = ListParams::default().labels(&format!("{INSTANCE}={instance}"));
        self.api::<K>().delete_collection(&how, &which).await.map(drop).map_err(explain)
    }
}

pub(crate) fn typed<K: Object>(manifest: Value) -> Result<K> {
    serde_json::from_value(manifest).map_err(|it| Error::other("a malformed object").caused_by(&it))
}

/// Unlike kubectl, kube would fail on a file in `KUBECONFIG` that does not exist yet.
fn kubeconfig(
    own: Option<&str>,
    list: Option<String>,
) -> std::result::Result<Kubeconfig, KubeconfigError> {
    match (own, list) {
        (Some(path), _) => Kubeconfig::read_from(path),
        (None, Some(list)) => std::env::split_paths(&list)
            .filter(|path| path.exists())
            .try_fold(Kubeconfig::default(), |all, path| all.merge(Kubeconfig::read_from(path)?)),
        (None, None) => Kubeconfig::read(),
    }
}

fn unusable(context: &str, fault: &KubeconfigError) -> Error {
    let (message, hint) = match fault {
        KubeconfigError::LoadContext(_) => (
            format!("the kubeconfig has no context {context:?}"),
            format!("set {CONTEXT} to one that `kubectl config get-contexts` lists"),
        ),
        // The parser would quote the file, which has keys in it.
        KubeconfigError::Parse(fault) => (
            match fault.location() {
                Some(place) => format!("the kubeconfig is malformed at line {}", place.line()),
                None => "the kubeconfig is malformed".into(),
            },
            "see what `kubectl config view` says of it".into(),
        ),
        other => (
            format!("context {context:?} cannot be used: {other}"),
            format!("correct the kubeconfig, or name another in {KUBECONFIG}"),
        ),
    };
    Error::new(ErrorKind::Unavailable, message).with_hint(hint)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    fn file(user: &str) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        let text = format!(
            "clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:1', insecure-skip-tls-verify: true}}}}]
contexts: [{{name: a, context: {{cluster: a, user: a}}}}]
users: [{{name: a, user: {user}}}]"
        );
        std::fs::write(&file, text).unwrap();
        file
    }

    #[test]
    fn a_listed_file_need_not_exist() {
        let file = file("{}");
        let list = format!("/absent/config::{}", file.path().display());
        assert_eq!(kubeconfig(None, Some(list)).unwrap().contexts[0].name, "a");
    }

    #[tokio::test]
    async fn no_error_quotes_a_credential() {
        let plugin = |script| {
            format!(
                "{{exec: {{apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, '{script}']}}}}"
            )
        };
        for (user, cause) in [
            ("{token: [hunter2".into(), "malformed at line 3"),
            (plugin("echo hunter2; exit 3"), "failed with exit status: 3"),
            (plugin("echo {status: hunter2"), "gave no credential"),
        ] {
            let file = file(&user);
            let kubeconfig = Some(file.path().display().to_string());
            let settings = Settings { context: "a".into(), kubeconfig, ..Settings::default() };
            let error = async { Outer::connect(settings).await?.info().await }.await.unwrap_err();
            let text = error.to_string();
            assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
        }
    }
}
