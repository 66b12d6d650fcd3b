use std::ffi::OsString;

use clap::Args;
use rekind_core::Result;

use crate::app::App;

#[derive(Args)]
pub(crate) struct Version {
    /// kind takes any words here, as in `kind version client`.
    #[arg(hide = true)]
    _ignored: Vec<OsString>,
}

impl Version {
    pub(crate) fn run(self, App { terminal, program, .. }: &App) -> Result<()> {
        if terminal.is_quiet() {
            terminal.print_lines([program.version()])
        } else {
            terminal.print_lines([program.version_line()])
        }
    }
}
