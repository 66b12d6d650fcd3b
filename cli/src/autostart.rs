//! The systemd unit that starts a cluster at boot.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rekind_core::{Error, Result};

use crate::app::App;

/// The first line of our units. A file that lacks it is never replaced or removed.
const HEADER: &str = "# Made by rekind, and removed by `rekind delete cluster`. Format 1.\n";
/// What leads to the engine and to its provider, and what the cloud provider reads.
const VARIABLES: [&str; 13] = [
    "PATH",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "CONTAINERD_ADDRESS",
    "CONTAINERD_NAMESPACE",
    "DOCKER_CERT_PATH",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DOCKER_TLS_VERIFY",
    "REKIND_GATEWAY_API_DIR",
    "REKIND_GATEWAY_API_MIRROR",
    "REKIND_GATEWAY_API_VERSION",
    "REKIND_PLUGIN_PATH",
];

pub(crate) struct Autostart {
    cluster: String,
    unit: PathBuf,
    /// The link by which `systemctl enable` would have it started.
    link: PathBuf,
}

impl Autostart {
    /// Fails where a unit could not be installed, and changes nothing.
    pub(crate) fn prepare(cluster: &str) -> Result<Self> {
        let possible = Self::of(cluster).filter(|_| Path::new("/run/systemd/system").exists());
        let autostart = possible.ok_or_else(|| {
            Error::new("--autostart needs systemd, a home directory and a plain cluster name")
                .with_hint("leave it out, and run `rekind start cluster` after a reboot")
        })?;
        if autostart.unit.exists() && !autostart.is_ours() {
            return Err(Error::new(format!("{} was not made by rekind", autostart.unit.display()))
                .with_hint("remove it, or leave out --autostart"));
        }
        Ok(autostart)
    }

    fn of(cluster: &str) -> Option<Self> {
        let is_plain = cluster.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let given = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let directory =
            given.or_else(|| Some(env::home_dir()?.join(".config")))?.join("systemd/user");
        let name = format!("rekind-{cluster}.service");
        let link = directory.join("default.target.wants").join(&name);
        is_plain.then(|| Self { cluster: cluster.into(), unit: directory.join(name), link })
    }

    fn is_ours(&self) -> bool {
        fs::read_to_string(&self.unit).is_ok_and(|text| text.starts_with(HEADER))
    }

    pub(crate) fn install(&self, app: &App, provider: &str) -> Result<()> {
        let write = || {
            let set = |name| Some(format!("{name}={}", env::var(name).ok()?));
            let environment: Vec<_> = VARIABLES.into_iter().filter_map(set).collect();
            let program = env::current_exe()?.to_string_lossy().into_owned();
            let command =
                [&program, "start", "cluster", "--provider", provider, "--name", &self.cluster];
            fs::create_dir_all(self.link.parent().unwrap_or(&self.link))?;
            fs::write(&self.unit, unit_text(&self.cluster, &command, &environment))?;
            absent(fs::remove_file(&self.link))?;
            link(&self.unit, &self.link)
        };
        write().map_err(|error| {
            Error::from(error)
                .context(format!(
                    "the cluster is running, but {} cannot be written",
                    self.unit.display()
                ))
                .with_hint(
                    "make its directory writable, and run `rekind start cluster --autostart`",
                )
        })?;
        app.terminal.say(format_args!("Installed {}", self.unit.display()));
        let lingering =
            Path::new("/var/lib/systemd/linger").join(env::var_os("USER").unwrap_or_default());
        if !lingering.is_file() {
            app.terminal.warn(
                "the user does not linger, so the cluster starts at the first login and not at boot",
                Some("run `loginctl enable-linger`"),
            );
        }
        Ok(())
    }

    /// It is no fault if there is none.
    pub(crate) fn remove(cluster: &str) -> Result<()> {
        let Some(Self { unit, link, .. }) = Self::of(cluster).filter(Self::is_ours) else {
            return Ok(());
        };
        absent(fs::remove_file(link)).and_then(|()| absent(fs::remove_file(&unit))).map_err(
            |error| Error::from(error).context(format!("cannot remove {}", unit.display())),
        )
    }
}

fn absent(removal: io::Result<()>) -> io::Result<()> {
    removal
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(unix)]
use std::os::unix::fs::symlink as link;

#[cfg(not(unix))]
fn link(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

fn unit_text(cluster: &str, command: &[&str], environment: &[String]) -> String {
    let command: Vec<_> = command.iter().map(|word| quoted(word)).collect();
    let environment: Vec<_> = environment.iter().map(|setting| quoted(setting)).collect();
    format!(
        "{HEADER}[Unit]\n\
         Description=Start the Kubernetes cluster {cluster}\n\
         StartLimitIntervalSec=infinity\n\
         StartLimitBurst=20\n\n\
         [Service]\n\
         Environment={}\n\
         # The colon turns off the expansion of variables.\n\
         ExecStart=:{}\n\
         # The engine may not be up yet.\n\
         Restart=on-failure\n\
         RestartSec=5\n\
         # An engine with no daemon leaves its helpers here.\n\
         KillMode=process\n\n\
         [Install]\n\
         WantedBy=default.target\n",
        environment.join(" "),
        command.join(" "),
    )
}

/// One word of a unit file.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '%' => "%%".into(),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_cannot_end_its_quotes_or_its_line_or_name_a_specifier() {
        assert_eq!(super::quoted("/a b/\"%h\\\nExecStop=x"), r#""/a b/\"%%h\\\x0aExecStop=x""#);
    }
}
