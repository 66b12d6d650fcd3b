//! Loading images into nodes.

pub(crate) mod archive;
mod inventory;
mod loader;
mod names;
mod pull_records;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

pub use loader::Loader;
