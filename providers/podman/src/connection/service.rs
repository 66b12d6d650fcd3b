//! A child process that serves the API on a private socket for as long as the provider lives.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rekind_plugin_api::{Error, ErrorKind, Result};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::within;
use crate::environment::Environment;
use crate::fault;

const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(3);
/// Neither a socket's first listener nor a child's end can be awaited without signals or inotify.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A socket's whole path has to fit in 104 bytes.
const MAX_PARENT_LENGTH: usize = 64;
const PREFIX: &str = "rekind-podman-";
const SOCKET: &str = "api.sock";
const LOG: &str = "log";

/// Podman ends a service that has had no request in hand for `--time` seconds. This one's body
/// never comes, so the service outlives any pause of ours, and ends by itself if we are killed.
const LEASE: &[u8] = b"GET /_ping HTTP/1.1\r\nHost: podman\r\nContent-Length: 1\r\n\r\n";

pub(super) struct Service {
    child: Child,
    directory: TempDir,
    lease: Option<UnixStream>,
}

impl Service {
    /// Starts `podman system service`.
    pub(super) async fn podman(mut podman: Command, environment: &Environment) -> Result<Self> {
        Self::start("Podman's service", environment, |socket| {
            podman.args(["system", "service", "--time=10"]);
            podman.arg(format!("unix://{}", socket.display()));
            // With these it would serve a socket that systemd passed to us, or speak in our name.
            podman.env_remove("LISTEN_FDS").env_remove("NOTIFY_SOCKET");
            // For `info` it has dpkg search every package for each of its helpers, to no purpose.
            podman.env("DPKG_ADMINDIR", "/nonexistent");
            podman
        })
        .await
    }

    /// Runs the command that `serve` makes for a socket's path, and waits until it listens there.
    pub(super) async fn start(
        what: &str,
        environment: &Environment,
        serve: impl FnOnce(&Path) -> Command,
    ) -> Result<Self> {
        let start = async {
            let directory = private_directory(environment)?;
            // The child keeps the lock for as long as it lives.
            let log = File::create(directory.path().join(LOG))?;
            let _ = log.try_lock();
            let child = serve(&directory.path().join(SOCKET))
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(log)
                // In the terminal's process group, Ctrl-C would end it before the clean-up.
                .process_group(0)
                .spawn()?;
            let mut service = Self { child, directory, lease: None };
            service.lease = Some(service.take_lease().await?);
            Ok(service)
        };
        within(START_LIMIT, start).await.map_err(|cause| {
            let mut error = Error::new(ErrorKind::Unavailable, format!("cannot start {what}"));
            error.hint = fault::explain(&cause.message).hint;
            error.caused_by(&cause)
        })
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.directory.path().join(SOCKET)
    }

    async fn take_lease(&mut self) -> Result<UnixStream> {
        loop {
            if let Ok(mut lease) = UnixStream::connect(self.socket()).await
                && lease.write_all(LEASE).await.is_ok()
            {
                return Ok(lease);
            }
            if let Some(status) = self.child.try_wait()? {
                let log = fs::read(self.directory.path().join(LOG))?;
                return Err(Error::other(match String::from_utf8_lossy(&log).trim() {
                    "" => format!("it ended with {status}"),
                    log => log.to_owned(),
                }));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // The service finishes the requests that it has in hand before it ends.
        self.lease = None;
        if !self.is_running() {
            return;
        }
        // Signals fail only if the process has just ended.
        let pid = Pid::from_raw(self.child.id().cast_signed());
        let _ = kill(pid, Signal::SIGTERM);
        let deadline = Instant::now() + STOP_LIMIT;
        while self.is_running() {
            if Instant::now() > deadline {
                let _ = killpg(pid, Signal::SIGKILL);
                let _ = self.child.wait();
                return;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn private_directory(environment: &Environment) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
    // The path goes into a URL or an ssh option, neither of which can be quoted.
    let is_plain = |path: &&str| {
        path.starts_with('/')
            && path.len() <= MAX_PARENT_LENGTH
            && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    };
    let parents = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(|v| environment.get(v));
    let made = parents.filter(is_plain).find_map(|parent| builder.tempdir_in(parent).ok());
    let made = made.map_or_else(|| builder.tempdir_in("/tmp"), Ok)?;
    remove_abandoned(made.path().parent().unwrap_or(made.path()));
    Ok(made)
}

/// Removes the directories of services that have ended, and whose owners were killed.
fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        // A new one may not have been locked yet.
        let is_old = entry.metadata().is_ok_and(|it| {
            it.is_dir()
                && it.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 5))
        });
        let path = entry.path();
        if is_old && File::open(path.join(LOG)).is_ok_and(|log| log.try_lock().is_ok()) {
            let _ = [SOCKET, LOG].map(|name| fs::remove_file(path.join(name)));
            let _ = fs::remove_dir(path);
        }
    }
}
