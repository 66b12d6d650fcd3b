//! JSON 6902 patches, for kubeadm's documents and containerd's config alike.
//!
//! Errors name operations and paths but never a value, which may be a password.

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, ErrorKind, Result};

const SHAPE: &str = r#"write a list such as [{"op": "add", "path": "/a/b", "value": 1}]"#;

/// A list of operations.
#[derive(Debug, Clone)]
pub(crate) struct Operations(Vec<PatchOperation>);

impl Operations {
    pub(crate) fn new(list: &Value) -> Result<Self> {
        let items = match list {
            Value::Array(items) => items.as_slice(),
            Value::Null => &[],
            _ => {
                return Err(
                    Error::of(ErrorKind::InvalidInput, "not a list of operations").with_hint(SHAPE)
                );
            }
        };
        let read = |(index, item)| {
            PatchOperation::deserialize(item).map_err(|_| {
                Error::of(
                    ErrorKind::InvalidInput,
                    format!("operation {}: {}", index + 1, fault(item)),
                )
                .with_hint(SHAPE)
            })
        };
        items.iter().enumerate().map(read).collect::<Result<_>>().map(Self)
    }

    /// Where each operation acts, as unescaped segments.
    pub(crate) fn paths(&self) -> impl Iterator<Item = Vec<String>> {
        self.0.iter().map(|operation| {
            operation.path().tokens().map(|token| token.decoded().into_owned()).collect()
        })
    }

    pub(crate) fn apply(&self, document: &mut Value) -> Result<()> {
        let mut copied = 0;
        for (index, operation) in self.0.iter().enumerate() {
            let fail = |why: &dyn std::fmt::Display| {
                Error::of(
                    ErrorKind::InvalidInput,
                    format!("operation {} at {:?}: {why}", index + 1, operation.path().as_str()),
                )
            };
            // Copying a map into itself doubles it, so a short patch could fill all memory.
            if let PatchOperation::Copy(copy) = operation {
                copied += document.pointer(copy.from.as_str()).map_or(0, |v| v.to_string().len());
                if copied > MAX_COPIED {
                    return Err(fail(&"the patch copies more than 1 MiB"));
                }
            }
            let resolved = counted_from_the_start(operation, document);
            json_patch::patch(document, &[resolved]).map_err(|error| fail(&error.kind))?;
            if nests_deeper(document, MAX_DEPTH) {
                return Err(fail(&format_args!("the result nests more than {MAX_DEPTH} levels")));
            }
        }
        if document.is_object() {
            Ok(())
        } else {
            Err(Error::of(ErrorKind::InvalidInput, "the result is not a map"))
        }
    }
}

const MAX_COPIED: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

fn nests_deeper(value: &Value, levels: usize) -> bool {
    let deeper = |child| levels == 0 || nests_deeper(child, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(deeper),
        Value::Object(map) => map.values().any(deeper),
        _ => false,
    }
}

fn fault(item: &Value) -> &'static str {
    let is_pointer = |key| item[key].as_str().is_some_and(|p| p.is_empty() || p.starts_with('/'));
    match item["op"].as_str() {
        Some("add" | "replace" | "test") if item.get("value").is_none() => "`value` is missing",
        Some("move" | "copy") if !is_pointer("from") => "`from` must start with a slash",
        Some("add" | "replace" | "test" | "move" | "copy" | "remove") => {
            "`path` must start with a slash, and write `~` as `~0`"
        }
        _ => "`op` must be add, remove, replace, move, copy or test",
    }
}

/// kind's library goes beyond the RFC: a path may end in a negative index, -1 being the last.
fn counted_from_the_start(operation: &PatchOperation, document: &Value) -> PatchOperation {
    let mut operation = operation.clone();
    let (path, extra) = match &mut operation {
        PatchOperation::Add(add) => (&mut add.path, 1),
        PatchOperation::Remove(remove) => (&mut remove.path, 0),
        PatchOperation::Replace(replace) => (&mut replace.path, 0),
        PatchOperation::Test(test) => (&mut test.path, 0),
        PatchOperation::Move(_) | PatchOperation::Copy(_) => return operation,
    };
    let index = path.as_str().rsplit_once("/-").and_then(|(list, back)| {
        (document.pointer(list)?.as_array()?.len() + extra).checked_sub(back.parse().ok()?)
    });
    if let Some(index) = index {
        path.pop_back();
        path.push_back(index);
    }
    operation
}
