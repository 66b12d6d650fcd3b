//! Reading what scripts and programs in a node say.

use std::time::Duration;

use crate::engine::Command;
use crate::util::text::last_lines;
use crate::{Error, Result};

/// The longest that any part of a bring-up may take, on the slowest machine. The script has it too.
pub(crate) const LONGEST_BRING_UP: Duration = Duration::from_secs(1800);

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
