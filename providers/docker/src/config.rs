//! The settings of Docker's own client: its variables, `config.json` and contexts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rekind_plugin_api::message::Proxies;
use rekind_plugin_api::support::credentials::Store;
use rekind_plugin_api::support::docker_config::{self, read};
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// The variables that matter. Empty ones count as unset, as they do for `docker`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Environment {
    host: Option<String>,
    context: Option<String>,
    directory: Option<PathBuf>,
    certificates: Option<PathBuf>,
    tls: bool,
    tls_verify: bool,
    runtime_directory: Option<String>,
    pub default_platform: Option<String>,
}

/// A place to look for the daemon.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// As in `DOCKER_HOST`.
    pub host: String,
    pub tls: Option<TlsFiles>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    /// Where `ca.pem`, `cert.pem` and `key.pem` are, each of them optional.
    pub directory: PathBuf,
    pub verify: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConfigFile {
    current_context: Option<String>,
    proxies: Option<BTreeMap<String, ProxyEntry>>,
    #[serde(flatten)]
    pub credentials: Store,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProxyEntry {
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Context {
    endpoints: BTreeMap<String, ContextEndpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextEndpoint {
    #[serde(rename = "Host")]
    host: String,
    #[serde(rename = "SkipTLSVerify")]
    skip_tls_verify: bool,
}

impl Environment {
    pub(crate) fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        Self {
            host: variable("DOCKER_HOST"),
            context: variable("DOCKER_CONTEXT"),
            directory: docker_config::directory(variable("DOCKER_CONFIG")),
            certificates: variable("DOCKER_CERT_PATH").map(PathBuf::from),
            tls: variable("DOCKER_TLS").is_some(),
            tls_verify: variable("DOCKER_TLS_VERIFY").is_some(),
            runtime_directory: variable("XDG_RUNTIME_DIR"),
            default_platform: variable("DOCKER_DEFAULT_PLATFORM"),
        }
    }

    pub(crate) fn config_file(&self) -> Result<ConfigFile> {
        let Some(directory) = &self.directory else { return Ok(ConfigFile::default()) };
        Ok(read(&directory.join("config.json"))?.unwrap_or_default())
    }

    /// Where to look, in order. There are several places only if the user has named none.
    pub(crate) fn endpoints(&self, file: &ConfigFile) -> Result<Vec<Endpoint>> {
        if let Some(host) = &self.host {
            let directory = self.certificates.clone().or(self.directory.clone());
            let tls = (self.tls || self.tls_verify).then(|| TlsFiles {
                directory: directory.unwrap_or_default(),
                verify: self.tls_verify,
            });
            return Ok(vec![Endpoint { host: host.clone(), tls }]);
        }
        match self.context.as_deref().or(file.current_context.as_deref()) {
            None | Some("" | "default") => Ok(self.usual_endpoints()),
            Some(name) => Ok(vec![self.context_endpoint(name)?]),
        }
    }

    fn usual_endpoints(&self) -> Vec<Endpoint> {
        let default = match cfg!(windows) {
            true => "npipe:////./pipe/docker_engine",
            false => "unix:///var/run/docker.sock",
        };
        let rootless = self.runtime_directory.iter().map(|it| format!("unix://{it}/docker.sock"));
        let hosts = std::iter::once(default.to_owned()).chain(rootless);
        hosts.map(|host| Endpoint { host, tls: None }).collect()
    }

    fn context_endpoint(&self, name: &str) -> Result<Endpoint> {
        let contexts = self.directory.clone().unwrap_or_default().join("contexts");
        let id = context_id(name);
        let context: Option<Context> = read(&contexts.join("meta").join(&id).join("meta.json"))?;
        let endpoint =
            context.and_then(|mut it| it.endpoints.remove("docker")).ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, format!("Docker has no context {name:?}"))
                    .with_hint("choose one that `docker context ls` lists")
            })?;
        let directory = contexts.join("tls").join(id).join("docker");
        let tls = (endpoint.skip_tls_verify || directory.is_dir())
            .then_some(TlsFiles { directory, verify: !endpoint.skip_tls_verify });
        Ok(Endpoint { host: endpoint.host, tls })
    }
}

impl ConfigFile {
    /// The proxies that `docker run` would give a container on the daemon at `host`.
    pub(crate) fn proxies(&self, host: &str) -> Proxies {
        let entry = self.proxies.as_ref().and_then(|all| all.get(host).or(all.get("default")));
        let set = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        entry.map_or_else(Proxies::default, |entry| Proxies {
            http: set(&entry.http_proxy),
            https: set(&entry.https_proxy),
            bypass: set(&entry.no_proxy),
        })
    }
}

fn context_id(name: &str) -> String {
    hex::encode(Sha256::digest(name))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// A client's directory with the contexts `plain` and `secure`.
    fn directory(config: &str) -> TempDir {
        let root = TempDir::new().unwrap();
        fs::write(root.path().join("config.json"), config).unwrap();
        for name in ["plain", "secure"] {
            let meta = root.path().join("contexts/meta").join(context_id(name));
            fs::create_dir_all(&meta).unwrap();
            let context = format!(r#"{{"Endpoints":{{"docker":{{"Host":"tcp://{name}"}}}}}}"#);
            fs::write(meta.join("meta.json"), context).unwrap();
        }
        let tls = root.path().join("contexts/tls").join(context_id("secure")).join("docker");
        fs::create_dir_all(tls).unwrap();
        root
    }

    fn endpoints(root: &TempDir, variables: &[(&str, &str)]) -> Result<Vec<Endpoint>> {
        let mut variables = BTreeMap::from_iter(variables.iter().copied());
        variables.insert("DOCKER_CONFIG", root.path().to_str().unwrap());
        let environment = Environment::new(|name| variables.get(name).map(|it| it.to_string()));
        environment.endpoints(&environment.config_file()?)
    }

    #[test]
    fn the_host_wins_over_the_variable_s_context_and_that_over_the_file_s() {
        let root = directory(r#"{"currentContext": "plain"}"#);
        let first = |variables| endpoints(&root, variables).unwrap().remove(0);
        assert_eq!(first(&[]), Endpoint { host: "tcp://plain".into(), tls: None });
        let secure = first(&[("DOCKER_CONTEXT", "secure")]);
        assert_eq!((&*secure.host, secure.tls.unwrap().verify), ("tcp://secure", true));
        let both = first(&[("DOCKER_CONTEXT", "secure"), ("DOCKER_HOST", "tcp://host")]);
        assert_eq!(both, Endpoint { host: "tcp://host".into(), tls: None });
    }

    #[test]
    fn the_rootless_socket_is_tried_only_when_nothing_is_named() {
        let (root, runtime) = (directory(""), ("XDG_RUNTIME_DIR", "/run/user/7"));
        assert_eq!(endpoints(&root, &[runtime]).unwrap()[1].host, "unix:///run/user/7/docker.sock");
        assert_eq!(endpoints(&root, &[runtime, ("DOCKER_HOST", "unix:///a")]).unwrap().len(), 1);
    }

    #[test]
    fn tls_follows_the_variables() {
        let set = [("DOCKER_HOST", "h"), ("DOCKER_TLS_VERIFY", "1"), ("DOCKER_CERT_PATH", "/c")];
        let tls = endpoints(&directory("{}"), &set).unwrap().remove(0).tls;
        assert_eq!(tls, Some(TlsFiles { directory: "/c".into(), verify: true }));
    }

    #[test]
    fn faults_are_named_without_quoting_the_file() {
        let error = endpoints(&directory(r#"{"auths": "hunter2"}"#), &[]).unwrap_err();
        assert!(error.message.contains("config.json") && !error.to_string().contains("hunter2"));
        let error = endpoints(&directory("{}"), &[("DOCKER_CONTEXT", "gone")]).unwrap_err();
        assert_eq!(error.message, r#"Docker has no context "gone""#);
    }

    #[test]
    fn a_daemon_s_own_proxies_replace_the_default_ones() {
        let file = r#"{"proxies": {"default": {"httpProxy": "a", "noProxy": "b"},
                                   "tcp://far": {"httpsProxy": "c", "httpProxy": ""}}}"#;
        let file: ConfigFile = serde_json::from_str(file).unwrap();
        assert_eq!(file.proxies("unix:///s").http.as_deref(), Some("a"));
        let own = Proxies { https: Some("c".into()), ..Proxies::default() };
        assert_eq!(file.proxies("tcp://far"), own);
    }
}
