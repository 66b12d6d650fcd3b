//! YAML as Go programs read it. Nothing else knows the parser.
//!
//! `yes` and `off` are booleans, `0644` is octal, `<<` merges, and a repeated key is an error.
//! No error shows a value from the input, which may hold private keys.

pub(crate) mod scalar;
mod tree;

use std::borrow::Cow;

use serde_json::Value;

use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

pub(crate) use tree::{Content, Documents, Node, Position, SyntaxError};

/// Reads a text of at most one document. An empty text is null.
pub(crate) fn parse(text: &str) -> Result<Value> {
    let mut documents = parse_all(text)?;
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or_default()),
        count => Err(Error::of(
            ErrorKind::InvalidInput,
            format!("expected one YAML document, found {count}"),
        )),
    }
}

/// Reads every document that is not empty.
pub(crate) fn parse_all(text: &str) -> Result<Vec<Value>> {
    let mut values = Documents::new(text)
        .map(|document| Ok(document?.to_value()))
        .collect::<Result<Vec<_>>>()?;
    values.retain(|value| !value.is_null());
    Ok(values)
}

/// Writes one YAML document, quoting each string that a reader could take for something else.
pub fn to_string(value: &Value) -> Result<String> {
    // Scripts cut certificates out of a kubeconfig by line, so nothing is folded.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX / 2 };
    serde_saphyr::to_string_with_options(value, options).context("failed to write YAML")
}

/// Decodes UTF-8, or the UTF-16 that a byte order mark announces.
pub(crate) fn decode(bytes: &[u8]) -> std::result::Result<Cow<'_, str>, SyntaxError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let bad = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER));
    let Some(offset) = bad else { return Ok(text) };
    let lines = || text[..offset].split('\n');
    let column = lines().next_back().map_or(0, |line| line.chars().count()) + 1;
    Err(SyntaxError::new(Position { line: lines().count(), column }, "this is not UTF-8 text"))
}

#[cfg(test)]
mod tests;
