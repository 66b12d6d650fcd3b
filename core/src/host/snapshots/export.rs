//! A snapshot as one file: a gzipped tar of its directory, with the manifest first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Archive, Builder, Entry, Header};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::draft::unwritable;
use super::{
    BUFFER_BYTES, Draft, MANIFEST, MAX_MANIFEST_BYTES, Snapshot, copy_archive, parse_manifest,
    private_file, root,
};
use crate::host::download::background::decompressed;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

impl Snapshot {
    /// Writes it to one file, which only the user can read, and which appears when it is whole.
    pub async fn export(self, path: &Path) -> Result<()> {
        let failed = format!("cannot write {}", path.display());
        // The rename would put it in the place of a device or a link.
        if path == "-" || path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
            return Err(Error::of(ErrorKind::InvalidInput, "it is not a regular file")
                .context(failed)
                .with_hint(format!("name a file, such as {}.tar.gz", self.name)));
        }
        let directory = path.parent().unwrap_or(path);
        let partial = tempfile::Builder::new().prefix(".rekind-").tempfile_in(directory);
        let (file, partial) = partial.context(&failed)?.into_parts();
        in_background(move |dropped| self.pack(file, &dropped)).await.context(&failed)?;
        partial.persist(path).context(failed)
    }

    /// Makes a snapshot of an exported file. It is called `name`, or as it was when exported.
    pub async fn import(path: &Path, name: Option<String>, replace: bool) -> Result<Self> {
        let file = File::open(path).context(format!("cannot open {}", path.display()))?;
        let root = root()?;
        let unpack = move |dropped: CancellationToken| {
            unpack(decompressed(Until { file, dropped: &dropped })?, root, name, replace)
        };
        let (name, draft, manifest) = in_background(unpack).await.context(path.display())?;
        draft.finish(&manifest).await?;
        Self::open(&name)
    }

    fn pack(&self, file: impl Write, dropped: &CancellationToken) -> Result<()> {
        let _pinned = self.pin()?;
        let file = BufWriter::with_capacity(BUFFER_BYTES, file);
        let mut tar = Builder::new(GzEncoder::new(file, Compression::fast()));
        let mut append = |path: PathBuf| {
            let file = File::open(&path).map_err(|error| self.damaged(error))?;
            let mut header = Header::new_gnu();
            header.set_size(file.metadata()?.len());
            header.set_mode(0o600);
            let name = format!("{}/{}", self.name, path.file_name().unwrap_or_default().display());
            let mut data = flate2::CrcReader::new(Until { file, dropped });
            tar.append_data(&mut header, name, &mut data)?;
            Ok::<_, Error>(data.crc().sum())
        };
        append(self.directory.join(MANIFEST))?;
        for (container, saved) in &self.manifest.containers {
            if append(self.archive(container))? != saved.crc32 {
                return Err(self.mismatch(container));
            }
        }
        Ok(tar.into_inner()?.finish()?.flush()?)
    }
}

/// Returns the snapshot's name, its archives and its manifest.
///
/// No path of the file is used: each archive is written where the manifest expects it.
fn unpack(
    file: impl Read,
    root: PathBuf,
    name: Option<String>,
    replace: bool,
) -> Result<(String, Draft, Vec<u8>)> {
    let mut tar = Archive::new(file);
    let mut entries = tar.entries()?;
    let first = entries.next().and_then(Result::ok).filter(|it| it.size() <= MAX_MANIFEST_BYTES);
    let mut first = first.ok_or_else(foreign)?;
    let own = path_of(&first).strip_suffix(&format!("/{MANIFEST}")).ok_or_else(foreign)?.to_owned();
    let mut json = Vec::new();
    first.read_to_end(&mut json).map_err(|_| incomplete())?;
    let manifest = parse_manifest(&own, &json).map_err(|error| match error.kind() {
        ErrorKind::Damaged => incomplete(),
        _ => error,
    })?;

    let name = name.unwrap_or_else(|| own.clone());
    let draft = Draft::begin(root, &name, replace)?;
    let in_file = |container| format!("{own}/{}", manifest.format.file_name(container));
    let mut expected: BTreeMap<_, _> =
        manifest.containers.iter().map(|it| (in_file(it.0), it)).collect();
    for entry in entries {
        let entry = entry.map_err(|_| incomplete())?;
        let known = expected.remove(&path_of(&entry)).filter(|(_, it)| it.bytes == entry.size());
        let (container, saved) = known.ok_or_else(incomplete)?;
        let target = private_file(&draft.path().join(manifest.format.file_name(container)));
        match target.and_then(|target| copy_archive(entry, target)) {
            Ok(found) if found == (saved.bytes, saved.crc32) => {}
            Err(error) if error.raw_os_error().is_some() => {
                return Err(unwritable(draft.path(), error));
            }
            _ => return Err(incomplete()),
        }
    }
    expected.is_empty().then_some((name, draft, json)).ok_or_else(incomplete)
}

fn path_of(entry: &Entry<'_, impl Read>) -> String {
    String::from_utf8_lossy(&entry.path_bytes()).into()
}

fn foreign() -> Error {
    Error::of(ErrorKind::InvalidInput, "it is not an exported snapshot")
        .with_hint("give a file that `rekind export snapshot` wrote")
}

fn incomplete() -> Error {
    Error::of(ErrorKind::Damaged, "it is damaged, or cut short")
        .with_hint("copy it again, or export the snapshot again")
}

/// `work` is told when the future is dropped, so that it can clear up. The runtime waits for that,
/// as it would not for a download's thread.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce(CancellationToken) -> Result<T> + Send + 'static,
) -> Result<T> {
    let dropped = CancellationToken::new();
    let _guard = dropped.clone().drop_guard();
    spawn_blocking(move || work(dropped)).await.context("a task was lost")?
}

/// A file that cannot be read once nobody waits for the result.
struct Until<'a> {
    file: File,
    dropped: &'a CancellationToken,
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.dropped.is_cancelled() {
            true => Err(io::Error::other("interrupted")),
            false => self.file.read(buffer),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use flate2::bufread::MultiGzDecoder;

    use super::*;
    use crate::model::stored::Manifest;

    /// A snapshot whose archives all hold `text`.
    async fn saved(name: &str, text: &str, replace: bool) -> Result<Snapshot> {
        let stored = include_bytes!("../../model/stored/snapshot-1.json");
        let (mut manifest, draft) =
            (Manifest::parse(name, stored)?, Draft::begin(root()?, name, replace)?);
        for (container, saved) in &mut manifest.containers {
            let file = private_file(&draft.path().join(manifest.format.file_name(container)))?;
            (saved.bytes, saved.crc32) = copy_archive(text.as_bytes(), file)?;
        }
        draft.finish(manifest.to_json().as_bytes()).await?;
        Snapshot::open(name)
    }

    fn text_in(name: &str) -> String {
        let snapshot = Snapshot::open(name).unwrap();
        let container = snapshot.manifest.containers.keys().next().unwrap();
        fs::read_to_string(snapshot.archive(container)).unwrap()
    }

    fn all_files() -> Vec<String> {
        let entries = fs::read_dir(root().unwrap()).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().display().to_string()));
        names.sort();
        names
    }

    async fn exported(name: &str, text: &str) -> tempfile::TempPath {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        saved(name, text, false).await.unwrap().export(&path).await.unwrap();
        path
    }

    #[tokio::test]
    async fn it_comes_back_under_either_name_and_replaces_only_when_told_to() {
        let file = exported("a", "first").await;
        assert_eq!(saved("a", "", false).await.err().unwrap().kind(), ErrorKind::AlreadyExists);
        saved("a", "second", true).await.unwrap();
        let refusal = Snapshot::import(&file, None, false).await.err().unwrap();
        assert_eq!((refusal.kind(), &*text_in("a")), (ErrorKind::AlreadyExists, "second"));

        Snapshot::import(&file, Some("b".into()), false).await.unwrap();
        Snapshot::import(&file, None, true).await.unwrap();
        assert_eq!([text_in("a"), text_in("b")], ["first", "first"]);
        assert_eq!(all_files(), ["a", "b"]);
    }

    #[tokio::test]
    async fn a_file_that_is_cut_or_changed_anywhere_leaves_the_old_snapshot() {
        let file = exported("a", &"data ".repeat(200)).await;
        saved("a", "old", true).await.unwrap();
        let mut tar = Vec::new();
        MultiGzDecoder::new(&*fs::read(&file).unwrap()).read_to_end(&mut tar).unwrap();
        fs::write(&file, &tar).unwrap();
        Snapshot::import(&file, Some("plain".into()), false).await.unwrap();
        assert!(Snapshot::delete("plain").unwrap());
        let last = tar.iter().rposition(|byte| *byte != 0).unwrap();
        for end in (0..last).step_by(97) {
            assert!(unpack(&tar[..end], root().unwrap(), None, true).is_err(), "{end}");
        }
        tar[last] ^= 1;
        assert_eq!(
            unpack(&*tar, root().unwrap(), None, true).err().unwrap().kind(),
            ErrorKind::Damaged
        );
        assert_eq!((all_files(), text_in("a")), (vec!["a".into()], "old".into()));
    }

    #[tokio::test]
    async fn a_damaged_snapshot_is_not_exported_and_another_file_is_not_imported() {
        let (snapshot, directory) =
            (saved("a", "x", false).await.unwrap(), tempfile::tempdir().unwrap());
        let container = snapshot.manifest.containers.keys().next().unwrap();
        fs::write(snapshot.archive(container), "y").unwrap();
        let path = directory.path().join("a.tar.gz");
        assert_eq!(snapshot.export(&path).await.unwrap_err().kind(), ErrorKind::Damaged);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);

        let refusal = Snapshot::open("a").unwrap().export(directory.path()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);

        fs::write(&path, "kind: Cluster").unwrap();
        let refusal = Snapshot::import(&path, None, false).await.err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    }
}
