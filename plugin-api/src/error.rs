use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// The result of a provider's method.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. The host acts on `kind`; the rest is for people.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Error {
    /// The class of fault.
    pub kind: ErrorKind,
    /// What went wrong, in lower case and without a full stop.
    pub message: String,
    /// What led to it, outermost first.
    pub causes: Vec<String>,
    /// What the user can do about it.
    pub hint: Option<String>,
}

/// The classes of fault that the host tells apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The container, image or network does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The engine is not installed or does not answer.
    Unavailable,
    /// The engine or a registry refused the user.
    PermissionDenied,
    /// The request cannot be carried out as it stands.
    Invalid,
    /// The provider lacks the method.
    Unsupported,
    /// Anything else, kinds from later protocol versions included.
    #[default]
    #[serde(other)]
    Other,
}

impl Error {
    /// An error with no cause or hint.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), ..Self::default() }
    }

    /// An error of kind [`ErrorKind::Other`].
    pub fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    /// Adds `cause` and its sources to the causes.
    #[must_use]
    pub fn caused_by(mut self, cause: &dyn std::error::Error) -> Self {
        let chain = std::iter::successors(Some(cause), |cause| cause.source());
        self.causes.extend(chain.map(ToString::to_string));
        self
    }

    /// Says what the user can do.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.causes.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::other(error.to_string())
    }
}
