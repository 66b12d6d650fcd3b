//! Keeps credentials out of exports, messages and errors, which people attach to bug reports.
//!
//! Those that rekind was given are found by their values, and others by their [shapes].

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::LazyLock;

use rekind_plugin_api::message::Proxies;
use serde_json::Value;

use super::shapes;
use crate::config::Config;
use crate::containerd::CONFIG_PATH;
use crate::host::variable;
use crate::node::RECORD;
use crate::{Cluster, Reporter, yaml};

const MASK: &str = "REDACTED";
/// A shorter value is hidden only where its shape shows it: it would be found all over a log.
const SHORTEST: usize = 6;
/// kind's bootstrap token, which every cluster has and everyone knows.
const PUBLIC: &str = "abcdef.0123456789abcdef";
const LONGEST_LINE: u64 = 1 << 20;
/// Prints those of its arguments that are files, with a NUL after each.
const READ: &str = r#"for file in $*; do cat "$file" 2>/dev/null; printf '\0'; done"#;
const HOSTS_FILES: &str = "/etc/containerd/*/*/hosts.toml";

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
    /// The user's, the engine's, and those in what can be read of the cluster's nodes.
    pub(crate) async fn of(cluster: &Cluster) -> Self {
        let engine = cluster.engine();
        let nodes = cluster.kubernetes_nodes().map(async |node| {
            let read = ["/bin/sh", "-c", READ, "sh", RECORD, CONFIG_PATH, HOSTS_FILES];
            tokio::join!(engine.inspect(node.name()), engine.command(node.name(), read).run())
        });
        let (info, nodes) = tokio::join!(engine.info(), futures_util::future::join_all(nodes));
        let mut secrets = USERS.clone();
        if let Ok(Proxies { http, https, .. }) = info.map(|info| &info.proxies) {
            [http, https].into_iter().flatten().for_each(|url| secrets.add_proxy(url));
        }
        for (details, files) in nodes {
            secrets.gather("", &details.unwrap_or_default().report);
            for file in String::from_utf8_lossy(&files.unwrap_or_default()).split('\0') {
                secrets.gather_text("", file);
            }
        }
        secrets
    }

    /// Learns the credentials in a document, which is the value of `name`.
    fn gather(&mut self, name: &str, document: &Value) {
        match document {
            Value::String(text) => self.gather_text(name, text),
            Value::Array(items) => items.iter().for_each(|item| self.gather(name, item)),
            Value::Object(fields) => {
                // A JSON patch has a `path`, and an argument or a variable has a `name`.
                let named = document["path"].as_str().or(document["name"].as_str());
                for (name, value) in fields {
                    let named = named.filter(|_| name == "value");
                    self.gather(named.and_then(|it| it.rsplit('/').next()).unwrap_or(name), value);
                }
            }
            _ => {}
        }
    }

    fn gather_text(&mut self, name: &str, text: &str) {
        let is_proxy = |name: &str| name.to_ascii_uppercase().ends_with("_PROXY");
        if shapes::is_credential(name) {
            return self.add(text);
        }
        match text.split_once('=') {
            Some((name, url)) if is_proxy(name) && !url.contains('\n') => self.add_proxy(url),
            _ if is_proxy(name) => self.add_proxy(text),
            _ => {}
        }
        shapes::find(text).for_each(|range| self.add(&text[range]));
        // A patch is a document within a document.
        let table = text.parse::<toml::Table>().ok().and_then(|it| serde_json::to_value(it).ok());
        let inner = table.or_else(|| serde_json::from_str(text).ok());
        let inner = inner.map_or_else(|| yaml::parse_all(text).unwrap_or_default(), |it| vec![it]);
        inner.iter().filter(|it| !it.is_string()).for_each(|it| self.gather("", it));
    }

    /// Such a URL often lacks its scheme, or the escapes that its password needs.
    fn add_proxy(&mut self, url: &str) {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let Some((login, _)) = rest.rsplit_once('@') else { return };
        let Some((_, password)) = login.split_once(':') else { return self.add(login) };
        self.0.insert(format!("{login}@"));
        self.add(password);
    }

    fn add(&mut self, secret: &str) {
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
    pub(super) fn redact_document(&self, document: &mut Value) {
        match document {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.redact_document(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.redact_document(it)),
            _ => {}
        }
    }

    /// Copies a log line by line. What is not text passes as it is.
    pub(super) fn copy(&self, from: impl Read, to: impl Write) -> io::Result<()> {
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

impl Config {
    /// Takes its credentials out of its [description](crate::describe), and warns if it had any.
    pub fn redact(&self, description: &mut Value, reporter: &Reporter) {
        let (mut secrets, whole) = (Secrets::default(), description.clone());
        secrets.gather("", &self.to_v1alpha4());
        secrets.redact_document(description);
        if *description != whole {
            let message = format!("the config's credentials are shown as {MASK}");
            reporter.warn(message, "put them back before you make a cluster from this");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{seeded, text_with};
    use serde_json::json;

    use super::*;
    use crate::{Error, Event};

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
    fn what_was_given_is_hidden_wherever_it_turns_up() {
        let mut secrets = Secrets::default();
        let given = json!({
            "Env": ["https_proxy=pat:tange/rine@proxy:3128", "HTTP_PROXY=a:b@proxy"],
            "patches": [
                "[a.\"b.c\".auth]\npassword = 'first\"one'\n[headers]\nX-Api-Key = ['second']",
                r#"[{"op": "add", "path": "/a/auth/identitytoken", "value": "the-third"}]"#,
                "kind: InitConfiguration\ncertificateKey: fourth",
            ],
        });
        secrets.gather("", &given);
        let log = b"port :tange/rine, a:b@proxy\n\xff first\\\"one second the-third fourth";
        let mut copy = Vec::new();
        secrets.copy(&log[..], &mut copy).unwrap();
        let expected = "port :*, *@proxy\n\u{fffd} * * * *".replace('*', MASK);
        assert_eq!(String::from_utf8_lossy(&copy), expected);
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

    const PIECES: &[&str] =
        &["://", "@", "token=", "password: \"", "\\", "\"", "Bearer ", "abcde1.", "_PROXY=", "é"];

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_given_password_survives_in_no_text(before in text_with(PIECES), after in text_with(PIECES)) {
            let mut secrets = Secrets::default();
            secrets.gather("", &json!({ "patch": before, "password": "tangerine" }));
            assert!(!secrets.redact(&format!("{before}tangerine{after}")).contains("tangerine"));
        }
    }
}
