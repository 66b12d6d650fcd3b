//! The files of Docker's client, which nerdctl reads too.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

/// Where they are, given the value of `DOCKER_CONFIG`.
pub fn directory(chosen: Option<String>) -> Option<PathBuf> {
    chosen.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")))
}

/// `None` for a file that is missing or empty.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let unusable = |fault: String| {
        Error::new(ErrorKind::Unavailable, format!("cannot read {}: {fault}", path.display()))
            .with_hint("repair the file, or set DOCKER_CONFIG to another directory")
    };
    match std::fs::read(path) {
        Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(None),
        // The parser's own message could quote a password.
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map_err(|error| unusable(format!("it is malformed at line {}", error.line()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(error.to_string())),
    }
}
