//! Image names, and loading images into nodes.

mod archive;
mod inventory;
mod load;
mod names;
mod pull_records;
mod reference;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

pub use load::Loader;
pub use reference::Reference;
