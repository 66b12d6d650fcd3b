//! What nodes must know of each other, once a cluster's members have changed.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::pod_network::{CNI_CONFIG, HOSTS, ROUTES, cni_config, host_lines, route_lines};
use super::{load_balancer, of_family};
use crate::api::node::{internal_addresses, pod_subnets};
use crate::config::Config;
use crate::json::Json;
use crate::node::{NodeFile, RECORD};
use crate::{Node, NodeRole, Result};

pub(crate) struct Wiring<'a> {
    pub config: &'a Config,
    pub containers: &'a [Node],
    /// The API's list of Nodes.
    pub registered: &'a Value,
}

impl<'a> Wiring<'a> {
    /// For what needs nothing of the API.
    pub(crate) fn unregistered(config: &'a Config, containers: &'a [Node]) -> Self {
        Self { config, containers, registered: &Value::Null }
    }

    /// For a node that is yet to join, the others' names are enough.
    pub(crate) fn names(&self) -> Vec<NodeFile> {
        let hosts =
            host_lines(self.containers.iter().map(|it| (it.name().into(), self.addresses(it))));
        Vec::from_iter((!hosts.is_empty()).then(|| NodeFile::plain(HOSTS, hosts)))
    }

    /// `mtu` is given for a new node, which then gets its CNI config too.
    pub(crate) fn files(&self, node: &Node, mtu: Option<u32>) -> Result<Vec<NodeFile>> {
        let mut files = self.names();
        files.push(NodeFile::secret(RECORD, json!(self.config.to_record()).to_string()));
        if !self.config.networking.default_cni {
            return Ok(files);
        }
        let own = self.registration_of(node);
        let peers = self.registered["items"].items().iter().filter(|peer| Some(*peer) != own);
        let routes: String =
            peers.map(|peer| route_lines(&pod_subnets(peer), &internal_addresses(peer))).collect();
        files.push(NodeFile::plain(ROUTES, routes));
        if let Some((own, mtu)) = own.zip(mtu) {
            files.push(NodeFile::plain(CNI_CONFIG, cni_config(&pod_subnets(own), mtu)?));
        }
        Ok(files)
    }

    /// By its address, since a patch may have given it another name.
    pub(crate) fn registration_of(&self, node: &Node) -> Option<&Value> {
        let is_it = |object: &&Value| {
            object["metadata"]["name"] == node.name()
                || internal_addresses(object)
                    .iter()
                    .any(|address| node.addresses().contains(address))
        };
        self.registered["items"].items().iter().find(is_it)
    }

    pub(crate) fn load_balancer_files(&self) -> Vec<NodeFile> {
        let control_planes =
            self.containers.iter().filter(|it| it.role() == NodeRole::ControlPlane);
        let host = |node: &Node| {
            self.addresses(node).first().map_or(node.name().into(), IpAddr::to_string)
        };
        load_balancer::files_for(self.config, control_planes.map(host))
    }

    fn addresses(&self, node: &Node) -> Vec<IpAddr> {
        of_family(self.config.networking.family, &node.addresses())
    }
}
