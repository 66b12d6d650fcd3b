//! Finds the user's credentials for a registry, as containers-auth.json(5) describes.
//!
//! A service on another machine, or one that systemd started, cannot find them by itself.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE, Engine};
use rekind_plugin_api::support::credentials::{Login, Store};
use rekind_plugin_api::support::reference::Reference;
use rekind_plugin_api::{Error, Events, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::environment::Environment;

/// The value of `X-Registry-Auth` for an image.
pub(super) async fn header(
    environment: &Environment,
    image: &Reference,
    events: &Events,
) -> Option<String> {
    let fields = match find_login(environment, &image.name(), events).await? {
        Login::Password(user, word) => json!({ "username": user, "password": word }),
        Login::Token(token) => json!({ "identitytoken": token }),
    };
    Some(BASE64_URL_SAFE.encode(fields.to_string()))
}

/// For a registry, or a repository in one.
///
/// A broken file or helper gives a warning and no more, since most images are public.
pub(crate) async fn find_login(
    environment: &Environment,
    name: &str,
    events: &Events,
) -> Option<Login> {
    for path in files(environment) {
        let Ok(contents) = tokio::fs::read(&path).await else { continue };
        match find(&contents, name).await {
            Ok(None) => {}
            Ok(login) => return login,
            Err(error) => {
                events.warn(format!("ignoring credentials in {}: {error}", path.display()))
            }
        }
    }
    None
}

fn files(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let docker = environment.home.as_ref().map(|home| home.join(".docker"));
    let files = [
        environment.path("REGISTRY_AUTH_FILE"),
        environment.path("XDG_RUNTIME_DIR").map(|path| path.join("containers/auth.json")),
        environment.config.as_ref().map(|path| path.join("containers/auth.json")),
        environment.path("DOCKER_CONFIG").or(docker).map(|path| path.join("config.json")),
    ];
    files.into_iter().flatten()
}

async fn find(file: &[u8], name: &str) -> Result<Option<Login>> {
    #[derive(Deserialize)]
    struct Keys {
        auths: Option<BTreeMap<String, IgnoredAny>>,
    }
    // The parser's own message can quote a secret.
    let malformed = |fault: serde_json::Error| {
        Error::other(format!("it is malformed at line {}", fault.line()))
    };
    let store: Store = serde_json::from_slice(file).map_err(malformed)?;
    let keys = serde_json::from_slice::<Keys>(file).map_err(malformed)?.auths.unwrap_or_default();
    // Podman can log in to a part of a registry, and the narrowest login wins.
    let (repository, registry) = (format!("{name}/"), name.split('/').next().unwrap_or(name));
    let covering = keys.keys().filter(|key| repository.starts_with(&format!("{key}/")));
    let narrowest = covering.filter(|key| key.contains('/')).max_by_key(|key| key.len());
    store.login(narrowest.map_or(registry, String::as_str)).await
}
