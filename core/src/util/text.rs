//! Text from logs and terminals.

pub(crate) fn last_lines(text: &str, count: usize) -> &str {
    let text = text.trim_end();
    let start = text.rmatch_indices('\n').nth(count.saturating_sub(1));
    start.map_or(text, |(newline, _)| &text[newline + 1..])
}

/// Text from a node's terminal, without its colours and control characters.
pub(crate) fn plain(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let first = pieces.next().unwrap_or_default();
    let after_sequence = |piece| {
        str::split_once(piece, |c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
    };
    let visible = std::iter::once(first).chain(pieces.map(after_sequence));
    visible.flat_map(str::chars).filter(|c| *c == '\n' || !c.is_control()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn colours_and_carriage_returns_are_taken_out_of_a_log() {
        assert_eq!(
            super::plain("[\x1b[0;32m  OK  \x1b[0m] Started\r\nnext\x1b"),
            "[  OK  ] Started\nnext"
        );
    }
}
