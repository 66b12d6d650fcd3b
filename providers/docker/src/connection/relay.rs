//! Reaches the daemon through `docker system dial-stdio`, which joins its streams to the socket.

use std::fs::{self, File};
use std::io;
use std::process::Command;

use rekind_plugin_api::Result;
use rekind_plugin_api::support::relay::Relayed;
use tempfile::TempDir;

/// A socket's path has about 100 bytes, and ssh adds 17 to it for a moment.
const MAX_CONTROL_PATH: usize = 80;

pub(super) struct Relay {
    program: &'static str,
    arguments: Vec<String>,
    /// Holds the programs' standard error, and the socket through which ssh shares its connection.
    directory: TempDir,
}

impl Relay {
    /// Docker's own client can end the writing half of a named pipe, and tokio's cannot.
    pub(super) fn pipe(url: &str) -> Result<Self> {
        let arguments = ["--host", url, "system", "dial-stdio"].map(String::from).into();
        Ok(Self { program: "docker", arguments, directory: private_directory()? })
    }

    pub(super) fn ssh(
        user: Option<&str>,
        host: &str,
        port: Option<u16>,
        socket: Option<&str>,
    ) -> Result<Self> {
        let directory = private_directory()?;
        // It runs outside the terminal's foreground, where a question would stop it for good.
        let mut arguments =
            ["-T", "-oBatchMode=yes", "-oConnectTimeout=20"].map(String::from).to_vec();
        arguments.push("-oServerAliveInterval=30".into());
        let control = directory.path().join("ssh").to_string_lossy().into_owned();
        if cfg!(unix) && control.len() <= MAX_CONTROL_PATH && !control.contains(['"', '%', '$']) {
            // One login serves all connections, and ends by itself soon after the last.
            arguments.extend(["-oControlMaster=auto", "-oControlPersist=5"].map(String::from));
            arguments.push(format!("-oControlPath=\"{control}\""));
        }
        arguments.extend(user.into_iter().flat_map(|user| ["-l".into(), user.into()]));
        arguments.extend(port.map(|port| format!("-p{port}")));
        arguments.extend(["--", host, "docker"].map(String::from));
        arguments.extend(socket.map(|path| format!("--host=unix://{path}")));
        arguments.extend(["system", "dial-stdio"].map(String::from));
        Ok(Self { program: "ssh", arguments, directory })
    }

    pub(super) fn start(&self) -> Result<Relayed> {
        let errors = File::options().create(true).append(true).open(self.errors())?;
        let mut command = Command::new(self.program);
        command.args(&self.arguments).stderr(errors);
        Relayed::start(command)
    }

    /// The last thing that a program said on its standard error.
    pub(super) fn complaint(&self) -> Option<String> {
        let text = fs::read_to_string(self.errors()).ok()?;
        text.trim().lines().last().map(Into::into)
    }

    fn errors(&self) -> std::path::PathBuf {
        self.directory.path().join("errors")
    }
}

fn private_directory() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("rekind-").tempdir()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn a_host_is_never_taken_for_an_option() {
        let relay = Relay::ssh(Some("me"), "-far", Some(22), Some("/run/d.sock")).unwrap();
        let wanted = "-l me -p22 -- -far docker --host=unix:///run/d.sock system dial-stdio";
        assert!(relay.arguments.join(" ").ends_with(wanted));
    }

    #[tokio::test]
    async fn replies_still_come_after_the_writing_half_has_ended() {
        let arguments = ["-c", "wc -c; echo grumble >&2"].map(String::from).into();
        let relay = Relay { program: "sh", arguments, directory: private_directory().unwrap() };
        let (mut stream, mut reply) = (relay.start().unwrap(), String::new());
        stream.write_all(b"four").await.unwrap();
        stream.shutdown().await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        assert_eq!((reply.trim(), relay.complaint().as_deref()), ("4", Some("grumble")));
    }
}
