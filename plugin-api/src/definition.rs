use crate::message::Open;
use crate::{Provider, Result};

/// The version of the protocol that this crate describes, in semver.
pub const PROTOCOL: &str = "1.4.0";

/// Everything that makes a [`Provider`] a plugin.
#[derive(Debug, Clone, Copy)]
pub struct Definition {
    /// Its name: lower-case letters, digits and underscores.
    /// The library must be called `rekind_provider_<name>`.
    pub name: &'static str,
    /// Its own version, in semver.
    pub version: &'static str,
    /// What it can do beyond the required methods: see [`capability`](crate::message::capability).
    pub capabilities: &'static [&'static str],
    /// Makes an instance. This must be cheap and contact nothing, because every provider is opened
    /// just to list clusters. Clean-up belongs in the instance's `Drop`.
    ///
    /// Both run inside the instance's own tokio runtime.
    pub open: fn(Open) -> Result<Box<dyn Provider>>,
}
