//! The sources of mounts that do not exist yet.

use std::path::Path;

use rekind_plugin_api::message::{ContainerSpec, Location, Mount};

use crate::{Error, ErrorKind, Reporter, Result};

const FILE_EXTENSIONS: [&str; 14] = [
    "cert", "conf", "conflist", "crt", "csv", "json", "key", "pem", "pub", "sh", "sock", "toml",
    "yaml", "yml",
];

/// For the mounts of `--mount`, where a missing source is a slip, and no config of kind's relies on it.
pub(crate) fn check(mounts: &[Mount], location: Location) -> Result<()> {
    let is_missing = |it: &&Mount| {
        location == Location::Local && matches!(Path::new(&it.source).try_exists(), Ok(false))
    };
    let refuse = |it: &Mount| {
        Error::of(ErrorKind::NotFound, format!("cannot mount {}: it does not exist", it.source))
            .with_hint("correct the path, or make that directory first")
    };
    Error::gather(mounts.iter().filter(is_missing).map(refuse).collect())
}

/// Docker makes a missing source, as a directory of root's, and configs rely on that. Here it is
/// made on every engine, and is the user's. Where it cannot be, that is for the engine to say.
pub(super) fn make_missing(specs: &mut [ContainerSpec], location: Location, reporter: &Reporter) {
    if !matches!(location, Location::Local | Location::VirtualMachine) {
        return;
    }
    let mut left_out = std::collections::BTreeSet::new();
    let mut keep = |mount: &Mount| {
        let source = Path::new(&mount.source);
        // Nobody means a directory named ~ or $HOME, and the config's reader has warned of it.
        if source.try_exists().unwrap_or(true) || mount.source.contains(['$', '~']) {
            return true;
        }
        if !(is_file_name(&mount.source) && is_file_name(&mount.target)) {
            std::fs::create_dir_all(source).unwrap_or_else(|error| tracing::debug!("{error}"));
            return true;
        }
        // A virtual machine has files of its own, such as the engine's socket.
        if location != Location::Local {
            return true;
        }
        left_out.insert(mount.source.clone());
        false
    };
    specs.iter_mut().for_each(|spec| spec.mounts.retain(&mut keep));
    for source in left_out {
        reporter.warn(
            format!("there is no file {source}, so it is not mounted"),
            "make the file, or correct hostPath; a relative one starts at the working directory",
        );
    }
}

/// A directory in its place would be of no use, and in the way of whoever makes the file.
fn is_file_name(path: &str) -> bool {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension);
    extension.is_some_and(|it| FILE_EXTENSIONS.contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_made_and_a_file_is_not_taken_for_one() {
        let root = tempfile::tempdir().unwrap();
        let mount = |name: &str| Mount {
            source: root.path().join(name).display().to_string(),
            target: format!("/mnt/{name}"),
            ..Mount::default()
        };
        let mounts = ["a/certs.d", "policy.yaml", "$HOME"].map(mount).into();
        let mut specs = [ContainerSpec { mounts, ..ContainerSpec::default() }];
        let (reporter, events) = Reporter::recording();

        make_missing(&mut specs, Location::Remote, &reporter);
        assert_eq!(root.path().read_dir().unwrap().count(), 0);
        make_missing(&mut specs, Location::Local, &reporter);
        assert!(root.path().join("a/certs.d").is_dir());
        assert_eq!(root.path().read_dir().unwrap().count(), 1);
        assert_eq!(specs[0].mounts, ["a/certs.d", "$HOME"].map(mount));
        assert!(format!("{:?}", events()).contains("policy.yaml, so it is not mounted"));
    }
}
