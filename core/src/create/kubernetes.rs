//! From containers that have booted to a cluster that takes pods.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{TryFutureExt, try_join_all};
use serde_json::Value;
use tracing::{Instrument, info_span};

use super::containers::Launched;
use super::{Creation, addons, bootstrap_token};
use crate::api::node::UNINITIALIZED;
use crate::api::{Api, Server};
use crate::config::Role;
use crate::doctor::delegation_remedy;
use crate::error::Context;
use crate::json::Json;
use crate::kubeconfig::Entry;
use crate::node::{Files, LONGEST_BRING_UP, Running};
use crate::plan::{Facts, NodePlan, Plan};
use crate::{Error, Readiness, Result, Step, cluster, kubeadm, readiness};

impl Creation<'_> {
    pub(super) async fn start_kubernetes(&self, launched: &Launched) -> Result<(Entry, Readiness)> {
        let reporter = self.engine.reporter();
        let plan = self.plan(launched).await?;
        let first = self.inside(&plan.first);
        let workers: Vec<_> =
            plan.others_with(Role::Worker).map(|node| node.name.clone()).collect();

        let load_balancer = async {
            if let Some(name) = self.config.load_balancer_name() {
                reporter
                    .step(Step::ConfigureLoadBalancer, self.configure_load_balancer(&name, &plan))
                    .await?;
            }
            reporter
                .step(Step::WriteConfiguration, async {
                    first
                        .credentials(&plan.pki_directory, &workers)
                        .instrument(info_span!("credentials"))
                        .await
                })
                .await
        };
        let first_node = self
            .start_node(&plan.first, Vec::new())
            .map(|started| started.context("failed to init node with kubeadm"))
            .shared();
        // The credentials come from the first node while it starts, and never if it fails.
        let made = tokio::select! {
            biased;
            Err(error) = first_node.clone() => return Err(error),
            made = load_balancer => made?,
        };

        let admin_conf = made.required_text(cluster::ADMIN_CONF)?;
        let identity = made.text(cluster::SUPER_ADMIN_CONF);
        let server = Server {
            engine: self.engine.clone(),
            node: plan.first.container.clone(),
            address: plan.first.api.clone(),
            is_new: true,
        };
        let api = Api::new(server, identity.as_ref().unwrap_or(&admin_conf))?;
        let published = async {
            let cluster = self.cluster().await?;
            let endpoint = cluster.endpoint().ok_or_else(|| Error::new("no node has the API"))?;
            cluster::published_api(self.engine, endpoint).await
        };
        let assembled = self.assemble(&plan, &api, &made, launched, first_node);
        let (published, found_data) =
            tokio::try_join!(published, patiently(launched.took, assembled))?;

        let boots = plan.nodes().map(NodePlan::boot).collect();
        let mut readiness = Readiness::new(api, reporter, Some(self.config), boots).after_grace();
        if found_data {
            reporter.warn(
                "etcd's directory, which is mounted from the host, has an earlier cluster's data: its objects are back",
                "for a fresh cluster, delete this one and empty that directory",
            );
            // The others may need images that were loaded into the earlier nodes.
            let is_add_on = |pod: &Value| pod["metadata"]["labels"]["k8s-app"].is_string();
            readiness = readiness.after_restart(is_add_on).await?;
        }
        let server = cluster::announce_api(self.engine, published).await?;
        Ok((Entry::from_admin_conf(self.config.name(), &admin_conf, Some(&server))?, readiness))
    }

    async fn plan(&self, launched: &Launched) -> Result<Plan> {
        let surveys = &launched.surveys;
        self.report_surveys(launched);
        let versions: Vec<_> = surveys.iter().map(|survey| survey.version.clone()).collect();
        let rootless = surveys.iter().any(|survey| survey.user_namespace);
        kubeadm::review(self.config, &versions, rootless, self.engine.reporter())?;
        let facts = Facts {
            provider: self.engine.name(),
            surveys,
            load_balancer_addresses: &launched.load_balancer_addresses,
            fixed_addresses: launched.fixed_addresses,
            token: &bootstrap_token()?,
        };
        let mut plan = Plan::new(self.config, &facts)?;
        let taints = || plan.nodes().flat_map(|node| node.object["spec"]["taints"].items());
        if taints().any(|it| it["key"] == UNINITIALIZED) && !self.config.has_cloud_provider() {
            self.engine.reporter().warn(
                "a patch sets cloud-provider: external, so CoreDNS and other pods stay Pending until a cloud provider has initialized the nodes",
                "run `rekind run cloud-provider` or one of your own, or make the cluster with --cloud-provider",
            );
        }
        let nodes = self.config.nodes.iter().zip(surveys);
        let runtimes = nodes.map(|(node, survey)| self.runtime(node, survey, &launched.network));
        for (node, (files, settings)) in self.config.nodes.iter().zip(try_join_all(runtimes).await?)
        {
            if let Some(planned) = plan.nodes_mut().find(|it| it.container == node.name) {
                planned.files.extend(files);
                planned.settings.extend(settings);
            }
        }
        Ok(plan)
    }

    /// All nodes share a kernel, so what is true of the first's is said once.
    pub(super) fn report_surveys(&self, launched: &Launched) {
        let (surveys, reporter) = (&launched.surveys, self.engine.reporter());
        for (name, reason) in surveys.iter().flat_map(|survey| &survey.quirks) {
            reporter.quirk(name, reason);
        }
        let patched =
            self.config.nodes.iter().zip(surveys).find(|(_, it)| it.has_patched_entrypoint);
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
                    "pods' CPU, memory and process limits are not enforced: the nodes' cgroups lack {}",
                    survey.missing_controllers.join(", ")
                ),
                format!("{}; then delete this cluster and make it anew", delegation_remedy(&launched.host)),
            );
        }
    }

    /// Runs all that is left at once, and reports it as kind's steps, in kind's order.
    /// Says whether etcd had an earlier cluster's data.
    async fn assemble(
        &self,
        plan: &Plan,
        api: &Api,
        made: &Files,
        launched: &Launched,
        first_node: impl Future<Output = Result<()>>,
    ) -> Result<bool> {
        let has_network = self.config.networking.default_cni;
        let authority = made.required_text(&format!("{}/ca.crt", plan.pki_directory))?;
        let found_data = addons::seed(api, self.config, plan, &authority).shared();
        let seeded = found_data.clone().map_ok(drop).shared();
        let install = |objects| seeded.clone().and_then(move |()| addons::install(api, objects));
        let grace = has_network.then(|| launched.grace());
        let registered = |node: &NodePlan| {
            let (seeded, boot, container) = (seeded.clone(), node.boot(), node.container.clone());
            async move {
                seeded.await?;
                let (inside, reported) = (
                    Running::new(self.engine, &container),
                    readiness::registered(api, &boot, grace),
                );
                readiness::unless_refused(api, &inside, reported).await
            }
        };
        let join = |role| async move {
            let all_registered = try_join_all(plan.others_with(role).map(registered));
            tokio::try_join!(self.start_others(plan, role, made), all_registered).map(drop)
        };
        let control_plane = async {
            let first = self.inside(&plan.first);
            let addons = seeded.clone().and_then(|()| addons::finish_init(api, &first, plan));
            tokio::try_join!(first_node, addons, registered(&plan.first)).map(drop)
        };

        let has = |role| plan.others_with(role).next().is_some();
        let steps = [
            (true, Step::StartControlPlane, control_plane.boxed_local()),
            (has_network, Step::InstallCni, install(&plan.cni_objects).boxed_local()),
            (true, Step::InstallStorage, install(&plan.storage_objects).boxed_local()),
            (
                has(Role::ControlPlane),
                Step::JoinControlPlanes,
                join(Role::ControlPlane).boxed_local(),
            ),
            (has(Role::Worker), Step::JoinWorkers, join(Role::Worker).boxed_local()),
        ];
        let steps: Vec<_> = steps
            .into_iter()
            .filter(|(wanted, ..)| *wanted)
            .map(|(_, step, work)| (step, work.shared()))
            .collect();
        let work = try_join_all(steps.iter().map(|(_, work)| work.clone()));
        let show = async {
            for (step, work) in steps.clone() {
                self.engine.reporter().step(step, work).await?;
            }
            Ok(())
        };
        tokio::try_join!(show, work)?;
        found_data.await
    }
}

/// Gives `work` five minutes, or more on a machine whose nodes were slow to boot.
pub(super) async fn patiently<T>(
    boot: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let limit = (boot * 60).clamp(Duration::from_secs(300), LONGEST_BRING_UP);
    let late = |_| Error::new(format!("the cluster did not come up in {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}
