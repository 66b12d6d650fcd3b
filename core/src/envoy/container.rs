//! A proxy's container. Its ports and addresses cannot change, so then it is made anew.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use rekind_plugin_api::message::{Attachment, ContainerSpec, Port, Protocol};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::task::TaskTracker;

use super::{Allocation, Listener, Proxy, configure};
use crate::cluster::Cluster;
use crate::host::address_lock;
use crate::host::ports::HostPorts;
use crate::model::{HelperContainer, addresses, labels};
use crate::util::digest;
use crate::util::error::Context;
use crate::{Error, Result};

/// How many addresses a new proxy announces itself to.
const MOST_NEIGHBOURS: usize = 256;
/// What the script of a proxy with routes takes to add them, and then to start Envoy with none.
const ROUTING_CAPABILITIES: [&str; 4] = ["NET_ADMIN", "SETGID", "SETPCAP", "SETUID"];

/// Makes and changes the proxies of one cluster.
pub(crate) struct Proxies {
    pub cluster: Cluster,
    image: String,
    /// Where listeners with no address of their own are published.
    listen_address: IpAddr,
    /// The engine's name for the image, and the nodes' network.
    image_and_network: OnceCell<(String, String)>,
    /// Held from choosing a port until the engine has bound it.
    port_lock: Mutex<()>,
    /// Engine calls that would take effect even if they were cut off.
    unfinished: TaskTracker,
}

impl Proxies {
    pub(crate) fn new(cluster: &Cluster, image: Option<&str>, listen_address: IpAddr) -> Self {
        let image = image
            .or(cluster.label(labels::LOAD_BALANCER_IMAGE))
            .unwrap_or(crate::plan::envoy::IMAGE);
        Self {
            cluster: cluster.clone(),
            image: image.into(),
            listen_address,
            image_and_network: OnceCell::new(),
            port_lock: Mutex::default(),
            unfinished: TaskTracker::new(),
        }
    }

    pub(crate) fn container_name(&self, purpose: &str) -> String {
        let kind = purpose.split('/').next().unwrap_or_default();
        format!("rekind-{kind}-{}", digest::short(format!("{}/{purpose}", self.cluster.name())))
    }

    /// Brings a proxy about, from whatever state it is in. Returns its addresses.
    pub(crate) async fn apply(&self, proxy: &Proxy) -> Result<Vec<IpAddr>> {
        let (engine, name) = (self.cluster.engine(), self.container_name(&proxy.purpose));
        let helpers = self.cluster.helpers().await?;
        let found = helpers.iter().find(|it| it.name() == name);
        let usable = match found {
            // A stopped one may find its port taken. Only one that runs can hand its ports down.
            Some(it) if it.is_running() || engine.start(&name).await.is_ok() => found,
            _ => None,
        };
        let held = match usable.filter(|_| !proxy.pins.all.ports.is_empty()) {
            Some(_) => engine.inspect(&name).await?.ports,
            None => Vec::new(),
        };
        let is_in_place =
            held.iter().all(|it| proxy.pins.allow(it.container_port, it.protocol, it.host_port));
        let refusal =
            self.check_pins(proxy, Allocation { ports: held, ..Allocation::default() }).await.err();
        let mut addresses = match (usable.filter(|it| self.fits(it, proxy)), &refusal) {
            // Until its pinned port is free, it goes on serving at the one that it has.
            (Some(fitting), _) if is_in_place || refusal.is_some() => fitting.addresses(),
            (_, Some(refusal)) => return Err(refusal.clone()),
            _ => self.make(&name, proxy, found).await?,
        };
        if addresses.is_empty() {
            addresses = addresses::held(&engine.inspect(&name).await?);
        }
        self.configure(&name, proxy, &addresses).await?;
        refusal.map_or(Ok(addresses), Err)
    }

    async fn check_pins(&self, proxy: &Proxy, held: Allocation) -> Result<()> {
        for pin in proxy.pins.own.ports.iter().filter(|it| !held.has(it.host_port, it.protocol)) {
            let (info, port) = (self.cluster.engine().info().await?, pin.host_port);
            let (ports, address) =
                (HostPorts::new(info.location), (self.listen_address, port).into());
            let what = format!("port {} cannot have its pinned host port", pin.container_port);
            ports.check(address, pin.protocol).context(&what)?;
            // The engine may have a privileged helper, but a proxy that works is not staked on that.
            if info.rootless && !held.ports.is_empty() && ports.is_privileged(address) {
                return Err(Error::new(format!("{port} is privileged")).context(what).with_hint(format!(
                    "choose another, or run `sudo sysctl net.ipv4.ip_unprivileged_port_start={port}`"
                )));
            }
        }
        Ok(())
    }

    /// Waits for the calls that were begun, so that no container appears afterwards.
    pub(crate) async fn settle(&self) {
        self.unfinished.close();
        self.unfinished.wait().await;
    }

    fn fits(&self, found: &HelperContainer, proxy: &Proxy) -> bool {
        found.label(labels::SHAPE) == self.shape(proxy)
            && proxy.addresses.iter().all(|address| found.addresses().contains(address))
    }

    /// Sums up what is fixed when the container is made.
    fn shape(&self, proxy: &Proxy) -> String {
        let (image, address, listeners) =
            (&self.image, self.listen_address, scheme_label(&proxy.listeners));
        digest::short(format!("{image} {address} {} {listeners}", capabilities(proxy).join(",")))
    }

    async fn make(
        &self,
        name: &str,
        proxy: &Proxy,
        old: Option<&HelperContainer>,
    ) -> Result<Vec<IpAddr>> {
        let engine = self.cluster.engine();
        let (image, network) = self.prepare().await?;
        let _locks = (self.port_lock.lock().await, address_lock().await);
        let mut inherited = Allocation::default();
        if let Some(old) = old {
            inherited =
                Allocation { addresses: old.addresses(), ports: engine.inspect(name).await?.ports };
        }
        // A request that cannot be met leaves the old one as it is.
        let ((attachment, neighbours), info) =
            tokio::try_join!(self.attachment(network, proxy, &inherited.addresses), engine.info())?;
        if old.is_some() {
            engine.remove(name).await?;
        }

        let mut spec = ContainerSpec {
            image: image.clone(),
            command: configure::command("run"),
            keeps: vec![crate::plan::envoy::DIRECTORY.into()],
            linux_capabilities: Some(capabilities(proxy)),
            // In its own network namespace, any port can then be bound with no capability.
            sysctls: [("net.ipv4.ip_unprivileged_port_start".into(), "0".into())].into(),
            ports: self.ports(proxy, &inherited.ports, HostPorts::new(info.location))?,
            ..HelperContainer::spec(name, self.cluster.name(), &proxy.purpose)
        };
        let addresses = addresses::attach(&mut spec, attachment);
        let neighbours =
            neighbours.iter().filter(|it| !addresses.contains(it)).take(MOST_NEIGHBOURS);
        spec.env.insert(
            "NEIGHBOURS".into(),
            Vec::from_iter(neighbours.map(IpAddr::to_string)).join(" "),
        );
        spec.labels.insert(labels::SHAPE.into(), self.shape(proxy));
        spec.labels.insert(labels::SCHEMES.into(), scheme_label(&proxy.listeners));
        let (engine, name) = (engine.clone(), name.to_owned());
        let launch = self.unfinished.spawn(async move {
            engine.create_container(spec).await?;
            engine.start(&name).await
        });
        launch.await.context("a task was lost")?.map(|()| addresses)
    }

    /// Pulls the image and finds the network, which the first proxy would otherwise wait for.
    pub(crate) async fn prepare(&self) -> Result<&(String, String)> {
        let engine = self.cluster.engine();
        let find = async || {
            let (image, network, _) = tokio::try_join!(
                engine.ensure_image(&self.image),
                self.cluster.network(),
                engine.info()
            )?;
            Ok::<_, Error>((image.0, network))
        };
        self.image_and_network.get_or_try_init(find).await
    }

    /// Its place on the network, and the addresses that are in use around it.
    async fn attachment(
        &self,
        network: &str,
        proxy: &Proxy,
        own: &[IpAddr],
    ) -> Result<(Attachment, Vec<IpAddr>)> {
        let engine = self.cluster.engine();
        let (found, mut taken) =
            tokio::try_join!(engine.ensure_network(network, None), engine.reserved_addresses())?;
        if !found.fixed_addresses {
            return match proxy.addresses.first() {
                None => Ok((
                    Attachment { network: network.into(), ..Attachment::default() },
                    found.used_addresses,
                )),
                Some(address) => Err(Error::new(format!(
                    "{address} cannot be had: network {network:?} gives no fixed addresses"
                ))
                .with_hint("ask for none, or delete the clusters on it, which makes it anew")),
            };
        }
        taken.extend(&found.used_addresses);
        taken.extend(crate::host::snapshots::reserved_addresses(engine.name()));
        taken.retain(|address| !own.contains(address));
        let subnets = addresses::subnets(&found);
        let mut former = proxy.former.addresses.clone();
        former.retain(|it| addresses::claim(network, &subnets, &taken, &[*it]).is_ok());
        let wanted = [&former, own, &proxy.addresses].concat();
        taken.extend(proxy.reserved.addresses.iter().filter(|it| !wanted.contains(it)));
        let attachment = addresses::claim(network, &subnets, &taken, &wanted)?;
        Ok((attachment, found.used_addresses))
    }

    fn ports(&self, proxy: &Proxy, before: &[Port], mut free: HostPorts) -> Result<Vec<Port>> {
        let is_allowed = |listener: &Listener, host_port| {
            proxy.pins.allow(listener.port, listener.protocol, host_port)
        };
        let kept = |listener: &Listener| {
            let same = |old: &&Port| {
                (old.container_port, old.protocol) == (listener.port, listener.protocol)
            };
            let held = before
                .iter()
                .find(same)
                .map(|old| old.host_port)
                .filter(|it| is_allowed(listener, *it));
            let host_port = proxy.pins.own.host_port(listener.port, listener.protocol).or(held);
            host_port.map(|port| SocketAddr::new(self.listen_address, port))
        };
        let settled: Vec<_> =
            proxy.listeners.iter().map(|listener| listener.host.or(kept(listener))).collect();
        let spoken_for: BTreeSet<_> = settled.iter().flatten().map(SocketAddr::port).collect();
        let port = |(listener, settled): (&Listener, Option<SocketAddr>)| {
            let host_port = match settled {
                Some(address) => address.port(),
                None => {
                    let former = proxy.former.host_port(listener.port, listener.protocol);
                    let usual = preferred_host_ports(listener.port)
                        .filter(|it| !proxy.reserved.has(*it, listener.protocol));
                    let preferred = former
                        .into_iter()
                        .chain(usual)
                        .filter(|it| !spoken_for.contains(it) && is_allowed(listener, *it));
                    free.prefer(self.listen_address, listener.protocol, preferred)?
                }
            };
            let host_address = Some(settled.map_or(self.listen_address, |address| address.ip()));
            Ok(Port {
                host_address,
                host_port,
                container_port: listener.port,
                protocol: listener.protocol,
            })
        };
        proxy.listeners.iter().zip(settled).map(port).collect()
    }
}

fn capabilities(proxy: &Proxy) -> Vec<String> {
    proxy.routes.iter().flat_map(|_| ROUTING_CAPABILITIES).map(Into::into).collect()
}

/// The port itself, and for one that takes privileges its usual stand-in: 8080 for 80.
pub(crate) fn preferred_host_ports(port: u16) -> impl Iterator<Item = u16> {
    std::iter::once(port).chain((port < 1024).then(|| port + 8000))
}

/// `53/udp=udp,80/tcp=http`, less the listeners of a fixed mapping, which may be hundreds.
fn scheme_label(listeners: &[Listener]) -> String {
    let listener = |listener: &Listener| {
        format!("{}/{}={}", listener.port, listener.protocol.as_str(), listener.scheme)
    };
    let mut named: Vec<_> =
        listeners.iter().filter(|listener| listener.host.is_none()).map(listener).collect();
    named.sort();
    named.join(",")
}

/// The scheme of each of a proxy's ports.
pub(crate) fn schemes(proxy: &HelperContainer) -> impl Fn(u16, Protocol) -> String + use<> {
    let pairs = proxy.label(labels::SCHEMES).split(',').filter_map(|pair| pair.split_once('='));
    let known: BTreeMap<String, String> =
        pairs.map(|(listener, it)| (listener.into(), it.into())).collect();
    move |port, protocol| {
        let found = known.get(&format!("{port}/{}", protocol.as_str()));
        found.map_or(protocol.as_str(), String::as_str).into()
    }
}
