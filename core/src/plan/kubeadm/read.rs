//! Reading a patch's YAML.
//!
//! Unlike in other YAML, a key may be written twice, as kind allows, and a flag's value keeps its
//! spelling: `emulated-version: 1.30` must not become `1.3`.

use serde_json::Value;

use super::args;
use crate::util::yaml::{Content, Documents, Node, SyntaxError, scalar};

/// One YAML document.
#[derive(Debug, Default)]
pub(super) struct Document {
    pub value: Value,
    /// Keys that some map has more than once. The last value counts.
    pub repeated_keys: Vec<String>,
}

/// The documents of `text` that are not empty. Lines in errors count from the start of `text`.
pub(super) fn documents(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut documents = Vec::new();
    let mut lines_before = 0;
    let lines: Vec<_> = text.split_inclusive('\n').enumerate().collect();
    // kind splits by lines, and so takes `-----` for a separator too.
    for part in lines.split(|&(number, line)| number > 0 && line.starts_with("---")) {
        let yaml: String = part.iter().map(|&(_, line)| line).collect();
        let document = document(&yaml).map_err(|mut error| {
            error.at.line += lines_before;
            error
        })?;
        documents.extend((!document.value.is_null()).then_some(document));
        lines_before += part.len() + 1;
    }
    Ok(documents)
}

fn document(yaml: &str) -> Result<Document, SyntaxError> {
    let mut reader = Documents::embedded(yaml).allowing_repeated_keys();
    let Some(node) = reader.next().transpose()? else { return Ok(Document::default()) };
    if let Some(another) = reader.next().transpose()? {
        return Err(SyntaxError::new(another.at, "another document must follow a line of `---`"));
    }
    Ok(Document { value: value(&node)?, repeated_keys: reader.repeated_keys() })
}

fn value(node: &Node) -> Result<Value, SyntaxError> {
    let field = |key, node| if args::is_key(key) { flags(node) } else { value(node) };
    match &node.content {
        Content::List(items) => items.iter().map(value).collect(),
        Content::Map(map) => {
            map.iter().map(|it| Ok((&*it.key, field(&it.key, &it.value)?))).collect()
        }
        Content::Scalar { text, plain: true } => Ok(unquoted(text)),
        _ => Ok(node.to_value()),
    }
}

/// More forgiving than Go: a boolean may have any case, and `08`, which is no octal, stays text.
fn unquoted(text: &str) -> Value {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    match scalar::boolean(&text.to_ascii_lowercase())
        .map_or_else(|| scalar::resolve(text), Value::Bool)
    {
        number if number.is_f64() && is_digits => text.into(),
        other => other,
    }
}

/// A map of flags, a list of them, or an item of that list.
fn flags(node: &Node) -> Result<Value, SyntaxError> {
    match &node.content {
        Content::List(items) => items.iter().map(flags).collect(),
        Content::Map(map) => map.iter().map(|it| Ok((&*it.key, spelling(&it.value)?))).collect(),
        _ => Ok(node.to_value()),
    }
}

fn spelling(node: &Node) -> Result<Value, SyntaxError> {
    match node.content {
        Content::Null | Content::Scalar { .. } => Ok(node.text().into()),
        _ => Err(SyntaxError::new(node.at, "a flag's value must be text, not a list or a map")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_value_of_a_repeated_key_counts_in_a_merged_map_too() {
        let [read] = &documents("a: &a {p: 1, p: 2}\nb: 1\nb: {<<: *a}").unwrap()[..] else {
            panic!("expected one document")
        };
        assert_eq!(read.value, json!({"a": {"p": 2}, "b": {"p": 2}}));
        assert_eq!(read.repeated_keys, ["p", "b"]);
    }

    #[test]
    fn slips_in_booleans_and_numbers_are_forgiven() {
        let read = documents("[FAlse, 'yes', 08, 010, 1.5]").unwrap();
        assert_eq!(read[0].value, json!([false, "yes", "08", 8, 1.5]));
    }

    #[test]
    fn a_short_patch_cannot_grow_as_large_as_a_config() {
        let level = |n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9));
        let text = format!("k0: &k0 x\n{}", (1..=5).map(level).collect::<String>());
        assert!(crate::util::yaml::parse(&text).is_ok());
        assert!(documents(&text).unwrap_err().message.contains("aliases expand"));
    }
}
