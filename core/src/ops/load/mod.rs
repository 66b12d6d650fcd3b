//! Loading images into nodes.

pub(crate) mod archive;
mod inherit;
mod inventory;
mod loader;
mod names;
mod pull_records;
mod saved;
mod sharing;
mod store;
#[cfg(test)]
mod tests;
mod transfer;
mod unpack;

pub(super) use inherit::inherit_images;
pub use loader::Loader;
pub(super) use saved::{SharedImages, find_saved, unpack_saved};
