use crate::{Shell, quote};

/// A directory in the testbed, which is removed on drop.
#[must_use]
pub struct Scratch {
    shell: Shell,
    path: String,
}

impl Shell {
    /// Makes a directory of this user's. It is on disk, so it takes large files and outlasts a reboot.
    #[track_caller]
    pub fn scratch(&self) -> Scratch {
        Scratch { shell: self.clone(), path: self.run("mktemp -d -p /var/tmp") }
    }
}

impl Scratch {
    /// Its path, which needs no quoting.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Writes a file, with the directories that lead to it, and returns its path.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl Into<Vec<u8>>) -> String {
        let path = format!("{}/{name}", self.path);
        let script = format!("install -D -m 644 /dev/stdin {}", quote(&path));
        self.shell.command(script).stdin(contents).run();
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.shell.clean_up(format!("rm -rf {}", self.path));
    }
}
