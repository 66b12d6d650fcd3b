//! The words with which a config spells the model's enums.

use rekind_plugin_api::message::{Propagation, Protocol};

use super::{IpFamily, ProxyMode, Role};

pub(crate) trait Keyword: Copy + PartialEq + 'static {
    /// Every value, with its word.
    const WORDS: &[(&str, Self)];

    fn matches(word: &str, text: &str) -> bool {
        word == text
    }

    fn from_word(text: &str) -> Option<Self> {
        Self::WORDS.iter().find(|(word, _)| Self::matches(word, text)).map(|(_, value)| *value)
    }

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).map_or("", |(word, _)| word)
    }
}

impl Keyword for Role {
    const WORDS: &[(&str, Self)] =
        &[("control-plane", Self::ControlPlane), ("worker", Self::Worker)];
}

impl Keyword for IpFamily {
    const WORDS: &[(&str, Self)] =
        &[("ipv4", Self::Ipv4), ("ipv6", Self::Ipv6), ("dual", Self::Dual)];
}

impl Keyword for ProxyMode {
    const WORDS: &[(&str, Self)] = &[
        ("iptables", Self::Iptables),
        ("ipvs", Self::Ipvs),
        ("nftables", Self::Nftables),
        ("none", Self::None),
    ];
}

impl Keyword for Propagation {
    const WORDS: &[(&str, Self)] = &[
        ("None", Self::Private),
        ("HostToContainer", Self::Slave),
        ("Bidirectional", Self::Shared),
    ];
}

impl Keyword for Protocol {
    const WORDS: &[(&str, Self)] = &[("TCP", Self::Tcp), ("UDP", Self::Udp), ("SCTP", Self::Sctp)];

    fn matches(word: &str, text: &str) -> bool {
        word.eq_ignore_ascii_case(text)
    }
}
