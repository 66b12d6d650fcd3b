//! Image names, and loading images into nodes.

mod archive;
mod load;
mod names;
mod reference;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

pub use load::Loader;
pub use reference::Reference;
