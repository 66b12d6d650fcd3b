//! Bridge networks, which to nerdctl are CNI configuration files.

use std::collections::BTreeSet;

use rekind_plugin_api::message::{Network, NetworkSpec};
use rekind_plugin_api::support::address;
use rekind_plugin_api::{Error, ErrorKind, Events, Result};
use serde_json::Value;

use crate::machine::Machine;
use crate::program::Program;
use crate::record::{self, list, text};

pub(crate) async fn ensure(
    program: &Program,
    machine: &Machine,
    spec: &NetworkSpec,
    events: &Events,
) -> Result<Network> {
    let find_or_make = async {
        if let Some(network) = find(program, &spec.name).await? {
            return Ok(network);
        }
        let made = make(program, machine, spec, events).await;
        // Whatever the complaint, it does not matter if someone else has made it meanwhile.
        let vanished = || Error::other(format!("the network {} is gone again", spec.name));
        find(program, &spec.name).await?.ok_or_else(|| made.err().unwrap_or_else(vanished))
    };
    let (network, containers) =
        tokio::try_join!(find_or_make, record::labelled(program, "nerdctl/networks"))?;

    let ipam = list(&network["CNI"]["plugins"]).map(|plugin| &plugin["ipam"]);
    let ranges: Vec<_> = ipam.flat_map(|ipam| list(&ipam["ranges"])).flat_map(list).collect();
    let gateways = ranges.iter().filter_map(|range| address(text(&range["gateway"])));
    let held = containers.iter().flat_map(|container| container.addresses_on(&spec.name));
    Ok(Network {
        subnets: ranges.iter().map(|range| text(&range["subnet"]).into()).collect(),
        used_addresses: gateways.chain(held).collect::<BTreeSet<_>>().into_iter().collect(),
        // A network that gets its addresses by DHCP has no ranges.
        fixed_addresses: !ranges.is_empty(),
    })
}

async fn find(program: &Program, name: &str) -> Result<Option<Value>> {
    match program.ask(&["network", "inspect", "--mode", "native", "--", name]).await {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        // The name may also have matched the start of an ID.
        found => Ok(found?.into_iter().find(|network| network["CNI"]["name"] == name)),
    }
}

async fn make(
    program: &Program,
    machine: &Machine,
    spec: &NetworkSpec,
    events: &Events,
) -> Result<()> {
    let default = find(program, "bridge").await?.unwrap_or_default();
    let mtu = list(&default["CNI"]["plugins"]).find_map(|plugin| plugin["mtu"].as_u64());
    let mtu = mtu.filter(|mtu| *mtu != 0).map(|mtu| {
        events.quirk("mtu", format!("the network's MTU is {mtu}, as on nerdctl's default one"));
        format!("--opt=com.docker.network.driver.mtu={mtu}")
    });
    let ipv4 = spec.ipv4_subnet.as_ref().map(|subnet| format!("--subnet={subnet}"));
    let create = async |ipv6: &[&str]| {
        let mut arguments = vec!["network", "create"];
        arguments.extend(mtu.as_deref().into_iter().chain(ipv4.as_deref()));
        program.run(&[&arguments, ipv6, &["--", &spec.name]].concat()).await
    };
    if spec.ipv6_subnets.is_empty() {
        return create(&[]).await;
    }
    // nerdctl would make the network, and fail only when a container starts.
    if machine.lacks_ipv6 {
        events.quirk("no-ipv6", "the network has only IPv4, since IPv6 is switched off");
        return create(&[]).await;
    }
    for subnet in &spec.ipv6_subnets {
        match create(&["--ipv6", &format!("--subnet={subnet}")]).await {
            Err(error)
                if spec.ipv4_subnet.as_ref().is_some_and(|it| error.message.contains(it)) =>
            {
                return Err(error);
            }
            Err(error) if error.message.contains("overlaps") => {}
            created => return created,
        }
    }
    Err(Error::other(format!("other networks use all of {}", spec.ipv6_subnets.join(", ")))
        .with_hint("remove one of those networks"))
}
