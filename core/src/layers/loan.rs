//! An image of the store, and the commands by which a node takes it.

use serde_json::Value;

use super::ledger::{Ledger, StoredImage, part_of};
use crate::ErrorKind;
use crate::engine::{Command, Engine};

const SCRIPT: &str = include_str!("script");
/// The script's status when a seal is broken.
const UNSOUND: i32 = 77;

#[derive(Clone)]
pub(crate) struct Loan {
    pub(super) id: String,
    pub(super) image: StoredImage,
    /// Its entries with their seals.
    sealed: Vec<String>,
}

/// What a node does with a loan.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// It has yet to boot, and gets its preloaded images.
    Boot,
    /// It has a snapshot's files, and gets those again.
    Restore,
    /// It runs, and gets an image whose skeleton the command imports.
    Load,
}

pub(super) fn script(verb: &str) -> impl Iterator<Item = String> {
    ["/bin/bash", "-c", SCRIPT, "layers", verb].into_iter().map(String::from)
}

impl PartialEq for Loan {
    fn eq(&self, other: &Self) -> bool {
        self.sealed == other.sealed
    }
}

impl Loan {
    pub(super) fn new(ledger: &Ledger, id: &str, image: StoredImage) -> Option<Self> {
        let sealed = image.entries.iter().map(|name| ledger.sealed(name)).collect::<Option<_>>()?;
        Some(Self { id: id.into(), image, sealed })
    }

    /// Several images as one, for a node that has their skeletons.
    pub(crate) fn join(loans: Vec<Self>) -> Self {
        let entries = loans.iter().flat_map(|loan| loan.image.entries.clone()).collect();
        let sealed = loans.into_iter().flat_map(|loan| loan.sealed).collect();
        Self { id: String::new(), image: StoredImage { entries, ..StoredImage::default() }, sealed }
    }

    /// The `KIND-DIGEST` of each entry.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        self.image.entries.iter().map(|name| part_of(name))
    }

    /// Whether the writer has found nothing that can be shared.
    pub(crate) fn is_empty(&self) -> bool {
        self.sealed.is_empty()
    }

    pub(crate) fn skeleton(&self) -> &Value {
        &self.image.skeleton
    }

    /// Has a node take it and run `words`. If a seal is broken, it does neither, and the error is
    /// [`ErrorKind::Damaged`].
    pub(crate) fn command<'a>(
        &self,
        engine: &'a Engine,
        node: &str,
        purpose: Use,
        words: impl IntoIterator<Item: Into<String>>,
    ) -> Command<'a> {
        let verb = match purpose {
            Use::Boot => "boot",
            Use::Restore => "relink",
            Use::Load => "take",
        };
        let own = script(verb).chain(self.sealed.iter().cloned()).chain(["--".into()]);
        let command = engine.command(node, own.chain(words.into_iter().map(Into::into)));
        command.status_means(UNSOUND, ErrorKind::Damaged)
    }
}
