//! Files as people save them, and files that are no config at all.

use super::*;

fn indented(text: &str, margin: &str) -> String {
    text.lines().map(|line| format!("{margin}{line}\n")).collect()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn load(path: impl AsRef<Path>) -> Result<Config> {
    crate::config::load(Some(path.as_ref()), &Overrides::default(), &Reporter::default())
}

#[test]
fn how_a_file_was_saved_makes_no_difference() {
    let clean = parse(EVERYTHING).unwrap();
    let crlf = EVERYTHING.replace('\n', "\r\n");
    let pretty = serde_json::to_string_pretty(&clean.to_v1alpha4()).unwrap();
    let marked = format!("---\n{EVERYTHING}...\n");
    for (how, bytes) in [
        ("BOM", format!("\u{feff}{EVERYTHING}").into_bytes()),
        ("CRLF", crlf.clone().into()),
        ("UTF-16LE", utf16(&crlf, u16::to_le_bytes)),
        ("UTF-16BE", utf16(EVERYTHING, u16::to_be_bytes)),
        ("no last newline", EVERYTHING.trim_end().into()),
        ("spaces", format!("\n# note\n{}  ", indented(&marked, "    ")).into()),
        ("tabs", indented(&marked, "\t").into()),
        ("JSON", clean.to_v1alpha4().to_string().into()),
        ("JSON with tabs", pretty.replace("\n  ", "\n\t").into()),
    ] {
        assert_eq!(parse(bytes).expect(how), clean, "{how}");
    }
}

#[test]
fn columns_count_the_margin() {
    let error = parse(indented(&format!("{HEADER}nmae: a"), "    ")).unwrap_err();
    assert!(error.to_string().contains("c.yaml:3:5: nmae"), "{error}");
}

#[test]
fn no_break_spaces_from_a_web_page_are_named() {
    let error = parse(HEADER.replacen(' ', "\u{a0}", 1)).unwrap_err();
    assert!(error.hint().unwrap().contains("no-break spaces"), "{error:?}");
}

#[test]
fn anchors_and_merges_are_the_same_as_repeating_oneself() {
    let rest = "image: 'a:1', extraMounts: [{hostPath: /a, containerPath: /a}]";
    assert_eq!(
        accepted(&format!(
            "nodes: [&w {{role: worker, {rest}}}, *w, {{<<: *w, role: control-plane}}]"
        )),
        accepted(&format!(
            "nodes: [{{role: worker, {rest}}}, {{role: worker, {rest}}}, {{{rest}}}]"
        ))
    );
}

#[test]
fn the_size_limit_is_exact() {
    let padded = |size: usize| format!("{HEADER}#{}", "x".repeat(size - HEADER.len() - 1));
    assert!(parse(padded(1 << 20)).is_ok());
    assert!(parse(padded((1 << 20) + 1)).unwrap_err().to_string().contains("larger than 1 MiB"));
}

#[test]
#[cfg(unix)]
fn an_endless_file_is_refused() {
    assert!(load("/dev/zero").unwrap_err().to_string().contains("larger than 1 MiB"));
}

#[test]
fn an_alias_bomb_is_refused() {
    let level = |n: usize| format!("- &k{n} [{}]\n", format!("*k{},", n - 1).repeat(10));
    let bomb = format!("nodes:\n- &k0 x\n{}", (1..20).map(level).collect::<String>());
    assert!(refusal(&bomb).contains("aliases expand"));
}

#[test]
fn a_file_is_read_or_named_in_the_error() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("c.yaml");
    for unreadable in [&path, directory.path()] {
        let message = load(unreadable).unwrap_err().to_string();
        assert!(message.starts_with(&format!("error reading file {}", unreadable.display())));
    }
    std::fs::write(&path, EVERYTHING).unwrap();
    assert_eq!(load(&path).unwrap().name(), "harbour.test");
}
