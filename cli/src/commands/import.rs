use std::path::PathBuf;

use clap::Subcommand;
use rekind_core::Result;
use rekind_core::host::Snapshot;

use crate::app::App;

#[derive(Subcommand)]
pub(crate) enum Import {
    /// Make a snapshot of a file that `export snapshot` wrote
    Snapshot {
        /// The file
        file: PathBuf,
        /// The snapshot's name [default: the one that it had]
        snapshot: Option<String>,
        /// Replace a snapshot of that name, once the new one is whole
        #[arg(long)]
        force: bool,
    },
}

impl Import {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Snapshot { file, snapshot, force } = self;
        let imported = Snapshot::import(&file, snapshot, force).await;
        let imported = imported.map_err(|error| error.context("failed to import snapshot"))?;
        app.terminal.say(format_args!("Imported snapshot {:?}", imported.name()));
        Ok(())
    }
}
