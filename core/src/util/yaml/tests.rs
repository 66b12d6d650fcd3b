use proptest::prelude::*;
use serde_json::json;

use super::*;

#[test]
fn scalars_mean_what_they_mean_to_go() {
    let text = "[yes, Off, 'no', yEs, 0644, 0x1F, -0b11, 1_000, 0, 08, 1.5, 1e3, ~, '', !!str 7, \
                1.2.3, 10:30, 2024-01-02, .inf, -inf, 0+1, 18446744073709551615]";
    let expected = json!([
        true,
        false,
        "no",
        "yEs",
        420,
        31,
        -3,
        1000,
        0,
        8.0,
        1.5,
        1000.0,
        null,
        "",
        "7",
        "1.2.3",
        "10:30",
        "2024-01-02",
        ".inf",
        "-inf",
        "0+1",
        u64::MAX
    ]);
    assert_eq!(parse(text).unwrap(), expected);
}

#[test]
fn own_keys_beat_merged_ones_and_earlier_merges_beat_later() {
    let value = parse("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 3, <<: [*a, *b]}").unwrap();
    assert_eq!(value["c"], json!({"p": 3, "q": 1, "r": 2}));
    assert!(parse("{<<: {p: 1}, <<: {q: 1}}").is_err());
}

#[test]
fn empty_documents_are_left_out() {
    assert_eq!(parse("# nothing\n").unwrap(), Value::Null);
    assert_eq!(
        parse_all("---\na: 1\n---\n---\nb:\n").unwrap(),
        [json!({"a": 1}), json!({"b": null})]
    );
    assert!(parse("a: 1\n---\nb: 2\n").is_err());
}

#[test]
fn errors_give_the_place_and_no_value() {
    let error = parse("a: secret\nb: 1\na: secret\n").unwrap_err();
    assert_eq!(error.to_string(), "line 3, column 1: duplicate key \"a\"");
    for text in ["a: secret\n  b: secret", "a: \"secret", "a: *secret", "a: &secret [*secret]"] {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.starts_with("line ") && !message.contains("secret"), "{message}");
    }
}

#[test]
fn aliases_cannot_make_a_document_huge_or_deep() {
    let chain = |levels: usize, width: usize| {
        let level = |n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(width));
        format!("k0: &k0 x\n{}", (1..levels).map(level).collect::<String>())
    };
    assert!(parse(&chain(30, 9)).unwrap_err().to_string().contains("aliases expand"));
    assert!(parse(&chain(500, 1)).unwrap_err().to_string().contains("nested more than"));
    assert!(parse(&"- ".repeat(100_000)).is_err());
}

#[test]
fn long_strings_stay_on_one_line() {
    let long = "word ".repeat(100) + "end";
    assert_eq!(to_string(&json!({"key": long})).unwrap(), format!("key: {long}\n"));
}

#[test]
fn bytes_that_are_not_text_are_located() {
    assert_eq!(decode(b"a: 1\n# caf\xe9").unwrap_err().at, Position { line: 2, column: 6 });
}

fn values() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![
            "[-+._0-9exXoObB:]{0,6}",
            "(?i)y|n|yes|no|on|off|true|null|~|<<|=|---",
            "[ \t\r\na#:'\"|>&*!%@,\\[\\]{}?-]{0,8}",
            "\\PC{0,8}",
        ]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(256))]

    #[test]
    fn what_is_written_reads_back_the_same(value in values()) {
        let text = to_string(&value).unwrap();
        prop_assert_eq!(parse(&text).unwrap(), value, "{}", text);
    }
}
