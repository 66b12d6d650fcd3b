use clap::Subcommand;
use rekind_core::Result;
use rekind_core::conformance::{self, Outcome, Requirement};

use crate::app::App;
use crate::terminal::{BAD, GOOD};

#[derive(Subcommand)]
pub(crate) enum Check {
    /// Try a provider against the plugin protocol, on its live engine
    Provider {
        /// A name from `get providers`
        name: String,
        /// The node image to run where no test image can be built or loaded [default: that of `create cluster`]
        #[arg(long, value_name = "IMAGE")]
        image: Option<String>,
    },
}

impl Check {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Provider { name, image } = self;
        let engine = app.providers.engine_named(&name).await?;
        let mut printed = Ok(());
        let print = |requirement: &Requirement| {
            if let Err(error) = app.terminal.print_styled(&line(requirement)) {
                printed = Err(error);
            }
        };
        conformance::check(&engine, image.as_deref(), print, app.interrupt.received())
            .await
            .and(printed)
    }
}

fn line(Requirement { name, outcome, .. }: &Requirement) -> String {
    match outcome {
        Outcome::Passed => format!("{GOOD}PASS{GOOD:#} {name}\n"),
        Outcome::Failed(error) => {
            format!("{BAD}FAIL{BAD:#} {name}: {}\n", error.to_string().replace('\n', " "))
        }
        Outcome::Skipped(reason) => format!("SKIP {name}: {reason}\n"),
    }
}
