//! kind parses its arguments with cobra. This teaches clap the syntax that scripts rely on.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

/// Lets the last of a repeated flag win, values start with a hyphen, and switches take `=false`.
pub(super) fn adapt(command: Command) -> Command {
    command
        .args_override_self(true)
        .arg_required_else_help(false)
        .mut_args(adapt_flag)
        .mut_subcommands(adapt)
}

fn adapt_flag(flag: Arg) -> Arg {
    let has_optional_value = flag.get_num_args().is_some_and(|count| count.min_values() == 0);
    match flag.get_action() {
        ArgAction::SetTrue => flag
            .action(ArgAction::Set)
            .value_parser(parse_bool)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value("false")
            .hide_default_value(true),
        ArgAction::Set | ArgAction::Append if !flag.is_positional() && !has_optional_value => {
            flag.allow_hyphen_values(true)
        }
        _ => flag,
    }
}

pub(crate) fn parse_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("it is neither true nor false"),
    }
}

/// Parts the command's words from the rest, since a flag may come before the command that it
/// belongs to: `kind --name dev load docker-image app`.
pub(super) fn split(root: &Command, words: &[OsString]) -> (Vec<String>, Vec<OsString>) {
    let (mut path, mut rest) = (Vec::new(), Vec::new());
    let mut command = root;
    let mut words = words.iter().cloned();
    while let Some(word) = words.next() {
        if let Some(subcommand) = command.find_subcommand(&word) {
            path.push(subcommand.get_name().to_owned());
            command = subcommand;
            continue;
        }
        let text = word.to_string_lossy().into_owned();
        rest.push(word);
        if !command.has_subcommands() || !text.starts_with('-') || text == "--" {
            break;
        }
        if wants_next_word(&text) {
            rest.extend(words.next());
        }
    }
    rest.extend(words);
    (path, rest)
}

/// Before its command a flag's type is unknown, so all but the root's switches take a value.
fn wants_next_word(flag: &str) -> bool {
    let bare = !flag.contains('=') && (flag.starts_with("--") || flag.len() == 2);
    bare && !["-q", "--quiet", "-h", "--help", "--version"].contains(&flag)
}

/// Looks for `--quiet` in a command line that does not parse.
pub(crate) fn asks_for_quiet(words: &[OsString]) -> bool {
    let flags = words.iter().filter_map(|word| word.to_str()).take_while(|word| *word != "--");
    let settings = flags.filter_map(|flag| {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        match name.strip_prefix('-')?.trim_start_matches(['A', 'h']) {
            "-quiet" | "q" => parse_bool(value).ok(),
            letters => letters.starts_with('q').then_some(true),
        }
    });
    settings.last().unwrap_or(false)
}
