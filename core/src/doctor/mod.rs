//! Whether a machine can run a cluster, and what is wrong with one that exists.

mod checks;
mod cluster;
mod failures;
mod finding;
mod machine;

use rekind_plugin_api::message::{EngineInfo, Location, capability};

use self::checks::{CHECKS, Case};
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::model::Config;
use crate::{Error, ErrorKind, Reporter, Result};

pub(crate) use self::checks::{NO_DELEGATION, delegation_remedy, shadowed_route};
pub use self::finding::{Finding, Status};
pub(crate) use self::machine::Machine;

/// Weighs the engine's machine against the cluster that `config` describes.
///
/// If the engine has the node image, some facts are read in a container that is then removed.
pub async fn examine(providers: &Providers, config: &Config) -> Vec<Finding> {
    let engine = match providers.engine().await {
        Ok(engine) => engine,
        Err(error) => return vec![no_engine(&error)],
    };
    let image = config.nodes.first().map_or("", |node| &node.image);
    let inside = async {
        engine.admit(config).await?;
        let present = match engine.can(capability::PULL_ONLY) {
            // There is no other way to learn whether its machines can pull it.
            true => Some(engine.ensure_image(image).await?.0),
            false => engine.image(image).await?.map(|_| image.to_owned()),
        };
        match present {
            Some(image) => Machine::around_new_node(&engine, &image).await.map(Some),
            None => Ok(None),
        }
    };
    run_checks(&engine, Some(config), inside).await
}

/// Looks for what is wrong with a cluster, and with the machine under it.
pub async fn diagnose(cluster: &Cluster) -> Vec<Finding> {
    let inside = async {
        match cluster.kubernetes_nodes().find(|node| node.is_running()) {
            Some(node) => Machine::around(cluster.engine(), node.name()).await.map(Some),
            None => Ok(None),
        }
    };
    let (machine, own, secrets) = tokio::join!(
        run_checks(cluster.engine(), None, inside),
        self::cluster::examine(cluster),
        crate::cluster::secrets::of(cluster)
    );
    // They quote the nodes' logs and the pods' events.
    let redacted = |it: Finding| Finding { finding: secrets.redact(&it.finding), ..it };
    machine.into_iter().chain(own).map(redacted).collect()
}

async fn run_checks(
    engine: &Engine,
    config: Option<&Config>,
    inside: impl Future<Output = Result<Option<Machine>>>,
) -> Vec<Finding> {
    let (info, here, inside) = tokio::join!(engine.info(), Machine::here(), inside);
    let info = match info {
        Ok(info) => info,
        Err(error) => return vec![no_engine(&error)],
    };
    let mut findings = vec![match &inside {
        Ok(_) => Finding::ok(describe(engine, info)).named("engine"),
        Err(error) => Finding::from_error(error).so("no node can start").named("engine"),
    }];
    let machine = on_engines_side(info, here).with(inside.ok().flatten().unwrap_or_default());
    let case = Case { engine: info, machine: &machine, config };
    findings.extend(CHECKS.iter().map(|check| check.run(&case)));
    findings
}

fn no_engine(error: &Error) -> Finding {
    Finding::from_error(error).so("no cluster can be made or reached").named("engine")
}

fn describe(engine: &Engine, info: &EngineInfo) -> String {
    let rights = if info.rootless { "rootless" } else { "rootful" };
    let place = match info.location {
        Location::Local => "on this machine",
        Location::VirtualMachine => "in a virtual machine",
        Location::Cluster => "on other machines",
        _ => "on another machine",
    };
    format!("{} {} answers, {rights}, {place}", engine.name(), info.version)
}

/// This machine's facts count only if the engine is on it.
pub(crate) fn on_engines_side(engine: &EngineInfo, here: Machine) -> Machine {
    if engine.location == Location::Local { here } else { Machine::default() }
}

/// When `create cluster` runs a check by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Before anything is pulled or made.
    BeforeAnything,
    /// When a node has booted, and shows what could not be seen from here.
    InFirstNode,
}

/// Runs the checks of a stage, reports their warnings, and fails with all that is fatal.
pub(crate) fn preflight(
    stage: Stage,
    engine: &EngineInfo,
    machine: &Machine,
    config: &Config,
    reporter: &Reporter,
) -> Result<()> {
    let case = Case { engine, machine, config: Some(config) };
    let mut faults = Vec::new();
    for check in CHECKS.iter().filter(|check| check.stage(engine.location) == Some(stage)) {
        let finding = check.run(&case);
        let (message, remedy) = (finding.message(), finding.remedy.unwrap_or_default());
        match finding.status {
            Status::Warning => reporter.warn(message, remedy),
            Status::Fatal => faults.push((message, remedy)),
            Status::Ok | Status::Unknown => {}
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    let (messages, remedies): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
    Err(Error::of(ErrorKind::Unsupported, messages.join("; "))
        .with_hint(remedies.join("; ") + "; --skip-checks tries all the same"))
}
