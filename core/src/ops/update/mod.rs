//! `update cluster`. It checks what is wanted and notes it, and repairs do the rest.

mod check;

use super::daemons;
use super::provision::registries;
use super::repair::{Repairs, endpoint, revive};
use crate::cluster::compare::{Difference, Stage};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, PendingUpdate};
use crate::config::Update;
use crate::host::Note;
use crate::host::kubeconfig::Kubeconfigs;
use crate::kubernetes::Readiness;
use crate::model::Config;
use crate::plan::changes::changes;
use crate::{Result, plan};

/// How a cluster is updated.
#[non_exhaustive]
pub struct UpdateOptions {
    /// Where its entries are merged if it gets a load balancer.
    pub kubeconfigs: Kubeconfigs,
    /// Go on whatever the checks of the machine find.
    pub skip_checks: bool,
    /// Go on even if data is lost by it.
    pub force: bool,
}

impl UpdateOptions {
    /// Options that are all off.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        Self { kubeconfigs, skip_checks: false, force: false }
    }
}

/// Says what [`update_cluster`] would do, or fails as it would before it began. Nothing is pulled or changed.
pub async fn plan_update(
    cluster: &Cluster,
    update: &Update,
    options: &UpdateOptions,
) -> Result<Vec<String>> {
    let observed = observe(cluster, Depth::Api).await?;
    observed.check_running(|_| true)?;
    let (wanted, _) =
        registries::with_free_port(cluster.engine(), &wanted(&observed, update)?).await?;
    check::all(&observed, &wanted, options).await?;
    Ok(changes(&observed.current()?, &wanted).into_iter().map(|it| it.description).collect())
}

/// Changes a cluster that runs, and returns the wait for it, unless nothing was to change.
///
/// An update that was cut short is finished first. If a change fails, those before it stay.
pub async fn update_cluster(
    cluster: &Cluster,
    update: &Update,
    options: &UpdateOptions,
) -> Result<Option<Readiness>> {
    let mut repairs = Repairs::lock(cluster).await?;
    let observed = observe(cluster, Depth::Api).await?;
    let (is_resumed, had_load_balancer) =
        (observed.wanted.is_some(), observed.load_balancer.is_some());
    // A container that the earlier update was replacing or adding may be stopped.
    observed.check_running(|name| !is_resumed && observed.is_recorded(name))?;
    let outcome = async {
        let observed = repairs.repair(observed, Depth::Api, |_| true).await?;
        Box::pin(change(&mut repairs, observed, update, options)).await
    };
    let outcome = Box::pin(outcome).await;

    // Some changes may have been made even so.
    let now = observe(cluster, Depth::Api).await?;
    let started = daemons::start_all(&now.cluster, now.recorded.as_ref().ok()).await;
    if now.load_balancer.is_some() && !had_load_balancer {
        endpoint::lead_user_to_load_balancer(&now.cluster, &options.kubeconfigs).await?;
    }
    let has_changed = outcome.and_then(|it| started.map(|()| it))? || is_resumed;
    if has_changed { revive::readiness(&now).await.map(Some) } else { Ok(None) }
}

/// Says whether there was anything to change.
async fn change(
    repairs: &mut Repairs,
    observed: Observed,
    update: &Update,
    options: &UpdateOptions,
) -> Result<bool> {
    let cluster = &observed.cluster;
    let (mut wanted, _port) =
        registries::with_free_port(cluster.engine(), &wanted(&observed, update)?).await?;
    check::all(&observed, &wanted, options).await?;
    let mut checked = check::releases(&observed, &mut wanted).await;
    let is_any = !changes(&observed.current()?, &wanted).is_empty();
    if checked.is_ok() && is_any {
        checked = PendingUpdate::new(&wanted, options.force).save(cluster.name());
    }
    repairs.expected = true;
    // What was looked into for an upgrade that is refused must go too.
    let covers = |it: &Difference| checked.is_ok() || it.stage == Stage::Update;
    repairs.observe_and_repair(Depth::Api, covers).await?;
    checked.map(|()| is_any)
}

fn wanted(observed: &Observed, update: &Update) -> Result<Config> {
    let current = observed.current()?;
    let wanted = update.wanted(&current, |name| Ok(observed.cluster.node(name)?.name().into()))?;
    for node in wanted.nodes.iter().filter(|it| current.node(&it.name).is_none()) {
        plan::check_new_name(&current, node)?;
    }
    Ok(wanted)
}
