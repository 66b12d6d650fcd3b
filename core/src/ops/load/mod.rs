//! Loading images into nodes.

pub(crate) mod archive;
mod catalog;
mod consumers;
mod engine_images;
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

pub use catalog::{LoadedImage, delete_images, loaded_images};
pub use consumers::Loaded;
pub use engine_images::serve_engine_images;
pub(super) use inherit::{inherit_images, supply_images};
pub use loader::Loader;
pub(super) use saved::{SharedImages, find_saved, unpack_saved};
