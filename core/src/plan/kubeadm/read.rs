//! Reading a patch's YAML.
//!
//! A general parser would lose two things: that a key was written twice, which kind allows, and
//! how a flag's value was spelt. `emulated-version: 1.30` must not become `1.3`.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess};
use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;

use super::args;
use crate::{Error, Result};

/// One YAML document.
#[derive(Debug, Default)]
pub(super) struct Document {
    pub value: Value,
    /// Keys that some map has more than once. The last value counts.
    pub repeated_keys: Vec<String>,
}

/// The documents of `text` that are not empty. Lines in errors count from the start of `text`.
pub(super) fn documents(text: &str) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut first_line = 0;
    let lines: Vec<_> = text.split_inclusive('\n').enumerate().collect();
    // kind splits by lines, and so takes `-----` for a separator too.
    for part in lines.split(|&(number, line)| number > 0 && line.starts_with("---")) {
        let yaml: String = part.iter().map(|&(_, line)| line).collect();
        let document = parse(&yaml).map_err(|error| {
            let again = parse(&("\n".repeat(first_line) + &yaml));
            Error::new(again.err().unwrap_or(error).to_string())
        })?;
        documents.extend((!document.value.is_null()).then_some(document));
        first_line += part.len() + 1;
    }
    Ok(documents)
}

fn parse(yaml: &str) -> std::result::Result<Document, serde_saphyr::Error> {
    // Aliases may multiply a document, but only in proportion to its length.
    let limit = 1024 + 16 * yaml.len();
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: limit, max_total_scalar_bytes: limit },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(yaml, options)
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let mut repeated_keys = Vec::new();
        let reader = Reader { place: Place::Elsewhere, repeated_keys: &mut repeated_keys };
        Ok(Self { value: reader.deserialize(deserializer)?, repeated_keys })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// A map of flags, a list of them, or an item of that list. The values here are text.
    Flags,
    Elsewhere,
}

struct Reader<'a> {
    place: Place,
    repeated_keys: &'a mut Vec<String>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> std::result::Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> std::result::Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> de::Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Value, A::Error> {
        let Self { place, repeated_keys } = self;
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(Reader { place, repeated_keys })? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<Value, A::Error> {
        let repeated_keys = self.repeated_keys;
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = if self.place == Place::Flags {
                entries.next_value::<Option<String>>()?.into()
            } else {
                let place = if args::is_key(&key) { Place::Flags } else { Place::Elsewhere };
                entries.next_value_seed(Reader { place, repeated_keys })?
            };
            if map.insert(key.clone(), value).is_some() {
                repeated_keys.push(key);
            }
        }
        Ok(map.into())
    }
}
