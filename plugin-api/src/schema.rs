//! The protocol as a JSON Schema. `schema.json` is a copy for providers in other languages.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::message::{Manifest, Open};
use crate::{Error, Event, PROTOCOL};

/// A JSON Schema with every message in `$defs`. Its `x-methods` gives each method's request and
/// reply.
pub fn schema() -> Value {
    let mut generator = SchemaGenerator::default();
    generator.subschema_for::<Manifest>();
    generator.subschema_for::<Open>();
    generator.subschema_for::<Event>();
    generator.subschema_for::<Error>();
    let methods = crate::provider::describe(&mut generator);
    json!({
        "$schema": generator.settings().meta_schema,
        "title": format!("rekind provider protocol {PROTOCOL}"),
        "x-methods": methods,
        "$defs": generator.definitions(),
    })
}

pub(crate) fn method<Request: JsonSchema, Reply: JsonSchema>(
    generator: &mut SchemaGenerator,
    doc_lines: &[&str],
) -> Value {
    json!({
        "description": doc_lines.concat().trim(),
        "request": generator.subschema_for::<Request>(),
        "reply": generator.subschema_for::<Reply>(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_schema_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/schema.json");
        let mut schema = super::schema();
        // Otherwise the order would depend on which features of `serde_json` are on.
        schema.sort_all_objects();
        let current = format!("{schema:#}\n");
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(path, &current).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == current,
            "schema.json is stale: run `UPDATE_SCHEMA=1 cargo test -p rekind-plugin-api schema`"
        );
    }
}
