//! The inside of a node: the files that rekind puts there, and what it reads back.

mod bring_up;
mod entrypoint;
mod files;
mod members;
mod running;
pub(crate) mod script;
mod survey;

pub(crate) use bring_up::{
    BringUp, KUBEADM_CONF, LONGEST_BRING_UP, RECORD, Settings, awaiting_delivery, restoring,
};
pub(crate) use files::{
    BOOT_SCRIPT, CNI_TEMPLATE, Files, HOST_FILES, NodeFile, archive, boot_files, keeper_files,
    unpack,
};
pub(crate) use members::Member;
pub(crate) use running::Running;
pub(crate) use script::plain;
pub(crate) use survey::Survey;
