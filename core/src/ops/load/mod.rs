//! Loading images into nodes.

pub(crate) mod archive;
mod inherit;
mod inventory;
mod loader;
mod names;
mod pull_records;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

pub(super) use inherit::inherit_images;
pub use loader::Loader;
