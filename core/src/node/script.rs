//! Reading what scripts and programs in a node say.

use crate::engine::{Command, last_lines};
use crate::{Error, Result};

/// Runs one of rekind's scripts in `node`. Its own account of a failure becomes the error.
pub(crate) async fn run(command: Command<'_>, node: &str) -> Result<Vec<u8>> {
    let finished = command.finish().await?;
    if finished.code == 0 {
        return Ok(finished.output);
    }
    let (before, cause) = match finished.errors.rsplit_once("ERROR: ") {
        Some((before, cause)) => (before, cause.trim().to_owned()),
        None => (&*finished.errors, format!("a step failed with status {}", finished.code)),
    };
    Err(Error::new(cause).context(node).with_evidence("Command Output", last_lines(before, 20)))
}

/// Text from a node's terminal, without its colours and control characters.
pub(crate) fn plain(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let first = pieces.next().unwrap_or_default();
    let after_sequence = |piece| {
        str::split_once(piece, |c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
    };
    let visible = std::iter::once(first).chain(pieces.map(after_sequence));
    visible.flat_map(str::chars).filter(|c| *c == '\n' || !c.is_control()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn colours_and_carriage_returns_are_taken_out_of_a_log() {
        assert_eq!(
            super::plain("[\x1b[0;32m  OK  \x1b[0m] Started\r\nnext\x1b"),
            "[  OK  ] Started\nnext"
        );
    }
}
