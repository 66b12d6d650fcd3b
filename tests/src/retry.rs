use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::{Output, Shell};

/// Tries `attempt` every second until it succeeds, and fails the test with its last error after
/// `limit`.
#[track_caller]
pub fn retry<T, E: Display>(limit: Duration, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > limit => {
                panic!("still failing after {limit:?}: {error}")
            }
            Err(_) => std::thread::sleep(Duration::from_secs(1)),
        }
    }
}

impl Shell {
    /// Runs a script until it succeeds, and returns its output without the last line end.
    /// It has 2 minutes in the sandbox, and 15 under emulation.
    #[track_caller]
    pub fn eventually(&self, script: impl Into<String>) -> String {
        let script = script.into();
        let limit = Duration::from_secs(if self.is_vm() { 900 } else { 120 });
        retry(limit, || match self.output(&script) {
            Output { status: 0, stdout, .. } => Ok(stdout.trim_end_matches('\n').into()),
            failed => Err(failed),
        })
    }
}
