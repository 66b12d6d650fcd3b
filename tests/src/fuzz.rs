//! Inputs for the other crates' property tests.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

/// Text that is nearly an address, a subnet, a port or a version.
const NEAR_MISSES: &str = "(10\\.0\\.0\\.[0-9]{1,3}|255\\.255\\.255\\.255|\\[?f[0-9a-f]{3}::[0-9]?\\]?|v?[0-9]{1,6})\
                           ([/:.-]([0-9]{0,3}|tcp|udp))?";

/// For property tests that are the same at every run, unless `PROPTEST_CASES` or
/// `PROPTEST_RNG_SEED` is set.
pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Any text, with these `phrases` and near misses in it.
pub fn text_with(phrases: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece = prop_oneof![2 => select(phrases).prop_map(String::from), 1 => text()];
    vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

/// `sample`, with a few of its values replaced by any others.
pub fn damaged(sample: Value) -> impl Strategy<Value = Value> {
    let places = pointers(&sample, "");
    vec((any::<Index>(), json()), 0..4).prop_map(move |changes| {
        let mut damaged = sample.clone();
        for (place, value) in changes {
            // An earlier change may have taken the place away.
            if let Some(slot) = damaged.pointer_mut(place.get::<String>(&places)) {
                *slot = value;
            }
        }
        damaged
    })
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![NEAR_MISSES, "(?s).{0,8}"]
}

fn json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => select(&[i64::MIN, -1, 0, 1, 65_536, i64::MAX]).prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
        4 => text().prop_map(Value::from),
    ];
    let nested = scalar.clone().prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(text(), inner, 0..3).prop_map(Value::from_iter),
        ]
    });
    prop_oneof![3 => scalar, 1 => nested]
}

/// Those of `value` itself, which is at `path`, and of all that is in it.
fn pointers(value: &Value, path: &str) -> Vec<String> {
    let below = |(key, child): (String, _)| {
        pointers(child, &format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")))
    };
    let fields = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
    let items = value.as_array().into_iter().flatten().zip(0..).map(|(it, n)| (format!("{n}"), it));
    fields.chain(items).flat_map(below).chain([path.into()]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn every_value_can_be_reached() {
        let sample = json!({"a/b": [1, {"~": 2}]});
        assert_eq!(super::pointers(&sample, ""), ["/a~1b/0", "/a~1b/1/~0", "/a~1b/1", "/a~1b", ""]);
    }
}
