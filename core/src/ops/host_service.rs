//! Services that lead to a port on the user's loopback.
//!
//! The Service's endpoint is a port of a control plane, from which a daemon carries each connection here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::daemons::{Complaints, RETRY};
use crate::cluster::Cluster;
use crate::host::{Grant, Lease};
use crate::kubernetes::objects::{items, object};
use crate::kubernetes::{ApiClient, unless_overtaken};
use crate::node::{Connection, Listener};
use crate::plan::registry::ENGINE_IMAGES;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

/// Marks such a Service, and tells the user its port. Only a [`Grant`] opens one.
const LABEL: &str = "rekind.dev/host-service";
const MANAGER: &str = "rekind.dev";

/// Names a Service that leads to the host.
#[derive(Debug, Clone)]
pub struct HostService {
    namespace: String,
    name: String,
}

impl HostService {
    /// Fails unless both are names that Kubernetes takes.
    pub fn new(namespace: &str, name: &str) -> Result<Self> {
        for word in [namespace, name] {
            let is_plain = word.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            if !is_plain || !(1..=63).contains(&word.len()) {
                return Err(Error::of(
                    ErrorKind::InvalidInput,
                    format!("{word:?} is not a valid name"),
                )
                .with_hint("use up to 63 lower-case letters, digits and hyphens"));
            }
        }
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }

    fn grant(&self, cluster: &Cluster) -> Option<Grant> {
        Grant::find(cluster.name(), &self.namespace, &self.name)
    }

    /// Closes its port.
    async fn revoke(&self, cluster: &Cluster) {
        if let Some(grant) = self.grant(cluster) {
            grant.daemon(cluster.name()).dismiss().await;
            grant.revoke(cluster.name());
        }
    }

    /// A Service of that name that is the user's own is an error.
    async fn find(&self, services: &Api<Service>) -> Result<Option<Service>> {
        match services.get_opt(&self.name).await? {
            Some(other) if !other.labels().contains_key(LABEL) => {
                let Self { namespace, name } = self;
                let message =
                    format!("Service {namespace}/{name} exists, and is not a host service");
                Err(Error::of(ErrorKind::AlreadyExists, message).with_hint(format!(
                    "to be rid of it, run `kubectl delete service -n {namespace} {name}`"
                )))
            }
            found => Ok(found),
        }
    }
}

/// Makes a Service whose `port` leads to `host_port`, or changes the ports of one that was made so.
pub async fn create_host_service(
    cluster: &Cluster,
    named: &HostService,
    port: u16,
    host_port: u16,
) -> Result<()> {
    let (_lock, cluster) = cluster.lock().await?;
    let (api, HostService { namespace, name }) = (cluster.api().await?, named.clone());
    let services = api.within(&namespace);
    let found = named.find(&services).await?;
    let target = match found.as_ref().and_then(target_port) {
        Some(own) => own,
        None => free_target_port(&api).await?,
    };
    let wanted = json!({
        "metadata": { "name": name, "labels": { LABEL: host_port.to_string() } },
        "spec": { "ports": [{ "port": port, "targetPort": target }] },
    });
    let service = match &found {
        None => services.create(&PostParams::default(), &object(wanted)?).await?,
        Some(_) => services.patch(&name, &PatchParams::default(), &Patch::Merge(wanted)).await?,
    };

    let grant = Grant { namespace, name, uid: service.uid().unwrap_or_default(), host_port };
    if named.grant(&cluster).as_ref() != Some(&grant) {
        named.revoke(&cluster).await;
    }
    let open = async {
        grant.save(cluster.name())?;
        cluster.start_daemon(&grant.daemon(cluster.name())).await
    };
    let opened = open.await;
    if opened.is_err() && found.is_none() {
        named.revoke(&cluster).await;
        unless_overtaken(services.delete(&named.name, &DeleteParams::default()).await)?;
    }
    opened
}

/// Closes the port, even if the cluster does not answer, and deletes the Service.
pub async fn delete_host_service(cluster: &Cluster, named: &HostService) -> Result<()> {
    let (_lock, cluster) = cluster.lock().await?;
    let was_open = named.grant(&cluster).is_some();
    named.revoke(&cluster).await;
    let services = cluster.api().await?.within(&named.namespace);
    match named.find(&services).await? {
        Some(_) => unless_overtaken(services.delete(&named.name, &DeleteParams::default()).await),
        None if was_open => Ok(()),
        None => {
            let message = format!("there is no host service {}/{}", named.namespace, named.name);
            Err(Error::of(ErrorKind::NotFound, message)
                .with_hint(format!("see `kubectl get services -A -l {LABEL}`")))
        }
    }
}

fn target_port(service: &Service) -> Option<u16> {
    let port = items(service.spec.as_ref().map(|it| &it.ports)).first()?;
    json!(port.target_port).as_u64()?.try_into().ok()
}

/// A Service from a snapshot has no grant, and must not lead to another's port.
async fn free_target_port(api: &ApiClient) -> Result<u16> {
    let taken = Vec::from_iter(api.list::<Service>().await?.iter().filter_map(target_port));
    let free = (ENGINE_IMAGES.port() + 1..=u16::MAX).find(|port| !taken.contains(port));
    free.ok_or_else(|| Error::new("the nodes have no port left").with_hint("delete a host service"))
}

/// Carries its connections until rekind stops the cluster, or that or the Service is deleted.
pub async fn serve_host_service(cluster: &Cluster, named: &HostService) -> Result<()> {
    let grant = named.grant(cluster).ok_or_else(|| {
        Error::of(ErrorKind::NotFound, "there is no such host service")
            .with_hint("run `rekind create host-service`")
    })?;
    let daemon = grant.daemon(cluster.name());
    let lease = daemon.lease()?;
    let until_deleted = async {
        let (mut known, mut complaints) = (Some(cluster.clone()), Complaints::default());
        while let Some(cluster) = known.clone() {
            match serve(&cluster, &grant, &lease).await {
                Ok(()) => break,
                // Whoever started it is waiting, and shows this.
                Err(error) if !daemon.is_serving() => return Err(error),
                Err(error) => complaints.add(&cluster, &error),
            }
            sleep(RETRY).await;
            known = cluster.look_again().await.unwrap_or(known);
        }
        grant.revoke(cluster.name());
        Ok(())
    };
    tokio::select! {
        ended = until_deleted => ended,
        () = lease.revoked() => Ok(()),
    }
}

/// Ends well once the Service is gone.
async fn serve(cluster: &Cluster, grant: &Grant, lease: &Lease) -> Result<()> {
    let (engine, node) = (cluster.engine(), cluster.running_control_plane()?.name());
    let status = cluster.shell(node).status().await?;
    let api = ApiClient::of(engine, node, &status)?;
    let services = api.within::<Service>(&grant.namespace);
    let service = services.get_opt(&grant.name).await?;
    let Some(service) = service.filter(|it| it.metadata.uid.as_ref() == Some(&grant.uid)) else {
        return Ok(());
    };
    let family =
        items(service.spec.as_ref().map(|it| &it.ip_families)).first().map_or("IPv4", |it| it);
    let address = status.node_ips().into_iter().find(|it| it.is_ipv6() == (family == "IPv6"));
    let address = SocketAddr::from(address.zip(target_port(&service)).ok_or_else(|| {
        Error::new(format!("{node} has no {family} address, or the Service no numeric targetPort"))
    })?);

    let listener = Listener::open(engine, node, address).await?;
    let publish = async {
        let name = format!("{}-host", grant.name);
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": name,
                "labels": { "kubernetes.io/service-name": grant.name, "endpointslice.kubernetes.io/managed-by": MANAGER },
                "ownerReferences": [{ "apiVersion": "v1", "kind": "Service", "name": grant.name, "uid": grant.uid }],
            },
            "addressType": family,
            "ports": [{ "name": "", "port": address.port() }],
            "endpoints": [{ "addresses": [address.ip()], "conditions": { "ready": true } }],
        });
        let (slices, forced) =
            (api.within::<EndpointSlice>(&grant.namespace), PatchParams::apply(MANAGER).force());
        slices.patch(&name, &forced, &Patch::Apply(slice)).await?;
        lease.announce()?;
        // Its connections outlast an API server that restarts.
        while await_condition(services.clone(), &grant.name, conditions::is_deleted(&grant.uid))
            .await
            .is_err()
        {
            sleep(RETRY).await;
        }
        Ok(())
    };
    tokio::select! {
        error = listener.serve(|it| forward(cluster, it, grant.host_port)) => Err(error),
        deleted = publish => deleted,
    }
}

async fn forward(cluster: &Cluster, connection: Connection, port: u16) {
    // A server that listens on `localhost` may have taken either.
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
        .map(|it| SocketAddr::new(it, port));
    let connected =
        TcpStream::connect(&loopback[..]).await.and_then(|it| it.set_nodelay(true).map(|()| it));
    let carried = match connected.context(format!("cannot connect to localhost:{port}")) {
        Ok(server) => connection.carry_to(server).await,
        Err(error) => {
            cluster.reporter().fault(&error);
            connection.carry_to(tokio::io::empty()).await
        }
    };
    carried.unwrap_or_else(|error| cluster.reporter().fault(&error));
}
