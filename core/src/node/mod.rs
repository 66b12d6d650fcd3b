//! The inside of a node: its files and its services, reached by commands in its container.

mod bring_up;
pub(crate) mod containerd;
pub(crate) mod health;
mod listener;
pub(crate) mod script;
mod shell;

pub(crate) use self::bring_up::{BringUp, restoring};
pub(crate) use self::listener::{Connection, Listener};
pub(crate) use self::script::LONGEST_BRING_UP;
pub(crate) use self::script::run as run_script;
pub(crate) use self::shell::NodeShell;
