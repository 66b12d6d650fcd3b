//! A host name and a path that a proxy serves, and the URL that leads there from this machine.
//!
//! Browsers, curl and most resolvers take any name in `.localhost` for loopback. So a proxy answers to each
//! host name with that ending too.

use std::net::{Ipv4Addr, SocketAddr};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Site {
    /// It may start with a wildcard, or be one.
    pub host: String,
    path: String,
}

impl Site {
    pub(super) fn new(host: &str, path: &str) -> Self {
        Self { host: host.into(), path: if path == "/" { String::new() } else { path.into() } }
    }

    /// That with the shortest path, in the order in which the hosts come.
    pub(super) fn one_for_each_host(sites: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut kept: Vec<Self> = Vec::new();
        for site in sites {
            match kept.iter_mut().find(|it| it.host == site.host) {
                Some(earlier) if site.path.len() < earlier.path.len() => *earlier = site,
                Some(_) => {}
                None => kept.push(site),
            }
        }
        kept
    }

    /// `base` is the URL of the published port. No name leads to an address other than loopback.
    pub(super) fn url(&self, base: &str) -> String {
        let (scheme, address) = base.split_once("://").unwrap_or_default();
        match address.parse::<SocketAddr>() {
            Ok(address) if address.ip() == Ipv4Addr::LOCALHOST && self.host != "*" => {
                let host = local_alias(&self.host).unwrap_or(self.host.clone()).replace('*', "any");
                format!("{scheme}://{host}:{}{}", address.port(), self.path)
            }
            _ => format!("{base}{}", self.path),
        }
    }
}

/// `None` for a name that needs none.
pub(super) fn local_alias(host: &str) -> Option<String> {
    (host != "*" && host.rsplit('.').next() != Some("localhost"))
        .then(|| format!("{host}.localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_host_gets_a_name_that_is_loopback() {
        for (host, path, url) in [
            ("shop.localhost", "/", "http://shop.localhost:8080"),
            ("shop.example", "/api", "http://shop.example.localhost:8080/api"),
            ("*.example", "", "http://any.example.localhost:8080"),
            ("*", "/a/", "http://127.0.0.1:8080/a/"),
        ] {
            assert_eq!(Site::new(host, path).url("http://127.0.0.1:8080"), url);
        }
        assert_eq!(Site::new("shop.localhost", "").url("https://10.0.0.1:1"), "https://10.0.0.1:1");
    }
}
