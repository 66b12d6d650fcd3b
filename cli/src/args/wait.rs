//! `--wait`, which means the same on every command that starts nodes.

use std::time::Duration;

use clap::Args;
use rekind_core::kubernetes::{Readiness, Verdict};
use rekind_core::{Error, Result};

use super::duration;
use crate::app::App;

#[derive(Args)]
pub(crate) struct WaitFlag {
    /// Wait at most this long for the nodes, DNS and the pods that were ready, such as 90s or 5m
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
    wait: Duration,
}

impl WaitFlag {
    pub(crate) fn given(&self) -> Option<Duration> {
        Some(self.wait).filter(|wait| !wait.is_zero())
    }

    pub(crate) async fn until(&self, app: &App, readiness: Readiness) -> Result<()> {
        let verdict = tokio::select! {
            verdict = readiness.wait(self.given()) => verdict?,
            () = app.interrupt.received() => {
                return Err(Error::new("the wait was interrupted")
                    .with_hint("the cluster is kept, and the kubeconfig has it"));
            }
        };
        match verdict {
            Verdict::Ready => Ok(()),
            // kind only warns, and scripts that call it by that name count on going on.
            Verdict::Late(error) if app.program.is_kind() => {
                app.terminal.warn(&error, error.hint());
                Ok(())
            }
            Verdict::Late(error) => Err(error),
        }
    }
}
