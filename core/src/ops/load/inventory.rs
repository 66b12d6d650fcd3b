//! What a node has of some images, and so what it lacks.

use std::collections::{HashMap, HashSet};

use super::names::STAGING;
use super::pull_records::PullRecords;

/// The labels by which a blob keeps from the garbage collector its parts, and its unpacked files.
const PART: &str = "containerd.io/gc.ref.content.";
const SNAPSHOT: &str = "containerd.io/gc.ref.snapshot.";
/// The label of a blob that came from a registry.
const PULLED: &str = "containerd.io/distribution.source.";

/// An image that a node should have.
pub(super) struct Wanted {
    pub id: String,
    /// Normalised.
    pub names: Vec<String>,
}

pub(super) struct Inventory {
    /// Each with the digest of the manifest or index that it stands for.
    pub names: HashMap<String, String>,
    /// The labels of each blob, by its digest.
    pub blobs: HashMap<String, Vec<(String, String)>>,
    pub pull_records: PullRecords,
}

/// An image that is whole in a node.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Present<'a> {
    pub known_as: &'a str,
    /// The ID that the kubelet knows it by.
    pub config_digest: &'a str,
    pub missing_names: Vec<String>,
}

impl Inventory {
    /// Reads the columns `REF TYPE DIGEST`, then `DIGEST … LABELS`, and then the pull records.
    pub(super) fn parse(listing: &str) -> Self {
        let mut parts = listing.splitn(3, "\n\n");
        let [names, blobs, pull_records] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let name = |line: &str| {
            let mut columns = line.split_whitespace();
            Some((columns.next()?.into(), columns.nth(1)?.into()))
        };
        let blob = |line: &str| {
            let mut words = line.split([' ', '\t', ',']);
            let digest = words.next()?.into();
            let labels = words.filter_map(|label| label.split_once('='));
            Some((digest, labels.map(|(key, value)| (key.into(), value.into())).collect()))
        };
        Self {
            names: names.lines().skip(1).filter_map(name).collect(),
            blobs: blobs.lines().skip(1).filter_map(blob).collect(),
            pull_records: PullRecords::parse(pull_records),
        }
    }

    /// An engine's ID is the digest of a config, which containerd makes one of the image's names,
    /// or else that of a manifest or an index.
    pub(super) fn find(&self, Wanted { id, names }: &Wanted) -> Option<Present<'_>> {
        let by_target = || self.names.iter().find(|(_, target)| *target == id);
        let (known_as, target) = self.names.get_key_value(id).or_else(by_target)?;
        let missing = names.iter().filter(|name| self.names.get(*name) != Some(target));
        let config_digest = self.unpacked_config(target)?;
        Some(Present { known_as, config_digest, missing_names: missing.cloned().collect() })
    }

    /// The names of the images that are unpacked and were not pulled, less those that tools make up.
    pub(super) fn loaded(&self) -> impl Iterator<Item = &str> {
        let named = self.names.iter().filter(|(name, target)| {
            !is_made_up(name) && !self.is_pulled(target) && self.unpacked_config(target).is_some()
        });
        named.map(|(name, _)| &**name)
    }

    /// The names that tools have made up for the image with this config.
    pub(super) fn made_up_names(&self, config_digest: &str) -> impl Iterator<Item = &str> {
        let names = self.names.keys().map(String::as_str);
        names.filter(move |name| is_made_up(name) && self.config_of(name) == Some(config_digest))
    }

    /// The ID by which the kubelet knows the image of that name.
    pub(super) fn config_of(&self, name: &str) -> Option<&str> {
        self.unpacked_config(self.names.get(name)?)
    }

    pub(super) fn is_pulled(&self, target: &str) -> bool {
        self.blobs.get(target).into_iter().flatten().any(|(key, _)| key.starts_with(PULLED))
    }

    /// A name proves nothing: `ctr images import` leaves one on an image that it failed to unpack.
    fn unpacked_config<'a>(&'a self, target: &'a str) -> Option<&'a str> {
        let (mut pending, mut seen) = (vec![target], HashSet::new());
        while let Some(digest) = pending.pop() {
            for (key, value) in self.blobs.get(digest).into_iter().flatten() {
                if key.starts_with(SNAPSHOT) {
                    return Some(digest);
                }
                if key.starts_with(PART) && seen.insert(value) {
                    pending.push(value);
                }
            }
        }
        None
    }
}

fn is_made_up(name: &str) -> bool {
    ["sha256:", "import-", STAGING].iter().any(|it| name.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
        REF               TYPE             DIGEST      SIZE    PLATFORMS   LABELS\n\
        localhost/web:1   application/json sha256:aaaa 1.0 MiB linux/amd64 -\n\
        localhost/web:old application/json sha256:bbbb 1.0 MiB linux/amd64 -\n\
        localhost/web:bad application/json sha256:cccc 1.0 MiB linux/amd64 -\n\
        sha256:1111       application/json sha256:aaaa 1.0 MiB linux/amd64 -\n\
        sha256:3333       application/json sha256:cccc 1.0 MiB linux/amd64 -\n\
        \n\
        DIGEST\tSIZE\tAGE\tLABELS\n\
        sha256:1111\t1kB\t2 days\tcontainerd.io/gc.ref.snapshot.native=sha256:5555\n\
        sha256:3333\t1kB\t2 days\t-\n\
        sha256:aaaa\t1kB\t2 days\ta=b,containerd.io/gc.ref.content.config=sha256:1111\n\
        sha256:bbbb\t1kB\t2 days\tcontainerd.io/gc.ref.content.m.0=sha256:aaaa\n\
        sha256:cccc\t1kB\t2 days\tcontainerd.io/gc.ref.content.0=sha256:3333,containerd.io/gc.ref.content.1=sha256:cccc\n";

    fn wanted(id: &str, name: &str) -> Wanted {
        Wanted { id: id.into(), names: vec![name.into()] }
    }

    #[test]
    fn a_name_counts_only_if_it_stands_for_that_image() {
        let inventory = Inventory::parse(LISTING);
        for (id, name, known_as, is_missing) in [
            ("sha256:1111", "localhost/web:1", "sha256:1111", false),
            ("sha256:bbbb", "localhost/web:old", "localhost/web:old", false),
            ("sha256:1111", "localhost/web:old", "sha256:1111", true),
            ("sha256:bbbb", "localhost/web:2", "localhost/web:old", true),
        ] {
            let missing_names = Vec::from_iter(is_missing.then(|| name.into()));
            let expected = Present { known_as, config_digest: "sha256:1111", missing_names };
            assert_eq!(inventory.find(&wanted(id, name)), Some(expected));
        }
        assert_eq!(inventory.find(&wanted("sha256:2222", "localhost/web:1")), None);
    }

    #[test]
    fn an_image_that_was_never_unpacked_is_not_there() {
        let inventory = Inventory::parse(LISTING);
        assert_eq!(inventory.find(&wanted("sha256:3333", "localhost/web:bad")), None);
    }
}
