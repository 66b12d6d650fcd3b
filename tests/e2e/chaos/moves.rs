//! The moves, and what a user would do after each.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, NODE_IMAGE, Output};

use super::health;
use crate::checks::{RESTORE, UNUSED_VOLUMES, nothing_is_left};

const START: &str = "rekind start cluster";
/// More would only make each move slower.
const MOST_NODES: usize = 3;

pub(super) struct Game {
    cluster: Cluster,
    random: u64,
    port: u16,
    /// The node that the port forwards to, while it is published.
    published: Option<String>,
    /// The last value that was written to the API.
    ledger: u64,
    /// The engine's volumes before there was a cluster.
    volumes: String,
    log: Vec<String>,
    /// How many commands were still running when their signal came.
    pub cut_short: usize,
}

impl Game {
    pub(super) fn new(cluster: Cluster, seed: u64, port: u16) -> Self {
        let volumes = cluster
            .shell()
            .run(format!("rekind delete snapshot $KIND_CLUSTER_NAME; {UNUSED_VOLUMES}"));
        let mut game = Self {
            cluster,
            random: seed,
            port,
            published: None,
            ledger: 0,
            volumes,
            log: Vec::new(),
            cut_short: 0,
        };
        game.create();
        game.check();
        game
    }

    /// Makes one move, and returns its name.
    pub(super) fn play(&mut self) -> &'static str {
        let nodes = self.lines("rekind get nodes | grep -v load-balancer");
        let name = match self.below(54) {
            0..3 => self.stop(),
            3..5 => self.start(&nodes),
            5..15 => self.change_nodes(&nodes),
            15..21 => self.change_port(&nodes),
            21..23 => self.finish_by_repeating(
                "load image",
                &format!("rekind load image {BUSYBOX_IMAGE}"),
                1.0,
                "",
            ),
            23..25 => self.snapshot(),
            25 => self.replace_cluster(),
            26..30 => self.use_engine("kill", &nodes),
            30..33 => self.use_engine("rm -fv", &nodes),
            33..37 => self.use_engine("pause", &nodes),
            40..46 => self.update(),
            46..49 => self.stop_node(&nodes),
            49..52 => self.disconnect_node(&nodes),
            52..54 => self.connect_clusters(),
            _ => self.use_engine("network disconnect kind", &nodes),
        };
        self.check();
        name
    }

    pub(super) fn take_log(&mut self) -> String {
        std::mem::take(&mut self.log).join("; ")
    }

    pub(super) fn end(mut self) {
        self.delete();
    }

    fn stop(&mut self) -> &'static str {
        self.interrupt("rekind stop cluster", 3.0);
        if self.below(3) == 0 {
            self.run("rekind stop cluster").success();
        }
        self.run(START).success();
        "stop cluster"
    }

    fn start(&mut self, nodes: &[String]) -> &'static str {
        let node = self.pick(nodes);
        self.run(&format!("$ENGINE stop -t 1 {node}")).success();
        self.finish_by_repeating("start cluster", START, 6.0, "")
    }

    fn change_nodes(&mut self, nodes: &[String]) -> &'static str {
        let is_control_plane = |node: &&String| node.contains("control-plane");
        let has_spare = nodes.iter().filter(is_control_plane).count() > 1;
        let spare =
            Vec::from_iter(nodes.iter().filter(|it| has_spare || !is_control_plane(it)).cloned());
        let is_deletion = self.below(MOST_NODES as u64 - 1) < spare.len() as u64
            && (nodes.len() >= MOST_NODES || self.below(3) > 0);
        let (name, command, seconds) = if is_deletion {
            ("delete node", format!("rekind delete node {}", self.pick(&spare)), 4.0)
        } else if self.below(4) == 0 {
            (
                "create node --role control-plane",
                "rekind create node --role control-plane".into(),
                25.0,
            )
        } else {
            ("create node", "rekind create node".into(), 8.0)
        };
        if self.below(2) == 0 {
            self.finish_by_repeating(name, &command, seconds, "has no node");
        } else if !self.interrupt(&command, seconds) {
            self.run(START).success();
        }
        let now = self.lines("rekind get nodes");
        assert!(
            nodes.iter().all(|node| now.contains(node) || command.ends_with(&**node)),
            "{now:?}"
        );
        self.published.take_if(|node| !now.contains(node));
        name
    }

    fn change_port(&mut self, nodes: &[String]) -> &'static str {
        let port = self.port;
        if self.published.take().is_some() && self.below(2) == 0 {
            return self.finish_by_repeating(
                "delete port",
                &format!("rekind delete port {port}"),
                1.0,
                "no added port",
            );
        }
        self.cluster.shell().output(format!("rekind delete port {port}"));
        let node = self.pick(nodes);
        let command = format!("rekind create port {port}:30080 --node {node}");
        self.published = Some(node);
        self.finish_by_repeating("create port", &command, 1.5, "")
    }

    fn update(&mut self) -> &'static str {
        let (on, off, seconds) = match self.below(3) {
            0 => (
                format!("--mount {}:/mounted", self.cluster.scratch().path()),
                "--without mount",
                15.0,
            ),
            1 => (
                format!("--registry={} --engine-images", self.port + 10),
                "--without registry --without engine-images",
                4.0,
            ),
            _ => ("--workers 1".into(), "--workers 0", 10.0),
        };
        let is_off = self.lines(&format!("rekind update cluster {off} --dry-run")).is_empty();
        let command = format!("rekind update cluster {}", if is_off { &on } else { off });
        if self.below(2) == 0 {
            self.finish_by_repeating("", &command, seconds, "");
        } else if !self.interrupt(&command, seconds) {
            self.run(START).success();
        }
        let now = self.lines("rekind get nodes");
        self.published.take_if(|node| !now.contains(node));
        "update cluster"
    }

    fn stop_node(&mut self, nodes: &[String]) -> &'static str {
        let (node, kill) = (self.pick(nodes), self.below(2) == 0);
        self.finish_by_repeating("", &format!("rekind stop node {node} --kill={kill}"), 2.0, "");
        self.finish_by_repeating(
            "stop and start node",
            &format!("rekind start node {node} --wait 3m"),
            5.0,
            "",
        )
    }

    fn disconnect_node(&mut self, nodes: &[String]) -> &'static str {
        let node = self.pick(nodes);
        if nodes.len() > 1 {
            self.interrupt(&format!("rekind disconnect node {node}"), 0.6);
        }
        let heal =
            if self.below(3) == 0 { START.into() } else { format!("rekind connect node {node}") };
        self.finish_by_repeating("disconnect and connect node", &heal, 0.6, "")
    }

    /// The other cluster goes at once, which must leave no trace in this one.
    fn connect_clusters(&mut self) -> &'static str {
        let shell = self.cluster.shell();
        let other =
            shell.cluster(&format!("{}-other", self.cluster.name())).create("--free-subnets");
        let both = format!("clusters $KIND_CLUSTER_NAME {}", other.name());
        self.finish_by_repeating("", &format!("rekind connect {both}"), 2.0, "");
        if self.below(2) == 0 {
            self.finish_by_repeating("", &format!("rekind disconnect {both}"), 2.0, "");
        }
        "connect clusters"
    }

    fn snapshot(&mut self) -> &'static str {
        self.finish_by_repeating("create snapshot", "rekind create snapshot", 4.0, "already");
        self.finish_by_repeating(
            "delete snapshot",
            "rekind delete snapshot $KIND_CLUSTER_NAME",
            0.05,
            "",
        );
        "create and delete snapshot"
    }

    fn replace_cluster(&mut self) -> &'static str {
        if self.below(2) == 0 {
            self.delete();
            self.create();
            return "delete and create cluster";
        }
        self.run("rekind create snapshot").success();
        self.delete();
        self.finish_by_repeating("restore", RESTORE, 12.0, "already exist");
        self.run("rekind delete snapshot $KIND_CLUSTER_NAME").success();
        "delete and restore cluster"
    }

    fn use_engine(&mut self, verb: &'static str, nodes: &[String]) -> &'static str {
        let helpers =
            "$ENGINE ps --filter label=dev.rekind.serves=$KIND_CLUSTER_NAME --format {{.Names}}";
        let containers = self.lines(&format!("rekind get nodes; {helpers}"));
        let container = self.pick(&containers);
        self.run(&format!("$ENGINE {verb} {container}")).success();
        let is_removed = verb.starts_with("rm");
        if is_removed && container.starts_with("rekind-port") {
            self.published = None;
            return verb;
        }
        self.run("rekind doctor --name $KIND_CLUSTER_NAME").failure();
        let started = self.run(START);
        if is_removed && nodes.iter().filter(|it| it.contains("control-plane")).eq([&container]) {
            // Nothing can bring back the only control plane.
            started.failure().says(
                if self.lines("rekind get nodes").iter().any(|it| *it != container) {
                    "rekind delete cluster"
                } else {
                    "there is no cluster"
                },
            );
            self.delete();
            self.create();
        } else {
            started.success();
            assert_eq!(self.lines("rekind get nodes | grep -v load-balancer"), nodes);
        }
        verb
    }

    fn create(&mut self) {
        let command =
            format!("rekind create cluster --image {NODE_IMAGE} --workers {}", self.below(2));
        self.finish_by_repeating("create cluster", &command, 10.0, "already exist");
        health::furnish(&self.cluster);
        (self.ledger, self.published) = (0, None);
    }

    fn delete(&mut self) {
        self.finish_by_repeating("delete cluster", "rekind delete cluster", 1.5, "");
        nothing_is_left(&self.cluster);
        let left =
            format!("{UNUSED_VOLUMES}; find ~/.local/state/rekind -name \"$KIND_CLUSTER_NAME.*\"");
        assert_eq!(self.cluster.shell().run(left), self.volumes);
    }

    /// A command that had done all but end may refuse to be repeated, with the words `if_done`.
    fn finish_by_repeating(
        &mut self,
        name: &'static str,
        command: &str,
        seconds: f64,
        if_done: &str,
    ) -> &'static str {
        if !self.interrupt(command, seconds) {
            let repeated = self.run(command);
            if if_done.is_empty() || !repeated.stderr.contains(if_done) {
                repeated.success();
            }
        }
        name
    }

    /// Signals a command at a random moment within `seconds`. Says whether it succeeded even so.
    fn interrupt(&mut self, command: &str, seconds: f64) -> bool {
        let moment = 0.01 + seconds * self.below(1000) as f64 / 1000.0;
        let signal = if self.below(3) == 0 { "INT" } else { "KILL" };
        let output = self.run(&format!(
            "timeout --foreground --preserve-status -s {signal} {moment:.2} {command}"
        ));
        if matches!(output.status, 130 | 137)
            || output.status == 1 && output.stderr.contains("interrupted")
        {
            self.cut_short += 1;
            return false;
        }
        output.success();
        true
    }

    fn run(&mut self, script: &str) -> Output {
        let output = self.cluster.shell().output(script);
        let shown = script.trim_start_matches("timeout --foreground --preserve-status -s ");
        let repairs = output.stderr.lines().filter(|line| line.starts_with("Repairing"));
        self.log.push(format!("{shown} ({})", output.status));
        self.log.extend(repairs.map(Into::into));
        output
    }

    fn check(&mut self) {
        health::check(&self.cluster, self.published.as_ref().map(|_| self.port), &mut self.ledger);
    }

    fn lines(&self, script: &str) -> Vec<String> {
        self.cluster.shell().run(script).lines().map(Into::into).collect()
    }

    fn pick(&mut self, names: &[String]) -> String {
        names[self.below(names.len() as u64) as usize].clone()
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % bound
    }
}

impl Drop for Game {
    #[allow(clippy::print_stdout, reason = "these are the commands of the move that has failed")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}: {}", self.cluster.name(), self.log.join("; "));
        }
    }
}
