//! A file that is locked while a command changes a cluster, and that outlives one that is killed.
//!
//! It names the containers that the command was making or removing, so that the next can remove
//! them and no others. Where it cannot be written, commands do without it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::dirs;
use crate::model::stored::JournalEntry;
use crate::{Error, ErrorKind, Reporter, Result};

/// What one that has been unlinked holds, for whoever opened it before that.
const CLOSED: &str = "closed";
const PATIENCE: Duration = Duration::from_secs(3600);

pub(crate) struct Journal {
    file: Option<(File, PathBuf)>,
    unfinished: Option<JournalEntry>,
    /// Whether another command had it first, and so may have changed the cluster.
    pub waited: bool,
}

impl Journal {
    /// Waits until no other command is changing the cluster.
    pub(crate) async fn open(cluster: &str, reporter: &Reporter) -> Result<Self> {
        let (path, start) = (path(cluster), Instant::now());
        for attempt in 0_u64.. {
            match path.as_deref().map(Self::try_open) {
                Some(Ok(Some(mut journal))) => {
                    journal.waited = attempt > 0;
                    return Ok(journal);
                }
                Some(Ok(None)) if start.elapsed() < PATIENCE => {}
                Some(Ok(None)) => {
                    return Err(Error::of(
                        ErrorKind::TimedOut,
                        format!("another command has held cluster {cluster:?} for an hour"),
                    )
                    .with_hint("end that command"));
                }
                Some(Err(_)) | None => break,
            }
            if attempt == 20 {
                reporter.note(format!(
                    "Waiting for another command that is changing cluster {cluster:?} ..."
                ));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(Self { file: None, unfinished: None, waited: false })
    }

    pub(crate) fn exists(cluster: &str) -> bool {
        path(cluster).is_some_and(|path| path.exists())
    }

    /// A cluster that the user has begun to use is theirs, however its create ended.
    pub(crate) fn adopt(cluster: &str) {
        let path = path(cluster).filter(|path| path.exists());
        if let Some(Ok(Some(mut journal))) = path.as_deref().map(Self::try_open) {
            journal.end();
        }
    }

    /// `None` while someone else has it.
    fn try_open(path: &Path) -> io::Result<Option<Self>> {
        dirs::private_directory(path.parent().unwrap_or(path))?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut text = String::new();
        Read::by_ref(&mut file).take(1 << 16).read_to_string(&mut text)?;
        if text == CLOSED {
            return Ok(None);
        }
        let unfinished = JournalEntry::parse(&text);
        Ok(Some(Self { file: Some((file, path.into())), unfinished, waited: false }))
    }

    /// What a command has begun and not ended.
    pub(crate) fn unfinished(&self) -> Option<&JournalEntry> {
        self.unfinished.as_ref()
    }

    /// From now until [`end`](Self::end), the containers of `creations` are being made or removed.
    pub(crate) fn begin(&mut self, provider: &str, creations: Vec<String>) {
        let entry = JournalEntry { provider: provider.into(), creations };
        self.write(&entry.to_string());
        self.unfinished = Some(entry);
    }

    pub(crate) fn end(&mut self) {
        self.write("");
        self.unfinished = None;
    }

    fn write(&mut self, text: &str) {
        let Some((file, path)) = &mut self.file else { return };
        let written =
            file.set_len(0).and(file.rewind()).and_then(|()| file.write_all(text.as_bytes()));
        if let Err(error) = written {
            tracing::debug!("cannot write {}: {error}", path.display());
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if self.unfinished.is_none()
            && self.file.as_ref().is_some_and(|(_, path)| fs::remove_file(path).is_ok())
        {
            self.write(CLOSED);
        }
    }
}

fn path(cluster: &str) -> Option<PathBuf> {
    dirs::cluster_file(cluster, "journal")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_command_has_it_at_a_time_and_a_finished_one_leaves_no_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state/a.journal");
        let first = Journal::try_open(&path).unwrap().unwrap();
        assert!(Journal::try_open(&path).unwrap().is_none());
        drop(first);
        assert!(!path.exists());
    }

    #[test]
    fn only_a_record_of_this_format_names_containers_to_remove() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.journal");
        for (text, provider) in
            [("1 podman abc\n", Some("podman")), ("2 podman abc\n", None), ("1 podman", None)]
        {
            fs::write(&path, text).unwrap();
            let entry = Journal::try_open(&path).unwrap().unwrap().unfinished().cloned();
            assert_eq!(entry.map(|it| it.provider).as_deref(), provider);
            assert_eq!(path.exists(), provider.is_some());
        }
    }
}
