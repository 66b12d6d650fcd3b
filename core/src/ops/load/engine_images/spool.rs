//! The files of an image's archive, in a temporary file that has no name and so is never left behind.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use futures_util::{Stream, stream};
use sha2::{Digest, Sha256};

use crate::Result;
use crate::host::dirs;
use crate::layers::Blobs;
use crate::ops::load::archive::{self, Contents, Member, blob_path};
use crate::util::error::Context;

pub(super) const CHUNK_BYTES: usize = 256 * 1024;

pub(super) struct Spooled {
    pub contents: Contents,
    pub blobs: Blobs,
    /// By digest.
    pub extents: HashMap<String, Extent>,
}

/// A part of a temporary file, which lasts as long as any of its parts.
#[derive(Clone)]
pub(super) struct Extent<F = Arc<Mutex<File>>> {
    file: F,
    start: u64,
    pub size: u64,
}

pub(super) type WeakExtent = Extent<Weak<Mutex<File>>>;

impl Spooled {
    /// The blobs of the `spared` layers count as present, and are not kept if they are.
    pub(super) fn read(source: impl Read, spared: &BTreeMap<String, u64>) -> Result<Self> {
        // The usual directory is often in memory.
        let directory = dirs::cache_directory().unwrap_or_else(std::env::temp_dir);
        let made =
            dirs::private_directory(&directory).and_then(|()| tempfile::tempfile_in(&directory));
        let mut file = made.context(format!("cannot write in {}", directory.display()))?;
        let spared = HashSet::<_>::from_iter(spared.keys().map(|digest| blob_path(digest)));
        let (mut blobs, mut starts, mut links) = (Blobs::new(), HashMap::new(), Vec::new());
        let mut contents =
            archive::split(BufReader::with_capacity(CHUNK_BYTES, source), |path, member| {
                match member {
                    Member::Link(target) => links.push((path, target)),
                    Member::File(_) if spared.contains(&path) => {}
                    Member::File(data) => {
                        let start = file.stream_position()?;
                        let (digest, size) = append(data, &mut file)?;
                        starts.insert(digest.clone(), (start, size));
                        blobs.insert(path, (digest, size));
                    }
                }
                Ok(())
            })?;
        for (path, target) in links {
            blobs.extend(blobs.get(&target).cloned().map(|blob| (path, blob)));
        }
        spared.iter().try_for_each(|path| contents.add(path, &[]))?;
        let file = Arc::new(Mutex::new(file));
        let extent = |(digest, (start, size))| (digest, Extent { file: file.clone(), start, size });
        Ok(Self { contents, blobs, extents: starts.into_iter().map(extent).collect() })
    }
}

/// Returns the digest and the size.
fn append(data: &mut dyn Read, file: &mut File) -> io::Result<(String, u64)> {
    let (mut hash, mut size, mut buffer) = (Sha256::new(), 0, vec![0; CHUNK_BYTES]);
    while let count @ 1.. = data.read(&mut buffer)? {
        hash.update(&buffer[..count]);
        file.write_all(&buffer[..count])?;
        size += count as u64;
    }
    Ok((format!("sha256:{}", hex::encode(hash.finalize())), size))
}

impl Extent {
    pub(super) fn downgrade(&self) -> WeakExtent {
        Extent { file: Arc::downgrade(&self.file), start: self.start, size: self.size }
    }

    pub(super) fn read(self) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold(self, |mut rest| async move {
            if rest.size == 0 {
                return Ok(None);
            }
            tokio::task::spawn_blocking(move || Ok(Some((rest.take_chunk()?, rest)))).await?
        })
    }

    fn take_chunk(&mut self) -> io::Result<Bytes> {
        let count = self.size.min(CHUNK_BYTES as u64);
        let (mut chunk, mut file) =
            (vec![0; count as usize], self.file.lock().unwrap_or_else(PoisonError::into_inner));
        file.seek(SeekFrom::Start(self.start))?;
        file.read_exact(&mut chunk)?;
        (self.start, self.size) = (self.start + count, self.size - count);
        Ok(chunk.into())
    }
}

impl WeakExtent {
    pub(super) fn upgrade(&self) -> Option<Extent> {
        Some(Extent { file: self.file.upgrade()?, start: self.start, size: self.size })
    }
}
