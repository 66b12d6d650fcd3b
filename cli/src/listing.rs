//! The forms in which `get` prints.

use clap::{Args, ValueEnum};
use rekind_core::Result;
use serde_json::Value;

use crate::app::App;

#[derive(Args)]
pub(crate) struct OutputFlag {
    /// Say more, in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Wide,
    Json,
    Yaml,
}

impl OutputFlag {
    pub(crate) fn format(&self) -> Option<Format> {
        self.output
    }

    /// Prints `data`, or else a table. Its columns from `narrow` on are only for `-o wide`.
    pub(crate) fn print<const COLUMNS: usize>(
        &self,
        app: &App,
        data: Value,
        (headings, narrow): ([&str; COLUMNS], usize),
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) -> Result<()> {
        let columns = match self.output {
            Some(Format::Json) => return app.terminal.print(format!("{data:#}\n")),
            Some(Format::Yaml) => return app.terminal.print(rekind_core::util::to_yaml(&data)?),
            Some(Format::Wide) => COLUMNS,
            None => narrow,
        };
        let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows).collect();
        if rows.len() == 1 {
            app.terminal.say("None found.");
            return Ok(());
        }
        app.terminal.print_lines(align(&rows, columns))
    }
}

/// The first `columns` of each row. An empty cell is a dash, so that `awk` can count.
pub(crate) fn align<const COLUMNS: usize>(
    rows: &[[String; COLUMNS]],
    columns: usize,
) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..columns).map(|column| width(column).unwrap_or(0).max(1)).collect();
    let line = |row: &[String; COLUMNS]| {
        let pad = |(cell, width): (&String, &usize)| {
            let cell = if cell.is_empty() { "-" } else { cell };
            format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2))
        };
        row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) fn commas(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

pub(crate) fn size(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!("{}Mi", bytes >> 20)).unwrap_or_default()
}

pub(crate) fn age(seconds: Option<i64>) -> String {
    match seconds.map(|seconds| seconds.max(0)) {
        None => String::new(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86400),
    }
}
