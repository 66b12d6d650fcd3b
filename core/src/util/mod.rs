//! What knows nothing of clusters: errors, events, and the handling of text.

pub(crate) mod digest;
pub(crate) mod env;
pub(crate) mod error;
pub(crate) mod json;
pub(crate) mod random;
pub(crate) mod report;
pub(crate) mod rfc6902;
pub(crate) mod secrets;
pub(crate) mod symptoms;
pub(crate) mod text;
pub(crate) mod yaml;

pub use self::yaml::to_string as to_yaml;
