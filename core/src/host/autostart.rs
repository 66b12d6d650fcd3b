//! The systemd unit that starts a cluster at boot.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tempfile::NamedTempFile;

use super::dirs;
use super::environment::with_absolute_paths;
use crate::{Error, Reporter, Result};

/// The first line of our units. A file that lacks it is never replaced or removed.
const HEADER: &str = "# Made by rekind, and removed by `rekind delete cluster`. Format 1.\n";
/// Beside paths, what leads to the engine and its provider, and what the cloud provider reads. A `*` is
/// any ending. The rest of the environment stays out, since it holds secrets that are not rekind's.
const VARIABLES: [&str; 20] = [
    "ALL_PROXY",
    "CLOUD_PROVIDER_KIND_*",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "CONTAINERD_*",
    "CONTAINERS_*",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DOCKER_TLS*",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "LIMA_INSTANCE",
    "NO_PROXY",
    "REKIND_*",
    "STORAGE_DRIVER",
    "STORAGE_OPTS",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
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
        let directory = dirs::unit_directory()?;
        let name = format!("rekind-{cluster}.service");
        let link = directory.join("default.target.wants").join(&name);
        dirs::is_plain(cluster).then(|| Self {
            cluster: cluster.into(),
            unit: directory.join(name),
            link,
        })
    }

    fn is_ours(&self) -> bool {
        fs::read_to_string(&self.unit).is_ok_and(|text| text.starts_with(HEADER))
    }

    pub(crate) fn install(&self, provider: &str, reporter: &Reporter) -> Result<()> {
        let write = || {
            let environment: Vec<_> = env::vars_os().filter_map(setting).collect();
            let program = env::current_exe()?.to_string_lossy().into_owned();
            let command =
                [&program, "start", "cluster", "--provider", provider, "--name", &self.cluster];
            fs::create_dir_all(self.link.parent().unwrap_or(&self.link))?;
            // Such a file is the user's alone, as it must be with a proxy's password in it.
            let mut file = NamedTempFile::new_in(self.unit.parent().unwrap_or(&self.unit))?;
            file.write_all(unit_text(&self.cluster, &command, &environment).as_bytes())?;
            file.persist(&self.unit)?;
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
        reporter.note(format!("Installed {}", self.unit.display()));
        let lingering =
            Path::new("/var/lib/systemd/linger").join(env::var_os("USER").unwrap_or_default());
        if !lingering.is_file() {
            reporter.warn(
                "the user does not linger, so the cluster starts at the first login and not at boot",
                "run `loginctl enable-linger`",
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

/// A variable as the unit must set it, if it must.
fn setting((name, mut value): (OsString, OsString)) -> Option<String> {
    let name = name.to_str().filter(|_| !value.is_empty())?;
    let covers = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name.eq_ignore_ascii_case(pattern),
    };
    if let Some(paths) = with_absolute_paths(name.as_ref(), &value) {
        value = paths;
    } else if name == "SSH_AUTH_SOCK" {
        // An agent that a login has started in /tmp is not there after a reboot.
        Path::new(&value).strip_prefix(env::temp_dir()).err()?;
    } else if !VARIABLES.iter().any(covers) {
        return None;
    }
    Some(format!("{name}={}", value.to_str()?))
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
    #[cfg(unix)]
    #[test]
    fn the_unit_gets_what_it_needs_with_whole_paths_and_nothing_else() {
        let set = |name: &str, value: &str| super::setting((name.into(), value.into()));
        assert_eq!(set("https_proxy", "http://a:b@c").unwrap(), "https_proxy=http://a:b@c");
        assert!(set("REKIND_LOAD_BALANCER_IMAGE", "envoy").is_some());
        let here = std::env::current_dir().unwrap();
        let expected = format!("SSL_CERT_DIR=/a:{}/b", here.display());
        assert_eq!(set("SSL_CERT_DIR", "/a:./b"), Some(expected));
        assert!(set("SSH_AUTH_SOCK", "/run/user/7/agent").is_some());
        let passing = std::env::temp_dir().join("ssh-x/agent.1");
        assert_eq!(set("SSH_AUTH_SOCK", passing.to_str().unwrap()), None);
        assert_eq!(set("DOCKER_PASSWORD", "secret"), None);
    }

    #[test]
    fn a_word_cannot_end_its_quotes_or_its_line_or_name_a_specifier() {
        assert_eq!(super::quoted("/a b/\"%h\\\nExecStop=x"), r#""/a b/\"%%h\\\x0aExecStop=x""#);
    }
}
