//! Image names, and loading images into nodes.

mod reference;

pub use reference::Reference;
