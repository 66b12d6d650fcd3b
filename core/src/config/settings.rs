//! The documents after the first, which kind ignores, and rekind's own among them.

use ipnet::Ipv4Net;

use super::field::Field;
use super::findings::{Findings, shown};
use super::{
    Overrides, Resources, Settings, ca_certificates, manifests, mounts, names, releases, resources,
    schema,
};
use crate::model::{PortForward, Reference};
use crate::plan::registry;

pub(super) const GROUP: &str = "rekind.dev";
const API_VERSION: &str = "rekind.dev/v1alpha1";
const KIND: &str = "Settings";
const DEFAULT_REGISTRY_PORT: u16 = 5001;
const MOST_NODES: usize = 250;

/// What the Settings say of the nodes.
pub(super) struct Shape<'a> {
    /// The image that `kubernetesVersion` stands for.
    pub image: Option<&'static str>,
    pub control_planes: Option<usize>,
    pub workers: Option<usize>,
    /// By the node's name, with or without the cluster's.
    pub resources: Vec<(&'a str, Field<'a>, Resources)>,
}

pub(super) fn read<'a>(
    documents: impl Iterator<Item = Field<'a>>,
    overrides: &'a Overrides,
    findings: &'a Findings<'a>,
) -> (Settings, Shape<'a>) {
    #[rustfmt::skip]
    let [
        _, _, kubeadm_api, load_balancer_image, user_namespaces, cloud_provider,
        kubernetes_version, control_planes, workers, cpus, memory, devices, nodes, subnet, ports,
        registry, registry_caches, registry_image, ca_certificates, from_snapshot, layer_store,
        apply, registry_logins, engine_images, metrics, ingress_ports, mounts, free_subnets,
    ] = find(documents).unwrap_or_else(|| Field::absent(findings)).fields(schema::SETTINGS);
    let given = |field: Field<'a>, flag: &'a Option<String>| field.overridden_by(flag.as_deref());
    let image = |field, flag| names::image(&given(field, flag)).map(String::from);
    let registry = given(registry, &overrides.registry);
    let (has_registry, chosen_port) =
        registry.parsed(registry_port, "is neither a port nor true or false").unwrap_or_default();
    let ingress_ports = pinned_ports(&ingress_ports, &overrides.ingress_ports);

    let settings = Settings {
        prefer_v1beta4: prefers_v1beta4(&given(kubeadm_api, &overrides.kubeadm_api_version)),
        load_balancer_image: image(load_balancer_image, &overrides.load_balancer_image),
        user_namespaces: user_namespaces.boolean().unwrap_or_default() || overrides.user_namespaces,
        cloud_provider: cloud_provider.boolean().unwrap_or_default()
            || overrides.cloud_provider
            || !ingress_ports.is_empty(),
        ingress_ports,
        engine_images: engine_images.boolean().unwrap_or_default() || overrides.engine_images,
        metrics: metrics.boolean().unwrap_or_default() || overrides.metrics,
        mounts: listed(&mounts, &overrides.mounts).iter().filter_map(mounts::short).collect(),
        has_no_layer_store: given(layer_store, &overrides.layer_store)
            .parsed(switch, "is neither true nor false")
            == Some(false),
        resources: resources::read(
            &given(cpus, &overrides.cpus),
            &given(memory, &overrides.memory),
            &listed(&devices, &overrides.devices),
        ),
        subnet: given(subnet, &overrides.subnet)
            .parsed(node_subnet, "is no IPv4 subnet from /8 to /29, such as 10.77.0.0/24"),
        free_subnets: free_subnets.boolean().unwrap_or_default() || overrides.free_subnets,
        ports: listed(&ports, &overrides.ports).iter().filter_map(forward).collect(),
        registry_port: has_registry.then(|| chosen_port.unwrap_or(DEFAULT_REGISTRY_PORT)),
        registry_may_move: has_registry && chosen_port.is_none(),
        registry_caches: upstreams(&listed(&registry_caches, &overrides.registry_caches)),
        registry_logins: (listed(&registry_logins, &overrides.registry_logins).iter())
            .filter_map(login)
            .collect(),
        registry_image: image(registry_image, &overrides.registry_image),
        ca_certificates: (listed(&ca_certificates, &overrides.ca_certificates).iter())
            .flat_map(ca_certificates::read)
            .collect(),
        from_snapshot: given(from_snapshot, &overrides.from_snapshot).text().map(Into::into),
        manifests: listed(&apply, &overrides.apply).iter().filter_map(manifests::read).collect(),
        keeps_load_balancer: false,
    };
    let count = |field, flag, least| {
        let parse = |text: &str| text.parse().ok().filter(|it| (least..=MOST_NODES).contains(it));
        given(field, flag)
            .parsed(parse, &format!("is no number of nodes from {least} to {MOST_NODES}"))
    };
    let of_node = |(name, field): (&'a str, Field<'a>)| {
        let [cpus, memory, devices] = field.fields(schema::RESOURCES);
        (name, field, resources::read(&cpus, &memory, &devices.items()))
    };
    let shape = Shape {
        image: releases::image(&given(kubernetes_version, &overrides.kubernetes_version)),
        control_planes: count(control_planes, &overrides.control_planes, 1),
        workers: count(workers, &overrides.workers, 0),
        resources: nodes.entries().into_iter().map(of_node).collect(),
    };
    (settings, shape)
}

/// The items of a list, and then those from the command line.
pub(super) fn listed<'a>(list: &Field<'a>, flags: &'a [String]) -> Vec<Field<'a>> {
    let flags = flags.iter().map(|text| Field::absent(list.findings()).overridden_by(Some(text)));
    list.items().into_iter().chain(flags).collect()
}

fn prefers_v1beta4(field: &Field) -> bool {
    let version = field.text();
    if let Some(other) = version.filter(|version| *version != "v1beta4") {
        field.fault(format!(
            "invalid kubeadm API version: {}; ask for v1beta4, or for none to go by each node's \
             Kubernetes version",
            shown(other)
        ));
    }
    version.is_some()
}

fn node_subnet(text: &str) -> Option<Ipv4Net> {
    let subnet = text.parse::<Ipv4Net>().ok()?.trunc();
    let is_special = subnet.addr().is_loopback()
        || subnet.addr().is_multicast()
        || subnet.addr().octets()[0] == 0;
    ((8..=29).contains(&subnet.prefix_len()) && !is_special).then_some(subnet)
}

fn switch(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Whether there is a registry, and its port if that is chosen.
fn registry_port(text: &str) -> Option<(bool, Option<u16>)> {
    switch(text).map(|is_on| (is_on, None)).or_else(|| Some((true, Some(port(text)?))))
}

fn port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

/// The flag's ports take the place of the list's.
fn pinned_ports<'a>(list: &Field<'a>, flags: &'a [String]) -> Vec<u16> {
    let list = if flags.is_empty() { list } else { &Field::absent(list.findings()) };
    let parse = |field: &Field| field.parsed(port, "is no port for the Ingress; use 1 to 65535");
    let ports = Vec::from_iter(listed(list, flags).iter().filter_map(parse));
    if ports.len() > 2 || matches!(ports[..], [http, https] if http == https) {
        list.fault(
            "the Ingress takes one host port for HTTP, and then at most one other for HTTPS",
        );
    }
    ports
}

fn forward(field: &Field) -> Option<PortForward> {
    let refuse =
        |error: crate::Error| field.fault(format!("{error}; {}", error.hint().unwrap_or_default()));
    field.text()?.parse().map_err(refuse).ok()
}

/// The text of a bad one is not shown, since it may have a password in it.
fn upstreams(fields: &[Field]) -> Vec<String> {
    let mut upstreams = std::collections::BTreeMap::new();
    for (field, text) in fields.iter().filter_map(|field| Some((field, field.text()?))) {
        let upstream = text.trim_start_matches("https://").trim_end_matches('/');
        let host = registry::host(upstream);
        if !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c))
        {
            upstreams.insert(host, upstream.to_owned());
        } else {
            field.fault("a cached registry is a host, such as docker.io or http://mirror:5000, with no path or login");
        }
    }
    upstreams.into_values().collect()
}

/// A bad one is not shown, since it may be a whole login.
fn login(field: &Field) -> Option<String> {
    let registry = field.text()?.trim_start_matches("https://").trim_end_matches('/');
    let as_image = format!("{registry}/image").parse::<Reference>().ok();
    // A word with no dot and no port would be a user of Docker Hub.
    if as_image.is_none_or(|it| registry.split('/').next() != Some(it.registry())) {
        field.fault("a registry to log in to is a host, such as ghcr.io or docker.io, with no user or password");
        return None;
    }
    Some(registry.into())
}

fn find<'a>(documents: impl Iterator<Item = Field<'a>>) -> Option<Field<'a>> {
    let mut found = None;
    let mut ignored = None;
    for document in documents.filter(Field::is_set) {
        let (api_version, kind) = (document.get("apiVersion"), document.get("kind"));
        let (version_text, kind_text) = (api_version.peek(), kind.peek());
        if !version_text.starts_with(GROUP) && kind_text != KIND {
            ignored.get_or_insert(document);
        } else if version_text != API_VERSION {
            let version = shown(version_text);
            api_version.fault(format!("unknown apiVersion: {version}; use {API_VERSION}"));
        } else if kind_text != KIND {
            let other = shown(kind_text);
            kind.fault(format!("unknown kind {other} for apiVersion: {API_VERSION}; use {KIND}"));
        } else if found.is_some() {
            document.fault("a second Settings document; merge the two");
        } else {
            found = Some(document);
        }
    }
    if let Some(document) = ignored {
        document.warn(
            "this document is ignored: only the first describes the cluster",
            "give each cluster a file of its own, and put patches under kubeadmConfigPatches",
        );
    }
    found
}
