//! The `rekind` program: arguments in, progress and errors out. The work is core's.

mod app;
mod args;
mod child;
mod commands;
mod interrupt;
mod listing;
mod program;
#[cfg(test)]
mod reference;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use rekind_core::Result;

use crate::app::App;
use crate::args::{Cli, Request};
use crate::program::Program;
use crate::terminal::Terminal;

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let program = Program::run_as(words.next());
    let words: Vec<OsString> = words.collect();

    let (terminal, outcome) = match args::parse(program, &words) {
        Request::Run(cli) => {
            let terminal = Terminal::new(cli.quiet, cli.verbosity);
            (terminal.clone(), run(program, terminal, *cli))
        }
        Request::Explain { text, error } => {
            let terminal = Terminal::new(args::asks_for_quiet(&words), 0);
            let outcome = terminal.print_styled(&text).and(error.map_or(Ok(()), Err));
            (terminal, outcome.map(|()| ExitCode::SUCCESS))
        }
    };
    outcome.unwrap_or_else(|error| {
        terminal.error(&error);
        ExitCode::FAILURE
    })
}

fn run(program: Program, terminal: Terminal, cli: Cli) -> Result<ExitCode> {
    let timings = terminal.trace(cli.command.wants_timings());
    // The work is waiting, not computing, so more threads would only slow the start.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let app = App::new(program, terminal.clone(), cli.provider)?;
        cli.command.run(&app).await.map_err(|error| match app.interrupt.has_come() {
            true => error,
            false => error
                .with_hint(format!("see `{} doctor`, or run it again with -v 3", program.name())),
        })
    });
    // This drops the tasks that still hold a provider. A thread that is blocked on standard input
    // would never end, hence the limit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    if let Some(timings) = timings {
        terminal.say(timings.tree());
    }
    outcome
}
