//! From a file, as people save it, to YAML documents.

use std::fs::File;
use std::io;
use std::path::Path;

use super::file::read_limited;
use super::findings::Findings;
use super::settings;
use crate::util::error::Context;
use crate::util::yaml::{self, Documents, Node, SyntaxError};
use crate::{Error, ErrorKind, Result};

const MAX_BYTES: usize = 1 << 20;

/// The content, cut off just past the limit, and a name for messages.
pub(super) fn read(path: &Path) -> Result<(Vec<u8>, String)> {
    let (content, origin) = if path == Path::new("-") {
        (read_limited(io::stdin(), MAX_BYTES), "<stdin>".into())
    } else {
        (
            File::open(path).and_then(|file| read_limited(file, MAX_BYTES)),
            path.display().to_string(),
        )
    };
    let bytes = content.context(format_args!("error reading file {origin}"));
    Ok((bytes.map_err(|e| e.with_hint("give a config file's path, or - for stdin"))?, origin))
}

pub(super) fn documents(bytes: &[u8], findings: &Findings) -> Result<Vec<Node>> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::of(
            ErrorKind::InvalidInput,
            format!("{} is larger than 1 MiB", findings.origin()),
        )
        .context("unable to decode config")
        .with_hint("check that it is a cluster config; large files belong in extraMounts"));
    }
    let refuse = |error: SyntaxError, hint: &str| {
        Error::of(
            ErrorKind::InvalidInput,
            format!("{}{}", findings.place(Some(error.at)), error.message),
        )
        .context("unable to decode config")
        .with_hint(hint)
    };
    let text = yaml::decode(bytes).map_err(|error| refuse(error, "save the file as UTF-8"))?;
    let (text, margin) = dedent(&text);
    findings.set_margin(margin);

    let mut documents: Vec<Node> = Vec::new();
    for document in Documents::new(&text) {
        // kind reads no further than the first, so the rest matters only if it may be ours.
        let is_spare = || {
            documents.first().is_some_and(|first| first.get("apiVersion").is_some())
                && !text.contains(settings::GROUP)
        };
        match document {
            Ok(document) => documents.push(document),
            Err(error) if is_spare() => findings.warn(
                Some(error.at),
                format!("{}; everything after the first document is ignored", error.message),
                "check the indentation of that line, or remove what follows the document",
            ),
            Err(error) if text.contains('\u{a0}') => {
                return Err(refuse(error, "replace the file's no-break spaces with plain ones"));
            }
            Err(error) => return Err(refuse(error, "check the YAML at and above that line")),
        }
    }
    if documents.is_empty() {
        return Err(Error::of(
            ErrorKind::InvalidInput,
            format!("unknown apiVersion: {} is empty", findings.origin()),
        )
        .with_hint("check the command that writes it; for the defaults, give no config"));
    }
    Ok(documents)
}

/// Removes the margin of an indented here-document, which may be of tabs or stand before `---`,
/// and says how wide it was.
fn dedent(text: &str) -> (String, usize) {
    let mut content = text.lines().filter(|line| {
        let line = line.trim_start();
        !line.is_empty() && !line.starts_with('#')
    });
    let first = content.next().unwrap_or_default();
    let margin = &first[..first.len() - first.trim_start_matches([' ', '\t']).len()];
    if !content.all(|line| line.starts_with(margin)) {
        return (text.into(), 0);
    }
    let lines = text.split_inclusive('\n').map(|line| {
        line.strip_prefix(margin).unwrap_or_else(|| line.trim_start_matches([' ', '\t']))
    });
    (lines.collect(), margin.len())
}
