//! Names and labels that Kubernetes takes, for those of the protocol, which can be any text.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use rekind_plugin_api::message::Filter;
use sha2::{Digest, Sha256};

/// Everything that is made has this label, and nothing without it is touched.
pub(crate) const OURS: (&str, &str) = ("app.kubernetes.io/managed-by", "rekind");
/// Tells a container's objects from those of an earlier one of the same name.
pub(crate) const INSTANCE: &str = "rekind.dev/instance";
/// Has the name of the Service of a container's network.
pub(crate) const NETWORK: &str = "rekind.dev/network";
/// A StatefulSet's name must leave room for a hash in a label's 63 characters.
const LONGEST_NAME: usize = 52;

pub(crate) fn digest(text: &str) -> [u8; 4] {
    let hash = Sha256::digest(text);
    [hash[0], hash[1], hash[2], hash[3]]
}

pub(crate) fn new_instance() -> String {
    format!("{:010x}", RandomState::new().hash_one(()) >> 24)
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    !text.is_empty()
        && is_label_value(text)
        && !text.contains(['.', '_'])
        && !text.contains(char::is_uppercase)
}

fn is_label_value(text: &str) -> bool {
    let is_mark = |it: char| "-_.".contains(it);
    text.len() <= 63
        && text.chars().all(|it| it.is_ascii_alphanumeric() || is_mark(it))
        && text.trim_matches(is_mark) == text
}

pub(crate) fn is_label(key: &str, value: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    prefix.split('.').all(is_dns_label)
        && !name.is_empty()
        && [name, value].into_iter().all(is_label_value)
}

/// The name itself if it will do, or else what can be kept of it and a digest.
pub(crate) fn object(name: &str) -> String {
    if is_dns_label(name) && name.len() <= LONGEST_NAME {
        return name.into();
    }
    let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
    let kept: String = name.chars().map(plain).take(LONGEST_NAME - 9).collect();
    format!("{kept}-{}", hex::encode(digest(name))).trim_start_matches('-').into()
}

pub(crate) fn pod(container: &str) -> String {
    format!("{}-0", object(container))
}

pub(crate) fn service(network: &str) -> String {
    object(&format!("rekind-{network}"))
}

/// A label of the protocol, as near as Kubernetes takes it, so that the server can select by it.
pub(crate) fn label(key: &str, value: &str) -> (String, String) {
    let hashed = |text| hex::encode(digest(text));
    (
        if is_label(key, "") { key.into() } else { format!("rekind.dev/{}", hashed(key)) },
        if is_label_value(value) { value.into() } else { hashed(value) },
    )
}

pub(crate) fn own_labels(instance: &str) -> BTreeMap<String, String> {
    [OURS, (INSTANCE, instance)].map(|(key, value)| (key.into(), value.into())).into()
}

pub(crate) fn everything() -> String {
    format!("{}={}", OURS.0, OURS.1)
}

pub(crate) fn selector(filter: &Filter) -> String {
    let (key, value) = label(&filter.label, filter.value.as_deref().unwrap_or_default());
    let value = filter.value.as_ref().map(|_| format!("={value}"));
    format!("{},{key}{}", everything(), value.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_kubernetes_takes_is_kept() {
        assert_eq!(pod("kind-worker"), "kind-worker-0");
        let filter = Filter { label: "io.x-k8s.kind.cluster".into(), value: Some("a.b".into()) };
        let wanted = "app.kubernetes.io/managed-by=rekind,io.x-k8s.kind.cluster=a.b";
        assert_eq!(selector(&filter), wanted);
        assert_ne!(object("a.b-worker"), object("a-b-worker"));
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn any_text_gives_a_name_and_a_label(text in "[a-zA-Z0-9./_ ,=-]{0,80}|\\PC{0,30}") {
            let (name, (key, value)) = (object(&text), label(&text, &text));
            prop_assert!(is_dns_label(&name) && name.len() <= LONGEST_NAME, "{}", name);
            prop_assert!(is_label(&key, &value), "{}={}", key, value);
        }
    }
}
