//! The faults and warnings of one reading.

use std::cell::{Cell, RefCell};

use crate::util::yaml::Position;
use crate::{Error, ErrorKind, Reporter, Result};

const MAX_LISTED: usize = 50;
const MAX_QUOTED: usize = 100;

pub(super) struct Findings<'a> {
    origin: &'a str,
    reporter: &'a Reporter,
    /// Columns that were taken off each line before parsing.
    margin: Cell<usize>,
    faults: RefCell<Vec<Fault>>,
}

pub(super) struct Fault {
    /// None for a value that is not from the file.
    pub at: Option<Position>,
    pub message: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    WrongType,
    UnknownField,
    BrokenRule,
}

impl<'a> Findings<'a> {
    pub(super) fn new(origin: &'a str, reporter: &'a Reporter) -> Self {
        Self { origin, reporter, margin: Cell::default(), faults: RefCell::default() }
    }

    pub(super) fn origin(&self) -> &str {
        self.origin
    }

    pub(super) fn reporter(&self) -> &Reporter {
        self.reporter
    }

    pub(super) fn set_margin(&self, columns: usize) {
        self.margin.set(columns);
    }

    /// `file:line:column: `, as editors read it, or nothing.
    pub(super) fn place(&self, at: Option<Position>) -> String {
        at.map_or_else(String::new, |at| {
            format!("{}:{}:{}: ", self.origin, at.line, at.column + self.margin.get())
        })
    }

    pub(super) fn add(&self, fault: Fault) {
        self.faults.borrow_mut().push(fault);
    }

    pub(super) fn warn(&self, at: Option<Position>, message: String, hint: &str) {
        self.reporter.warn(self.place(at) + &message, hint);
    }

    /// All faults as one error, in the file's order.
    pub(super) fn verdict(&self) -> Result<()> {
        let mut faults = self.faults.take();
        faults.sort_by_key(|fault| (fault.at, fault.cause));
        // A value of the wrong type reads as unset, and the rules that this breaks are only noise.
        faults.dedup_by(|next, first| {
            next.at == first.at
                && (first.cause, next.cause) == (Cause::WrongType, Cause::BrokenRule)
        });
        let undecodable = faults.iter().any(|fault| fault.cause != Cause::BrokenRule);
        let title = if undecodable { "unable to decode config" } else { "invalid config" };
        let listed = faults.iter().take(MAX_LISTED);
        let mut lines: Vec<_> = listed.map(|f| self.place(f.at) + &f.message).collect();
        if faults.len() > MAX_LISTED {
            lines.push(format!("and {} more", faults.len() - MAX_LISTED));
        }
        match lines.as_slice() {
            [] => Ok(()),
            [only] => Err(Error::of(ErrorKind::InvalidInput, format!("{title}: {only}"))),
            _ => Err(Error::of(
                ErrorKind::InvalidInput,
                format!("{title}: {} faults:\n  {}", faults.len(), lines.join("\n  ")),
            )),
        }
    }
}

/// The user's text as it may stand in a message: on one line, and of moderate length.
pub(super) fn shown(text: &str) -> String {
    let mut shown: String = text.chars().take(MAX_QUOTED).flat_map(char::escape_debug).collect();
    if text.chars().nth(MAX_QUOTED).is_some() {
        shown.push_str("...");
    }
    shown
}
