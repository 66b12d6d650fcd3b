//! Unpacks an archive from a node, where workloads can write what they like.

use std::io::{self, Read};

use tar::{Archive, Entry};

use super::Folder;

/// Writes the archive's plain files and directories, with no links, modes or owners, and nothing
/// outside `folder`. After a fault in one entry it goes on, and returns the first such fault.
pub(super) fn unpack(source: impl Read, folder: &Folder) -> io::Result<()> {
    let mut archive = Archive::new(source);
    let mut outcome = Ok(());
    for entry in archive.entries()? {
        outcome = outcome.and(write(entry?, folder));
    }
    // tar must not meet a closed pipe in its padding.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    outcome
}

fn write(entry: Entry<'_, impl Read>, folder: &Folder) -> io::Result<()> {
    let name = entry.path()?.into_owned();
    match entry.header().entry_type() {
        kind if kind.is_dir() => folder.folder(name).map(drop),
        kind if kind.is_file() => folder.write(name, entry),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use tar::{Builder, EntryType, Header};

    use super::*;

    fn folder(path: &Path) -> Folder {
        Folder::open(path, crate::util::secrets::Secrets::default()).unwrap()
    }

    /// Writes names and link targets as they are, which the builder would refuse to.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = Builder::new(Vec::new());
        for (kind, name, text) in entries {
            let mut header = Header::new_gnu();
            let (link, data) = if kind.is_file() { ("", *text) } else { (*text, "") };
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(data.len() as u64);
            header.set_cksum();
            builder.append(&header, data.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn nothing_is_written_outside_and_the_rest_still_is() {
        let root = tempfile::tempdir().unwrap();
        let node = root.path().join("node");
        let absolute = root.path().join("absolute");
        let entries = [
            (EntryType::Regular, "../above", "x"),
            (EntryType::Regular, absolute.to_str().unwrap(), "x"),
            (EntryType::Symlink, "link", ".."),
            (EntryType::Regular, "link/through", "x"),
            (EntryType::Link, "hard", "../above"),
            (EntryType::Regular, "./pods/web/0.log", "hello"),
        ];
        let error = unpack(archive(&entries).as_slice(), &folder(&node)).unwrap_err();
        assert_eq!(error.to_string(), r#""../above": it leads out of the directory"#);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
        assert!(!node.join("link").is_symlink() && !node.join("hard").exists());
        assert_eq!(fs::read_to_string(node.join("pods/web/0.log")).unwrap(), "hello");
    }

    #[cfg(unix)]
    #[test]
    fn a_link_that_was_there_is_not_followed() {
        let (node, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(elsewhere.path(), node.path().join("pods")).unwrap();
        let entries = [(EntryType::Regular, "pods/0.log", "x")];
        assert!(unpack(archive(&entries).as_slice(), &folder(node.path())).is_err());
        assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 0);
    }
}
