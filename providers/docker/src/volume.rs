//! Named volumes.

use std::time::Duration;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use rekind_plugin_api::Result;
use rekind_plugin_api::message::Volumes;

use crate::connection::Daemon;
use crate::error::{checked, translate};

/// Docker answers once it has deleted every file.
const REMOVAL: Duration = Duration::from_secs(300);

impl Daemon {
    /// Docker takes the name of one that exists as a request for that one.
    pub(crate) async fn ensure_volume(&self, name: &str) -> Result<()> {
        let request = VolumeCreateRequest { name: Some(name.into()), ..Default::default() };
        self.api.create_volume(request).await.map(drop).map_err(translate)
    }

    pub(crate) async fn list_volumes(&self) -> Result<Volumes> {
        let listed = self.api.list_volumes(None::<ListVolumesOptions>).await.map_err(translate)?;
        Ok(Volumes { names: listed.volumes.into_iter().flatten().map(|it| it.name).collect() })
    }

    pub(crate) async fn remove_volume(&self, name: &str) -> Result<()> {
        let api = self.patient(REMOVAL);
        api.remove_volume(checked(name)?, None::<RemoveVolumeOptions>).await.map_err(translate)
    }
}
