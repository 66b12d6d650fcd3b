//! Requirements on a provider that has the capability `connect`.

use ipnet::IpNet;
use rekind_plugin_api::message::{Attachment, NetworkSpec, capability};

use super::fixture::PLAIN;
use super::{Checked, Fixture, Miss, engine, same};

pub(super) async fn stopped_networks(fixture: &Fixture) -> Checked {
    is_claimed(fixture)?;
    same("the list of its networks", networks(fixture).await?, [on(fixture.name())])
}

pub(super) async fn already_connected(fixture: &Fixture) -> Checked {
    is_claimed(fixture)?;
    let before = networks(fixture).await?;
    fixture.engine.connect(&fixture.container(PLAIN), on(fixture.name())).await?;
    same("the list of its networks", networks(fixture).await?, before)
}

pub(super) async fn second_network(fixture: &Fixture) -> Checked {
    is_claimed(fixture)?;
    let spec = NetworkSpec { name: fixture.second_network(), ..NetworkSpec::default() };
    let network = fixture.provider().ensure_network(spec, fixture.call()).await?;
    let ipv4 = engine::subnets(&network)?.into_iter().find_map(|subnet| match subnet {
        IpNet::V4(subnet) if network.fixed_addresses => subnet.hosts().nth(20),
        _ => None,
    });

    let name = fixture.container(PLAIN);
    fixture.engine.stop(&name, 20).await?;
    for _ in 0..2 {
        fixture.engine.connect(&name, Attachment { ipv4, ..on(fixture.second_network()) }).await?;
    }
    let both = [fixture.name(), fixture.second_network()].map(on);
    same("the list of its networks", networks(fixture).await?, both)?;
    fixture.engine.start(&name).await?;
    let found = networks(fixture).await?.get(1).and_then(|place| place.ipv4);
    same("its address on the second network", found, ipv4.or(found))
}

fn is_claimed(fixture: &Fixture) -> Checked {
    match fixture.engine.can(capability::CONNECT) {
        true => Ok(()),
        false => Err(Miss::Skip("the provider does not claim \"connect\"")),
    }
}

/// A place with no addresses.
fn on(network: String) -> Attachment {
    Attachment { network, ..Attachment::default() }
}

/// The plain container's networks, by name.
async fn networks(fixture: &Fixture) -> Checked<Vec<Attachment>> {
    let mut networks = fixture.engine.inspect(&fixture.container(PLAIN)).await?.networks;
    networks.sort_by(|a, b| a.network.cmp(&b.network));
    Ok(networks)
}
