//! What a node's containerd is asked through its socket, which is far quicker than an exec.
//!
//! Each message has only the fields that are read, under the numbers of containerd's and CRI's APIs.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use prost::Message;

use super::grpc::{call, stream};
use crate::{Error, Result};

/// containerd in the node whose `/` is at this path.
pub(crate) struct Socket(pub PathBuf);

impl Socket {
    /// The names that match any of `filters`, each with the digest that it stands for.
    pub(crate) async fn images(&self, filters: &[String]) -> Result<HashMap<String, String>> {
        let request = Filters { filters: filters.into() };
        let Images { images } =
            call(&self.0, "/containerd.services.images.v1.Images/List", request).await?;
        Ok(images.into_iter().map(|image| (image.name, image.target.digest)).collect())
    }

    /// The labels of every blob, by its digest.
    pub(crate) async fn blobs(&self) -> Result<HashMap<String, Vec<(String, String)>>> {
        let batches: Vec<Blobs> =
            stream(&self.0, "/containerd.services.content.v1.Content/List", ()).await?;
        let blobs = batches.into_iter().flat_map(|batch| batch.blobs);
        Ok(blobs.map(|blob| (blob.digest, Vec::from_iter(blob.labels))).collect())
    }

    pub(crate) async fn is_version_1(&self) -> Result<bool> {
        let Version { version } =
            call(&self.0, "/containerd.services.version.v1.Version/Version", ()).await?;
        Ok(version.trim_start_matches('v').starts_with("1."))
    }

    /// The snapshotter that pods' images are unpacked for.
    pub(crate) async fn snapshotter(&self) -> Result<String> {
        let found: FileSystems = call(&self.0, "/runtime.v1.ImageService/ImageFsInfo", ()).await?;
        let name = found.snapshotter().map(String::from);
        name.ok_or_else(|| Error::new("the snapshotter's directory is not named after it"))
    }
}

#[derive(Message)]
struct Filters {
    #[prost(string, repeated, tag = "1")]
    filters: Vec<String>,
}

#[derive(Message)]
struct Images {
    #[prost(message, repeated, tag = "1")]
    images: Vec<Image>,
}

#[derive(Message)]
struct Image {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "3")]
    target: Descriptor,
}

#[derive(Message)]
struct Descriptor {
    #[prost(string, tag = "2")]
    digest: String,
}

#[derive(Message)]
struct Blobs {
    #[prost(message, repeated, tag = "1")]
    blobs: Vec<Blob>,
}

#[derive(Message)]
struct Blob {
    #[prost(string, tag = "1")]
    digest: String,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Version {
    #[prost(string, tag = "1")]
    version: String,
}

#[derive(Message)]
struct FileSystems {
    #[prost(message, repeated, tag = "1")]
    of_images: Vec<Usage>,
}

#[derive(Message)]
struct Usage {
    #[prost(message, required, tag = "2")]
    id: Place,
}

#[derive(Message)]
struct Place {
    #[prost(string, tag = "1")]
    mountpoint: String,
}

impl FileSystems {
    /// The default one comes first, since the kubelet reads no other.
    fn snapshotter(&self) -> Option<&str> {
        let directory = self.of_images.first()?.id.mountpoint.rsplit('/').next()?;
        directory.strip_prefix("io.containerd.snapshotter.v1.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_snapshotter_is_not_guessed_from_a_directory_of_another_name() {
        let named = |directories: &[&str]| {
            let usage = |it: &&str| Usage { id: Place { mountpoint: format!("/var/lib/{it}") } };
            let found = FileSystems { of_images: directories.iter().map(usage).collect() };
            found.snapshotter().map(String::from)
        };
        let fuse = "containerd/io.containerd.snapshotter.v1.fuse-overlayfs";
        assert_eq!(named(&[fuse, "stargz"]).unwrap(), "fuse-overlayfs");
        assert_eq!((named(&["stargz", fuse]), named(&[])), (None, None));
    }
}
