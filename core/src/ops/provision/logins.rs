//! The user's logins to private registries, which the kubelets get in a file.
//!
//! Which were asked for is the user's [`Consent`]. A record would be in snapshots, and one that is
//! imported could then ask for any.

use serde_json::{Map, json};

use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::host::{Consent, Note};
use crate::model::paths::{REGISTRY_LOGINS, REGISTRY_LOGINS_MARK, clean, covers};
use crate::model::{Config, NodeFile};
use crate::node::NodeShell;
use crate::{Error, ErrorKind, Result};

/// The kubelet reads only the first file that it finds, and looks here before it looks for ours.
const KUBELETS_OWN: &str = "/var/lib/kubelet/config.json";

/// The files that hold them, if there are any.
#[derive(Default)]
pub(crate) struct Logins(Vec<NodeFile>);

impl Logins {
    /// Those that the config's nodes are to have.
    pub(crate) async fn of(engine: &Engine, config: &Config) -> Result<Self> {
        let registries = &config.settings.registry_logins;
        if registries.is_empty() {
            return Ok(Self::default());
        }
        let mut mounts = config.nodes.iter().flat_map(|node| &node.mounts);
        if let Some(mount) = mounts
            .find(|it| covers(&it.target, REGISTRY_LOGINS) || clean(&it.target) == KUBELETS_OWN)
        {
            let message =
                format!("the mount at {} is in the way of the registry logins", mount.target);
            return Err(Error::of(ErrorKind::InvalidInput, message)
                .with_hint("remove it, or put those logins in it and leave out --registry-login"));
        }
        Self::fetch(engine, registries).await
    }

    async fn fetch(engine: &Engine, registries: &[String]) -> Result<Self> {
        let mut auths = Map::new();
        for registry in registries {
            let login = engine.login(registry).await?;
            if !login.identity_token.is_empty() {
                let message = format!(
                    "your login for {registry} is an identity token, which a kubelet cannot use"
                );
                return Err(Error::of(ErrorKind::Unsupported, message).with_hint(format!(
                    "log in to {registry} with a password or an access token"
                )));
            }
            auths.insert(
                registry.clone(),
                json!({ "username": login.username, "password": login.password }),
            );
        }
        let file = NodeFile::secret(REGISTRY_LOGINS, json!({ "auths": auths }).to_string());
        Ok(Self(vec![NodeFile::plain(REGISTRY_LOGINS_MARK, ""), file]))
    }

    /// Gives a node that runs these in place of those that it has.
    pub(crate) async fn replace(&self, engine: &Engine, node: &str) -> Result<()> {
        let shell = NodeShell::new(engine, node);
        shell.run(&["rm", "-f", "--", REGISTRY_LOGINS, REGISTRY_LOGINS_MARK]).await?;
        self.give(engine, node).await?;
        shell.restart_kubelet().await
    }

    /// A kubelet that has looked already looks again after five minutes.
    pub(crate) async fn give(&self, engine: &Engine, node: &str) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { NodeShell::new(engine, node).write(&self.0).await }
    }
}

/// Gives nodes the logins as they are now, since many expire. They are of use without.
pub(crate) async fn renew(cluster: &Cluster, nodes: impl Iterator<Item = &str>) {
    let (engine, registries) = (cluster.engine(), Consent::of(cluster.name()).registry_logins);
    if registries.is_empty() {
        return;
    }
    let renew = async {
        let logins = Logins::fetch(engine, &registries).await?;
        for node in nodes {
            logins.give(engine, node).await?;
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = renew.await {
        cluster.reporter().fault(&error.context("the nodes keep their earlier logins"));
    }
}
