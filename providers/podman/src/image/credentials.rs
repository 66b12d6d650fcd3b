//! Finds the user's credentials for a registry, as containers-auth.json(5) describes.
//!
//! A service on another machine, or one that systemd started, cannot find them by itself.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use rekind_plugin_api::process::Process;
use rekind_plugin_api::{Error, Events, Result, pipe};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::environment::Environment;

/// A helper may ask the user to unlock a keyring.
const HELPER_LIMIT: Duration = Duration::from_secs(120);
const MAX_HELPER_BYTES: u64 = 1024 * 1024;
const DOCKER_HUB: &str = "docker.io";
/// The name under which Docker keeps it.
const DOCKER_HUB_URL: &str = "https://index.docker.io/v1/";

pub(super) enum Credentials {
    Password { user: String, password: String },
    Token(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    auths: BTreeMap<String, Login>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    identitytoken: String,
}

impl Credentials {
    /// The value of `X-Registry-Auth`.
    pub(super) fn header(&self) -> String {
        let fields = match self {
            Self::Password { user, password } => json!({ "username": user, "password": password }),
            Self::Token(token) => json!({ "identitytoken": token }),
        };
        BASE64_URL_SAFE.encode(fields.to_string())
    }
}

/// A broken file or helper gives a warning and no more, since most images are public.
pub(super) async fn find(
    environment: &Environment,
    image: &str,
    events: &Events,
) -> Option<Credentials> {
    let repository = repository(image);
    for path in files(environment) {
        let Ok(contents) = tokio::fs::read(&path).await else { continue };
        let found = match serde_json::from_slice::<File>(&contents) {
            Ok(file) => file.find(environment, &repository).await,
            // The parser's own message can quote a secret.
            Err(fault) => Err(Error::other(format!("it is malformed at line {}", fault.line()))),
        };
        match found {
            Ok(None) => {}
            Ok(found) => return found,
            Err(error) => {
                events.warn(format!("ignoring credentials in {}: {error}", path.display()))
            }
        }
    }
    None
}

fn files(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let home = environment.path("HOME").or(environment.path("USERPROFILE"));
    let at = |variable, default| environment.path(variable).or(Some(home.as_ref()?.join(default)));
    let files = [
        environment.path("REGISTRY_AUTH_FILE"),
        environment.path("XDG_RUNTIME_DIR").map(|path| path.join("containers/auth.json")),
        at("XDG_CONFIG_HOME", ".config").map(|path| path.join("containers/auth.json")),
        at("DOCKER_CONFIG", ".docker").map(|path| path.join("config.json")),
    ];
    files.into_iter().flatten()
}

/// An image's registry and path, without tag or digest.
fn repository(image: &str) -> String {
    let name = image.split('@').next().unwrap_or(image);
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |n| n.0);
    match name.split_once('/') {
        Some((host, _)) if host == "localhost" || host.contains(['.', ':']) => canonical(name),
        Some(_) => format!("{DOCKER_HUB}/{name}"),
        None => format!("{DOCKER_HUB}/library/{name}"),
    }
}

/// A key of the file as `registry[/path]`. In a URL, only the host counts.
fn canonical(key: &str) -> String {
    let url = key.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let key = url.unwrap_or(key).trim_end_matches('/');
    match key.split_at(key.find('/').unwrap_or(key.len())) {
        ("index.docker.io" | "registry-1.docker.io", path) => format!("{DOCKER_HUB}{path}"),
        _ => key.into(),
    }
}

impl File {
    async fn find(
        &self,
        environment: &Environment,
        repository: &str,
    ) -> Result<Option<Credentials>> {
        let registry = repository.split('/').next().unwrap_or(repository);
        let helper = self.cred_helpers.iter().find(|(key, _)| canonical(key) == registry);
        if let Some((server, helper)) = helper {
            return ask(environment, helper, server).await;
        }
        let covering = self.auths.iter().filter_map(|(key, login)| {
            let scope = canonical(key);
            let below = repository.strip_prefix(&scope)?;
            (below.is_empty() || below.starts_with('/')).then_some((scope.len(), login.read()?))
        });
        if let Some((_, narrowest)) = covering.max_by_key(|(length, _)| *length) {
            return Ok(Some(narrowest));
        }
        if self.creds_store.is_empty() {
            return Ok(None);
        }
        let server = if registry == DOCKER_HUB { DOCKER_HUB_URL } else { registry };
        ask(environment, &self.creds_store, server).await
    }
}

impl Login {
    fn read(&self) -> Option<Credentials> {
        if !self.identitytoken.is_empty() {
            return Some(Credentials::Token(self.identitytoken.clone()));
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(&self.auth).ok()?).ok()?;
        let (user, password) = pair.split_once(':')?;
        Some(Credentials::Password { user: user.into(), password: password.into() })
    }
}

async fn ask(environment: &Environment, helper: &str, server: &str) -> Result<Option<Credentials>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }
    let program = format!("docker-credential-{helper}");
    let mut command = environment.command(&program)?;
    let (question, mut question_end) = io::pipe()?;
    // It is far shorter than a pipe's buffer.
    question_end.write_all(server.as_bytes().get(..255).unwrap_or(server.as_bytes()))?;
    drop(question_end);
    let (answer, answer_end) = pipe()?;
    command.arg("get").stdin(question).stdout(answer_end).stderr(std::process::Stdio::null());
    let _helper = Process::spawn(command)?;

    let mut text = String::new();
    let mut answer = answer.into_async()?.take(MAX_HELPER_BYTES);
    let read = tokio::time::timeout(HELPER_LIMIT, answer.read_to_string(&mut text)).await;
    read.map_err(|_| Error::other(format!("{program} did not answer in {HELPER_LIMIT:?}")))??;
    match serde_json::from_str(&text) {
        Ok(Answer { secret, .. }) if secret.is_empty() => Ok(None),
        Ok(Answer { username, secret }) if username == "<token>" => {
            Ok(Some(Credentials::Token(secret)))
        }
        Ok(Answer { username, secret }) => {
            Ok(Some(Credentials::Password { user: username, password: secret }))
        }
        Err(_) if text.contains("credentials not found") => Ok(None),
        Err(_) => Err(Error::other(format!("`echo {server} | {program} get` fails"))),
    }
}
