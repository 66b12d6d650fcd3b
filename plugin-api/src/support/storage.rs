//! Storage whose block device a system container must see.
//!
//! On some file systems a program that measures its disk, as a kubelet does, looks up the device
//! that the mount table names. A privileged container has the devices, but not the links to them
//! in `/dev/mapper`.

use std::path::{Path, PathBuf};

/// Whether storage with this driver or file system is of that kind.
pub fn needs_device(name: &str) -> bool {
    ["btrfs", "zfs", "xfs", "devicemapper"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// The mount that holds a directory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backing {
    /// The type of its file system.
    pub file_system: String,
    /// What is mounted, as the mount table names it.
    pub source: String,
}

impl Backing {
    /// Looks `directory` up in this machine's mount table.
    pub fn of(directory: &Path) -> Option<Self> {
        // An engine's directory may be closed to the user, while the way to it has links.
        let directory = directory.ancestors().find_map(|known| {
            Some(known.canonicalize().ok()?.join(directory.strip_prefix(known).ok()?))
        })?;
        Self::find(&std::fs::read_to_string("/proc/self/mountinfo").ok()?, &directory)
    }

    /// The device behind it with links followed, if it is one that a container must see.
    pub fn needed_device(&self) -> Option<PathBuf> {
        let needed = needs_device(&self.file_system) && self.source.starts_with("/dev/");
        Path::new(&self.source).canonicalize().ok().filter(|_| needed)
    }

    fn find(table: &str, directory: &Path) -> Option<Self> {
        let mounts = table.lines().filter_map(|line| {
            let (mount, file_system) = line.split_once(" - ")?;
            let point = mount.split(' ').nth(4)?.replace("\\040", " ");
            let mut fields = file_system.split(' ').map(String::from);
            let backing = Self { file_system: fields.next()?, source: fields.next()? };
            directory.starts_with(&point).then_some((point.len(), backing))
        });
        // Of mounts on one point the last is on top, and that is the one that this picks.
        mounts.max_by_key(|(depth, _)| *depth).map(|(_, backing)| backing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_holds_a_directory() {
        let table = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                     2 1 8:2 / /my\\040home rw - xfs /dev/sda2 rw\n\
                     3 2 0:30 /home /my\\040home rw shared:2 - btrfs /dev/mapper/luks rw\n\
                     4 1 0:31 / /my rw - tmpfs tmpfs rw\nnonsense";
        let source = |path: &str| Backing::find(table, path.as_ref()).unwrap().source;
        assert_eq!(source("/my home/me/storage"), "/dev/mapper/luks");
        assert_eq!(source("/my homework"), "/dev/sda1");
    }

    #[cfg(unix)]
    #[test]
    fn only_some_file_systems_need_their_device() {
        let device = |file_system: &str, source: &str| {
            Backing { file_system: file_system.into(), source: source.into() }.needed_device()
        };
        assert_eq!(device("btrfs", "/dev/null"), Some("/dev/null".into()));
        assert_eq!(device("ext4", "/dev/null"), None);
        assert_eq!(device("zfs", "tank/storage"), None);
    }
}
