//! The user's files about a provider's stores: a ledger for each volume, and the locks.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::ledger::Ledger;
use crate::host::dirs;
use crate::host::lock::{self, Access};
use crate::util::error::Context;
use crate::{Error, Result};

pub(super) struct Records(PathBuf);

impl Records {
    pub(super) fn of(provider: &str) -> Result<Self> {
        let cache =
            dirs::cache_directory().ok_or_else(|| Error::new("there is no home directory"))?;
        Ok(Self(cache.join("layers").join(provider)))
    }

    /// Commands share it while they take from a store or add to it. One that prunes has it alone.
    pub(super) async fn lock_use(&self, access: Access, patience: Duration) -> Result<File> {
        self.lock("use.lock", access, patience).await
    }

    /// Held for as long as a writer's container exists.
    pub(super) async fn lock_writing(&self, patience: Duration) -> Result<File> {
        self.lock("writing.lock", Access::Exclusive, patience).await
    }

    async fn lock(&self, name: &str, access: Access, patience: Duration) -> Result<File> {
        dirs::private_directory(&self.0).context(format!("cannot make {}", self.0.display()))?;
        lock::acquire(&self.0.join(name), access, patience).await
    }

    /// `None` for a volume that is another user's, or whose ledger was deleted.
    pub(super) fn read(&self, volume: &str) -> Option<Ledger> {
        serde_json::from_slice(&fs::read(self.path(volume)?).ok()?).ok()
    }

    pub(super) fn required(&self, volume: &str) -> Result<Ledger> {
        self.read(volume).ok_or_else(|| Error::new(format!("the ledger of {volume} is gone")))
    }

    /// Those of every engine that the provider has reached.
    pub(super) fn all(&self) -> impl Iterator<Item = Ledger> {
        let paths = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|file| file.path());
        paths.filter_map(|path| self.read(path.file_name()?.to_str()?.strip_suffix(".json")?))
    }

    pub(super) fn update<T>(
        &self,
        volume: &str,
        change: impl FnOnce(&mut Ledger) -> T,
    ) -> Result<T> {
        let lock = File::create(self.0.join("ledgers.lock"))?;
        lock.lock()?;
        let mut ledger = self.required(volume)?;
        let outcome = change(&mut ledger);
        self.write(volume, &ledger).map(|()| outcome)
    }

    pub(super) fn write(&self, volume: &str, ledger: &Ledger) -> Result<()> {
        let failed = || format!("cannot write in {}", self.0.display());
        let mut file = tempfile::NamedTempFile::new_in(&self.0).context(failed())?;
        let json = serde_json::to_vec(ledger).context(failed())?;
        file.write_all(&json).and(file.as_file().sync_data()).context(failed())?;
        let path = self.path(volume).ok_or_else(|| Error::new(failed()))?;
        file.persist(path).map(drop).context(failed())
    }

    pub(super) fn remove(&self, volume: &str) {
        let _ = self.path(volume).map(fs::remove_file);
    }

    /// The name may come from a label.
    fn path(&self, volume: &str) -> Option<PathBuf> {
        dirs::is_plain(volume).then(|| self.0.join(format!("{volume}.json")))
    }
}
