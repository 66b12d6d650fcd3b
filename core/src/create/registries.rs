//! Starting a new cluster's registry, and the caches that it uses.

use rekind_plugin_api::ErrorKind;

use super::Creation;
use super::containers::Launched;
use crate::cluster::labels;
use crate::error::Context;
use crate::{Result, registry};

impl Creation<'_> {
    /// One at a time, since not every engine can do more, and while the control plane starts.
    pub(super) async fn start_registries(&self, launched: &Launched) -> Result<()> {
        let Some(image) = &launched.registry_image else { return Ok(()) };
        for mut spec in registry::specs(self.config, image, &launched.network, &launched.proxy) {
            let is_shared = spec.labels.contains_key(labels::CACHE);
            if !is_shared {
                spec.labels.insert(labels::CREATION.into(), self.id.clone());
            }
            let (engine, name) = (self.engine.clone(), spec.name.clone());
            let start = self.unfinished.spawn(async move {
                match engine.create_container(spec).await {
                    Ok(()) => engine.start(&name).await,
                    Err(error) if is_shared && error.kind() == ErrorKind::AlreadyExists => {
                        engine.start_cache(&name).await
                    }
                    Err(error) => Err(error),
                }
            });
            start.await.context("a task was lost")??;
        }
        Ok(())
    }
}
