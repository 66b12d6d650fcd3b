//! The kernel's networking, and the ways into and out of a cluster.

use ipnet::IpNet;
use rekind_plugin_api::message::{Location, Proxies};

use super::{Case, Finding, Machine};
use crate::doctor::machine::Route;
use crate::host::ports::HostPorts;
use crate::model::{HostPort, IpFamily, PortMapping, ProxyMode};
use crate::plan::{containers, http_proxy};

pub(super) fn modules(case: &Case) -> Option<Finding> {
    let kernel = case.machine.kernel.as_ref()?;
    let lacks = |name: &str| kernel.absent_modules.contains(name);
    let mode = case.config.map_or(ProxyMode::Iptables, |config| config.networking.proxy_mode);
    let (iptables, fuller) = (mode == ProxyMode::Iptables, "use a kernel that has it");
    let other_mode = "set networking.kubeProxyMode to iptables, or use a kernel that has it";
    let nftables = "set networking.kubeProxyMode to nftables, or use a kernel that has it";
    let needs = [
        ("veth", true, "pods have no network", fuller),
        ("nf_conntrack", true, "no Service works", fuller),
        ("nf_tables", lacks("ip_tables"), "no Service works", fuller),
        ("nf_tables", mode == ProxyMode::Nftables, "no Service works", other_mode),
        ("ip_vs", mode == ProxyMode::Ipvs, "no Service works", other_mode),
        ("xt_comment", iptables, "no Service works", nftables),
        (
            "xt_recent",
            iptables,
            "one Service with ClientIP affinity breaks all later ones",
            nftables,
        ),
        ("xt_multiport", true, "pods with a hostPort do not start", fuller),
    ];
    Some(match needs.into_iter().find(|(name, needed, ..)| *needed && lacks(name)) {
        Some((name, _, consequence, remedy)) => {
            Finding::warning(format!("the kernel lacks {name}")).so(consequence).remedy(remedy)
        }
        None => Finding::ok(format!("Linux {} lacks none that the cluster needs", kernel.release)),
    })
}

pub(super) fn ipv6(case: &Case) -> Option<Finding> {
    let is_built = case.machine.kernel.as_ref()?.has_ipv6;
    let is_disabled = case.machine.host.as_ref().is_some_and(|host| host.is_ipv6_disabled);
    let wanted = case.config.is_some_and(|config| config.networking.family != IpFamily::Ipv4);
    let consequence = "the cluster's ipFamily needs it";
    Some(match (is_built, is_disabled) {
        (true, false) => Finding::ok("IPv6 is on"),
        _ if !wanted => Finding::ok("IPv6 is off, and the cluster does not need it"),
        (false, _) => Finding::fatal("the kernel has no IPv6")
            .so(consequence)
            .remedy("boot without ipv6.disable=1, or use ipFamily: ipv4"),
        (true, true) => {
            Finding::warning("IPv6 is switched off").so(consequence).remedy(case.sysctl(
                "ipv6",
                &["net.ipv6.conf.all.disable_ipv6=0", "net.ipv6.conf.default.disable_ipv6=0"],
            ))
        }
    })
}

/// The mappings whose host port the config names, each with that port.
fn fixed_ports(case: &Case) -> Vec<(PortMapping, u16)> {
    let api = case.config.map(containers::api_mapping);
    let mappings = case.nodes().iter().flat_map(|node| node.ports.clone()).chain(api);
    let fixed = |mapping: PortMapping| match mapping.host_port {
        HostPort::Fixed(port) => Some((mapping, port)),
        HostPort::Free | HostPort::Engine => None,
    };
    mappings.filter_map(fixed).collect()
}

pub(super) fn low_ports(case: &Case) -> Option<Finding> {
    if case.engine.location == Location::Cluster {
        return Some(forwarded_low_ports(case));
    }
    if !case.engine.rootless {
        return Some(Finding::ok("a rootful engine publishes any port"));
    }
    let host = case.machine.host.as_ref()?;
    let allowed = host.lowest_unprivileged_port?;
    let of_ingress = case.config.iter().flat_map(|it| it.settings.ingress_ports.iter().copied());
    let lowest =
        fixed_ports(case).into_iter().map(|(_, port)| port).chain(of_ingress).min().map(u64::from);
    let Some(port) = lowest.filter(|port| *port < allowed) else {
        return Some(Finding::ok(format!("ports from {allowed} can be published")));
    };
    let sysctl = case.sysctl("ports", &[&format!("net.ipv4.ip_unprivileged_port_start={port}")]);
    let finding = format!("host port {port} is privileged, as are all below {allowed}");
    Some(
        Finding::fault(!host.has_port_helper, finding)
            .so("a rootless engine cannot publish it")
            .remedy(format!("use hostPort {}, or {sysctl}", port + 8000)),
    )
}

/// It is rekind that listens on them, with the user's rights.
fn forwarded_low_ports(case: &Case) -> Finding {
    let is_refused = |(mapping, port): &(PortMapping, u16)| {
        HostPorts::new(Location::Cluster).is_privileged((mapping.listen_address, *port).into())
    };
    let Some((_, port)) = fixed_ports(case).into_iter().find(is_refused) else {
        return Finding::ok("no privileged port is asked for");
    };
    Finding::fatal(format!("host port {port} is privileged"))
        .so("rekind cannot listen on it, to forward it")
        .remedy(format!(
            "use hostPort {}, or run `sudo sysctl net.ipv4.ip_unprivileged_port_start={port}`",
            u32::from(port) + 8000
        ))
}

pub(super) fn busy_ports(case: &Case) -> Option<Finding> {
    let ports = fixed_ports(case);
    if ports.is_empty() {
        return Some(Finding::ok("no particular host port is asked for"));
    }
    if case.engine.location == Location::Remote || case.machine.is_in_container() {
        return None;
    }
    let is_busy = |(mapping, port): &&(PortMapping, u16)| {
        let address = (mapping.listen_address, *port).into();
        let checked = HostPorts::new(case.engine.location).check(address, mapping.protocol);
        checked.is_err_and(|error| error.kind() == crate::ErrorKind::AlreadyExists)
    };
    Some(match ports.iter().find(is_busy) {
        Some((_, port)) => Finding::fatal(format!("host port {port} is already in use"))
            .so("the engine cannot publish it")
            .remedy(format!(
                "choose another hostPort, or stop what `ss -ltunp sport = :{port}` shows"
            )),
        None => Finding::ok("the host ports are free"),
    })
}

pub(super) fn proxies(case: &Case) -> Option<Finding> {
    let Proxies { http, https, .. } =
        http_proxy::settings(case.engine, &crate::util::env::variable);
    let urls: Vec<_> = http.into_iter().chain(https).collect();
    if !urls.iter().any(|url| http_proxy::is_on_loopback(url)) {
        return Some(Finding::ok(if urls.is_empty() {
            "none is set"
        } else {
            "nodes are given the proxy"
        }));
    }
    let consequence = match &case.engine.host_name {
        Some(name) => {
            format!("nodes try {name} instead, and their pulls fail unless it answers there")
        }
        None => "nodes cannot reach it, so their pulls fail".into(),
    };
    Some(
        Finding::warning("the proxy is on this machine's loopback")
            .so(consequence)
            .remedy("have the proxy listen on another address too, and name that in HTTPS_PROXY"),
    )
}

pub(super) fn reachability(case: &Case) -> Option<Finding> {
    let on_loopback = case.config.is_none_or(|config| config.networking.api_address.is_loopback());
    let consequence = "the API is published on the engine's loopback, and kubectl is refused here";
    Some(if on_loopback && case.engine.location == Location::Remote {
        Finding::warning("the engine is on another machine")
            .so(consequence)
            .remedy("keep the ssh tunnel running that `create cluster` prints, or set networking.apiServerAddress")
    } else if on_loopback && case.machine.is_in_container() {
        Finding::warning("rekind runs in a container")
            .so(format!("if the engine is outside it, {consequence}"))
            .remedy("give the container the host's network, or attach it to the network kind and run `rekind export kubeconfig --internal`")
    } else if case.engine.location == Location::Cluster {
        Finding::ok("the API and TCP ports are forwarded from this machine")
            .so("nodes' own addresses cannot be reached")
            .remedy("publish a NodePort with `rekind create port`")
    } else if case.engine.rootless || case.engine.location != Location::Local {
        Finding::ok("the API and published ports are reachable")
            .so("nodes' own addresses are not, since their network is not this machine's")
            .remedy("publish a NodePort with `rekind create port`, or a LoadBalancer with --cloud-provider")
    } else {
        Finding::ok("the API, published ports and nodes' addresses are reachable")
    })
}

/// A route of the machine's, and its interface, to addresses that the nodes' network has too.
pub(crate) fn shadowed_route(
    machine: &Machine,
    subnets: &[IpNet],
    rootless: bool,
) -> Option<(IpNet, String)> {
    machine.host.as_ref()?.routes.iter().find_map(|Route { interface, destination, gateway }| {
        let target = IpNet::V4(*destination);
        let is_the_bridge = !rootless && gateway.is_unspecified() && subnets.contains(&target);
        let shadowed = subnets.iter().any(|subnet| subnet.contains(&target)) && !is_the_bridge;
        shadowed.then(|| (target, interface.clone()))
    })
}
