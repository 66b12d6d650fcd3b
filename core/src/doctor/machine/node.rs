//! What only a node can see: what the engine really gives it.

use super::files::Files;

const UID_MAP: &str = "/proc/self/uid_map";
const CONTROLLERS: &str = "/sys/fs/cgroup/cgroup.controllers";
const MOUNTS: &str = "/proc/self/mounts";

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::doctor) struct Node {
    /// How many user IDs it has, with root's.
    pub ids: u64,
    /// None on cgroup v1.
    pub controllers: Option<String>,
    /// The room in `/var`.
    pub free_kib: Option<u64>,
    /// The type and the mount options of the file system that `/var` is on.
    pub storage: Option<(String, String)>,
}

impl Node {
    pub(super) const PATHS: [&str; 3] = [UID_MAP, CONTROLLERS, MOUNTS];

    pub(super) fn read(files: &Files) -> Option<Self> {
        files.get(UID_MAP)?;
        let ranges = files.rows(UID_MAP).filter_map(|row| row.get(2)?.parse().ok());
        let storage = files.rows(MOUNTS).filter_map(|row| match row[..] {
            [_, "/var", kind, options, ..] => Some((kind.into(), options.into())),
            _ => None,
        });
        Some(Self {
            ids: ranges.fold(0, u64::saturating_add),
            controllers: files.get(CONTROLLERS).map(Into::into),
            free_kib: files.rows("df").nth(1).and_then(|row| row.get(3)?.parse().ok()),
            storage: storage.last(),
        })
    }
}
