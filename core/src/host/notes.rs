//! Small files about a cluster, for what must not be stored in it: any privileged pod can write there.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::NamedTempFile;

use super::dirs;
use crate::model::Settings;
use crate::util::error::Context;
use crate::{Error, Result};

/// One that is absent or cannot be read has its default value, which is never written.
pub(crate) trait Note: Serialize + DeserializeOwned + Default {
    const EXTENSION: &str;

    fn of(cluster: &str) -> Self {
        let read = |path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        dirs::cluster_file(cluster, Self::EXTENSION).and_then(read).unwrap_or_default()
    }

    fn save(&self, cluster: &str) -> Result<()> {
        if json!(self) == json!(Self::default()) {
            Self::forget(cluster);
            return Ok(());
        }
        write(dirs::cluster_file(cluster, Self::EXTENSION), self)
    }

    fn forget(cluster: &str) {
        let _ = dirs::cluster_file(cluster, Self::EXTENSION).map(fs::remove_file);
    }
}

/// Replaces a cluster's file at once, by one that only the user can read.
pub(super) fn write(path: Option<PathBuf>, value: &impl Serialize) -> Result<()> {
    let path = path.ok_or_else(|| {
        Error::new("it needs a home directory and a plain cluster name").with_hint("set HOME")
    })?;
    let write = |directory: &Path| {
        dirs::private_directory(directory)?;
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(json!(value).to_string().as_bytes())?;
        file.persist(&path).map(drop).map_err(std::io::Error::from)
    };
    write(path.parent().unwrap_or(&path)).context(format!("cannot write {}", path.display()))
}

/// What of the user's a cluster has been given.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Consent {
    pub engine_images: bool,
    pub registry_logins: Vec<String>,
}

impl Note for Consent {
    const EXTENSION: &str = "consent";
}

impl From<&Settings> for Consent {
    fn from(settings: &Settings) -> Self {
        let registry_logins = settings.registry_logins.clone();
        Self { engine_images: settings.engine_images, registry_logins }
    }
}
