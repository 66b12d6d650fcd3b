//! A library runs with all the user's rights, so nobody else may be able to change it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Group, User, geteuid};
use rekind_plugin_api::{Error, Result};

const GROUP_WRITE: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// Checks `path`, which is not followed if it is a link, and every directory above it.
pub(super) fn check(path: &Path) -> Result<()> {
    path.ancestors().try_for_each(|path| {
        let metadata = path.symlink_metadata()?;
        let (shown, owner) = (path.display(), metadata.uid());
        if owner != 0 && owner != geteuid().as_raw() {
            return Err(Error::other(format!("{shown} belongs to another user (uid {owner})"))
                .with_hint(
                    "install the library where only you or root own it and its directories",
                ));
        }
        if others_can_write(&metadata) {
            return Err(Error::other(format!("other users can write to {shown}"))
                .with_hint(format!("move the library, or run: chmod go-w {path:?}")));
        }
        Ok(())
    })
}

fn others_can_write(metadata: &Metadata) -> bool {
    let mode = metadata.mode();
    // A link's mode means nothing, and in a sticky directory only an entry's owner can replace it.
    if metadata.is_symlink() || metadata.is_dir() && mode & STICKY != 0 {
        return false;
    }
    mode & OTHERS_WRITE != 0 || mode & GROUP_WRITE != 0 && !has_private_group(metadata)
}

/// Whether the group is just the owner by another name, as is usual where the umask is 002.
fn has_private_group(metadata: &Metadata) -> bool {
    let owner = User::from_uid(metadata.uid().into());
    let group = Group::from_gid(metadata.gid().into());
    let (Ok(Some(owner)), Ok(Some(group))) = (owner, group) else { return false };
    owner.gid == group.gid
        && owner.name == group.name
        && group.mem.iter().all(|member| *member == owner.name)
}
