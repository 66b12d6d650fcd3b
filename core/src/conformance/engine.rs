//! Requirements on the engine and its networks.

use std::collections::BTreeSet;

use ipnet::IpNet;
use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::{Empty, Network, NetworkSpec, capability};

use super::{Checked, Fixture, refused, require, same};
use crate::util::error::Context;

pub(super) async fn probe(fixture: &Fixture) -> Checked {
    let probe = fixture.provider().probe(Empty {}, fixture.call()).await?;
    require!(!probe.version.is_empty(), "the reply has no version");
    require!(!probe.endpoint.is_empty(), "the reply has no endpoint");
    Ok(())
}

pub(super) async fn info(fixture: &Fixture) -> Checked {
    let info = fixture.engine.info().await?;
    require!(!info.version.is_empty(), "the reply has no version");
    require!(
        !["", "x86_64", "aarch64"].contains(&&*info.architecture),
        "the architecture is {:?}, but should be as images name it: amd64, arm64",
        info.architecture
    );
    let cgroups = info.cgroup_version;
    require!(matches!(cgroups, None | Some(1 | 2)), "the cgroup version is {cgroups:?}");
    Ok(())
}

pub(super) async fn network(fixture: &Fixture) -> Checked {
    let network = ensure(fixture).await?;
    let subnets = subnets(&network)?;
    require!(subnets.iter().any(|net| net.addr().is_ipv4()), "it has no IPv4 subnet: {subnets:?}");
    let offered = spec(fixture).ipv6_subnets[0].parse::<IpNet>().context("bad subnet")?;
    for subnet in subnets.iter().filter(|net| net.addr().is_ipv6()) {
        same("its IPv6 subnet", subnet, &offered)?;
    }
    fixture.network.keep(network);
    Ok(())
}

pub(super) async fn network_again(fixture: &Fixture) -> Checked {
    let (first, second) = (fixture.network.get()?, ensure(fixture).await?);
    same("the set of subnets", subnets(&second)?, subnets(first)?)?;
    same("fixed_addresses", second.fixed_addresses, first.fixed_addresses)
}

pub(super) async fn remove_network(fixture: &Fixture) -> Checked {
    fixture.remove_containers().await?;
    let remove =
        || fixture.provider().remove_network(fixture.name().as_str().into(), fixture.call());
    // An overlay has gone with its containers.
    if !fixture.engine.can(capability::OVERLAY) {
        remove().await?;
    }
    refused("removing it again", remove().await, ErrorKind::NotFound)
}

pub(super) async fn ensure(fixture: &Fixture) -> Checked<Network> {
    Ok(fixture.provider().ensure_network(spec(fixture), fixture.call()).await?)
}

pub(super) fn subnets(network: &Network) -> Checked<BTreeSet<IpNet>> {
    let parse = |text: &String| Ok(text.parse::<IpNet>().context(format!("subnet {text:?}"))?);
    network.subnets.iter().map(parse).collect()
}

fn spec(fixture: &Fixture) -> NetworkSpec {
    let [a, b, c, d] = fixture.id;
    let subnet = |index| format!("fd72:{a:x}{b:02x}:{c:x}{d:02x}:{index}::/64");
    NetworkSpec {
        name: fixture.name(),
        ipv6_subnets: vec![subnet(1), subnet(2)],
        ipv4_subnet: None,
    }
}
