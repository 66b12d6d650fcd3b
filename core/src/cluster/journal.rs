//! A file that is locked while a command changes a cluster, and that outlives one that is killed.
//!
//! It names the containers that the command was making or removing, so that the next can remove
//! them and no others. Where it cannot be written, commands do without it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::labels;
use crate::plugin::whereabouts;
use crate::{Engine, Error, Reporter, Result, host};

const FORMAT: &str = "1";
/// What one that has been unlinked holds, for whoever opened it before that.
const CLOSED: &str = "closed";
const PATIENCE: Duration = Duration::from_secs(3600);
/// An engine goes on with a call whose caller is gone.
const LAST_CALLS: Duration = Duration::from_secs(2);

pub(crate) struct Journal {
    file: Option<(File, PathBuf)>,
    unfinished: Option<Unfinished>,
    /// Whether another command had it first, and so may have changed the cluster.
    pub waited: bool,
}

#[derive(Debug, PartialEq)]
struct Unfinished {
    provider: String,
    /// Joined by commas. Each node that was added later has its own.
    creations: String,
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
                    return Err(Error::new(format!(
                        "another command has held cluster {cluster:?} for an hour"
                    ))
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
        host::private_directory(path.parent().unwrap_or(path))?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut text = String::new();
        Read::by_ref(&mut file).take(1 << 16).read_to_string(&mut text)?;
        let unfinished = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [CLOSED] => return Ok(None),
            [FORMAT, provider, creations] => {
                Some(Unfinished { provider: provider.into(), creations: creations.into() })
            }
            _ => None,
        };
        Ok(Some(Self { file: Some((file, path.into())), unfinished, waited: false }))
    }

    /// The provider on which a command was cut short.
    pub(crate) fn unfinished_on(&self) -> Option<&str> {
        self.unfinished.as_ref().map(|unfinished| &*unfinished.provider)
    }

    /// Removes what a command that was cut short has left on `engine`.
    pub(crate) async fn recover(&mut self, engine: &Engine) -> Result<()> {
        let Some(Unfinished { creations, .. }) =
            self.unfinished.as_ref().filter(|it| it.provider == engine.name())
        else {
            return Ok(());
        };
        // A removal can fail now that is being completed by an earlier call.
        let (first, ()) = tokio::join!(engine.remove_creations(creations), sleep(LAST_CALLS));
        let removed =
            [first.unwrap_or_default(), engine.remove_creations(creations).await?].concat();
        if !removed.is_empty() {
            let names = removed.join(", ");
            engine
                .reporter()
                .note(format!("Removed what an interrupted command had left: {names}"));
        }
        self.end();
        Ok(())
    }

    /// From now until [`end`](Self::end), the containers of `creations` are not worth keeping.
    pub(crate) fn begin(&mut self, engine: &Engine, creations: &[&str]) {
        let cluster = self.file.as_ref().and_then(|(_, path)| path.file_stem()?.to_str());
        if let Some(cluster) = cluster {
            whereabouts::note(cluster, engine.name());
        }
        let creations = creations.join(",");
        self.write(&format!("{FORMAT} {} {creations}\n", engine.name()));
        self.unfinished = Some(Unfinished { provider: engine.name().into(), creations });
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
    host::cluster_file(cluster, "journal")
}

impl Engine {
    /// The names of the containers that one run of `create cluster` made, sorted.
    pub(crate) async fn made_by(&self, creation: &str) -> Result<Vec<String>> {
        let containers = self.containers(labels::CREATION, Some(creation)).await?;
        let own = containers
            .into_iter()
            .filter(|it| it.labels.get(labels::CREATION).is_some_and(|id| id == creation));
        let mut names: Vec<_> = own.map(|container| container.name).collect();
        names.sort();
        Ok(names)
    }

    async fn remove_creations(&self, creations: &str) -> Result<Vec<String>> {
        let names = try_join_all(creations.split(',').map(|it| self.made_by(it))).await?.concat();
        self.remove_all(&names).await.map(|()| names)
    }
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
            assert_eq!(Journal::try_open(&path).unwrap().unwrap().unfinished_on(), provider);
            assert_eq!(path.exists(), provider.is_some());
        }
    }
}
