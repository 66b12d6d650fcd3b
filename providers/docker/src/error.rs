//! Turns bollard's errors into the protocol's.

use bollard::errors::Error as Fault;
use rekind_plugin_api::{Error, ErrorKind, Result};

pub(crate) fn translate(fault: Fault) -> Error {
    match fault {
        Fault::DockerResponseServerError { status_code, message } => refusal(status_code, &message),
        Fault::DockerStreamError { error } => Error::other(error),
        Fault::RequestTimeoutError => {
            Error::new(ErrorKind::Unavailable, "Docker stopped answering")
                .with_hint("see whether `docker ps` answers, and restart Docker if not")
        }
        // The transport's own errors come back wrapped.
        Fault::IOError { err } => err.downcast().unwrap_or_else(|error| cut_off(&error)),
        Fault::HyperResponseError { err } => cut_off(&err),
        other => Error::other("cannot understand Docker's reply").caused_by(&other),
    }
}

pub(crate) fn refusal(status: u16, message: &str) -> Error {
    let kind = match status {
        400 => ErrorKind::Invalid,
        401 => ErrorKind::PermissionDenied,
        403 if message.contains("authorization denied") => ErrorKind::PermissionDenied,
        404 => ErrorKind::NotFound,
        409 if message.contains("already in use") || message.contains("already exists") => {
            ErrorKind::AlreadyExists
        }
        _ => ErrorKind::Other,
    };
    match message.trim() {
        "" => Error::new(kind, format!("Docker answered with HTTP status {status}")),
        message => Error::new(kind, message),
    }
}

pub(crate) fn cut_off(cause: &dyn std::error::Error) -> Error {
    Error::other("the connection to Docker was cut off").caused_by(cause)
}

/// Refuses a name that would change the meaning of a URL, since bollard escapes nothing.
pub(crate) fn checked(name: &str) -> Result<&str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_.-:/@+[]".contains(c);
    if name.chars().all(plain) && !name.split('/').any(|part| ["", ".", ".."].contains(&part)) {
        return Ok(name);
    }
    Err(Error::new(ErrorKind::Invalid, format!("{name:?} is not a name that Docker accepts")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_reach_into_the_url() {
        for name in ["", "a?force=1", "a#b", "../info", "a/./b", "a%2f", "a b"] {
            assert_eq!(checked(name).unwrap_err().kind, ErrorKind::Invalid, "{name}");
        }
        assert!(checked("[::1]:5000/a_b/c.d:v1@sha256:12").is_ok());
    }
}
