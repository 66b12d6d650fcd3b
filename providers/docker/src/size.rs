//! What containers have on disk.

use bollard::ClientVersion;
use bollard::query_parameters::InspectContainerOptions;
use rekind_plugin_api::message::Sizes;
use rekind_plugin_api::support::sizes::Tally;
use rekind_plugin_api::{Error, Result};
use serde_json::{Value, json};

use crate::connection::Daemon;
use crate::error::{checked, translate};

/// The last whose disk usage has `Volumes`. bollard reads only the shape of later ones.
const LISTS_VOLUMES: ClientVersion = ClientVersion { major_version: 1, minor_version: 51 };

impl Daemon {
    pub(crate) async fn container_sizes(&self, names: &[String]) -> Result<Sizes> {
        let mut tally = Tally::default();
        for name in names {
            let options = Some(InspectContainerOptions { size: true });
            let inspected = self.api.inspect_container(checked(name)?, options).await;
            tally.add(name, inspected.map(|it| json!(it)).map_err(translate))?;
        }
        let shared = self.api.client_version();
        let version = if shared < LISTS_VOLUMES { shared } else { LISTS_VOLUMES };
        let reply = self.get(&format!("/v{version}/system/df?type=volume")).await?;
        let usage: Value = serde_json::from_slice(&reply)
            .map_err(|it| Error::other("cannot understand Docker's reply").caused_by(&it))?;
        Ok(tally.finish(&usage["Volumes"], "Name", "/UsageData/Size"))
    }
}
