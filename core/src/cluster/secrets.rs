//! The credentials that a cluster was given, so that they can be kept out of its logs.

use rekind_plugin_api::message::Proxies;
use serde_json::Value;

use super::Cluster;
use crate::model::paths::{CONTAINERD_CONFIG, RECORD, REGISTRY_LOGINS};
use crate::util::secrets::{Secrets, is_credential};
use crate::util::yaml;

/// Prints those of its arguments that are files, with a NUL after each.
const READ: &str = r#"for file in $*; do cat "$file" 2>/dev/null; printf '\0'; done"#;
const HOSTS_FILES: &str = "/etc/containerd/*/*/hosts.toml";

/// The user's, the engine's, and those in what can be read of the cluster's nodes.
pub(crate) async fn of(cluster: &Cluster) -> Secrets {
    let engine = cluster.engine();
    let nodes = cluster.kubernetes_nodes().map(async |node| {
        let read =
            ["/bin/sh", "-c", READ, "sh", RECORD, CONTAINERD_CONFIG, REGISTRY_LOGINS, HOSTS_FILES];
        tokio::join!(engine.inspect(node.name()), engine.command(node.name(), read).run())
    });
    let (info, nodes) = tokio::join!(engine.info(), futures_util::future::join_all(nodes));
    let mut secrets = Secrets::of_user();
    if let Ok(Proxies { http, https, .. }) = info.map(|info| &info.proxies) {
        [http, https].into_iter().flatten().for_each(|url| secrets.add_proxy(url));
    }
    for (details, files) in nodes {
        gather(&mut secrets, "", &details.unwrap_or_default().report);
        for file in String::from_utf8_lossy(&files.unwrap_or_default()).split('\0') {
            gather_text(&mut secrets, "", file);
        }
    }
    secrets
}

/// Learns the credentials in a document, which is the value of `name`.
pub(crate) fn gather(secrets: &mut Secrets, name: &str, document: &Value) {
    match document {
        Value::String(text) => gather_text(secrets, name, text),
        Value::Array(items) => items.iter().for_each(|item| gather(secrets, name, item)),
        Value::Object(fields) => {
            // A JSON patch has a `path`, and an argument or a variable has a `name`.
            let named = document["path"].as_str().or(document["name"].as_str());
            for (name, value) in fields {
                let named = named.filter(|_| name == "value");
                gather(secrets, named.and_then(|it| it.rsplit('/').next()).unwrap_or(name), value);
            }
        }
        _ => {}
    }
}

fn gather_text(secrets: &mut Secrets, name: &str, text: &str) {
    let is_proxy = |name: &str| name.to_ascii_uppercase().ends_with("_PROXY");
    if is_credential(name) {
        return secrets.add(text);
    }
    match text.split_once('=') {
        Some((name, url)) if is_proxy(name) && !url.contains('\n') => secrets.add_proxy(url),
        _ if is_proxy(name) => secrets.add_proxy(text),
        _ => {}
    }
    secrets.add_from(text);
    // A patch is a document within a document.
    let table = text.parse::<toml::Table>().ok().and_then(|it| serde_json::to_value(it).ok());
    let inner = table.or_else(|| serde_json::from_str(text).ok());
    let inner = inner.map_or_else(|| yaml::parse_all(text).unwrap_or_default(), |it| vec![it]);
    inner.iter().filter(|it| !it.is_string()).for_each(|it| gather(secrets, "", it));
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{seeded, text_with};
    use serde_json::json;

    use super::*;
    use crate::util::secrets::MASK;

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
        gather(&mut secrets, "", &given);
        let log = b"port :tange/rine, a:b@proxy\n\xff first\\\"one second the-third fourth";
        let mut copy = Vec::new();
        secrets.copy(&log[..], &mut copy).unwrap();
        let expected = "port :*, *@proxy\n\u{fffd} * * * *".replace('*', MASK);
        assert_eq!(String::from_utf8_lossy(&copy), expected);
    }

    const PIECES: &[&str] =
        &["://", "@", "token=", "password: \"", "\\", "\"", "Bearer ", "abcde1.", "_PROXY=", "é"];

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_given_password_survives_in_no_text(before in text_with(PIECES), after in text_with(PIECES)) {
            let mut secrets = Secrets::default();
            gather(&mut secrets, "", &json!({ "patch": before, "password": "tangerine" }));
            assert!(!secrets.redact(&format!("{before}tangerine{after}")).contains("tangerine"));
        }
    }
}
