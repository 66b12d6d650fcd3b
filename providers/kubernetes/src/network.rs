//! Networks. One is nothing but its containers, and a headless Service that they own together.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Service;
use kube::Resource;
use kube::api::{Patch, PatchParams};
use rekind_plugin_api::message::{Attachment, Network, NetworkSpec};
use rekind_plugin_api::support::{default_gateway, free_subnet};
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde_json::json;

use crate::fault::explain;
use crate::names::{self, NETWORK, OURS};
use crate::outer::Outer;
use crate::record::Record;

/// What Docker gives the network `kind`, and so what guides and configs expect. Networks are apart,
/// so all can have it.
const DEFAULT_SUBNET: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(172, 18, 0, 0), 16));

pub(crate) async fn members(outer: &Outer, network: &str) -> Result<Vec<Record>> {
    let selector = format!("{},{NETWORK}={}", names::everything(), names::service(network));
    Ok(Record::list(outer, &selector).await?.into_iter().map(|(record, _)| record).collect())
}

pub(crate) async fn ensure(outer: &Outer, spec: &NetworkSpec) -> Result<Network> {
    let members = members(outer, &spec.name).await?;
    let ipv4 = free_subnet(spec.ipv4_subnet.as_slice(), &[])?.unwrap_or(DEFAULT_SUBNET);
    let asked = [ipv4].into_iter().chain(free_subnet(&spec.ipv6_subnets, &[])?).collect();
    outer.notes().subnets.entry(spec.name.clone()).or_insert(asked);
    let subnets = subnets(outer, &spec.name, &members);
    Ok(Network {
        used_addresses: used(&subnets, &members),
        subnets: subnets.iter().map(IpNet::to_string).collect(),
        fixed_addresses: true,
    })
}

/// The first is that of IPv4.
pub(crate) fn subnets(outer: &Outer, network: &str, members: &[Record]) -> Vec<IpNet> {
    let recorded = members.first().map(|it| it.subnets.clone());
    recorded.or_else(|| outer.notes().subnets.get(network).cloned()).unwrap_or(vec![DEFAULT_SUBNET])
}

pub(crate) fn addresses(place: &Attachment) -> impl Iterator<Item = IpAddr> + use<> {
    place.ipv4.map(IpAddr::V4).into_iter().chain(place.ipv6.map(IpAddr::V6))
}

fn used(subnets: &[IpNet], members: &[Record]) -> Vec<IpAddr> {
    let gateways = subnets.iter().copied().filter_map(default_gateway);
    gateways.chain(members.iter().flat_map(|it| addresses(&it.place))).collect()
}

/// Gives a place an IPv4 address if it has none, and refuses one that is taken.
pub(crate) fn settle(place: &mut Attachment, subnets: &[IpNet], members: &[Record]) -> Result<()> {
    let (used, network) = (used(subnets, members), &place.network);
    if let Some(taken) = addresses(place).find(|it| used.contains(it)) {
        let message = format!("{taken} is taken on network {network:?}");
        return Err(Error::new(ErrorKind::Invalid, message).with_hint("try again"));
    }
    let free = subnets.iter().flat_map(IpNet::hosts).find(|it| !used.contains(it));
    match (place.ipv4, free) {
        (Some(_), _) => {}
        (None, Some(IpAddr::V4(free))) => place.ipv4 = Some(free),
        _ => return Err(Error::other(format!("network {network:?} is full"))),
    }
    Ok(())
}

/// Its VXLAN identifier. A pod's address may pass to a pod of another network while peers still send to it.
pub(crate) fn identifier(namespace: &str, network: &str) -> u32 {
    u32::from_be_bytes(names::digest(&format!("{namespace}/{network}"))) >> 8
}

/// Each container applies the Service with itself as an owner, so that it goes with the last of them.
pub(crate) async fn join(outer: &Outer, record: &Record, set: &StatefulSet) -> Result<()> {
    let name = names::service(&record.place.network);
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": name, "labels": { OURS.0: OURS.1 }, "ownerReferences": [set.owner_ref(&())] },
        "spec": { "clusterIP": "None", "selector": { NETWORK: name }, "publishNotReadyAddresses": true },
    });
    let manager = PatchParams::apply(&record.instance);
    outer.api::<Service>().patch(&name, &manager, &Patch::Apply(service)).await.map_err(explain)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_given_once() {
        let subnets = ["10.1.0.0/30".parse().unwrap(), "fd00::/64".parse().unwrap()];
        let mut place = Attachment::default();
        settle(&mut place, &subnets, &[]).unwrap();
        assert_eq!(place.ipv4, Some(Ipv4Addr::new(10, 1, 0, 2)));

        let members = [Record { place: place.clone(), ..Record::default() }];
        assert!(settle(&mut place, &subnets, &members).unwrap_err().message.contains("is taken"));
        let full = settle(&mut Attachment::default(), &subnets, &members).unwrap_err();
        assert!(full.message.contains("is full"));
    }
}
