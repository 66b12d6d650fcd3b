//! From containers that have booted to a cluster that is schedulable.

use futures_util::FutureExt;
use futures_util::future::{TryFutureExt, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tracing::{Instrument, info_span};

use super::addons;
use super::components::{INITIALIZING, JOINING, start_node, start_others};
use crate::cluster::{Cluster, access};
use crate::engine::Engine;
use crate::host::kubeconfig::Entry;
use crate::kubernetes::objects::UNINITIALIZED;
use crate::kubernetes::{ApiClient, Readiness, Server, nodes, readiness};
use crate::model::paths::{ADMIN_CONF, SUPER_ADMIN_CONF};
use crate::model::{Config, Files, Role};
use crate::node::{BringUp, NodeShell};
use crate::ops::host_names;
use crate::ops::provision::boot::Booted;
use crate::ops::provision::containerd;
use crate::ops::provision::prerequisites::Prerequisites;
use crate::ops::provision::watch::unless_failing;
use crate::plan::{Facts, NodePlan, Plan, kubeadm};
use crate::util::error::Context;
use crate::util::json::Json;
use crate::{Error, Result, Step};

/// `meanwhile` begins while the first kubelet starts, which leaves the processors idle.
pub(super) async fn start(
    engine: &Engine,
    config: &Config,
    prerequisites: &Prerequisites,
    booted: &Booted,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<(Entry, Readiness)> {
    let reporter = engine.reporter();
    let plan = plan(engine, config, prerequisites, booted).await?;
    let shells: Vec<_> = plan.nodes().map(|node| NodeShell::new(engine, &node.container)).collect();
    let doing = |node: &str| if node == plan.first.container { INITIALIZING } else { JOINING };

    let first_node = start_node(engine, config, &plan.first, Vec::new());
    let first_node = first_node.map(|started| started.context(INITIALIZING)).shared();
    // The credentials come from the first node while it starts, and never if it fails.
    let made = tokio::select! {
        biased;
        Err(error) = first_node.clone() => return Err(error),
        made = unless_failing(&shells[..1], doing, None, credentials(engine, config, &plan)) => made?,
    };

    let admin_conf = made.required_text(ADMIN_CONF)?;
    let (node, address) = (plan.first.container.clone(), plan.first.api.clone());
    let server = Server { engine: engine.clone(), node, address, is_new: true };
    let api = ApiClient::new(server, made.text(SUPER_ADMIN_CONF).as_ref().unwrap_or(&admin_conf))?;
    let published = async {
        let cluster = Cluster::named(engine, config.name()).await?;
        let endpoint = cluster.endpoint().ok_or_else(|| Error::new("no node has the API"))?;
        access::published_api(engine, endpoint).await
    };
    let assembled = assemble(engine, config, &plan, &api, &made, booted, first_node);
    let assembled =
        booted.patiently(unless_failing(&shells, doing, Some(&api), Box::pin(assembled)));
    let (published, found_data, ()) = tokio::try_join!(published, assembled, meanwhile)?;

    let boots = plan.nodes().map(NodePlan::boot).collect();
    let mut readiness = Readiness::new(api, reporter, Some(config), boots).after_grace();
    if found_data {
        reporter.warn(
                "etcd's directory, which is mounted from the host, has an earlier cluster's data: its objects are back",
                "for a fresh cluster, delete this one and empty that directory",
            );
        // The others may need images that were loaded into the earlier nodes.
        let is_add_on = |pod: &Pod| pod.labels().contains_key("k8s-app");
        readiness = readiness.after_restart(is_add_on).await?;
    }
    let server = access::announce_api(engine, published).await?;
    Ok((Entry::from_admin_conf(config.name(), &admin_conf, Some(&server))?, readiness))
}

/// Configures the load balancer, and waits for the keys that the first control plane makes.
async fn credentials(engine: &Engine, config: &Config, plan: &Plan) -> Result<Files> {
    if let Some(name) = config.load_balancer_name() {
        let balancer = NodeShell::new(engine, &name);
        let configure =
            balancer.write(&plan.load_balancer_files).instrument(info_span!("load balancer"));
        engine.reporter().step(Step::ConfigureLoadBalancer, configure).await?;
    }
    let first = BringUp::new(engine, &plan.first.container);
    let workers: Vec<_> = plan.others_with(Role::Worker).map(|node| node.name.clone()).collect();
    let made =
        first.credentials(&plan.pki_directory, &workers).instrument(info_span!("credentials"));
    engine.reporter().step(Step::WriteConfiguration, made).await
}

async fn plan(
    engine: &Engine,
    config: &Config,
    prerequisites: &Prerequisites,
    booted: &Booted,
) -> Result<Plan> {
    let surveys = &booted.surveys;
    let versions: Vec<_> = surveys.iter().map(|survey| survey.version.clone()).collect();
    let rootless = surveys.iter().any(|survey| survey.user_namespace);
    kubeadm::review(config, &versions, rootless, engine.reporter())?;
    let facts = Facts {
        provider: engine.name(),
        surveys,
        load_balancer_addresses: &booted.load_balancer_addresses,
        fixed_addresses: prerequisites.network.fixed_addresses,
        token: &nodes::new_bootstrap_token()?,
    };
    let mut plan = Plan::new(config, &facts)?;
    let taints = || plan.nodes().flat_map(|node| node.object["spec"]["taints"].items());
    if taints().any(|it| it["key"] == UNINITIALIZED) && !config.has_cloud_provider() {
        engine.reporter().warn(
                "a patch sets cloud-provider: external, so CoreDNS and other pods stay Pending until a cloud provider has initialized the nodes",
                "run `rekind run cloud-provider` or one of your own, or make the cluster with --cloud-provider",
            );
    }
    let nodes = config.nodes.iter().zip(surveys);
    let runtimes = nodes.map(|(node, survey)| {
        containerd::files(engine, config, node, survey, &prerequisites.network_name)
    });
    for (node, (files, settings)) in config.nodes.iter().zip(try_join_all(runtimes).await?) {
        if let Some(planned) = plan.nodes_mut().find(|it| it.container == node.name) {
            planned.files.extend(files);
            planned.settings.extend(settings);
        }
    }
    Ok(plan)
}

/// Runs all that is left at once, and reports it as kind's steps, in kind's order.
/// Says whether etcd had an earlier cluster's data.
async fn assemble(
    engine: &Engine,
    config: &Config,
    plan: &Plan,
    api: &ApiClient,
    made: &Files,
    booted: &Booted,
    first_node: impl Future<Output = Result<()>>,
) -> Result<bool> {
    let has_network = config.networking.default_cni;
    let ca = made.required_text(&format!("{}/ca.crt", plan.pki_directory))?;
    let found_data = addons::seed(api, config, plan, &ca).shared();
    let seeded = found_data.clone().map_ok(drop).shared();
    let install = |objects| seeded.clone().and_then(move |()| addons::install(api, objects));
    let registered = |node: &NodePlan| {
        let (seeded, boot) = (seeded.clone(), node.boot());
        async move {
            seeded.await?;
            readiness::await_report(api, &boot, |_| true).await?;
            if has_network {
                readiness::await_ready(api, &boot, booted.grace()).await
            } else {
                Ok(())
            }
        }
    };
    let join = |role| async move {
        let all_registered = try_join_all(plan.others_with(role).map(registered));
        tokio::try_join!(start_others(engine, config, plan, role, made), all_registered).map(drop)
    };
    let control_plane = async {
        let first = BringUp::new(engine, &plan.first.container);
        let host = host_names::address(engine, &plan.first.container).shared();
        let addons =
            seeded.clone().and_then(|()| addons::finish_init(api, &first, plan, host.clone()));
        tokio::try_join!(first_node, host.clone(), addons, registered(&plan.first)).map(drop)
    };

    let has = |role| plan.others_with(role).next().is_some();
    let steps = [
        (true, Step::StartControlPlane, control_plane.boxed_local()),
        (has_network, Step::InstallCni, install(&plan.cni_objects).boxed_local()),
        (true, Step::InstallStorage, install(&plan.storage_objects).boxed_local()),
        (has(Role::ControlPlane), Step::JoinControlPlanes, join(Role::ControlPlane).boxed_local()),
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
            engine.reporter().step(step, work).await?;
        }
        Ok(())
    };
    tokio::try_join!(show, work)?;
    found_data.await
}
