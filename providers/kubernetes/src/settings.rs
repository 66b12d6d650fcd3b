//! The variables that say where pods go, and what they get.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::{names, quota};

pub(crate) const CONTEXT: &str = "REKIND_KUBERNETES_CONTEXT";
pub(crate) const NAMESPACE: &str = "REKIND_KUBERNETES_NAMESPACE";
pub(crate) const KUBECONFIG: &str = "REKIND_KUBERNETES_KUBECONFIG";
pub(crate) const STORAGE_CLASS: &str = "REKIND_KUBERNETES_STORAGE_CLASS";
pub(crate) const NODE_SELECTOR: &str = "REKIND_KUBERNETES_NODE_SELECTOR";
const STORAGE_SIZE: &str = "REKIND_KUBERNETES_STORAGE_SIZE";
const TTL: &str = "REKIND_KUBERNETES_TTL";

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub context: String,
    pub namespace: String,
    pub kubeconfig: Option<String>,
    pub storage_class: Option<String>,
    /// Of a system container's disk.
    pub storage_size: String,
    pub node_selector: BTreeMap<String, String>,
    pub ttl: Option<SignedDuration>,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        Self::read(rekind_plugin_api::support::variable)
    }

    /// The context has no default, since rekind itself changes the current one.
    pub(crate) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let text = |name| Some(variable(name)?.trim().to_owned()).filter(|it| !it.is_empty());
        let (Some(context), Some(namespace)) = (text(CONTEXT), text(NAMESPACE)) else {
            let hint = format!("set {CONTEXT} and {NAMESPACE}; the current context is never used");
            return Err(Error::new(ErrorKind::Unavailable, "no context and namespace are named")
                .with_hint(hint));
        };
        let namespace = parsed(NAMESPACE, Some(namespace), "a namespace's name", |it| {
            names::is_dns_label(it).then(|| it.to_owned())
        })?;
        let storage_size = parsed(STORAGE_SIZE, text(STORAGE_SIZE), "a size such as 50Gi", |it| {
            quota::amount(it).filter(|bytes| *bytes >= 1e9).map(|_| it.to_owned())
        })?;
        let labels = "labels such as pool=tests,disk=ssd";
        Ok(Self {
            context,
            namespace: namespace.unwrap_or_default(),
            kubeconfig: text(KUBECONFIG),
            storage_class: parsed(STORAGE_CLASS, text(STORAGE_CLASS), "a class's name", |it| {
                it.split('.').all(names::is_dns_label).then(|| it.to_owned())
            })?,
            storage_size: storage_size.unwrap_or("20Gi".into()),
            node_selector: parsed(NODE_SELECTOR, text(NODE_SELECTOR), labels, selector)?
                .unwrap_or_default(),
            ttl: parsed(TTL, text(TTL), "a time such as 90m, 8h or 2d", duration)?,
        })
    }
}

fn parsed<T>(
    name: &str,
    text: Option<String>,
    wanted: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let refuse = |text: &str| {
        Error::new(ErrorKind::Invalid, format!("{name} is {text:?}, which cannot be used"))
            .with_hint(format!("set it to {wanted}"))
    };
    text.map(|text| parse(&text).ok_or_else(|| refuse(&text))).transpose()
}

fn selector(text: &str) -> Option<BTreeMap<String, String>> {
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        names::is_label(key, value).then(|| (key.into(), value.into()))
    };
    text.split(',').map(label).collect()
}

fn duration(text: &str) -> Option<SignedDuration> {
    let span: Span = text.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok().filter(|it| it.as_secs() > 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings> {
        let given = [(name, value), (CONTEXT, "farm"), (NAMESPACE, "tests")];
        Settings::read(|name| given.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    }

    #[test]
    fn neither_the_context_nor_the_namespace_has_a_default() {
        for name in [CONTEXT, NAMESPACE] {
            let error = with(name, " ").unwrap_err();
            assert_eq!(error.kind, ErrorKind::Unavailable);
            assert!(error.hint.unwrap().contains(name));
        }
    }

    #[test]
    fn values_are_read_as_they_are_typed() {
        for (text, hours) in [("2h", 2), ("120m\r", 2), ("1h60m", 2), ("2d", 48)] {
            assert_eq!(with(TTL, text).unwrap().ttl, Some(SignedDuration::from_hours(hours)));
        }
        let selector = with(NODE_SELECTOR, "a.io/pool=tests, b=").unwrap().node_selector;
        assert_eq!(Vec::from_iter(selector.values()), ["tests", ""]);
    }

    #[test]
    fn a_bad_value_is_refused_by_its_name() {
        for (name, value) in [
            (TTL, "2"),
            (TTL, "0s"),
            (TTL, "-1h"),
            (NAMESPACE, "a/../b"),
            (STORAGE_CLASS, "a?b"),
            (STORAGE_SIZE, "20"),
            (STORAGE_SIZE, "20GB"),
            (NODE_SELECTOR, "pool"),
            (NODE_SELECTOR, "pool!=a"),
        ] {
            assert!(with(name, value).unwrap_err().message.contains(name), "{value}");
        }
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn any_value_is_taken_or_gets_a_remedy(value in "[-0-9a-z.=,/ GMi]{0,24}|\\PC{0,12}") {
            for name in [TTL, NAMESPACE, STORAGE_SIZE, NODE_SELECTOR] {
                prop_assert!(with(name, &value).err().is_none_or(|it| it.hint.is_some()));
            }
        }
    }
}
