//! The names by which pods find the user's machine. An engine gives them, if at all, only to its containers.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use rekind_plugin_api::message::Location;
use serde_json::json;

use crate::Result;
use crate::cluster::observe::Observed;
use crate::engine::Engine;
use crate::kubernetes::{ApiClient, SYSTEM_NAMESPACE};

const NAMES: &str = "host.docker.internal host.containers.internal";
/// Prints the address of the engine's name for the host, or else the node's default route.
const LOOK_UP: &str =
    r#"[ -n "$1" ] && timeout 2 getent ahostsv4 "$1" || ip -4 route show default"#;

/// The host's address, as a node reaches it.
pub(super) async fn address(engine: &Engine, node: &str) -> Result<Option<IpAddr>> {
    let info = engine.info().await?;
    if info.location == Location::Cluster {
        return Ok(None);
    }
    // A rootless network's gateway is in the engine's namespace, and is not the host.
    if info.host_name.is_none()
        && info.rootless
        && info.location == Location::Local
        && let Ok(own) = outward_address()
    {
        return Ok(Some(own));
    }
    let words =
        ["/bin/sh", "-c", LOOK_UP, "host-address", info.host_name.as_deref().unwrap_or_default()];
    let printed = engine.command(node, words).label("host-address").finish().await?.output;
    Ok(String::from_utf8_lossy(&printed).split_whitespace().find_map(|word| word.parse().ok()))
}

/// That of the default route. Connecting a UDP socket sends nothing.
fn outward_address() -> std::io::Result<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect((Ipv4Addr::new(198, 51, 100, 1), 9))?;
    Ok(socket.local_addr()?.ip())
}

/// Gives the names to a new cluster's CoreDNS.
pub(super) async fn install(api: &ApiClient, address: IpAddr) -> Result<()> {
    let Some(corefile) = Corefile::read(api).await? else { return Ok(()) };
    corefile.write(api, with_address(&corefile.text, address)).await
}

/// Follows a host that is on another network now, unless the names were never there or are taken out.
pub(super) async fn renew(observed: &Observed) {
    let cluster = &observed.cluster;
    let renew = async {
        let (api, node) = (&observed.api()?.client, cluster.running_control_plane()?.name());
        if let Some(corefile) = Corefile::read(api).await?.filter(|it| has_names(&it.text))
            && let Some(address) = address(cluster.engine(), node).await?
        {
            return corefile.write(api, with_address(&corefile.text, address)).await;
        }
        Ok(())
    };
    if let Err(error) = renew.await {
        cluster.reporter().fault(&error.context("host.docker.internal may be out of date"));
    }
}

struct Corefile {
    text: String,
    version: Option<String>,
}

impl Corefile {
    async fn read(api: &ApiClient) -> Result<Option<Self>> {
        let found = api.within::<ConfigMap>(SYSTEM_NAMESPACE).get_opt("coredns").await?;
        Ok(found.and_then(|it| {
            Some(Self { text: it.data?.remove("Corefile")?, version: it.metadata.resource_version })
        }))
    }

    async fn write(&self, api: &ApiClient, text: String) -> Result<()> {
        if text != self.text {
            let patch = json!({ "metadata": { "resourceVersion": self.version }, "data": { "Corefile": text } });
            let config_maps = api.within::<ConfigMap>(SYSTEM_NAMESPACE);
            config_maps.patch("coredns", &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    }
}

fn has_names(corefile: &str) -> bool {
    corefile.lines().any(|line| line.strip_prefix(NAMES) == Some(" {"))
}

/// They have a server block of their own, since a block takes one `hosts` and users add theirs to the first.
fn with_address(corefile: &str, address: IpAddr) -> String {
    if !has_names(corefile) {
        let before = corefile.trim_end();
        return format!(
            "{before}\n{NAMES} {{\n    hosts {{\n       {address} {NAMES}\n    }}\n}}\n"
        );
    }
    let moved = |line: &str| match line.trim().split_once(' ') {
        Some((old, NAMES)) if old.parse::<IpAddr>().is_ok() => {
            line.replacen(old, &address.to_string(), 1)
        }
        _ => line.into(),
    };
    corefile.split_inclusive('\n').map(moved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_address_replaces_the_old_and_nothing_else() {
        let own = ".:53 {\n    hosts {\n      10.0.0.1 db.test\n    }\n}\n";
        let [old, new] = [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from);
        let first = with_address(own, old);
        assert!(first.starts_with(own) && has_names(&first) && !has_names(own));
        assert_eq!(with_address(&first, old), first);
        assert_eq!(with_address(&first, new), with_address(own, new));
    }
}
