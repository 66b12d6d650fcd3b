//! Making sure that the engine has an image.

use std::time::Duration;

use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::Image;

use super::Engine;
use crate::model::Reference;
use crate::util::error::Context;
use crate::{Error, Result};

/// The pauses between attempts.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(3)];
const PULL_LIMIT: Duration = Duration::from_secs(60 * 60);

impl Engine {
    /// Pulls an image unless it is present. Returns the name under which the engine knows it.
    pub(crate) async fn ensure_image(&self, name: &str) -> Result<(String, Image)> {
        if let Some(image) = self.image(name).await? {
            return Ok((name.into(), image));
        }
        let qualified = name.parse::<Reference>()?.normalized();
        let pulled = async {
            self.pull_with_retries(&qualified).await?;
            self.image(&qualified).await?.ok_or_else(|| Error::new("it is absent after the pull"))
        };
        let hint = "check the name, your network and your registry login, or load the image into the engine";
        let image = pulled.await.context(format!("failed to pull image {name:?}"));
        Ok((qualified, image.map_err(|error| error.with_hint(hint))?))
    }

    async fn pull_with_retries(&self, name: &str) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let pull = tokio::time::timeout(
                PULL_LIMIT,
                self.provider.pull_image(name.into(), self.call()),
            );
            let Err(error) = pull.await.map_err(|_| Error::new("it took more than an hour"))?
            else {
                return Ok(());
            };
            // A wrong name or a refused login will not get better.
            match pauses.next().filter(|_| error.kind == ErrorKind::Other) {
                Some(pause) => {
                    tracing::debug!("pulling {name} again in {pause:?}, after: {error}");
                    tokio::time::sleep(pause).await;
                }
                None => return Err(error.into()),
            }
        }
    }
}
