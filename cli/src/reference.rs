//! Keeps the manual true to the grammar. `UPDATE_DOCS=1 cargo test -p rekind reference` rewrites
//! `docs/reference/cli.md`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, Command};
use serde_json::Value;

use crate::args::{self, Request};
use crate::program::Program;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn row(argument: &Arg) -> String {
    let value = argument.get_value_names().into_iter().flatten().next();
    let value = value.filter(|_| argument.get_action().takes_values()).map(ToString::to_string);
    let long = argument.get_long().map(|name| format!("--{name}"));
    let short = argument.get_short().map(|letter| format!("-{letter},"));
    let flag = Vec::from_iter(short.into_iter().chain(long)).join(" ");
    let usage = match &value {
        Some(value) if argument.is_require_equals_set() => format!("{flag}[={value}]"),
        Some(value) => format!("{flag} {value}").trim_start().into(),
        None => flag,
    };
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let choices =
        Vec::from_iter(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()));
    if value.is_some() && !choices.is_empty() {
        help += &format!(": {}", choices.join(", "));
    }
    if let (Some(_), [default]) = (value, argument.get_default_values()) {
        help += &format!(" [default: {}]", default.display());
    }
    format!("| `{usage}` | {} |\n", help.replace('|', r"\|"))
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let shown = arguments.filter(|it| !it.is_hide_set() && it.get_id() != "help");
    match shown.map(row).collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => format!("| Argument | |\n|---|---|\n{rows}\n"),
    }
}

fn sections(command: &Command, path: &str) -> String {
    let mut text = String::new();
    for child in command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help")
    {
        let path = format!("{path} {}", child.get_name());
        if !child.is_subcommand_required_set() {
            let about = child.get_about().map(ToString::to_string).unwrap_or_default();
            text += &format!("### `{path}`\n\n{about}\n\n");
            text += &table(child.get_arguments().filter(|it| !it.is_global_set()));
        }
        text += &sections(child, &path);
    }
    text
}

fn settings() -> String {
    let schema = fs::read(repository("docs/settings.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let rows = schema["properties"].as_object().unwrap().iter().filter_map(|(name, field)| {
        Some(format!(
            "| `{name}` | `{}` | {} |\n",
            field["examples"][0],
            field["description"].as_str()?
        ))
    });
    format!("| Field | Example | |\n|---|---|---|\n{}", rows.collect::<String>())
}

#[test]
fn the_reference_is_current() {
    let mut root = args::grammar(Program::run_as(None));
    root.build();
    let text = format!(
        "# Commands and settings\n\n<!-- Generated: UPDATE_DOCS=1 cargo test -p rekind reference -->\n\n\
         ## Commands\n\nEvery command takes these.\n\n{}{}## Settings\n\n{}",
        table(root.get_arguments().filter(|it| it.is_global_set())),
        sections(&root, "rekind"),
        settings(),
    );
    let path = repository("docs/reference/cli.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == text, "run it again with UPDATE_DOCS=1");
}

#[test]
fn every_command_and_config_in_the_manual_is_accepted() {
    let folders = ["getting-started", "guides", "concepts", "reference", "contributing"];
    let pages = folders
        .into_iter()
        .flat_map(|folder| fs::read_dir(repository("docs").join(folder)).unwrap())
        .map(|entry| entry.unwrap().path());
    let (mut commands, mut configs) = (0, 0);
    for page in pages.chain([repository("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for block in text.split("```").skip(1).step_by(2) {
            let lines = block.strip_prefix("sh\n").into_iter().flat_map(str::lines);
            for line in lines.filter_map(|line| line.strip_prefix("rekind ")) {
                let words =
                    line.split_whitespace().take_while(|word| !["|", "#", "\\"].contains(word));
                let request =
                    args::parse(Program::run_as(None), &Vec::from_iter(words.map(Into::into)));
                assert!(matches!(request, Request::Run(_)), "{}: {line}", page.display());
                commands += 1;
            }
            if let Some(config) =
                block.strip_prefix("yaml\n").filter(|it| it.starts_with("kind: Cluster\n"))
            {
                let (overrides, origin) = (Default::default(), page.display().to_string());
                rekind_core::config::parse(
                    config.as_bytes(),
                    &origin,
                    &overrides,
                    &Default::default(),
                )
                .unwrap();
                configs += 1;
            }
        }
    }
    assert!(commands > 20 && configs > 1, "{commands} commands, {configs} configs");
}
