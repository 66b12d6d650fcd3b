//! One file for each verb: its arguments, and what it prints.

mod completion;
mod version;

use clap::Subcommand;
use rekind_core::Result;

use crate::app::App;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a shell's completion script
    #[command(subcommand)]
    Completion(completion::Completion),
    /// Print the version; with --quiet, only its number
    Version(version::Version),
}

impl Command {
    pub(crate) fn wants_timings(&self) -> bool {
        false
    }

    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Completion(command) => command.run(app),
            Self::Version(command) => command.run(app),
        }
    }
}
