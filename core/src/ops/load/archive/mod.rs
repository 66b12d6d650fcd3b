//! Docker and OCI image archives, read as they stream past.
//!
//! An archive is blobs and a table of contents. Nodes get the blobs as they come, and then a table
//! of our own, without platforms whose blobs are missing, and last the names that pods will use.
//! Since containerd names nothing until it has that table, a broken stream leaves no image behind.

mod contents;
#[cfg(test)]
pub(crate) mod samples;
mod skeleton;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Read, Seek, Write};
use std::mem::ManuallyDrop;

use flate2::bufread::MultiGzDecoder;
use tar::{Archive, Builder, Entry, EntryType, Header};

pub(super) use contents::{Contents, Listed, blob_path, table_of_contents};
pub(super) use skeleton::{Skeleton, archive_of};

use crate::{Error, ErrorKind, Result};

/// Registries refuse a larger manifest, so anything larger is a layer.
const MAX_DOCUMENT_BYTES: u64 = 4 * 1024 * 1024;
const GZIP_MAGIC: u8 = 0x1f;

/// Copies an archive, plain or gzipped, to `sink`, except for its table of contents and its end.
pub(super) fn relay(mut source: impl BufRead, sink: impl Write) -> Result<Contents> {
    if source.fill_buf()?.first() == Some(&GZIP_MAGIC) {
        relay_tar(MultiGzDecoder::new(source), sink)
    } else {
        relay_tar(source, sink)
    }
}

fn relay_tar(source: impl Read, mut sink: impl Write) -> Result<Contents> {
    // Dropping a builder would write the end of the archive. It owns nothing.
    let mut copy = ManuallyDrop::new(Builder::new(&mut sink));
    let mut contents = Contents::default();
    let mut archive = Archive::new(source);
    for entry in archive.entries()? {
        let mut entry = entry.map_err(unreadable)?;
        let Some((path, head)) = record(&mut entry, &mut contents)? else { continue };
        let size = entry.size();
        if let Some(target) = entry.link_name()? {
            copy.append_link(&mut header(EntryType::Symlink, 0), path, target)?;
        } else if !contents::is_table(&path) {
            let data = Exactly { source: head.as_slice().chain(entry), left: size };
            copy.append_data(&mut header(EntryType::Regular, size), path, data)?;
        }
    }
    // The writer must not meet a closed pipe in its padding, and gzip's checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    sink.flush()?;
    Ok(contents)
}

/// Reads what a plain archive holds, passing over its layers.
pub(super) fn scan(source: impl Read + Seek) -> Result<Contents> {
    let mut contents = Contents::default();
    for entry in Archive::new(source).entries_with_seek()? {
        record(&mut entry?, &mut contents)?;
    }
    Ok(contents)
}

/// What is at a path of an archive.
pub(super) enum Member<'a> {
    File(&'a mut dyn Read),
    /// Before release 25, Docker writes a layer that repeats as a link to this path.
    Link(String),
}

/// Reads a plain archive to its end, and gives `take` each of its paths.
pub(super) fn split(
    source: impl Read,
    mut take: impl FnMut(String, Member<'_>) -> io::Result<()>,
) -> Result<Contents> {
    let (mut archive, mut contents) = (Archive::new(source), Contents::default());
    for entry in archive.entries()? {
        let mut entry = entry.map_err(unreadable)?;
        let Some((path, head)) = record(&mut entry, &mut contents)? else { continue };
        match entry.link_name()?.map(|it| it.to_string_lossy().replace("../", "")) {
            Some(target) => take(path, Member::Link(target))?,
            None => {
                let mut data = Exactly { left: entry.size(), source: head.as_slice().chain(entry) };
                take(path, Member::File(&mut data))?;
            }
        }
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(contents)
}

/// Notes an entry that containerd would use. Returns its path and what was read of it.
fn record(
    entry: &mut Entry<'_, impl Read>,
    contents: &mut Contents,
) -> Result<Option<(String, Vec<u8>)>> {
    if !matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Symlink) {
        return Ok(None);
    }
    let path = contents::clean(&String::from_utf8_lossy(&entry.path_bytes()));
    let mut head = Vec::new();
    if entry.size() <= MAX_DOCUMENT_BYTES {
        Exactly { left: entry.size(), source: entry }.read_to_end(&mut head)?;
    }
    contents.add(&path, &head)?;
    Ok(Some((path, head)))
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o444);
    header
}

fn pack<P: AsRef<str>>(files: impl IntoIterator<Item = (P, Vec<u8>)>) -> io::Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, data) in files {
        let mut header = header(EntryType::Regular, data.len() as u64);
        archive.append_data(&mut header, path.as_ref(), data.as_slice())?;
    }
    archive.into_inner()
}

fn unreadable(error: io::Error) -> Error {
    // The tar reader's own messages quote the bytes that it could not read.
    match error.kind() {
        io::ErrorKind::Other => Error::of(ErrorKind::InvalidInput, "it is not a tar archive, or is damaged").with_hint(
            "give a Docker or OCI archive, plain or gzipped; pipe anything else through its decompressor to `-`",
        ),
        _ => error.into(),
    }
}

/// An entry's data, for which an early end is an error and not just a shorter file.
struct Exactly<R> {
    source: R,
    left: u64,
}

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short"));
        }
        self.left = self.left.saturating_sub(count as u64);
        Ok(count)
    }
}
