//! Addresses on the network that all clusters share.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use rekind_plugin_api::message::{Attachment, ContainerDetails, ContainerSpec, Network};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::labels;
use crate::{Error, Result};

pub(crate) const DEFAULT_NETWORK: &str = "kind";
/// How the name starts of a network that is made for a subnet.
pub(crate) const SUBNET_NETWORK: &str = "rekind-subnet-";

pub(crate) fn subnet_network(subnet: Ipv4Net) -> String {
    format!("{SUBNET_NETWORK}{}-{}", subnet.addr(), subnet.prefix_len())
}

/// As kind's config lists them.
pub(crate) fn joined<'a>(subnets: impl IntoIterator<Item = &'a IpNet>) -> String {
    Vec::from_iter(subnets.into_iter().map(IpNet::to_string)).join(",")
}

pub(crate) fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(b) || b.contains(a)
}

pub(crate) fn subnets(network: &Network) -> Vec<IpNet> {
    network.subnets.iter().filter_map(|subnet| subnet.parse().ok()).collect()
}

/// The IPv6 subnets that kind tries for a network of this name, so that both make the same one.
pub(crate) fn ipv6_subnets(network: &str) -> Vec<String> {
    let subnet = |attempt: u32| {
        let hash = digest(
            &SHA1_FOR_LEGACY_USE_ONLY,
            &[network.as_bytes(), &attempt.to_le_bytes()].concat(),
        );
        let mut octets = [0; 16];
        octets[0] = 0xfc;
        octets[2..8].copy_from_slice(&hash.as_ref()[2..8]);
        Ipv6Net::new_assert(octets.into(), 64).to_string()
    };
    (0..5).map(subnet).collect()
}

/// Finds `count` places on a network, each with an address in every family that it has.
pub(crate) fn allocate(
    network: &str,
    subnets: &[IpNet],
    taken: &BTreeSet<IpAddr>,
    count: usize,
) -> Result<Vec<Attachment>> {
    let ipv4 = subnets.iter().find(|subnet| subnet.addr().is_ipv4());
    let ipv6 = subnets.iter().find(|subnet| subnet.addr().is_ipv6());
    let place = |offset: u32| {
        let mut place = Attachment { network: network.into(), ..Attachment::default() };
        for subnet in ipv4.into_iter().chain(ipv6) {
            let address = match subnet.network() {
                IpAddr::V4(base) => {
                    (*place.ipv4.insert(Ipv4Addr::from(base.to_bits().checked_add(offset)?))).into()
                }
                IpAddr::V6(base) => {
                    (*place.ipv6.insert(Ipv6Addr::from(base.to_bits().checked_add(offset.into())?)))
                        .into()
                }
            };
            if taken.contains(&address)
                || !subnet.contains(&address)
                || address == subnet.broadcast()
            {
                return None;
            }
        }
        Some(place)
    };
    let host_bits = ipv4.into_iter().chain(ipv6).map(|it| it.max_prefix_len() - it.prefix_len());
    let size = 1 << host_bits.fold(16, u8::min);
    let places: Vec<_> = offsets(size).filter_map(place).take(count).collect();
    if places.len() < count {
        let message =
            format!("network {network:?} has room for {} more nodes, not {count}", places.len());
        return Err(Error::new(message).with_hint("delete a cluster, or ask for fewer nodes"));
    }
    Ok(places)
}

/// The hosts of a subnet of `size` addresses, those that others are least likely to want first.
///
/// Engines hand out addresses from the bottom, and would give a stopped node's away. Guides give
/// MetalLB and kube-vip a pool that starts at .100 or, more often, at .200; in a larger subnet also
/// the second /24, or one from the hundredth to the last. That leaves .99 downwards, and the /24s
/// between. A subnet smaller than a /24 is divided in the same proportions.
fn offsets(size: u32) -> impl Iterator<Item = u32> {
    let scaled = |byte: u32| (byte * size.min(256)).div_ceil(256);
    let engines_end = (2 + scaled(32)).min(size);
    let [wide_pools, pools] = [100, 200].map(|byte| scaled(byte).max(engines_end));
    let between = 2 * 256..size.saturating_sub(256).clamp(2 * 256, 100 * 256);
    let unclaimed = (engines_end..wide_pools).rev().chain(between.clone());
    let contested = (wide_pools..pools).chain((2..engines_end).rev());
    let pooled = (pools..size.min(between.start)).chain(between.end..size);
    unclaimed.chain(contested).chain(pooled).filter(|offset| !matches!(offset % 256, 0 | 255))
}

/// A place with the `wanted` addresses, of which the last of each family counts.
pub(crate) fn claim(
    network: &str,
    subnets: &[IpNet],
    taken: &BTreeSet<IpAddr>,
    wanted: &[IpAddr],
) -> Result<Attachment> {
    let mut place = allocate(network, subnets, taken, 1)?.pop().unwrap_or_default();
    for address in wanted {
        let has =
            |it: &IpNet| it.contains(address) && ![it.network(), it.broadcast()].contains(address);
        if !subnets.iter().any(has) {
            let subnets: Vec<_> = subnets.iter().map(IpNet::to_string).collect();
            return Err(Error::new(format!("{address} is not on network {network:?}"))
                .with_hint(format!("ask for an address in {}", subnets.join(" or "))));
        }
        if taken.contains(address) {
            return Err(
                Error::new(format!("{address} is taken")).with_hint("ask for another address")
            );
        }
        assign(&mut place, *address);
    }
    Ok(place)
}

/// Gives a container its place, and the labels that keep it while the container is stopped.
pub(crate) fn attach(spec: &mut ContainerSpec, place: Attachment) -> Vec<IpAddr> {
    let addresses = of(&place);
    let list: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
    spec.labels.insert(labels::ADDRESSES.into(), list.join(","));
    spec.labels.insert(labels::NETWORK.into(), place.network.clone());
    spec.network = Some(place);
    addresses
}

pub(crate) fn attachment(network: &str, addresses: &[IpAddr]) -> Attachment {
    let mut place = Attachment { network: network.into(), ..Attachment::default() };
    addresses.iter().for_each(|address| assign(&mut place, *address));
    place
}

fn assign(place: &mut Attachment, address: IpAddr) {
    match address {
        IpAddr::V4(address) => place.ipv4 = Some(address),
        IpAddr::V6(address) => place.ipv6 = Some(address),
    }
}

pub(crate) fn of(place: &Attachment) -> Vec<IpAddr> {
    place.ipv4.map(IpAddr::V4).into_iter().chain(place.ipv6.map(IpAddr::V6)).collect()
}

/// What a container has on all of its networks, while it runs.
pub(crate) fn held(container: &ContainerDetails) -> Vec<IpAddr> {
    container.networks.iter().flat_map(of).collect()
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::json;

    use super::*;

    fn allocated(subnets: &[&str], taken: &[&str], count: usize) -> Result<Vec<String>> {
        let subnets: Vec<_> = subnets.iter().map(|subnet| subnet.parse().unwrap()).collect();
        let taken = taken.iter().map(|address| address.parse().unwrap()).collect();
        let places = allocate("kind", &subnets, &taken, count)?;
        Ok(places.iter().flat_map(of).map(|address| address.to_string()).collect())
    }

    #[test]
    fn ipv6_subnets_are_those_of_kind() {
        let subnets = ipv6_subnets("kind");
        assert_eq!(subnets[0], "fc00:f853:ccd:e793::/64");
        assert_eq!(subnets[4], "fc00:3131:6ea8:d73a::/64");
    }

    #[test]
    fn a_place_is_free_in_both_families() {
        let found = allocated(&["fc00::/64", "10.89.0.0/24"], &["10.89.0.99", "fc00::62"], 2);
        assert_eq!(found.unwrap(), ["10.89.0.97", "fc00::61", "10.89.0.96", "fc00::60"]);
    }

    #[test]
    fn places_keep_clear_of_load_balancers_pools_and_the_engines_first_addresses() {
        let octets = |subnet, count| {
            let all = allocated(&[subnet], &[], count).unwrap();
            Vec::from_iter(all.iter().map(|it| it.parse::<Ipv4Addr>().unwrap().octets()))
        };
        assert!(octets("10.89.0.0/24", 60).iter().all(|it| (32..100).contains(&it[3])));
        assert!(octets("10.89.0.0/24", 160).iter().all(|it| (32..200).contains(&it[3])));
        assert!(octets("10.89.0.0/22", 400).iter().all(|it| it[2] != 3));
        let is_clear = |it: &[u8; 4]| matches!(it, [_, _, 0, 32..100] | [_, _, 2..100, _]);
        assert!(octets("172.18.0.0/16", 1000).iter().all(is_clear));
        assert!(octets("10.0.0.0/27", 5).iter().all(|it| (6..16).contains(&it[3])));
    }

    #[test]
    fn every_host_of_a_subnet_comes_once() {
        for size in (0..=16).map(|bits| 1 << bits) {
            let mut all: Vec<_> = offsets(size).collect();
            all.sort_unstable();
            assert!(all.into_iter().eq((2..size).filter(|it| (1..255).contains(&(it % 256)))));
        }
    }

    #[test]
    fn a_small_subnet_is_filled_and_no_more() {
        let all = allocated(&["10.0.0.8/29"], &[], 5).unwrap();
        assert_eq!(all, ["10.0.0.11", "10.0.0.12", "10.0.0.13", "10.0.0.14", "10.0.0.10"]);
        let error = allocated(&["10.0.0.8/29"], &[], 6).unwrap_err();
        assert_eq!(error.to_string(), "network \"kind\" has room for 5 more nodes, not 6");
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn whatever_a_provider_says_of_a_network_places_are_on_it_and_free(
            reply in damaged(json!({"subnets": ["10.0.0.0/24", "fc00::/64"], "used_addresses": ["10.0.0.99"]})),
        ) {
            let network: Network = serde_json::from_value(reply).unwrap_or_default();
            let (subnets, taken) = (subnets(&network), network.used_addresses.into_iter().collect());
            let places = allocate("kind", &subnets, &taken, 3).unwrap_or_default();
            let mut given = taken.clone();
            for address in places.iter().flat_map(of) {
                assert!(subnets.iter().any(|it| it.contains(&address)) && given.insert(address));
            }
        }
    }
}
