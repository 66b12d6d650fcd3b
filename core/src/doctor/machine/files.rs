//! The texts that facts are read from.

use std::collections::HashMap;

/// Files by their paths, and the other parts of what `probe` prints by their names.
#[derive(Default)]
pub(super) struct Files(pub HashMap<String, String>);

impl Files {
    /// From the output of `probe`.
    pub(super) fn parse(output: &str) -> Self {
        let parts = output.split('\0').filter_map(|part| part.split_once('\n'));
        Self(parts.map(|(name, text)| (name.into(), text.into())).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|text| text.trim())
    }

    /// Empty if it is not there.
    pub(super) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// The number that follows `label` at the start of a line.
    pub(super) fn number(&self, name: &str, label: &str) -> Option<u64> {
        let rest = self.text(name).lines().find_map(|line| line.strip_prefix(label))?;
        rest.split_whitespace().next()?.parse().ok()
    }

    /// The words of each line.
    pub(super) fn rows(&self, name: &str) -> impl Iterator<Item = Vec<&str>> {
        self.text(name).lines().map(|line| line.split_whitespace().collect())
    }
}
