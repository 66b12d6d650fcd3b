//! Keeps `registry.mirrors` and `registry.configs.*.tls` working, as `hosts.toml` files.
//!
//! containerd 2 ignores the TLS settings, and no containerd starts with mirrors beside a
//! `config_path`, which 2.2 sets by default. `configs.*.auth` stays where it is: it is still read,
//! and a `hosts.toml` has no place for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::names::{CRI, CRI_IMAGES, Reader};
use super::to_toml;
use crate::{Error, ErrorKind, Reporter, Result};

/// Not `certs.d`, which is often mounted from the host and holds the user's own files.
pub(crate) const DIRECTORY: &str = "/etc/containerd/mirrors.d";
const DEFAULT_CONFIG_PATH: &str = "/etc/containerd/certs.d:/etc/docker/certs.d";
const ANY_REGISTRY: &str = "*";
const DOCKER_HUB: (&str, &str) = ("docker.io", "registry-1.docker.io");

/// Makes `url` the first mirror of every registry.
pub(super) fn put_first(config: &mut Value, url: &str) {
    let tables = [CRI, CRI_IMAGES].map(|plugin| format!("/plugins/{plugin}/registry/mirrors"));
    if tables.iter().all(|it| config.pointer(&format!("{it}/{ANY_REGISTRY}/endpoint")).is_none()) {
        let registry = json!({ "mirrors": { ANY_REGISTRY: { "endpoint": [] } } });
        json_patch::merge(config, &json!({ "plugins": { CRI: { "registry": registry } } }));
    }
    for table in tables {
        let mirrors = config.pointer_mut(&table).and_then(Value::as_object_mut);
        let lists = mirrors.into_iter().flat_map(Map::values_mut);
        lists
            .filter_map(|it| it.get_mut("endpoint")?.as_array_mut())
            .for_each(|it| it.insert(0, url.into()));
    }
}

/// Takes `urls` out of the mirrors that a containerd 1 has kept in its config.
pub(super) fn take_out(config: &mut Value, urls: &[String]) {
    let table = config.pointer_mut(&format!("/plugins/{CRI}/registry/mirrors"));
    table.and_then(Value::as_object_mut).into_iter().for_each(|mirrors| {
        mirrors.retain(|_, mirror| {
            let Some(list) = mirror.get_mut("endpoint").and_then(Value::as_array_mut) else {
                return true;
            };
            list.retain(|url| urls.iter().all(|it| url != it));
            !list.is_empty()
        });
    });
}

/// Takes the old settings out of `config`, and returns the files that replace them.
pub(super) fn modernize(
    config: &mut Value,
    &Reader { version, containerd_major }: &Reader,
    reporter: &Reporter,
) -> Result<Vec<(String, String)>> {
    let Some(plugins) = config.get_mut("plugins").and_then(Value::as_object_mut) else {
        return Ok(Vec::new());
    };
    if containerd_major >= 2 {
        unite_registry_tables(plugins, version);
    }
    let owner = if containerd_major >= 2 { CRI_IMAGES } else { CRI };
    let Some(settings) = plugins.get_mut(owner) else { return Ok(Vec::new()) };
    let Some(registry) = settings.get_mut("registry").and_then(Value::as_object_mut) else {
        return Ok(Vec::new());
    };
    let own_path =
        registry.get("config_path").and_then(Value::as_str).filter(|path| !path.is_empty());
    if containerd_major < 2 && own_path.is_none() {
        return Ok(Vec::new());
    }
    let suffix = format!(":{DIRECTORY}");
    let search_path =
        own_path.unwrap_or(DEFAULT_CONFIG_PATH).trim_end_matches(&suffix).to_owned() + &suffix;

    let files = Legacy::take(registry, reporter)?.files()?;
    if !files.is_empty() {
        registry.insert("config_path".into(), search_path.into());
        if containerd_major >= 2 {
            // The transfer service takes `config_path` for one directory. Mirrors always made
            // containerd do without that service.
            settings["use_local_image_pull"] = true.into();
        }
        reporter.quirk(
            "registry-mirrors",
            format!(
                "containerd's old mirror and TLS settings became hosts.toml files in {DIRECTORY}"
            ),
        );
    }
    Ok(files)
}

/// containerd 2 overwrites the `registry` table under the new name with the one under the old, or
/// ignores the old one, depending on the config's version. The new name alone always works.
fn unite_registry_tables(plugins: &mut Map<String, Value>, version: u64) {
    let has_new = plugins.get(CRI_IMAGES).is_some_and(|new| new.get("registry").is_some());
    let Some(old) = plugins.get_mut(CRI).and_then(Value::as_object_mut) else { return };
    let works_as_it_is = version < 3 && !has_new && !old.get("registry").is_some_and(Legacy::is_in);
    if !works_as_it_is && let Some(registry) = old.remove("registry") {
        let images = plugins.entry(CRI_IMAGES).or_insert(Value::Null);
        json_patch::merge(images, &json!({"registry": registry}));
    }
}

#[derive(Default)]
struct Legacy {
    mirrors: BTreeMap<String, Vec<Endpoint>>,
    /// By the host that is contacted, which may be a mirror.
    tls: BTreeMap<String, Value>,
}

impl Legacy {
    fn is_in(registry: &Value) -> bool {
        let mut configs = registry["configs"].as_object().into_iter().flat_map(Map::values);
        registry.get("mirrors").is_some() || configs.any(|host| host.get("tls").is_some())
    }

    fn take(registry: &mut Map<String, Value>, reporter: &Reporter) -> Result<Self> {
        let mut legacy = Self::default();
        let is_usable = |table: &str, name: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
            let is_host = name.chars().all(allowed) && name.chars().any(|c| c != '.');
            let usable = is_host || (table, name) == ("mirrors", ANY_REGISTRY);
            if !usable {
                let shown = name.rsplit('@').next().unwrap_or_default();
                reporter.warn(
                    format!("containerd's registry.{table} for {shown:?} matches no registry"),
                    "name a host, with its port if it has one, and no scheme or path",
                );
            }
            usable
        };
        let mirrors = registry.remove("mirrors").unwrap_or_default();
        for (name, mirror) in mirrors.as_object().into_iter().flatten() {
            if is_usable("mirrors", name) {
                legacy.mirrors.insert(name.clone(), endpoints(name, mirror, reporter)?);
            }
        }
        let configs = registry.get_mut("configs").and_then(Value::as_object_mut);
        for (host, settings) in configs.into_iter().flatten() {
            let tls = settings.as_object_mut().and_then(|settings| settings.remove("tls"));
            if let Some(tls) = tls.filter(|_| is_usable("configs", host)) {
                legacy.tls.insert(host.clone(), tls);
            }
        }
        Ok(legacy)
    }

    fn files(&self) -> Result<Vec<(String, String)>> {
        let with_tls = self.tls.keys().map(|host| match host.as_str() {
            host if host == DOCKER_HUB.1 => DOCKER_HUB.0,
            host => host,
        });
        let registries: BTreeSet<_> =
            self.mirrors.keys().map(String::as_str).chain(with_tls).collect();
        let file = |registry| {
            let directory = if registry == ANY_REGISTRY { "_default" } else { registry };
            Ok((format!("{DIRECTORY}/{directory}/hosts.toml"), self.hosts_toml(registry)?))
        };
        registries.into_iter().map(file).collect()
    }

    /// containerd tries the hosts in the file's order, and then the registry itself.
    fn hosts_toml(&self, registry: &str) -> Result<String> {
        let mirrors = self.mirrors.get(registry).or(self.mirrors.get(ANY_REGISTRY));
        let mut endpoints = mirrors.cloned().unwrap_or_default();
        let itself = if registry == DOCKER_HUB.0 { DOCKER_HUB.1 } else { registry };
        if self.tls.contains_key(itself) && endpoints.iter().all(|endpoint| endpoint.host != itself)
        {
            endpoints.push(Endpoint::parse(&format!("https://{itself}")));
        }
        // containerd 1 refuses a file without this table.
        let mut text = String::from("[host]\n");
        let mut seen = BTreeSet::new();
        for endpoint in endpoints.iter().filter(|endpoint| seen.insert(&endpoint.url)) {
            text += "\n";
            text += &to_toml(json!({"host": {&endpoint.url: self.host_settings(endpoint)}}))?;
        }
        Ok(text)
    }

    fn host_settings(&self, endpoint: &Endpoint) -> Value {
        let tls = self.tls.get(&endpoint.host).unwrap_or(&Value::Null);
        let file = |key| tls[key].as_str().filter(|path| !path.is_empty());
        json!({
            // An old endpoint's path is the API's root; `hosts.toml` would add `/v2` to it.
            "override_path": endpoint.has_path.then_some(true),
            "skip_verify": tls["insecure_skip_verify"].as_bool(),
            "ca": file("ca_file"),
            "client": file("cert_file").map(|cert| [[cert, file("key_file").unwrap_or_default()]]),
        })
    }
}

fn endpoints(registry: &str, mirror: &Value, reporter: &Reporter) -> Result<Vec<Endpoint>> {
    const HINT: &str = r#"write `endpoint = ["http://mirror:5000"]`"#;
    let Some(list) = mirror.get("endpoint") else {
        reporter.warn(format!("containerd's mirror for {registry} has no `endpoint`"), HINT);
        return Ok(Vec::new());
    };
    let parse = |item: &Value| item.as_str().map(Endpoint::parse);
    list.as_array().and_then(|items| items.iter().map(parse).collect()).ok_or_else(|| {
        Error::of(
            ErrorKind::InvalidInput,
            format!("the `endpoint` of containerd's mirror for {registry} is not a list of URLs"),
        )
        .with_hint(HINT)
    })
}

#[derive(Clone)]
struct Endpoint {
    url: String,
    /// With the port.
    host: String,
    has_path: bool,
}

impl Endpoint {
    fn parse(text: &str) -> Self {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(a, b)| (Some(a), b));
        let (authority, path) = rest.trim_end_matches('/').split_once('/').unzip();
        let authority = authority.unwrap_or(rest.trim_end_matches('/'));
        // containerd never used credentials in the URL, and would log them.
        let host = authority.rsplit('@').next().unwrap_or_default();
        let scheme = scheme.unwrap_or(if is_loopback(host) { "http" } else { "https" });
        let path = path.map(|path| format!("/{path}")).unwrap_or_default();
        Self {
            url: format!("{scheme}://{host}{path}"),
            host: host.into(),
            has_path: !path.is_empty(),
        }
    }
}

fn is_loopback(host: &str) -> bool {
    let without_port = host.rsplit_once(':').map_or(host, |(name, _)| name);
    [host, without_port].into_iter().any(|name| {
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        name == "localhost" || address.is_ok_and(|address| address.is_loopback())
    })
}
