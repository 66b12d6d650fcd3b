//! A kubeconfig's content. Whatever is not ours passes through untouched.

use serde_json::{Map, Value};

use crate::util::yaml::{self, Documents, SyntaxError};
use crate::{Error, ErrorKind, Result};

pub(super) const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
pub(super) const CURRENT: &str = "current-context";

/// It holds keys, so it has no `Debug`, and no error quotes it.
#[derive(Clone, Default)]
pub(super) struct Document(pub Map<String, Value>);

impl Document {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        // Even a parser's message could name a key that is really a piece of a secret.
        let invalid = |error: SyntaxError| {
            Error::of(ErrorKind::InvalidInput, format!("invalid YAML at {}", error.at))
        };
        let text = yaml::decode(bytes)?;
        let documents =
            Documents::new(&text).map(|document| Ok(document.map_err(invalid)?.to_value()));
        let mut documents = documents.collect::<Result<Vec<_>>>()?;
        documents.retain(|document| !document.is_null());
        let fields = match documents.pop() {
            None => Map::new(),
            Some(Value::Object(fields)) if documents.is_empty() => fields,
            Some(Value::Object(_)) => {
                return Err(Error::of(ErrorKind::InvalidInput, "it holds several YAML documents"));
            }
            Some(_) => return Err(Error::of(ErrorKind::InvalidInput, "it is not a YAML map")),
        };
        if fields.get("kind").and_then(Value::as_str).is_some_and(|k| !matches!(k, "" | "Config")) {
            return Err(Error::of(ErrorKind::InvalidInput, "its kind is not Config"));
        }
        for list in LISTS {
            match fields.get(list) {
                None | Some(Value::Null) => {}
                Some(Value::Array(items)) if items.iter().all(|i| i.is_object() || i.is_null()) => {
                }
                Some(_) => {
                    return Err(Error::of(
                        ErrorKind::InvalidInput,
                        format!("{list} is not a list of entries"),
                    ));
                }
            }
        }
        Ok(Self(fields))
    }

    pub(super) fn to_yaml(&self) -> Result<String> {
        yaml::to_string(&Value::Object(self.0.clone()))
    }

    /// Takes over the entries and the current context of `ours`.
    pub(super) fn merge(&mut self, ours: &Self) {
        for (key, value) in &ours.0 {
            let slot = self.0.entry(key).or_insert(Value::Null);
            match (slot, value) {
                (Value::Array(items), Value::Array(new)) if LISTS.contains(&key.as_str()) => {
                    new.iter().for_each(|item| upsert(items, item.clone()));
                }
                (slot, _) if slot.is_null() || key == CURRENT => *slot = value.clone(),
                _ => {}
            }
        }
    }

    /// Drops the entries called `name`, and says whether anything changed.
    pub(super) fn remove(&mut self, name: &str) -> bool {
        let mut changed = false;
        self.0.retain(|key, value| match value {
            Value::Array(items) if LISTS.contains(&key.as_str()) => {
                let dropped = items.extract_if(.., |item| item["name"] == name).count() > 0;
                changed |= dropped;
                !(dropped && items.is_empty())
            }
            current if key == CURRENT && current == name => {
                changed = true;
                false
            }
            _ => true,
        });
        changed
    }
}

/// Puts `new` in the place of its namesakes, or else last.
fn upsert(items: &mut Vec<Value>, mut new: Value) {
    let place = items.iter().position(|item| item["name"] == new["name"]).unwrap_or(items.len());
    // The namespace is the user's choice, made with `kubectl config set-context`.
    if let Some(namespace) = items.get(place).and_then(|old| old.pointer("/context/namespace"))
        && let Some(context) = new.get_mut("context").and_then(Value::as_object_mut)
    {
        context.insert("namespace".into(), namespace.clone());
    }
    items.retain(|item| item["name"] != new["name"]);
    items.insert(place, new);
}
