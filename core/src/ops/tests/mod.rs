//! The operations on the fake engine.

mod every_call;
mod layer_store;
mod messages;
mod repairs;

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;

use crate::cluster::Cluster;
use crate::config::{self, Overrides};
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::fake::{self, Fake, Fault, Run, World};
use crate::host::dirs::test_home as home;
use crate::host::kubeconfig::Kubeconfigs;
use crate::host::{Ephemeral, Snapshot};
use crate::model::{Config, NodeRole};
use crate::util::error::unless_interrupted;
use crate::{Error, Reporter, Result, ops};

/// An object that only the cluster's own etcd has.
const DATA: &str = "/api/v1/namespaces/default/configmaps/precious";

/// What a user types, for the cluster `c`.
#[derive(Debug, Clone, Copy)]
enum Command {
    /// With the fields of a Settings document.
    Create(&'static str),
    /// A `run cluster` whose command ends at once.
    RunCluster,
    /// What comes before any command.
    DeleteOrphans,
    DeleteCaches,
    Restore,
    Delete,
    Start,
    Stop,
    CreateNode(NodeRole),
    DeleteNode(&'static str),
    ForceDeleteNode(&'static str),
    CreatePort(&'static str),
    DeletePort,
    /// With the fields of a Settings document.
    Update(&'static str),
    KillNode(&'static str),
    StartNode(&'static str),
    DisconnectNode(&'static str),
    ConnectNode(&'static str),
    CreateSnapshot,
    Load,
    ExportLogs,
}

async fn cluster(engine: &Engine) -> Result<Cluster> {
    Cluster::find(engine, "c").await?.ok_or_else(|| Error::new("there is no cluster"))
}

fn file_with(settings: &str) -> String {
    format!(
        "{{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, name: c}}\n---\n\
         {{kind: Settings, apiVersion: rekind.dev/v1alpha1, {settings}}}"
    )
}

fn config_with(settings: &str) -> Result<Config> {
    config::parse(file_with(settings).as_bytes(), "", &Overrides::default(), &Reporter::default())
}

async fn update(cluster: &Cluster, settings: &str, kubeconfigs: Kubeconfigs) -> Result<()> {
    let path = home().join("update.yaml");
    std::fs::write(&path, file_with(settings))?;
    let update = config::Update::load(
        Some(&path),
        &Overrides::default(),
        &[],
        Vec::new(),
        &Reporter::default(),
    )?;
    let options = ops::UpdateOptions { skip_checks: true, ..ops::UpdateOptions::new(kubeconfigs) };
    Box::pin(ops::update_cluster(cluster, &update, &options)).await.map(drop)
}

impl Command {
    async fn execute(self, engine: &Engine, fake: &Fake) -> Result<()> {
        let (providers, kubeconfigs) =
            (Providers::only(engine), Kubeconfigs::locate(Some(&home().join("kubeconfig")))?);
        let options = ops::CreateOptions {
            skip_checks: true,
            ..ops::CreateOptions::new(kubeconfigs.clone())
        };
        let (overrides, port) = (Overrides::default(), "8080:30080".parse()?);
        match self {
            Self::Create(settings) => {
                let config = config_with(settings)?;
                return ops::create_cluster(&providers, &config, &options, fake.interrupted())
                    .await
                    .map(drop);
            }
            Self::RunCluster => {
                let (config, mark) = (
                    config_with("registry: true, subnet: 10.7.0.0/24")?,
                    Arc::new(Ephemeral::mark("c")?),
                );
                let options = ops::CreateOptions {
                    kubeconfigs: mark.kubeconfigs()?,
                    ephemeral: Some(mark.clone()),
                    ..options
                };
                let made = ops::create_cluster(&providers, &config, &options, fake.interrupted());
                return made.await.and(ops::delete_ephemeral(&providers, &mark).await);
            }
            Self::DeleteOrphans => return ops::delete_orphans(&providers).map(Ok).await,
            Self::DeleteCaches => return ops::delete_caches(&providers, &[]).await.map(drop),
            Self::Restore => {
                let snapshot = Snapshot::open("s")?;
                return ops::restore_cluster(
                    &providers,
                    &snapshot,
                    "c",
                    &[],
                    &options,
                    fake.interrupted(),
                )
                .await
                .map(drop);
            }
            Self::Delete => {
                return unless_interrupted(
                    fake.interrupted(),
                    ops::delete_cluster(&providers, "c", Ok(kubeconfigs)),
                )
                .await;
            }
            _ => {}
        }
        let cluster = &cluster(engine).await?;
        if let Self::CreateNode(role) = self {
            return ops::create_node(cluster, role, &overrides, &options, fake.interrupted())
                .await
                .map(drop);
        }
        let work = async {
            match self {
                Self::Start => ops::start_cluster(cluster, false).await.map(drop),
                Self::Stop => ops::stop_cluster(cluster).await,
                Self::DeleteNode(name) => ops::delete_node(cluster, name, false).await.map(drop),
                Self::ForceDeleteNode(name) => {
                    ops::delete_node(cluster, name, true).await.map(drop)
                }
                Self::CreatePort(node) => ops::create_port(cluster, &port, Some(node)).await,
                Self::DeletePort => ops::delete_port(cluster, &port).await.map(drop),
                Self::Update(settings) => update(cluster, settings, kubeconfigs).await,
                Self::KillNode(name) => {
                    ops::stop_nodes(cluster, &[name.into()], true).await.map(drop)
                }
                Self::StartNode(name) => {
                    ops::start_nodes(cluster, &[name.into()], None).await.map(drop)
                }
                Self::DisconnectNode(name) => {
                    ops::disconnect_nodes(cluster, &[name.into()], &[]).await.map(drop)
                }
                Self::ConnectNode(name) => {
                    ops::connect_nodes(cluster, &[name.into()]).await.map(drop)
                }
                Self::CreateSnapshot => ops::create_snapshot(cluster, "s", false).await.map(drop),
                Self::Load => ops::Loader::new(cluster, &[])?
                    .images(&["web:1".into()], &providers)
                    .await
                    .map(drop),
                _ => ops::export_logs(cluster, &home().join("logs"), "").await,
            }
        };
        unless_interrupted(fake.interrupted(), work).await
    }

    fn with(self, world: &mut World, fault: Option<Fault>) -> Run<Result<()>> {
        fake::run(world, fault, async |engine, fake| self.execute(engine, fake).await)
    }

    fn on(self, world: &mut World) -> Result<()> {
        self.with(world, None).outcome.unwrap()
    }
}

/// A cluster that was made with these settings, and has some data.
fn made(settings: &'static str) -> World {
    let mut world = World::default();
    Command::Create(settings).on(&mut world).unwrap();
    world.objects.insert(DATA.into(), json!({ "metadata": { "name": "precious" } }));
    world
}

/// What `doctor --name` finds wrong with the cluster itself.
fn diagnosis(world: &mut World) -> Vec<crate::doctor::Finding> {
    use crate::doctor::{Status, diagnose};
    let run =
        fake::run(world, None, async |engine, _| diagnose(&cluster(engine).await.unwrap()).await);
    let own = run.outcome.unwrap().into_iter().skip_while(|finding| finding.name != "containers");
    own.filter(|finding| matches!(finding.status, Status::Fatal | Status::Warning)).collect()
}

/// Requires a whole cluster with its data, and returns its nodes, without the cluster's name.
#[track_caller]
fn healthy(world: &World) -> String {
    assert!(world.objects.contains_key(DATA));
    Vec::from_iter(world.assert_healthy().iter().map(|name| &name[2..])).join(" ")
}
