//! Finds and runs nerdctl, or a program that runs it in a virtual machine.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rekind_plugin_api::process::Process;
use rekind_plugin_api::{Error, ErrorKind, Result, pipe};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::diagnostics::{self, Diagnostics};

const VARIANTS: [&str; 3] = ["nerdctl", "finch", "nerdctl.lima"];
/// Where iptables is. Debian keeps these off a user's PATH, and the CNI plugins then fail.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];
const MAX_REPLY_BYTES: u64 = 64 * 1024 * 1024;

/// How long a question may take before the engine counts as dead.
pub(crate) const QUESTION_LIMIT: Duration = Duration::from_secs(30);
/// How long a change may take, which can include filling or removing a volume.
pub(crate) const CHANGE_LIMIT: Duration = Duration::from_secs(10 * 60);
/// How long work on a whole image may take.
pub(crate) const TRANSFER_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Debug)]
pub(crate) struct Program {
    pub name: String,
    /// The user's PATH.
    pub path: Vec<PathBuf>,
}

impl Program {
    /// The variant asked for, or else the first that is installed.
    pub(crate) fn choose(variant: Option<&str>) -> Result<Self> {
        let path = env::var_os("PATH").map(|it| env::split_paths(&it).collect());
        Self::choose_on(variant, path.unwrap_or_default())
    }

    pub(crate) fn choose_on(variant: Option<&str>, path: Vec<PathBuf>) -> Result<Self> {
        let name = match variant {
            Some(name) if VARIANTS.contains(&name) => name,
            Some(name) => {
                let message = format!("{name:?} is not a kind of nerdctl");
                let hint = format!("choose one of {}", VARIANTS.join(", "));
                return Err(Error::new(ErrorKind::Invalid, message).with_hint(hint));
            }
            None => VARIANTS.into_iter().find(|name| has(&path, name)).unwrap_or(VARIANTS[0]),
        };
        Ok(Self { name: name.into(), path })
    }

    /// Whether containers run on this kernel.
    pub(crate) fn is_local(&self) -> bool {
        cfg!(target_os = "linux") && self.name != "nerdctl.lima"
    }

    /// Whether iptables is found only because the system's directories are added to the PATH.
    pub(crate) fn needs_system_path(&self) -> bool {
        self.is_local() && !has(&self.path, "iptables")
    }

    /// A command with no input, whose output is discarded.
    pub(crate) fn command(&self, arguments: &[impl AsRef<str>]) -> Command {
        let mut command = Command::new(&self.name);
        command
            .args(arguments.iter().map(AsRef::as_ref))
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.env("PATH", self.search_path());
        command
    }

    /// Makes a change.
    pub(crate) async fn run(&self, arguments: &[&str]) -> Result<()> {
        self.finish(self.command(arguments), CHANGE_LIMIT).await.map(drop)
    }

    /// Asks a question whose reply is a series of JSON values, or one array of them.
    pub(crate) async fn ask(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let ((reader, writer), mut command) = (pipe()?, self.command(arguments));
        command.stdout(writer);
        let (mut reader, mut reply) = (reader.into_async()?.take(MAX_REPLY_BYTES), Vec::new());
        let read = async {
            let read = timeout(QUESTION_LIMIT, reader.read_to_end(&mut reply)).await;
            drop(reader);
            read
        };
        let (finished, _) = tokio::join!(self.finish(command, QUESTION_LIMIT), read);
        let values = self.values_in(&reply);
        match finished {
            // Release 2.0 describes an image natively, and then says that there is none.
            Err(error)
                if error.kind == ErrorKind::NotFound
                    && values.as_ref().is_ok_and(|it| !it.is_empty()) =>
            {
                values
            }
            finished => finished.and(values),
        }
    }

    fn values_in(&self, reply: &[u8]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for value in serde_json::Deserializer::from_slice(reply).into_iter() {
            match value.map_err(|error| self.garbled().caused_by(&error))? {
                Value::Array(all) => values.extend(all),
                Value::Null => {}
                one => values.push(one),
            }
        }
        Ok(values)
    }

    /// Runs `command` to a successful end, and returns what it remarked.
    pub(crate) async fn finish(
        &self,
        mut command: Command,
        limit: Duration,
    ) -> Result<Diagnostics> {
        let (errors, their_errors) = pipe()?;
        command.stderr(their_errors);
        let mut process = Process::spawn(command)?;
        let watched = timeout(limit, diagnostics::watch(&mut process, errors, None, || {})).await;
        let (status, diagnostics) = watched.map_err(|_| {
            let message = format!("{} has not answered in {} s", self.name, limit.as_secs());
            Error::new(ErrorKind::Unavailable, message).with_hint("restart containerd")
        })??;
        if status.success() { Ok(diagnostics) } else { Err(diagnostics.error(&self.name, status)) }
    }

    pub(crate) fn garbled(&self) -> Error {
        Error::other(format!("cannot understand the reply of {}", self.name))
    }

    /// A container's hooks keep the PATH that it was made with, so this covers later starts too.
    fn search_path(&self) -> OsString {
        let added = SYSTEM_DIRECTORIES.iter().map(Path::new).filter(|_| self.is_local());
        env::join_paths(self.path.iter().map(PathBuf::as_path).chain(added)).unwrap_or_default()
    }
}

fn has(path: &[PathBuf], program: &str) -> bool {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    path.iter().any(|directory| directory.join(&file).is_file())
}
