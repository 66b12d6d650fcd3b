//! Registry credentials, as Docker's `config.json` holds them. Podman's `auth.json` is the same.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::reference::DOCKER_HUB;
use crate::message::Credentials;
use crate::{Error, ErrorKind, Result, pipe, process};

/// The key under which `docker login` files Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// A helper may be waiting for the user to unlock a keyring.
const HELPER_LIMIT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 1024 * 1024;

/// The part of the file that is about credentials. Like [`Login`], it cannot be printed.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Store {
    auths: Option<BTreeMap<String, Entry>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

/// What proves a user to a registry.
#[derive(PartialEq, Eq)]
pub enum Login {
    /// A user's name and password.
    Password(String, String),
    /// A token that is exchanged for access.
    Token(String),
}

/// The reply to `registry.login`, from a provider whose engine has the command `client`.
pub fn reply(found: Option<Login>, registry: &str, client: &str) -> Result<Credentials> {
    match found {
        Some(Login::Password(username, password)) => {
            Ok(Credentials { username, password, ..Credentials::default() })
        }
        Some(Login::Token(identity_token)) => {
            Ok(Credentials { identity_token, ..Credentials::default() })
        }
        None => {
            Err(Error::new(ErrorKind::NotFound, format!("{client} has no login for {registry}"))
                .with_hint(format!("run `{client} login {registry}`")))
        }
    }
}

impl Store {
    /// The login for `registry`: from its own helper, else the general helper, else the file.
    pub async fn login(&self, registry: &str) -> Result<Option<Login>> {
        let own = self.cred_helpers.iter().flatten().find(|(key, _)| host(key) == registry);
        let helper = own.map(|(_, helper)| helper).or(self.creds_store.as_ref());
        if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
            let key = if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry };
            return ask(Command::new(format!("docker-credential-{helper}")), key).await;
        }
        let entry = self.auths.iter().flatten().find(|(key, _)| host(key) == registry);
        entry.map_or(Ok(None), |(_, entry)| entry.login())
    }
}

impl Entry {
    fn login(&self) -> Result<Option<Login>> {
        if !self.identitytoken.is_empty() {
            return Ok(Some(Login::Token(self.identitytoken.clone())));
        }
        if self.auth.is_empty() {
            let login = Login::Password(self.username.clone(), self.password.clone());
            return Ok((!self.username.is_empty()).then_some(login));
        }
        let pair =
            BASE64_STANDARD.decode(&self.auth).ok().and_then(|it| String::from_utf8(it).ok());
        match pair.as_deref().and_then(|pair| pair.split_once(':')) {
            Some((user, password)) => Ok(Some(Login::Password(user.into(), password.into()))),
            None => Err(Error::other("the stored login is not USER:PASSWORD in base64")),
        }
    }
}

/// The registry that a key stands for. Old keys are URLs.
fn host(key: &str) -> &str {
    let host = key.split_once("://").map_or(key, |(_, url)| url.split('/').next().unwrap_or(url));
    if ["index.docker.io", "registry-1.docker.io"].contains(&host) { DOCKER_HUB } else { host }
}

async fn ask(mut helper: Command, key: &str) -> Result<Option<Login>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Reply {
        username: String,
        secret: String,
    }

    let name = helper.get_program().to_string_lossy().into_owned();
    let ((question, mut asking), (answer, answering)) = (pipe()?, pipe()?);
    // A host's name is far shorter than a pipe, so this does not block.
    asking.0.write_all(&key.as_bytes()[..key.len().min(512)])?;
    drop(asking);
    helper.arg("get").stdin(question).stdout(answering);
    let (mut answer, mut reply) = (answer.into_async()?.take(MAX_REPLY_BYTES), Vec::new());
    let both = async { tokio::join!(process::run(helper), answer.read_to_end(&mut reply)).0 };
    let outcome = tokio::time::timeout(HELPER_LIMIT, both).await;
    match outcome.map_err(|_| Error::other(format!("{name} does not answer")))? {
        Err(_) if reply.starts_with(b"credentials not found") => return Ok(None),
        Err(error) => return Err(Error::other(format!("{name} failed")).caused_by(&error)),
        Ok(()) => {}
    }
    // The parser's own message could quote the secret.
    let Reply { username, secret } = serde_json::from_slice(&reply)
        .map_err(|_| Error::other(format!("the reply of {name} is malformed")))?;
    Ok(match &*username {
        _ if secret.is_empty() => None,
        "<token>" => Some(Login::Token(secret)),
        _ => Some(Login::Password(username, secret)),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn password(user: &str, password: &str) -> Result<Option<Login>> {
        Ok(Some(Login::Password(user.into(), password.into())))
    }

    #[tokio::test]
    async fn the_file_is_searched_by_host() {
        let store: Store = serde_json::from_value(json!({"auths": {
            DOCKER_HUB_KEY: {"auth": BASE64_STANDARD.encode("me:a:b")},
            "r.test:5000": {"identitytoken": "t", "auth": "eDo="},
            "empty.test": {},
            "bad.test": {"auth": "!"},
        }}))
        .unwrap();
        assert!(store.login("docker.io").await == password("me", "a:b"));
        assert!(store.login("r.test:5000").await == Ok(Some(Login::Token("t".into()))));
        assert!(store.login("r.test").await == Ok(None));
        assert!(store.login("empty.test").await == Ok(None));
        assert!(store.login("bad.test").await.is_err());
    }

    #[tokio::test]
    async fn a_registry_s_own_helper_wins() {
        let file = json!({"credsStore": "absent-general", "credHelpers": {"r.test": "absent-own"}});
        let store: Store = serde_json::from_value(file).unwrap();
        for (registry, helper) in [("r.test", "absent-own"), ("s.test", "absent-general")] {
            assert!(store.login(registry).await.is_err_and(|it| it.message.contains(helper)));
        }
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn helpers_are_understood() {
        let ask = |script: &str| {
            let mut helper = Command::new("sh");
            helper.args(["-c", script]);
            ask(helper, "r.test")
        };
        let echo = r#"printf '{"Username":"%s","Secret":"%s"}' "$0" "$(cat)""#;
        assert!(ask(echo).await == password("get", "r.test"));
        let token = r#"echo '{"Username":"<token>","Secret":"t"}'"#;
        assert!(ask(token).await == Ok(Some(Login::Token("t".into()))));
        assert!(ask("echo credentials not found in native keychain; exit 1").await == Ok(None));
        let garbled = ask(r#"echo '"hunter2"'"#).await;
        assert!(garbled.is_err_and(|error| !error.to_string().contains("hunter2")));
    }
}
