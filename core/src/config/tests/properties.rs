use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::util::yaml;

/// The JSON pointer of every value below the top.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, v)| (key.replace('/', "~1"), v)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(i, v)| (i.to_string(), v)).collect(),
        _ => Vec::new(),
    };
    let below = |(key, child)| {
        let pointer = format!("{at}/{key}");
        [pointers(child, &pointer), vec![pointer]].concat()
    };
    children.into_iter().flat_map(below).collect()
}

fn replacements() -> impl Strategy<Value = Value> {
    prop_oneof![
        select(vec![json!(null), json!(""), json!([]), json!({}), json!(true), json!("ipv6")]),
        (-2..70_000).prop_map(Value::from),
        "(10\\.[0-2]\\.0\\.0|fd00:[12]::)/[0-9]{1,3}".prop_map(Value::from),
        "[a-c0-9./-]{1,70}".prop_map(Value::from),
        "\\PC{0,6}".prop_map(Value::from),
    ]
}

/// An accepted config survives export, and a refusal names the file.
fn check(text: &[u8]) -> std::result::Result<(), TestCaseError> {
    match parse(text) {
        Ok(config) => {
            let exported = yaml::to_string(&config.to_v1alpha4()).unwrap();
            prop_assert_eq!(parse(exported).unwrap(), config);
        }
        Err(error) => prop_assert!(error.to_string().contains("c.yaml:"), "{}", error),
    }
    Ok(())
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(256))]

    #[test]
    fn any_value_in_any_field_is_handled(place: Index, value in replacements()) {
        let mut config = yaml::parse(EVERYTHING).unwrap();
        let pointers = pointers(&config, "");
        *config.pointer_mut(place.get::<String>(&pointers)).unwrap() = value;
        check(yaml::to_string(&config).unwrap().as_bytes())?;
    }

    #[test]
    fn any_slip_of_the_hand_is_handled(place: Index, cut in 0..4_usize, typed in "[ -~\t\né]{0,2}") {
        let mut text = EVERYTHING.as_bytes().to_vec();
        let start = place.index(text.len() - cut);
        text.splice(start..start + cut, typed.bytes());
        check(&text)?;
    }
}
