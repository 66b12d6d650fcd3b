//! The line that a journal holds while a command makes or removes containers.

use std::fmt;

const FORMAT: &str = "1";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JournalEntry {
    pub provider: String,
    /// The values of the containers' creation label.
    pub creations: Vec<String>,
}

impl JournalEntry {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [FORMAT, provider, creations] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let creations = creations.split(',').map(Into::into).collect();
        Some(Self { provider: provider.into(), creations })
    }
}

impl fmt::Display for JournalEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{FORMAT} {} {}", self.provider, self.creations.join(","))
    }
}
