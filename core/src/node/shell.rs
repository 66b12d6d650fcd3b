//! What is asked of a node that has been made, by whichever release or by kind.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{LONGEST_BRING_UP, script};
use crate::engine::Engine;
use crate::model::files::{archive, unpack};
use crate::model::paths::{
    ADMIN_CONF, API_MANIFEST, BOOT_FACTS, CNI_CONFIG, CONNECTIONS, DATA_LOST, DELIVERED, ETC_HOSTS,
    ETCD_MANIFEST, HOSTS, KEEP_SCRIPT, KUBEADM_CONF, KUBELET_CONF, KUBELET_FLAGS, LEAVING,
    NETWORK_SCRIPT, RECORD, ROUTES, STOPPING, SUBNETS, SUPER_ADMIN_CONF, VERSION,
};
use crate::model::{Files, NodeFile, NodeStatus};
use crate::plan::boot::keeper_files;
use crate::plan::peers::NetworkUpdate;
use crate::{Error, ErrorKind, Result};

const STATUS: &str = include_str!("scripts/status");
const REVIVE: &str = include_str!("scripts/revive");
/// The files that every status has, where they exist.
const STATUS_FILES: [&str; 21] = [
    ADMIN_CONF,
    API_MANIFEST,
    BOOT_FACTS,
    CNI_CONFIG,
    CONNECTIONS,
    DATA_LOST,
    DELIVERED,
    ETCD_MANIFEST,
    ETC_HOSTS,
    HOSTS,
    KEEP_SCRIPT,
    KUBEADM_CONF,
    KUBELET_CONF,
    KUBELET_FLAGS,
    LEAVING,
    RECORD,
    ROUTES,
    STOPPING,
    SUBNETS,
    SUPER_ADMIN_CONF,
    VERSION,
];
/// The engine mounts `/etc/hosts`, so it cannot be replaced, only written. The boot script writes it too.
const UPDATE_NETWORK: &str = r#"until [ -e "$1" ]; do sleep 0.1; done; printf %s "$3" >/etc/hosts && tar -C / -x && exec "$2""#;
const POD_RESTART_LIMIT: Duration = Duration::from_secs(240);

/// A node whose container runs.
#[derive(Clone, Copy)]
pub(crate) struct NodeShell<'a> {
    engine: &'a Engine,
    name: &'a str,
}

impl<'a> NodeShell<'a> {
    pub(crate) fn new(engine: &'a Engine, name: &'a str) -> Self {
        Self { engine, name }
    }

    pub(crate) fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) async fn status(&self) -> Result<NodeStatus> {
        self.ask_status(&STATUS_FILES).await
    }

    /// A status for [`health`](super::health), with the ends of the logs and few files.
    pub(crate) async fn status_with_logs(&self) -> Result<NodeStatus> {
        self.ask_status(&["--logs", DATA_LOST, KUBELET_FLAGS, super::health::UNPACK_LOG]).await
    }

    async fn ask_status(&self, arguments: &[&str]) -> Result<NodeStatus> {
        let words = [&["/bin/bash", "-c", STATUS, "status"], arguments].concat();
        let output = self.engine.command(self.name, words).label("status").run().await?;
        NodeStatus::parse(&output)
            .ok_or_else(|| Error::new(format!("the status of {} is cut short", self.name)))
    }

    /// Those of `paths` that exist.
    pub(crate) async fn read(&self, paths: &[impl AsRef<str>]) -> Result<Files> {
        let tar = ["tar", "-C", "/", "--ignore-failed-read", "--hard-dereference", "-ch", "--"];
        let paths = paths.iter().map(|path| path.as_ref().trim_start_matches('/'));
        unpack(&self.engine.command(self.name, tar.into_iter().chain(paths)).run().await?)
    }

    pub(crate) async fn write(&self, files: &[NodeFile]) -> Result<()> {
        let tar = self.engine.command(self.name, ["tar", "-C", "/", "-x"]);
        tar.input(archive(files)?).run().await.map(drop)
    }

    pub(crate) async fn run(&self, words: &[&str]) -> Result<()> {
        self.engine.command(self.name, words.iter().copied()).run().await.map(drop)
    }

    /// Runs a command whose status tells nothing that matters, such as that it found nothing to do.
    pub(crate) async fn try_to(&self, words: &[&str]) -> Result<()> {
        self.succeeds(words).await.map(drop)
    }

    async fn succeeds(&self, words: &[&str]) -> Result<bool> {
        Ok(self.engine.command(self.name, words.iter().copied()).finish().await?.code == 0)
    }

    pub(crate) async fn restart_kubelet(&self) -> Result<()> {
        self.run(&["systemctl", "restart", "kubelet"]).await
    }

    /// Runs lines of commands of `ip`.
    pub(crate) async fn ip(&self, batch: &str) -> Result<()> {
        self.engine.command(self.name, ["ip", "-batch", "-"]).input(batch).run().await.map(drop)
    }

    pub(crate) async fn update_network(&self, update: &NetworkUpdate) -> Result<()> {
        // These are first, since it is the old files that tell of them.
        for subnet in &update.stale_routes {
            self.try_to(&["ip", "route", "delete", &subnet.to_string()]).await?;
        }
        let words = [
            "/bin/sh",
            "-c",
            UPDATE_NETWORK,
            "network",
            BOOT_FACTS,
            NETWORK_SCRIPT,
            &update.etc_hosts,
        ];
        let command = self.engine.command(self.name, words).label("network");
        script::run(command.input(archive(&update.files)?), self.name).await.map(drop)
    }

    /// Returns once the kubelet has started the pod's program anew.
    pub(crate) async fn replace_static_pod(&self, program: &str, manifest: String) -> Result<()> {
        // The kubelet would take a file that is half written for a pod.
        let [staged, target] =
            ["", "manifests/"].map(|it| format!("/etc/kubernetes/{it}{program}.yaml"));
        let before = self.status().await?;
        self.write(&[NodeFile::secret(&staged, manifest)]).await?;
        self.run(&["mv", &staged, &target]).await?;
        let restart = async {
            while self
                .status()
                .await?
                .process_id(program)
                .is_none_or(|it| Some(it) == before.process_id(program))
            {
                sleep(Duration::from_secs(1)).await;
            }
            Ok(())
        };
        timeout(POD_RESTART_LIMIT, restart).await.map_err(|_| {
            Error::of(
                ErrorKind::TimedOut,
                format!("{program} does not start again on {}", self.name),
            )
        })?
    }

    /// Starts its kubelet, and whatever else a command that was cut short has held back.
    pub(crate) async fn resume(&self, status: &NodeStatus) -> Result<()> {
        self.prepare(status).await?;
        self.revive_script(&["resume"]).await
    }

    /// As [`resume`](Self::resume), and then waits until its kubelet can reach a ready API server.
    pub(crate) async fn revive(&self, status: &NodeStatus) -> Result<()> {
        let url = status.api_url();
        let url = url.ok_or_else(|| Error::new("it was never brought up").context(self.name))?;
        self.prepare(status).await?;
        self.recover_address(status).await?;
        self.revive_script(&["revive", &url]).await
    }

    /// Readies it for its shutdown. If that would lose data, says why.
    pub(crate) async fn quiesce(&self) -> Result<Option<String>> {
        let status = self.status().await?;
        if status.unit("rekind-keep", "SubState") != Some("exited") {
            self.resume(&status).await?;
        }
        self.thaw(&status).await?;
        self.run(&["systemctl", "stop", "kubelet"]).await?;
        if status.process_id("kube-apiserver").is_some() {
            // It holds nothing, and would wait a minute for its watches to end.
            self.try_to(&["pkill", "-KILL", "-x", "kube-apiserver"]).await?;
        }
        self.run(&["systemctl", "stop", "rekind-keep"]).await?;
        if !self.succeeds(&["systemctl", "is-failed", "rekind-keep"]).await? {
            return self.run(&["touch", STOPPING]).await.map(|()| None);
        }
        let cause = super::health::why_not_kept(&self.status_with_logs().await?);
        Ok(Some(format!("what it holds in memory cannot be saved: {cause}")))
    }

    /// Takes [`quiesce`](Self::quiesce) back.
    pub(crate) async fn carry_on(&self) -> Result<()> {
        self.run(&["rm", "-f", STOPPING]).await?;
        self.run(&["systemctl", "start", "kubelet"]).await
    }

    /// A node that kind or release 0.1 made gets what carries its memory over a shutdown.
    async fn prepare(&self, status: &NodeStatus) -> Result<()> {
        self.thaw(status).await?;
        if !status.has(KEEP_SCRIPT) {
            self.write(&keeper_files()).await?;
            self.revive_script(&["await_systemd"]).await?;
            self.run(&["systemctl", "daemon-reload"]).await?;
        }
        Ok(())
    }

    /// A snapshot freezes every process, and one whose engine failed may have left them so.
    async fn thaw(&self, status: &NodeStatus) -> Result<()> {
        if status.is_frozen("containerd") {
            self.try_to(&["/bin/bash", "-c", "kill -CONT -1"]).await?;
        }
        Ok(())
    }

    /// With no fixed addresses, the engine chooses a node's at every start. Where the image's entrypoint has
    /// not rewritten the old one, the node answers at both, unless another container has taken it.
    pub(crate) async fn recover_address(&self, status: &NodeStatus) -> Result<()> {
        let is_lost = |status: &NodeStatus| status.lost_address().filter(IpAddr::is_ipv4);
        if is_lost(status).is_none() {
            return Ok(());
        }
        self.revive_script(&["await_systemd"]).await?;
        let Some(old) = is_lost(&self.status().await?).map(|it| it.to_string()) else {
            return Ok(());
        };
        // A knock at any port makes its holder answer ARP.
        self.try_to(&["timeout", "0.5", "bash", "-c", r#": <>"/dev/tcp/$0/1""#, &old]).await?;
        let neighbour =
            self.engine.command(self.name, ["ip", "neighbour", "show", &old]).run().await?;
        if String::from_utf8_lossy(&neighbour).contains("lladdr") {
            let message = format!("its address was {old}, which another container now has");
            return Err(Error::of(ErrorKind::Damaged, message).context(self.name).with_hint(
                "stop that container and this cluster, start the cluster, and then start that container",
            ));
        }
        self.run(&["ip", "address", "add", &format!("{old}/32"), "dev", "eth0"]).await
    }

    async fn revive_script(&self, arguments: &[&str]) -> Result<()> {
        let words = [&["/bin/bash", "-c", REVIVE, "revive"], arguments].concat();
        let command = self.engine.command(self.name, words).label("revive").limit(LONGEST_BRING_UP);
        script::run(command, self.name).await.map(drop)
    }
}
