//! The processes that serve a cluster from the user's machine. Each is this program, run again.
//!
//! One holds a lock on a file, so that it has no twin, and writes its process ID there once it serves.
//! Removing the file dismisses it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::dirs;
use super::environment::with_absolute_paths;
use crate::util::error::Context;
use crate::util::text::last_lines;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(10);
const START_LIMIT: Duration = Duration::from_secs(60);
/// One that is stuck does not hold up a deletion for longer.
const DISMISSAL_LIMIT: Duration = Duration::from_secs(20);

pub(crate) struct Daemon {
    cluster: String,
    /// The command of `rekind run` that it is, such as `cloud-provider`.
    pub verb: &'static str,
    arguments: Vec<String>,
    /// Its files' names, between the cluster's and their extensions.
    stem: String,
    /// Such as `cloud provider`.
    pub title: String,
    /// What happens while it does not run.
    pub absence: &'static str,
}

impl Daemon {
    pub(crate) fn cloud_provider(cluster: &str) -> Self {
        let absence = "load balancers do not follow their Services and pods";
        Self::new(cluster, "cloud-provider", "cloud provider", absence)
    }

    pub(crate) fn engine_images(cluster: &str) -> Self {
        Self::new(
            cluster,
            "engine-images",
            "server of engine images",
            "pods cannot pull the engine's images",
        )
    }

    pub(crate) fn forwarder(cluster: &str) -> Self {
        Self::new(cluster, "forwarder", "port forwarder", "kubectl cannot reach the cluster")
    }

    pub(super) fn host_service(cluster: &str, namespace: &str, name: &str, stem: String) -> Self {
        let title = format!("host service {namespace}/{name}");
        let plain = Self::new(cluster, "host-service", &title, "its connections are refused");
        Self { stem, arguments: vec![namespace.into(), name.into()], ..plain }
    }

    fn new(cluster: &str, verb: &'static str, title: &str, absence: &'static str) -> Self {
        let (cluster, title) = (cluster.into(), title.into());
        Self { cluster, verb, arguments: Vec::new(), stem: verb.into(), title, absence }
    }

    fn file(&self, extension: &str) -> Result<PathBuf> {
        dirs::cluster_file(&self.cluster, &format!("{}.{extension}", self.stem)).ok_or_else(|| {
            Error::new(format!(
                "the {} needs a home directory and a plain cluster name",
                self.title
            ))
            .with_hint("set HOME")
        })
    }

    fn held_file(&self) -> Option<File> {
        File::open(self.file("pid").ok()?).ok().filter(is_locked)
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.held_file().is_some_and(|file| file.metadata().is_ok_and(|it| it.len() > 0))
    }

    /// Makes this process the one.
    pub(crate) fn lease(&self) -> Result<Lease> {
        let path = self.file("pid")?;
        let what = || format!("cannot write {}", path.display());
        dirs::private_directory(path.parent().unwrap_or(&path)).context(what())?;
        let file = File::options().create(true).append(true).open(&path).context(what())?;
        // Whoever only looks at the lock has it for a moment.
        let is_ours = (0..5).any(|attempt| {
            std::thread::sleep(Duration::from_millis(attempt));
            file.try_lock().is_ok()
        });
        if !is_ours {
            let holder = fs::read_to_string(&path).unwrap_or_default();
            return Err(Error::new(format!(
                "cluster {:?} has a {} already",
                self.cluster, self.title
            ))
            .with_hint(format!("to replace it, first end process {}", holder.trim())));
        }
        file.set_len(0).context(what())?;
        Ok(Lease { file, path })
    }

    /// Starts it in the background, and returns its log's path once it serves. Returns `None` if it
    /// was running already, or has found that it is not needed.
    pub(crate) async fn start(&self, provider: &str) -> Result<Option<PathBuf>> {
        let (log, start) = (self.file("log")?, Instant::now());
        let mut child =
            self.held_file().is_none().then(|| self.spawn(provider, &log)).transpose()?;
        while start.elapsed() < START_LIMIT {
            if self.is_serving() {
                return Ok(child.map(|_| log));
            }
            match child.as_mut().map(Child::try_wait).transpose()?.flatten() {
                Some(status) if status.success() => return Ok(None),
                Some(_) => break,
                None => sleep(POLL).await,
            }
        }
        let logged = fs::read_to_string(&log).unwrap_or_default();
        let cause = logged.lines().rev().find_map(|line| line.strip_prefix("ERROR: "));
        Err(Error::new(cause.unwrap_or("it does not answer"))
            .with_evidence("Its log", last_lines(&logged, 10)))
    }

    fn spawn(&self, provider: &str, log: &Path) -> io::Result<Child> {
        dirs::private_directory(log.parent().unwrap_or(log))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", self.verb]).args(&self.arguments).args([
            "--provider",
            provider,
            "--name",
            &self.cluster,
        ]);
        // Podman does not run in a directory that has been deleted, as ours may be.
        let paths = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.clone(), with_absolute_paths(&name, &value)?)));
        command.current_dir("/").envs(paths);
        // A script that reads our output must not wait for this process too.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?);
        // Outside the terminal's group, it gets neither Ctrl-C nor the hang-up.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        #[cfg(windows)]
        {
            const NEW_PROCESS_GROUP_AND_NO_WINDOW: u32 = 0x0800_0200;
            std::os::windows::process::CommandExt::creation_flags(
                &mut command,
                NEW_PROCESS_GROUP_AND_NO_WINDOW,
            );
        }
        command.spawn()
    }

    /// Has it let go of the cluster, and waits until it has.
    pub(crate) async fn dismiss(&self) {
        let (file, start) = (self.held_file(), Instant::now());
        let _ = self.file("pid").map(fs::remove_file);
        while file.as_ref().is_some_and(is_locked) && start.elapsed() < DISMISSAL_LIMIT {
            sleep(POLL).await;
        }
    }

    /// For one that will not be back.
    pub(crate) fn remove_log(&self) {
        let _ = self.file("log").map(fs::remove_file);
    }
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// What a daemon holds for as long as it runs.
pub(crate) struct Lease {
    file: File,
    path: PathBuf,
}

impl Lease {
    /// Tells whoever waits that it serves. It may be repeated.
    pub(crate) fn announce(&self) -> Result<()> {
        if self.file.metadata()?.len() == 0 {
            writeln!(&self.file, "{}", std::process::id())?;
        }
        Ok(())
    }

    pub(crate) async fn revoked(&self) {
        while self.path.exists() {
            sleep(POLL * 20).await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_process_has_the_lease_and_serves_from_its_word_until_it_is_dismissed() {
        let daemon = Daemon::engine_images("a");
        let lease = daemon.lease().unwrap();
        assert!(!daemon.is_serving() && daemon.lease().is_err());
        lease.announce().unwrap();
        assert!(daemon.is_serving() && !Daemon::cloud_provider("a").is_serving());
        assert_eq!(daemon.start("unused").await.unwrap(), None);
        tokio::join!(daemon.dismiss(), async move { lease.revoked().await });
        assert!(!daemon.is_serving() && daemon.lease().is_ok());
    }
}
