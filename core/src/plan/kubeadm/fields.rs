//! Which fields a patch sets, whatever its form and whichever version it was written for.

use serde_json::{Map, Value};

use super::args;

/// The keys that lead to each field. A flag's last key is its name, and any other list is one field.
#[derive(Debug, Default)]
pub(super) struct Fields(Vec<Vec<String>>);

impl Fields {
    pub(super) fn of_merge(changes: &Map<String, Value>) -> Self {
        let mut fields = Self::default();
        fields.add(Vec::new(), &changes.clone().into());
        fields
    }

    pub(super) fn of_operations<'a>(
        operations: impl Iterator<Item = (Vec<String>, &'a Value)>,
    ) -> Self {
        let mut fields = Self::default();
        for (mut path, value) in operations {
            match path.iter().position(|key| is_index(key)) {
                Some(list) => {
                    path.truncate(list);
                    fields.add(path, &vec![value.clone()].into());
                }
                None => fields.add(path, value),
            }
        }
        fields
    }

    fn add(&mut self, path: Vec<String>, value: &Value) {
        let is_flags = path.last().is_some_and(|key| args::is_key(key));
        let children =
            if is_flags || value.is_object() { args::entries(value) } else { Vec::new() };
        if children.is_empty() {
            return self.0.push(path);
        }
        // Old patches all repeat `metadata`, which says nothing.
        for (key, child) in children.into_iter().filter(|(key, _)| *key != "metadata") {
            self.add([&path[..], &[key.into()]].concat(), child);
        }
    }

    /// Whether any is the top-level field `key`, or lies in it.
    pub(super) fn touch(&self, key: &str) -> bool {
        self.0.iter().any(|path| path.first().is_some_and(|first| first == key))
    }

    pub(super) fn contain(&self, path: &[&str]) -> bool {
        self.0.iter().any(|own| own == path)
    }

    pub(super) fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|a| other.0.iter().any(|b| a.starts_with(b) || b.starts_with(a)))
    }
}

/// Whether a segment of a JSON pointer is a place in a list.
pub(super) fn is_index(segment: &str) -> bool {
    segment == "-" || segment.parse::<i64>().is_ok()
}
