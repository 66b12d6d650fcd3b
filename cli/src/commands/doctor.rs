use std::fmt::Write;

use clap::{Args, ValueEnum};
use rekind_core::cluster::search;
use rekind_core::doctor::{self, Finding, Status};
use rekind_core::{Error, Result};
use serde_json::json;

use crate::app::App;
use crate::args::ConfigFlags;
use crate::terminal::{ADVICE, BAD, CAUTION, GOOD};

const NAME_WIDTH: usize = 17;
const STATUS_WIDTH: usize = 9;

#[derive(Args)]
#[command(mut_arg("name", |name| name.help("Diagnose this cluster, instead of the machine alone")))]
pub(crate) struct Doctor {
    #[command(flatten)]
    config: ConfigFlags,

    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Doctor {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let findings = self.findings(app).await?;
        match self.output {
            Format::Table => {
                app.terminal.print_styled(&findings.iter().map(rows).collect::<String>())?
            }
            Format::Json => app.terminal.print(format!("{:#}\n", json!({ "checks": findings })))?,
        }
        let fatal = findings.iter().filter(|finding| finding.status == Status::Fatal);
        match fatal.map(|finding| finding.name).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(Error::new(format!("these checks have failed: {names}"))
                .with_hint("follow the remedies above")),
        }
    }

    /// With a config as well, a name may be that of a cluster which is yet to be made.
    async fn findings(&self, app: &App) -> Result<Vec<Finding>> {
        let cluster = match self.config.name_flag() {
            Some(name) if self.config.has_file() => {
                search::by_name(&app.providers, name, None).await.ok().flatten()
            }
            Some(name) => Some(app.named(name).await?),
            None => None,
        };
        Ok(match cluster {
            Some(cluster) => doctor::diagnose(&cluster).await,
            None => doctor::examine(&app.providers, &self.config.load(app).await?).await,
        })
    }
}

fn rows(finding: &Finding) -> String {
    let (style, status) = match finding.status {
        Status::Ok => (GOOD, "ok"),
        Status::Warning => (CAUTION, "warning"),
        Status::Fatal => (BAD, "FATAL"),
        _ => (ADVICE, "unknown"),
    };
    let indent = " ".repeat(NAME_WIDTH + STATUS_WIDTH);
    let (name, found) = (finding.name, finding.finding.replace('\n', &format!("\n{indent}")));
    let mut text = format!("{name:NAME_WIDTH$}{style}{status:STATUS_WIDTH$}{style:#}{found}\n");
    for (label, line) in [("So", &finding.consequence), ("Remedy", &finding.remedy)] {
        if let Some(line) = line {
            let _ = writeln!(text, "{indent}{ADVICE}{label}{ADVICE:#}: {line}");
        }
    }
    text
}
