//! From nothing to new nodes that have booted, and have said what they are.

use std::net::IpAddr;
use std::time::Duration;

use rekind_plugin_api::message::{ContainerSpec, Port};
use tokio::time::{Instant, timeout};
use tracing::{Instrument, info_span};

use super::Provision;
use super::lender::{Images, Lender};
use super::prerequisites::Prerequisites;
use crate::doctor::{Machine, NO_DELEGATION, delegation_remedy};
use crate::host::address_lock;
use crate::model::{Config, NodeConfig, Survey, addresses};
use crate::node::{BringUp, LONGEST_BRING_UP};
use crate::plan::containers::SNAPSHOTTER_VARIABLE;
use crate::plan::layers;
use crate::util::env::variable;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result, Step};

pub(crate) struct Booted {
    /// One for each of the config's nodes.
    pub surveys: Vec<Survey>,
    pub load_balancer_addresses: Vec<IpAddr>,
    /// How long they took, which tells how fast the machine is.
    took: Duration,
}

/// What a container had that is made anew. It gets as much of it back as is free.
#[derive(Default)]
pub(crate) struct Former {
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<Port>,
}

/// Makes the config's nodes, and its load balancer if `count` is one more than those.
/// The caller has the layer store finish, beside whatever comes next.
pub(crate) async fn boot(
    provision: &Provision<'_>,
    config: &Config,
    prerequisites: &Prerequisites,
    count: usize,
    former: &Former,
) -> Result<(Booted, Lender)> {
    let (engine, machine) = (provision.engine, &prerequisites.machine);
    let deliver = async |spec: &ContainerSpec, lender: &Lender| {
        let Some(node) = config.nodes.iter().find(|node| node.name == spec.name) else {
            return Ok(None);
        };
        let bring_up = BringUp::new(engine, &node.name);
        let survey = lender.give(spec, Images::Preloaded, async |images| {
            bring_up.deliver(node.role, images).instrument(info_span!("boot")).await
        });
        let survey = survey.await.context(format!("{} did not boot", node.name))?;
        prerequisites.logins.give(engine, &node.name).await?;
        check_limits(node, &survey, machine).map(|()| Some(survey))
    };
    let boot = async {
        let snapshotter = variable(SNAPSHOTTER_VARIABLE);
        let sharing =
            config.nodes.iter().filter(|it| layers::suits(config, it, snapshotter.as_deref()));
        let lender = Lender::open(engine, sharing).await;
        let lock = address_lock().await;
        let start = Instant::now();
        let places = prerequisites.allocate(engine, count, &former.addresses).await?;
        let load_balancer_addresses =
            places.get(config.nodes.len()).map(addresses::of).unwrap_or_default();
        let specs = provision.specs(config, prerequisites, places, |_| &former.ports)?;
        let deliver = async |spec: &ContainerSpec| deliver(spec, &lender).await;
        let surveys = provision.launch(specs, lock, &lender, deliver).await?;
        let surveys = surveys.into_iter().flatten().collect();
        Ok((Booted { surveys, load_balancer_addresses, took: start.elapsed() }, lender))
    };
    let (booted, lender) =
        engine.reporter().step(Step::PrepareNodes(config.nodes.len().max(1)), boot).await?;
    report(config, &booted.surveys, machine, engine.reporter());
    Ok((booted, lender))
}

impl Booted {
    /// How long a node that has reported is given to be Ready, unless the user waits longer.
    pub(crate) fn grace(&self) -> Duration {
        (self.took * 10).max(Duration::from_secs(15))
    }

    /// Gives `work` five minutes, or more on a machine whose nodes were slow to boot.
    pub(crate) async fn patiently<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = (self.took * 60).clamp(Duration::from_secs(300), LONGEST_BRING_UP);
        let message = format!("the cluster did not come up in {} s", limit.as_secs());
        timeout(limit, work).await.map_err(|_| Error::of(ErrorKind::TimedOut, message))?
    }
}

/// Docker passes over a limit that it cannot set.
fn check_limits(node: &NodeConfig, survey: &Survey, host: &Machine) -> Result<()> {
    match node.resources.controllers().find(|wanted| !survey.limited.iter().any(|it| it == wanted))
    {
        None => Ok(()),
        Some(name) => {
            Err(Error::new(format!("the engine cannot limit the {name} of {}", node.name))
                .with_hint(format!("leave the limits out, or, {}", delegation_remedy(host))))
        }
    }
}

/// All nodes share a kernel, so what is true of the first's is said once.
fn report(config: &Config, surveys: &[Survey], machine: &Machine, reporter: &Reporter) {
    for (name, reason) in surveys.iter().flat_map(|survey| &survey.quirks) {
        reporter.quirk(name, reason);
    }
    let patched = config.nodes.iter().zip(surveys).find(|(_, it)| it.has_patched_entrypoint);
    if let Some((node, _)) = patched {
        reporter.warn(
                format!("/usr/local/bin/entrypoint of {} is not one of kind's, and will not run: rekind boots nodes with a script of its own", node.image),
                "put your steps in a systemd unit, or in a script that ends in `exec /sbin/init` and is the image's ENTRYPOINT",
            );
    }
    let Some(survey) = surveys.first() else { return };
    if !survey.missing_controllers.is_empty() {
        reporter.warn(
            format!(
                "{NO_DELEGATION}: the nodes' cgroups lack {}",
                survey.missing_controllers.join(", ")
            ),
            format!("{}; then recreate this cluster", delegation_remedy(machine)),
        );
    }
}
