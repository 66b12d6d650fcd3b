//! What a layer store holds, and who uses it. It is kept where no node can change it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// By name, which is `KIND-DIGEST.WRITER`.
    pub entries: BTreeMap<String, Entry>,
    /// Those whose entries are all on disk.
    pub images: BTreeMap<String, StoredImage>,
    /// The entries that each node may use.
    pub nodes: BTreeMap<String, BTreeSet<String>>,
}

/// A file or a directory at the top of the volume.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Its ctime. Nothing in it may have a later one.
    pub seal: String,
    /// The chain ID of the layer below it, or nothing.
    pub parent: String,
    pub bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredImage {
    /// Each layer after its parent.
    pub entries: Vec<String>,
    /// What a node needs of it beside those.
    pub skeleton: Value,
    /// Higher for one that was used later.
    pub used: u64,
}

/// An entry's `KIND-DIGEST`.
pub(super) fn part_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl Ledger {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes_of(self.entries.keys())
    }

    fn bytes_of<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> u64 {
        let entries = names.into_iter().filter_map(|name| self.entries.get(name));
        entries.fold(0, |sum, entry| sum.saturating_add(entry.bytes))
    }

    /// An entry as the script takes it.
    pub(super) fn sealed(&self, name: &str) -> Option<String> {
        self.entries.get(name).map(|Entry { seal, parent, .. }| format!("{name}@{seal}@{parent}"))
    }

    /// A line for each entry, and `end`. One that no image has may not have reached the disk, and gets no seal.
    pub(super) fn listing(&self) -> String {
        let whole: BTreeSet<_> = self.images.values().flat_map(|image| &image.entries).collect();
        let line = |name: &String| self.sealed(name).filter(|_| whole.contains(name));
        let lines = self.entries.keys().map(|name| line(name).unwrap_or(name.clone()) + "\n");
        String::from_iter(lines) + "end\n"
    }

    /// Adds the entries that a writer has made, and returns the names of all that it has printed.
    pub(super) fn enter(&mut self, printed: &str) -> Option<Vec<String>> {
        let words = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let (mut parents, mut made) = (BTreeMap::new(), BTreeMap::new());
        let mut names = Vec::new();
        for line in words {
            match line[..] {
                [] => {}
                [name, seal, kibibytes] => {
                    let (seal, parent) = (seal.into(), parents.remove(name)?);
                    let bytes = kibibytes.parse::<u64>().ok()?.checked_mul(1024)?;
                    made.insert(name.to_owned(), Entry { seal, parent, bytes });
                }
                [name, ref parent @ ..] => {
                    parents.insert(name, parent.concat());
                    names.push(name.to_owned());
                }
            }
        }
        parents.keys().all(|name| self.entries.contains_key(*name)).then_some(())?;
        self.entries.extend(made);
        Some(names)
    }

    pub(super) fn keep(&mut self, id: &str, image: StoredImage) {
        let latest = self.images.values().map(|image| image.used).max().unwrap_or(0);
        self.images.insert(id.into(), StoredImage { used: latest.saturating_add(1), ..image });
    }

    /// Keeps all that nodes use, and then the images that were used last, as far as `limit` goes.
    pub(super) fn shrink(&mut self, limit: u64) {
        let mut kept: BTreeSet<_> = self.nodes.values().flatten().cloned().collect();
        let mut images = Vec::from_iter(self.images.values());
        images.sort_by_key(|image| Reverse(image.used));
        for image in images {
            let more = image.entries.iter().filter(|name| !kept.contains(*name));
            if limit > 0 && self.bytes_of(kept.iter().chain(more)) <= limit {
                kept.extend(image.entries.iter().cloned());
            }
        }
        self.entries.retain(|name, _| kept.contains(name));
        self.images.retain(|_, image| image.entries.iter().all(|name| kept.contains(name)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::proptest;
    use rekind_tests::fuzz::{seeded, text_with};

    use super::*;

    /// Each entry has one byte, and a letter for a name. The last image is the last used.
    fn ledger(images: &[&str], in_use: &str) -> Ledger {
        let names = |letters: &str| Vec::from_iter(letters.chars().map(String::from));
        let mut ledger = Ledger::default();
        for name in names(&(images.concat() + in_use)) {
            ledger.entries.insert(name, Entry { bytes: 1, ..Entry::default() });
        }
        for image in images {
            ledger.keep(image, StoredImage { entries: names(image), ..StoredImage::default() });
        }
        ledger.nodes.insert("node".into(), names(in_use).into_iter().collect());
        ledger
    }

    #[test]
    fn the_images_that_were_used_longest_ago_go_first() {
        for (limit, left) in [(6, "ab ac ad ef"), (5, "ac ad ef"), (4, "ad ef"), (0, "ef")] {
            let mut ledger = ledger(&["ef", "ab", "ac", "ad"], "ef");
            ledger.shrink(limit);
            assert_eq!(Vec::from_iter(ledger.images.into_keys()).join(" "), left);
        }
    }

    #[test]
    fn a_writer_s_report_counts_whole_or_not_at_all() {
        let mut ledger = ledger(&["a"], "");
        for cut_short in ["a\nb a\n", "b a\n\nb 1.5\n", "\nb 1.5 2\n"] {
            assert_eq!((ledger.enter(cut_short), ledger.entries.len()), (None, 1), "{cut_short}");
        }
        assert_eq!(ledger.enter("a\nb a\n\nb 1.5 2\n").unwrap(), ["a", "b"]);
        assert_eq!((ledger.sealed("b").unwrap(), ledger.bytes()), ("b@1.5@a".into(), 2049));
        assert_eq!(ledger.listing(), "a@@\nb\nend\n");
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn what_a_node_uses_stays_and_every_image_is_whole(
            images in vec(btree_set("[a-l]", 1..5), 0..6),
            in_use in "[a-l]{0,4}",
            limit in 0..12_u64,
        ) {
            let images = Vec::from_iter(images.into_iter().map(String::from_iter));
            let mut ledger = ledger(&Vec::from_iter(images.iter().map(|it| &**it)), &in_use);
            ledger.shrink(limit);
            let of_images = ledger.images.values().flat_map(|image| &image.entries);
            assert!(of_images.chain(&ledger.nodes["node"]).all(|it| ledger.entries.contains_key(it)));
            assert!(ledger.bytes() <= limit.max(ledger.nodes["node"].len() as u64));
        }

        #[test]
        fn any_report_names_only_entries(text in text_with(&["\n", " ", "a", "a 1.5 2"])) {
            let mut ledger = Ledger::default();
            let names = ledger.enter(&text).unwrap_or_default();
            assert!(names.iter().all(|name| ledger.sealed(name).is_some()));
        }
    }
}
