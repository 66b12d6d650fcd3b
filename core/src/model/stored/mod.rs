//! What rekind stores with users' clusters. Every later release must read all of it, so no other
//! type is ever written as it is.

mod journal;
mod record;
mod snapshot;

pub(crate) use self::journal::JournalEntry;
pub(crate) use self::record::Record;
pub(crate) use self::snapshot::{
    LOADED_IMAGES, Manifest, SavedContainer, SnapshotFormat, damaged_snapshot,
};
