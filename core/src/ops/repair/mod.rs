//! Observe, compare, act: a loop that brings a cluster to what was asked for, from any state.
//!
//! Every repair can be repeated, and leaves a state that the next observation can read.

mod addresses;
pub(super) mod changes;
pub(super) mod containers;
pub(super) mod endpoint;
mod etcd;
pub(super) mod members;
pub(super) mod replace;
pub(super) mod revive;
mod settings;
pub(super) mod upgrade;

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

use futures_util::future::join_all;

use super::interrupted;
use super::provision::{Provision, join};
use crate::cluster::compare::{Difference, Impact, Repair, Stage, compare};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, PendingUpdate};
use crate::envoy::forward_port;
use crate::host::{Journal, Note};
use crate::kubernetes::{drain, nodes};
use crate::model::labels;
use crate::{Error, ErrorKind, Result};

/// A difference that is still there after this many repairs is given up.
const ATTEMPTS: usize = 3;

/// The lock of a cluster, under which it is repaired and changed.
pub(super) struct Repairs {
    cluster: Cluster,
    journal: Journal,
    /// Whether the differences come of a change that the command has just made, and are no news.
    pub expected: bool,
}

type Key = (String, Discriminant<Repair>);

fn key(difference: &Difference) -> Key {
    let subject = match &difference.repair {
        Repair::Change(change) => &change.description,
        _ => &difference.container,
    };
    (subject.clone(), discriminant(&difference.repair))
}

impl Repairs {
    /// Waits for other commands. It refuses a cluster whose create or delete was cut short.
    pub(super) async fn lock(cluster: &Cluster) -> Result<Self> {
        let ((mut journal, _), name) = (cluster.lock().await?, cluster.name());
        if interrupted::is_abandoned(cluster.engine(), name, &mut journal).await? {
            let message = format!(
                "cluster {name:?} is incomplete: a command that was creating or deleting it was cut short"
            );
            return Err(Error::of(ErrorKind::Damaged, message).with_hint(format!(
                "repeat that command, or run `rekind delete cluster --name {name}`; \
                 to keep it as it is, first run `rekind export kubeconfig --name {name}`"
            )));
        }
        Ok(Self { cluster: cluster.clone(), journal, expected: false })
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Does `work`, which makes containers, so that a command after a kill waits for the last of them.
    pub(super) async fn provision<T>(
        &mut self,
        work: impl AsyncFnOnce(&Provision<'_>) -> Result<T>,
    ) -> Result<T> {
        let provision = Provision::new(self.cluster.engine(), self.cluster.name())?;
        provision.begin(&mut self.journal, self.cluster.label(labels::NETWORK).unwrap_or_default());
        let outcome = Box::pin(work(&provision)).await;
        self.journal.end();
        outcome
    }

    /// Observes the cluster, and then [`repair`](Self::repair)s it.
    pub(super) async fn observe_and_repair(
        &mut self,
        depth: Depth,
        covers: impl Fn(&Difference) -> bool,
    ) -> Result<Observed> {
        self.repair(observe(&self.cluster, depth).await?, depth, covers).await
    }

    /// Repairs the differences that it `covers`, stage by stage, until none is left. Returns the last
    /// observation. What cannot be repaired is an error, but keeps only what needs it from repair.
    pub(super) async fn repair(
        &mut self,
        mut observed: Observed,
        depth: Depth,
        covers: impl Fn(&Difference) -> bool,
    ) -> Result<Observed> {
        let mut attempts = HashMap::<Key, usize>::new();
        let (mut given_up, mut errors) = (HashSet::new(), Vec::new());
        loop {
            let mut due = compare(&observed);
            due.retain(|it| covers(it) && !given_up.contains(&key(it)));
            let Some(stage) = due.first().map(|it| it.stage) else {
                return Error::gather(errors).map(|()| observed);
            };
            due.retain(|it| it.stage == stage);
            // Addresses are sorted out among containers that all run.
            if due.iter().any(|it| !matches!(it.repair, Repair::RestoreAddress)) {
                due.retain(|it| !matches!(it.repair, Repair::RestoreAddress));
            }
            // Each of these changes what the next must do.
            if matches!(stage, Stage::Etcd | Stage::Members | Stage::Update) {
                due.truncate(1);
            }

            let mut failures = Vec::new();
            for difference in &due {
                let count = attempts.entry(key(difference)).or_default();
                *count += 1;
                match difference.refusal() {
                    Some(error) => failures.push((difference, error)),
                    None if *count > ATTEMPTS => {
                        failures.push((difference, persisting(&observed, difference).await))
                    }
                    None if *count == 1 => self.announce(difference),
                    None => {}
                }
            }
            if failures.is_empty() {
                let outcomes = Box::pin(self.act(&observed, &due)).await;
                failures.extend(
                    due.iter().zip(outcomes).filter_map(|(it, outcome)| Some((it, outcome.err()?))),
                );
            }
            let mut is_blocked = false;
            for (difference, error) in failures {
                given_up.insert(key(difference));
                if difference.impact == Impact::Service {
                    self.cluster.reporter().fault(&error);
                } else {
                    // Later stages would rewrite the records that tell of what is still to do.
                    is_blocked |= !difference.is_missing_node() && stage != Stage::Update;
                    errors.push(error);
                }
            }
            if stage == Stage::Update {
                // A change that fails ends its update, and what it has left is repaired.
                if due.iter().any(|it| given_up.contains(&key(it))) {
                    PendingUpdate::forget(self.cluster.name());
                }
                // Each change may call for the same repairs as the last.
                attempts.retain(|(_, repair), _| *repair == discriminant(&due[0].repair));
            }
            if is_blocked {
                return Error::gather(errors).map(|()| observed);
            }
            observed = observe(&self.cluster, depth).await?;
        }
    }

    fn announce(&self, difference: &Difference) {
        let is_routine = matches!(
            difference.repair,
            Repair::Start
                | Repair::LookAgain
                | Repair::AwaitEtcd
                | Repair::EndUpdate
                | Repair::RemoveRelease
        );
        if let Repair::Change(change) = &difference.repair {
            self.cluster.reporter().note(format!(" • {}", change.description));
        } else if !self.expected && !is_routine {
            self.cluster.reporter().note(format!("Repairing: {}", difference.description));
        }
    }

    /// The outcome for each of `due`, which are of one stage.
    async fn act(&mut self, observed: &Observed, due: &[Difference]) -> Vec<Result<()>> {
        let containers = Vec::from_iter(due.iter().map(|it| &*it.container));
        let all = |is: fn(&Repair) -> bool| due.iter().all(|it| is(&it.repair));
        // These go together, and so at once.
        if all(|it| matches!(it, Repair::RestoreAddress)) {
            return vec![addresses::restore(observed, &containers).await];
        }
        if all(|it| matches!(it, Repair::Revive)) {
            return vec![revive::nodes(observed, &containers).await];
        }
        if due.iter().all(|it| it.stage == Stage::Containers) {
            return containers::power_on(observed, due).await;
        }
        let updates = Vec::from_iter(due.iter().filter_map(|it| match &it.repair {
            Repair::UpdateNetwork(update) => Some((observed.cluster.shell(&it.container), update)),
            _ => None,
        }));
        if updates.len() == due.len() {
            return join_all(updates.iter().map(|(node, update)| node.update_network(update)))
                .await;
        }
        let mut outcomes = Vec::new();
        for difference in due {
            outcomes.push(self.mend(observed, difference).await);
        }
        outcomes
    }

    async fn mend(&mut self, observed: &Observed, difference: &Difference) -> Result<()> {
        let (cluster, container) = (&observed.cluster, &*difference.container);
        match &difference.repair {
            Repair::Start
            | Repair::Restart
            | Repair::Discard
            | Repair::Reconnect(_)
            | Repair::LookAgain => containers::one(observed, difference).await,
            Repair::Unpark => self.provision(async |_| replace::unpark(observed).await).await,
            Repair::Partition(batch) => cluster.shell(container).ip(batch).await,
            Repair::RestoreAddress => addresses::restore(observed, &[container]).await,
            Repair::CreateLoadBalancer => {
                self.provision(async |it| endpoint::replace(it, observed).await).await
            }
            Repair::ConfigureLoadBalancer(files) => {
                endpoint::configure(cluster.engine(), container, files).await
            }
            Repair::Repoint => endpoint::repoint(observed).await,
            Repair::AwaitEtcd => etcd::await_member(observed, container).await,
            Repair::ForceNewEtcdCluster => etcd::force_new_cluster(observed, container).await,
            Repair::UnforceEtcd => etcd::unforce(observed, container).await,
            Repair::RemoveEtcdMember(id) => etcd::remove_members(observed, |it| it.id == *id).await,
            Repair::Revive => revive::nodes(observed, &[container]).await,
            Repair::TakeOut => members::take_out(observed, container).await,
            Repair::Register => members::register(observed, container).await,
            Repair::Recreate => {
                self.provision(async |it| members::recreate(it, observed, container).await).await
            }
            Repair::DeleteNode(node) => nodes::delete(&observed.api()?.client, node).await,
            Repair::Uncordon(node) => drain::uncordon(&observed.api()?.client, node).await,
            Repair::UntaintControlPlanes => {
                nodes::untaint_control_planes(&observed.api()?.client).await
            }
            Repair::UpdateNetwork(update) => cluster.shell(container).update_network(update).await,
            Repair::ForwardPort(forward, node) => forward_port(cluster, forward, node, &[]).await,
            Repair::RemovePort(forward) => {
                cluster.engine().remove(container).await?;
                cluster
                    .reporter()
                    .note(format!("Deleted the port {forward}, whose node is deleted"));
                Ok(())
            }
            Repair::CreateRegistry => {
                let config = observed.desired()?;
                self.provision(async |it| join::add_own_registry(it, cluster, &config).await).await
            }
            Repair::Change(change) => {
                // What follows from it is no news.
                self.expected = true;
                self.provision(async |it| changes::make(it, observed, change).await).await
            }
            Repair::EndUpdate => PendingUpdate::default().save(cluster.name()),
            Repair::RemoveRelease => cluster.engine().remove(container).await,
            Repair::Manual(..) => difference.refusal().map_or(Ok(()), Err),
        }
    }
}

/// The error for a difference that its repair does not end.
async fn persisting(observed: &Observed, difference: &Difference) -> Error {
    let error = Error::of(ErrorKind::Damaged, &difference.description);
    revive::explain(observed, &difference.container, error).await
}
