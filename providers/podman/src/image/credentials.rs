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
///
/// A broken file or helper gives a warning and no more, since most images are public.
pub(super) async fn header(
    environment: &Environment,
    image: &Reference,
    events: &Events,
) -> Option<String> {
    for path in files(environment) {
        let Ok(contents) = tokio::fs::read(&path).await else { continue };
        let fields = match find(&contents, image).await {
            Ok(Some(Login::Password(user, word))) => json!({ "username": user, "password": word }),
            Ok(Some(Login::Token(token))) => json!({ "identitytoken": token }),
            Ok(None) => continue,
            Err(error) => {
                events.warn(format!("ignoring credentials in {}: {error}", path.display()));
                continue;
            }
        };
        return Some(BASE64_URL_SAFE.encode(fields.to_string()));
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

async fn find(file: &[u8], image: &Reference) -> Result<Option<Login>> {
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
    let repository = format!("{}/", image.name());
    let covering = keys.keys().filter(|key| repository.starts_with(&format!("{key}/")));
    let narrowest = covering.filter(|key| key.contains('/')).max_by_key(|key| key.len());
    store.login(narrowest.map_or(image.registry(), String::as_str)).await
}
