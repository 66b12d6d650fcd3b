//! Finds providers, loads them, and chooses among their engines.
//!
//! Every provider is reached through the same C table, whether it is a library or linked in.

mod call;
mod connection;
mod load;
mod log;
#[cfg(unix)]
mod ownership;
mod providers;
mod race;
mod running;
mod search;
mod table;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

pub use log::LOG_TARGET;
pub(crate) use providers::{Poll, list};
pub use providers::{ProviderStatus, Providers};
pub use table::Origin;
