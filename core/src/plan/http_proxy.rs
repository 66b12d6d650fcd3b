//! The user's proxy settings, as the nodes need them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use rekind_plugin_api::message::{EngineInfo, Proxies};

use super::Host;
use crate::Reporter;
use crate::model::Config;
use crate::plan::registry;

/// The proxy variables of a cluster's containers, in both cases. None, if the user has no proxy.
pub(crate) fn variables(
    config: &Config,
    host: &Host,
    reporter: &Reporter,
) -> BTreeMap<String, String> {
    let Proxies { http, https, bypass } = settings(host.engine, host.variable);
    if http.is_none() && https.is_none() && bypass.is_none() {
        return BTreeMap::new();
    }

    let reachable =
        |name, url: String| off_loopback(name, url, host.engine.host_name.as_deref(), reporter);
    let values = [
        ("HTTP_PROXY", http.map(|url| reachable("HTTP_PROXY", url))),
        ("HTTPS_PROXY", https.map(|url| reachable("HTTPS_PROXY", url))),
        ("NO_PROXY", Some(bypass_list(config, host, bypass))),
    ];
    let set = values.into_iter().filter_map(|(name, value)| Some((name, value?)));
    set.flat_map(|(name, value)| [(name.to_lowercase(), value.clone()), (name.into(), value)])
        .collect()
}

/// The user's environment, or else the engine client's own settings.
pub(crate) fn settings(engine: &EngineInfo, variable: &dyn Fn(&str) -> Option<String>) -> Proxies {
    let from_user = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let (http, https, bypass) =
        (from_user("HTTP_PROXY"), from_user("HTTPS_PROXY"), from_user("NO_PROXY"));
    if http.is_some() || https.is_some() {
        return Proxies { http, https, bypass };
    }
    let engines = engine.proxies.clone();
    Proxies { bypass: bypass.or(engines.bypass), ..engines }
}

pub(crate) fn is_on_loopback(url: &str) -> bool {
    let host = url[host_in(url)].trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn bypass_list(config: &Config, host: &Host, from_user: Option<String>) -> String {
    let networking = &config.networking;
    let mut entries: Vec<_> = host.subnets.iter().map(ToString::to_string).collect();
    entries.extend(from_user);
    entries.extend(
        networking.service_subnets.iter().chain(&networking.pod_subnets).map(ToString::to_string),
    );
    entries.extend(config.nodes.iter().map(|node| node.name.clone()));
    // A node that is added must reach the first, and an old one a load balancer that is added.
    let first = Some(config.endpoint_name()).filter(|_| config.load_balancer_name().is_none());
    entries.extend(first.filter(|name| !entries.contains(name)));
    entries.push(config.eventual_load_balancer());
    entries.extend(registry::mirrors(config, host.network).into_iter().map(|(_, name)| name));
    entries.extend([".svc", ".svc.cluster", ".svc.cluster.local"].map(Into::into));
    entries.join(",")
}

/// In a node, the loopback is the node's own. The URL may hold a password, so it is never shown.
fn off_loopback(
    name: &str,
    mut url: String,
    host_name: Option<&str>,
    reporter: &Reporter,
) -> String {
    if !is_on_loopback(&url) {
        return url;
    }
    let mut message = format!("{name} is on this machine's loopback, which the nodes cannot reach");
    if let Some(host_name) = host_name {
        url.replace_range(host_in(&url), host_name);
        message += &format!("; they use {host_name} instead");
    }
    reporter.warn(
        message,
        "if pulls fail in the cluster, have the proxy listen on another address too",
    );
    url
}

/// Where the host is in `[scheme://][user@]host[:port][/path]`.
fn host_in(url: &str) -> Range<usize> {
    let after_scheme = url.find("://").map_or(0, |at| at + 3);
    let start = url[after_scheme..].rfind('@').map_or(after_scheme, |at| after_scheme + at + 1);
    let rest = &url[start..];
    let length = match rest.find(']') {
        Some(bracket) if rest.starts_with('[') => bracket + 1,
        _ => rest.find([':', '/']).unwrap_or(rest.len()),
    };
    start..start + length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_host_is_replaced_and_no_password_is_shown() {
        for (url, expected) in [
            ("http://127.0.0.1:3128", "http://host:3128"),
            ("http://me:s3cret@localhost:3128/", "http://me:s3cret@host:3128/"),
            ("[::1]:3128", "host:3128"),
            (
                "http://localhost:s3cret@proxy.example.test",
                "http://localhost:s3cret@proxy.example.test",
            ),
            ("", ""),
        ] {
            let (reporter, events) = Reporter::recording();
            assert_eq!(off_loopback("HTTP_PROXY", url.into(), Some("host"), &reporter), expected);
            assert_eq!(events().len(), usize::from(url != expected));
            assert!(!format!("{:?}", events()).contains("s3cret"));
        }
    }
}
