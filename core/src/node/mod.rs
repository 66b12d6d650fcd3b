//! The inside of a node: the files that rekind puts there, and what it reads back.

mod files;

pub(crate) use files::{BOOT_SCRIPT, CNI_TEMPLATE, NodeFile, archive, boot_files, unpack};
