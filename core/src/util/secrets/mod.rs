//! Keeps credentials out of exports, messages and errors, which people attach to bug reports.
//!
//! Those that rekind was given are found by their values, and others by their [shapes].

mod shapes;

pub(crate) use self::shapes::is_credential;
use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::LazyLock;

use serde_json::Value;

use super::env::variable;

pub(crate) const MASK: &str = "REDACTED";
/// A shorter value is hidden only where its shape shows it: it would be found all over a log.
const SHORTEST: usize = 6;
/// kind's bootstrap token, which every cluster has and everyone knows.
const PUBLIC: &str = "abcdef.0123456789abcdef";
const LONGEST_LINE: u64 = 1 << 20;

static USERS: LazyLock<Secrets> = LazyLock::new(|| {
    let mut secrets = Secrets::default();
    let names = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"].into_iter();
    let names = names.flat_map(|name| [name.to_owned(), name.to_lowercase()]);
    names.filter_map(|name| variable(&name)).for_each(|url| secrets.add_proxy(&url));
    secrets
});

/// `text` without the credentials of the user's environment, or any that look like one.
pub(crate) fn redact(text: impl Into<String>) -> String {
    USERS.redact(&text.into())
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Those of the user's environment.
    pub(crate) fn of_user() -> Self {
        USERS.clone()
    }

    /// Learns what looks like a credential in `text`, to hide it wherever else it turns up.
    pub(crate) fn add_from(&mut self, text: &str) {
        shapes::find(text).for_each(|range| self.add(&text[range]));
    }

    /// Such a URL often lacks its scheme, or the escapes that its password needs.
    pub(crate) fn add_proxy(&mut self, url: &str) {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let Some((login, _)) = rest.rsplit_once('@') else { return };
        let Some((_, password)) = login.split_once(':') else { return self.add(login) };
        self.0.insert(format!("{login}@"));
        self.add(password);
    }

    pub(crate) fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST && !PUBLIC.contains(secret) {
            let quoted = Value::from(secret).to_string();
            self.0.extend([secret, &quoted[1..quoted.len() - 1]].map(Into::into));
        }
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        let known = self.0.iter().flat_map(|secret| text.match_indices(secret));
        let known = known.map(|(at, it)| at..at + it.strip_suffix('@').unwrap_or(it).len());
        let is_secret = |it: &str| !["true", "false", PUBLIC, &PUBLIC[7..]].contains(&it);
        let shaped = shapes::find(text).filter(|range| is_secret(&text[range.clone()]));
        let mut ranges: Vec<_> = known.chain(shaped).collect();
        ranges.sort_by_key(|range| range.start);

        let (mut shown, mut done) = (String::with_capacity(text.len()), 0);
        for range in ranges {
            if range.start >= done {
                shown.extend([&text[done..range.start], MASK]);
            }
            done = done.max(range.end);
        }
        shown + &text[done..]
    }

    /// Changes only strings, so that the document stays one.
    pub(crate) fn redact_document(&self, document: &mut Value) {
        match document {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.redact_document(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.redact_document(it)),
            _ => {}
        }
    }

    /// Copies a log line by line. What is not text passes as it is.
    pub(crate) fn copy(&self, from: impl Read, to: impl Write) -> io::Result<()> {
        let (mut from, mut to, mut line) = (BufReader::new(from), BufWriter::new(to), Vec::new());
        while from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            for chunk in line.utf8_chunks() {
                to.write_all(self.redact(chunk.valid()).as_bytes())?;
                to.write_all(chunk.invalid())?;
            }
            line.clear();
        }
        to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, Event, Reporter};

    #[test]
    fn what_looks_like_a_credential_is_hidden() {
        for (text, expected) in [
            ("via http://pat:a@b@proxy:3128/x@y.", "via http://*@proxy:3128/x@y."),
            ("https://t0ken@mirror ssh://me:pw@host", "https://*@mirror ssh://*@host"),
            (r#"password = "a\"b\\" user = "c""#, r#"password = "*" user = "c""#),
            (r#"msg="{\"auth\":\"a\\\"b\",\"x\":1}""#, r#"msg="{\"auth\":\"*\",\"x\":1}""#),
            ("GITHUB_TOKEN=a /k.tgz?token=b&c", "GITHUB_TOKEN=* /k.tgz?token=*&c"),
            ("Authorization: Bearer eyJhbGciOi.JSUzI1NiIs", "Authorization: Bearer *"),
            ("Using token: chosen.9a08jv0c0izixklc", "Using token: chosen.*"),
        ] {
            assert_eq!(Secrets::default().redact(text), expected.replace('*', MASK));
        }
    }

    #[test]
    fn what_only_sounds_like_one_is_not() {
        for text in [
            "ssh://me@host docker://nginx:1@sha256:0a http://registry:5000/a@sha256:0a",
            "cannot create a token: permission denied, for Basic authentication",
            r#"secret="kube-system/a" enable-bootstrap-token-auth: "true" --token-auth-file=/a"#,
            "--token=abcdef.0123456789abcdef 171234.1234567890123456 pod/coredn.18a0b1c2d3e4f5a6",
        ] {
            assert_eq!(Secrets::default().redact(text), text);
        }
    }

    #[test]
    fn no_part_of_an_error_or_an_event_shows_one() {
        let url = "http://pat:tangerine@proxy";
        let error = Error::new(url).context(url).with_hint(url).with_evidence("Log", url);
        let provider = Error::from(rekind_plugin_api::Error::other(url).with_hint(url));
        let (reporter, events) = Reporter::recording();
        reporter.warn(url, url);
        reporter.note(url);
        reporter.quirk("name", url);
        reporter.send(Event::Started(crate::Step::EnsureImage(url.into())));
        let all = format!("{error:?} {provider:?} {:?}", events());
        assert_eq!((all.matches(MASK).count(), all.contains("tangerine")), (11, false));
    }
}
