//! A shell around a command that has an input. containerd never reports the end of one that leaves
//! its input unread, so the shell says on standard error that it has ended, and reads the rest.

use crate::names;

const SCRIPT: &str =
    r#"mark=$1; shift; "$@"; code=$?; printf %s "$mark" >&2; cat >/dev/null; exit $code"#;

pub(crate) struct Epilogue {
    mark: String,
    /// What may be the start of the mark.
    held: Vec<u8>,
}

impl Epilogue {
    pub(crate) fn new() -> Self {
        Self { mark: format!("<{}>", names::new_instance()), held: Vec::new() }
    }

    /// What goes in front of the command.
    pub(crate) fn shell(&self) -> [String; 5] {
        ["sh", "-c", SCRIPT, "sh", &self.mark].map(String::from)
    }

    /// Takes a piece of standard error. Returns what is the command's own, and whether that has ended.
    pub(crate) fn sift(&mut self, piece: &[u8]) -> (Vec<u8>, bool) {
        let (mut bytes, mark) = ([&self.held, piece].concat(), self.mark.as_bytes());
        if let Some(at) = bytes.windows(mark.len()).position(|it| it == mark) {
            bytes.drain(at..at + mark.len());
            self.held.clear();
            return (bytes, true);
        }
        let is_mark = |at: &usize| mark.starts_with(&bytes[*at..]);
        let start = (bytes.len().saturating_sub(mark.len())..bytes.len()).find(is_mark);
        self.held = bytes.split_off(start.unwrap_or(bytes.len()));
        (bytes, false)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn only_the_mark_is_taken_out_however_it_is_cut(own in "[<>a-f0-9\n]{0,40}", size in 1..20_usize) {
            let mut epilogue = Epilogue::new();
            let whole = format!("{own}{}", epilogue.mark);
            let (pieces, ends): (Vec<_>, Vec<_>) =
                whole.as_bytes().chunks(size).map(|it| epilogue.sift(it)).unzip();
            prop_assert_eq!(pieces.concat(), own.as_bytes());
            prop_assert_eq!(ends.iter().position(|it| *it), Some(ends.len() - 1));
        }
    }
}
