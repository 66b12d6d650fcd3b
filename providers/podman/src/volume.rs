//! Named volumes.

use podman_api::opts::{VolumeCreateOpts, VolumeListOpts};
use rekind_plugin_api::Result;
use rekind_plugin_api::message::Volumes;

use crate::connection::{Api, escape};

pub(crate) async fn ensure(api: &Api, name: &str) -> Result<()> {
    let volumes = api.client.volumes();
    match Api::call(volumes.create(&VolumeCreateOpts::builder().name(name).build())).await {
        // Podman refuses a name that is taken, with the status of an internal error.
        Err(error) if !Api::call(volumes.get(escape(name)).exists()).await? => Err(error),
        _ => Ok(()),
    }
}

pub(crate) async fn list(api: &Api) -> Result<Volumes> {
    let volumes = Api::call(api.client.volumes().list(&VolumeListOpts::default())).await?;
    Ok(Volumes { names: volumes.into_iter().map(|volume| volume.name).collect() })
}

pub(crate) async fn remove(api: &Api, name: &str) -> Result<()> {
    // podman-api's `remove` would take the containers that use it too.
    Api::call(api.client.volumes().get(escape(name)).delete()).await
}
