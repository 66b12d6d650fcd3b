//! Starting a cluster's registry, and the caches that it uses.

use super::Provision;
use super::prerequisites::Prerequisites;
use crate::model::{Config, labels};
use crate::ops::caches;
use crate::plan::{http_proxy, registry};
use crate::{ErrorKind, Reporter, Result};

/// One at a time, since not every engine can do more.
pub(crate) async fn start(
    provision: &Provision<'_>,
    config: &Config,
    prerequisites: &Prerequisites,
) -> Result<()> {
    let Some((image, _)) = registry::image(config).and_then(|it| prerequisites.images.get(it))
    else {
        return Ok(());
    };
    let proxy =
        http_proxy::variables(config, &prerequisites.host(&provision.id), &Reporter::default());
    for mut spec in registry::specs(config, image, &prerequisites.network_name, &proxy) {
        let (name, is_shared) = (spec.name.clone(), spec.labels.contains_key(labels::CACHE));
        if !is_shared {
            spec.labels.insert(labels::CREATION.into(), provision.id.clone());
        }
        match provision.run(spec, ()).await {
            Err(error) if is_shared && error.kind() == ErrorKind::AlreadyExists => {
                caches::start(provision.engine, &name).await?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
