//! Files in the user's `registries.conf.d` that let Podman push to a container without TLS.
//!
//! Each such container has one of its own, so no file is ever edited.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rekind_plugin_api::{Error, Result};
use serde_json::json;

use crate::containers_conf::drop_ins;

/// It sorts first, so that the user's own files win.
const PREFIX: &str = "00-rekind-";
/// Starts our files, and is followed by the container's store. No other is replaced or removed.
const HEADER: &str = "# Made by rekind, and removed with the container. Format 1. Its store: ";
/// Marks a directory that was made for such a file, and goes with the last of them.
const MARK: &str = ".made-by-rekind";

pub(crate) struct DropIns {
    directory: PathBuf,
}

pub(crate) struct DropIn {
    pub container: String,
    /// Tells apart the Podmans that one user may have.
    pub store: String,
    path: PathBuf,
}

impl DropIns {
    /// For this directory Podman does not heed `XDG_CONFIG_HOME`.
    pub(crate) fn of(home: &Path) -> Self {
        Self { directory: home.join(".config/containers/registries.conf.d") }
    }

    pub(crate) fn add(&self, container: &str, store: &str, names: &[String]) -> Result<PathBuf> {
        let path = self.directory.join(format!("{PREFIX}{container}.conf"));
        if path.symlink_metadata().is_ok() && DropIn::read(path.clone()).is_none() {
            return Err(Error::other(format!("{} was not made by rekind", path.display())));
        }
        let registry = |name| json!({ "location": name, "insecure": true });
        let registries = json!({ "registry": Vec::from_iter(names.iter().map(registry)) });
        let write = || {
            let text = toml::to_string(&registries).map_err(io::Error::other)?;
            self.make_directory()?;
            // Half a file would break every pull.
            let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
            write!(file, "{HEADER}{}\n{text}", json!(store))?;
            file.persist(&path).map_err(|fault| fault.error)
        };
        match write() {
            Ok(_) => Ok(path),
            Err(cause) => {
                Err(Error::other(format!("cannot write {}", path.display())).caused_by(&cause))
            }
        }
    }

    pub(crate) fn list(&self) -> Vec<DropIn> {
        drop_ins(&self.directory).into_iter().filter_map(DropIn::read).collect()
    }

    pub(crate) fn remove(&self, DropIn { path, .. }: &DropIn) -> Result<()> {
        if let Err(cause) = fs::remove_file(path)
            && cause.kind() != io::ErrorKind::NotFound
        {
            return Err(Error::other(format!("cannot remove {}", path.display())).caused_by(&cause));
        }
        if self.list().is_empty() {
            self.unmake_directory();
        }
        Ok(())
    }

    /// The mark holds how many levels were missing.
    fn make_directory(&self) -> io::Result<()> {
        let missing = self.directory.ancestors().take_while(|level| !level.exists()).count();
        if missing > 0 {
            fs::create_dir_all(&self.directory)?;
            fs::write(self.directory.join(MARK), missing.to_string())?;
        }
        Ok(())
    }

    /// A directory that someone else has come to use is not empty, and so stays.
    fn unmake_directory(&self) {
        let mark = self.directory.join(MARK);
        let made = fs::read_to_string(&mark).ok().and_then(|text| text.parse().ok());
        let mut levels = self.directory.ancestors().take(made.unwrap_or(0));
        let _ = fs::remove_file(mark).and_then(|()| levels.try_for_each(fs::remove_dir));
    }
}

impl DropIn {
    fn read(path: PathBuf) -> Option<Self> {
        let container = path.file_stem()?.to_str()?.strip_prefix(PREFIX)?.into();
        let text = fs::read_to_string(&path).ok()?;
        let store = serde_json::from_str(text.lines().next()?.strip_prefix(HEADER)?).ok()?;
        Some(Self { container, store, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(drop_ins: &DropIns, container: &str) -> Result<PathBuf> {
        drop_ins.add(container, "/a\nstore", &["localhost:5001".into()])
    }

    #[test]
    fn the_last_to_go_takes_the_directories_that_the_first_made() {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".config")).unwrap();
        let drop_ins = DropIns::of(home.path());
        let [first, _] = ["a.b", "c"].map(|container| add(&drop_ins, container).unwrap());
        let written: toml::Table = fs::read_to_string(first).unwrap().parse().unwrap();
        assert_eq!(written["registry"][0]["location"].as_str(), Some("localhost:5001"));

        let listed = drop_ins.list();
        assert_eq!((&*listed[0].container, &*listed[0].store), ("a.b", "/a\nstore"));
        listed.iter().for_each(|drop_in| drop_ins.remove(drop_in).unwrap());
        assert_eq!(fs::read_dir(home.path().join(".config")).unwrap().count(), 0);
    }

    #[test]
    fn a_file_of_the_user_s_is_neither_replaced_nor_listed() {
        let home = tempfile::tempdir().unwrap();
        let drop_ins = DropIns::of(home.path());
        let path = add(&drop_ins, "a").unwrap();
        fs::write(&path, "# mine").unwrap();
        assert!(add(&drop_ins, "a").is_err() && drop_ins.list().is_empty());
        assert_eq!(fs::read_to_string(path).unwrap(), "# mine");
    }
}
