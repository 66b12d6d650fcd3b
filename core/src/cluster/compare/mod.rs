//! What differs between the cluster that was asked for and the one that is there, and what to do
//! about it. It is a pure function of what was [observed](super::observe).

mod connections;
mod containers;
mod etcd;
mod members;
mod network;
mod update;

use rekind_plugin_api::message::Attachment;

use super::observe::Observed;
use crate::model::{NodeFile, PortForward};
use crate::plan::changes::Change;
use crate::plan::peers::NetworkUpdate;
use crate::{Error, ErrorKind};

/// A repair can rely on those of the stages before its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// No node is between two containers.
    Replacement,
    /// The containers run, on their network.
    Containers,
    /// The nodes reach each other, unless they are to be cut off.
    Links,
    /// The nodes have a way to the control planes.
    Endpoint,
    /// etcd has a quorum.
    Etcd,
    /// The kubelets run, and the API answers.
    Kubelets,
    /// The containers, the Nodes and etcd's members are the same nodes.
    Members,
    /// Every node has routes to every other, and every port forwards.
    Network,
    /// It is what an update has asked for.
    Update,
}

#[derive(Debug, Clone)]
pub(crate) struct Difference {
    pub stage: Stage,
    /// The container that it is about, which may be gone.
    pub container: String,
    pub description: String,
    pub repair: Repair,
    pub impact: Impact,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Impact {
    /// A part of the cluster is down.
    Outage,
    /// Something beside the nodes is down. If it cannot be repaired, the cluster does without.
    Service,
    /// Nothing is down yet.
    Latent,
}

/// What is done to the container of a [`Difference`].
#[derive(Debug, Clone)]
pub(crate) enum Repair {
    Unpark,
    Start,
    Restart,
    /// It has come back empty, and is then recreated like one that is gone.
    Discard,
    Reconnect(Attachment),
    RestoreAddress,
    LookAgain,
    /// With the lines for `ip -batch`.
    Partition(String),
    CreateLoadBalancer,
    ConfigureLoadBalancer(Vec<NodeFile>),
    AwaitEtcd,
    ForceNewEtcdCluster,
    UnforceEtcd,
    Revive,
    RemoveEtcdMember(u64),
    TakeOut,
    Register,
    Repoint,
    Recreate,
    DeleteNode(String),
    Uncordon(String),
    UntaintControlPlanes,
    RemovePort(PortForward),
    UpdateNetwork(NetworkUpdate),
    ForwardPort(PortForward, String),
    CreateRegistry,
    Change(Box<Change>),
    EndUpdate,
    /// It is the container that an upgrade has copied Kubernetes from.
    RemoveRelease,
    /// Nothing that rekind may do by itself. The hint says what the user can.
    Manual(ErrorKind, String),
}

/// Every difference, in the order in which they are repaired. One may hide those after it.
pub(crate) fn compare(observed: &Observed) -> Vec<Difference> {
    let mut found = Differences::default();
    // All else would take that node for lost.
    if observed.parked.is_some() {
        update::compare_parked(observed, &mut found);
        return found.0;
    }
    containers::compare(observed, &mut found);
    network::compare_links(observed, &mut found);
    // Of a cluster with no record, nothing more was asked than that it runs.
    if let Ok(desired) = observed.desired() {
        network::compare_endpoint(observed, &desired, &mut found);
        etcd::compare(observed, &mut found);
        members::compare(observed, &desired, &mut found);
        network::compare(observed, &desired, &mut found);
        connections::compare(observed, &mut found);
        update::compare(observed, &mut found);
    }
    found.0.sort_by_key(|difference| difference.stage);
    found.0
}

#[derive(Default)]
struct Differences(Vec<Difference>);

impl Differences {
    fn add(
        &mut self,
        stage: Stage,
        container: &str,
        description: String,
        repair: Repair,
    ) -> &mut Difference {
        let (container, impact) = (container.into(), Impact::Outage);
        self.0.push_mut(Difference { stage, container, description, repair, impact })
    }
}

impl Difference {
    /// Whether it is a node whose container is gone, which the rest of the cluster can do without.
    pub(crate) fn is_missing_node(&self) -> bool {
        self.stage == Stage::Members && matches!(self.repair, Repair::Recreate | Repair::Manual(..))
    }

    /// The error for a difference that only the user can repair.
    pub(crate) fn refusal(&self) -> Option<Error> {
        let Repair::Manual(kind, hint) = &self.repair else { return None };
        Some(Error::of(*kind, &self.description).with_hint(hint))
    }
}
