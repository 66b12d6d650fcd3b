//! The command line: flags that all commands share, and what becomes of one that does not parse.

mod cobra;
pub(crate) mod duration;
mod making;
mod shared;
mod wait;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use rekind_core::Error;

pub(crate) use cobra::{asks_for_quiet, parse_bool};
pub(crate) use making::{ClusterFlags, MakingFlags, Wanted, complete};
pub(crate) use shared::{
    AutostartFlag, ConfigFlags, KubeconfigFlag, NameFlag, NamedNodes, NodeFlags, NodesFlags,
    ServiceFlags, flag_or_variable,
};
pub(crate) use wait::WaitFlag;

use crate::commands::Command;
use crate::program::Program;

/// Makes local Kubernetes clusters out of containers, as kind does
#[derive(Parser)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The container engine: podman, docker, nerdctl, kubernetes or a plugin's name
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub provider: Option<String>,

    /// Write nothing to standard error, not even errors
    #[arg(short, long, global = true, help_heading = "Global options")]
    pub quiet: bool,

    /// 1 shows workarounds and decisions, 3 every command that is run
    #[arg(short, long, global = true, value_name = "LEVEL", default_value_t = 0)]
    #[arg(help_heading = "Global options")]
    pub verbosity: i32,
}

/// What a command line asks for.
pub(crate) enum Request {
    Run(Box<Cli>),
    /// Help or a version for standard output, a usage error, or both.
    Explain {
        text: String,
        error: Option<Error>,
    },
}

/// The grammar, as completion scripts know it.
pub(crate) fn grammar(program: Program) -> clap::Command {
    let version = Arg::new("version").long("version").help("Print the version");
    Cli::command()
        .name(program.name())
        .bin_name(program.name())
        .version(program.version())
        .disable_version_flag(true)
        .arg(version.action(ArgAction::Version))
}

pub(crate) fn parse(program: Program, words: &[OsString]) -> Request {
    let mut root = cobra::adapt(grammar(program)).no_binary_name(true);
    let (path, rest) = cobra::split(&root, words);
    let ordered = path.iter().map(OsString::from).chain(rest);
    match root.try_get_matches_from_mut(ordered).and_then(|found| Cli::from_arg_matches(&found)) {
        Ok(cli) => Request::Run(Box::new(cli)),
        Err(fault) => explain(program, root, &path, &fault),
    }
}

fn explain(
    program: Program,
    mut root: clap::Command,
    path: &[String],
    fault: &clap::Error,
) -> Request {
    root.build();
    let mut command = path
        .iter()
        .fold(&root, |parent, name| parent.find_subcommand(name).unwrap_or(parent))
        .clone();
    let mut help = || command.render_help().ansi().to_string();
    let typed = [program.name()].into_iter().chain(path.iter().map(String::as_str));
    let typed = typed.collect::<Vec<_>>().join(" ");
    let usage_error = |message: &str| Some(Error::new(message).with_hint(hint(&typed, fault)));

    let (text, error) = match fault.kind() {
        ErrorKind::DisplayHelp => (fault.render().ansi().to_string(), None),
        ErrorKind::DisplayVersion => (program.version_flag_line() + "\n", None),
        ErrorKind::MissingSubcommand if path.is_empty() => (help(), None),
        ErrorKind::InvalidSubcommand => {
            let word = culprit(fault, ContextKind::InvalidSubcommand);
            // As in kind, a verb's help lists its nouns.
            let nouns = if path.is_empty() || path == ["load"] { String::new() } else { help() };
            (nouns, usage_error(&format!("unknown command {word:?} for {typed:?}")))
        }
        ErrorKind::MissingSubcommand => (help(), usage_error("Subcommand is required")),
        ErrorKind::UnknownArgument => {
            let message = match culprit(fault, ContextKind::InvalidArg) {
                word if word.starts_with('-') => format!("unknown flag: {word}"),
                word => format!("unknown command {word:?} for {typed:?}"),
            };
            (String::new(), usage_error(&message))
        }
        _ => (String::new(), usage_error(&summary(fault))),
    };
    Request::Explain { text, error }
}

fn culprit(fault: &clap::Error, kind: ContextKind) -> String {
    fault.get(kind).map(ToString::to_string).unwrap_or_default()
}

fn hint(typed: &str, fault: &clap::Error) -> String {
    let similar = [ContextKind::SuggestedSubcommand, ContextKind::SuggestedArg];
    match similar.into_iter().find_map(|kind| fault.get(kind)) {
        Some(similar) => format!("did you mean {similar}?"),
        None => format!("see `{typed} --help`"),
    }
}

/// The first paragraph of clap's message, on one line.
fn summary(fault: &clap::Error) -> String {
    let text = fault.render().to_string();
    let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}
