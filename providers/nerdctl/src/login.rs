//! The user's logins, which nerdctl keeps in Docker's `config.json`.

use rekind_plugin_api::Result;
use rekind_plugin_api::support::credentials::{Login, Store};
use rekind_plugin_api::support::{docker_config, variable};

pub(crate) async fn find(registry: &str) -> Result<Option<Login>> {
    let Some(directory) = docker_config::directory(variable("DOCKER_CONFIG")) else {
        return Ok(None);
    };
    let store: Option<Store> = docker_config::read(&directory.join("config.json"))?;
    store.unwrap_or_default().login(registry).await
}
