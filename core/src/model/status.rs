//! What a running node says of itself, as `node/scripts/status` prints it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use jiff::Timestamp;

use super::KubernetesVersion;
use super::paths::{
    API_MANIFEST, BOOT_FACTS, ETCD_MANIFEST, KUBELET_CONF, KUBELET_FLAGS, STOPPING, VERSION,
};
use crate::Result;
use crate::util::json::Json;
use crate::util::yaml;

const ADVERTISED: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// The kernel cuts a program's name to this.
const COMM_LENGTH: usize = 15;

/// The latest start of a node. What the API has from before it is out of date.
#[derive(Debug, Clone)]
pub(crate) struct Boot {
    /// Its name in Kubernetes.
    pub node: String,
    pub time: Timestamp,
}

/// Named pieces of text: what commands have printed, and files by their paths. It holds keys.
#[derive(Clone, Default)]
pub(crate) struct NodeStatus(pub Vec<(String, String)>);

impl NodeStatus {
    /// `None` if the output is cut short.
    pub(crate) fn parse(output: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(output.strip_suffix(b"\0end")?);
        let mut pieces = text.split('\0').map(String::from);
        Some(Self(std::iter::from_fn(|| pieces.next().zip(pieces.next())).collect()))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, text)| &**text)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Empty if it is absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub(crate) fn hostname(&self) -> &str {
        self.text("hostname").trim()
    }

    pub(crate) fn boot(&self) -> Option<Boot> {
        let time = Timestamp::from_second(self.text("booted").trim().parse().ok()?).ok()?;
        Some(Boot { node: self.node_name(), time })
    }

    /// Its name in Kubernetes.
    pub(crate) fn node_name(&self) -> String {
        self.kubelet_flag("hostname-override").unwrap_or(self.hostname()).to_lowercase()
    }

    /// The addresses that the kubelet was given.
    pub(crate) fn node_ips(&self) -> Vec<IpAddr> {
        let list = self.kubelet_flag("node-ip").unwrap_or_default();
        list.split(',').filter_map(|address| address.parse().ok()).collect()
    }

    /// The first of those, if the node does not have it any more.
    pub(crate) fn lost_address(&self) -> Option<IpAddr> {
        self.node_ips().first().copied().filter(|it| !it.is_unspecified() && !self.has_address(*it))
    }

    fn kubelet_flag(&self, name: &str) -> Option<&str> {
        let words = self.text(KUBELET_FLAGS).split([' ', '"', '\n']);
        let mut flags = words.filter_map(|word| word.strip_prefix("--")?.split_once('='));
        flags.rfind(|(flag, value)| *flag == name && !value.is_empty()).map(|(_, value)| value)
    }

    /// The URL at which its kubelet reaches the API.
    pub(crate) fn api_url(&self) -> Option<String> {
        let kubeconfig = yaml::parse(self.get(KUBELET_CONF)?).ok()?;
        kubeconfig["clusters"][0]["cluster"]["server"].as_str().map(Into::into)
    }

    /// Where its own API server listens.
    pub(crate) fn api_server(&self) -> Option<SocketAddr> {
        let pod = yaml::parse(self.get(API_MANIFEST)?).ok()?;
        pod["metadata"]["annotations"][ADVERTISED].text().parse().ok()
    }

    /// The value of a flag of its etcd member, which is empty for a flag with none.
    pub(crate) fn etcd_flag(&self, name: &str) -> Option<String> {
        self.static_pod_flag(ETCD_MANIFEST, name)
    }

    pub(crate) fn static_pod_flag(&self, manifest: &str, name: &str) -> Option<String> {
        let pod = yaml::parse(self.get(manifest)?).ok()?;
        let words = pod["spec"]["containers"][0]["command"].items().iter();
        let flags = words.filter_map(|word| word.text().strip_prefix("--"));
        let mut flags = flags.map(|flag| flag.split_once('=').unwrap_or((flag, "")));
        flags.rfind(|(flag, _)| *flag == name).map(|(_, value)| value.into())
    }

    pub(crate) fn mtu(&self) -> u32 {
        let mut facts = self.text(BOOT_FACTS).lines();
        facts.find_map(|line| line.strip_prefix("mtu ")?.parse().ok()).unwrap_or(1500)
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.has(STOPPING) || self.text("system").trim() == "stopping"
    }

    /// A property of a systemd service.
    pub(crate) fn unit(&self, name: &str, property: &str) -> Option<&str> {
        let id = format!("Id={name}.service");
        let unit = self.text("units").split("\n\n").find(|it| it.lines().any(|line| line == id))?;
        unit.lines().find_map(|line| line.strip_prefix(property)?.strip_prefix('='))
    }

    pub(crate) fn unit_runs(&self, name: &str) -> bool {
        self.unit(name, "SubState") == Some("running")
    }

    /// The ID and the state of each process of a program.
    fn processes<'a>(&'a self, program: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let comm = program.get(..COMM_LENGTH).unwrap_or(program);
        self.text("processes").lines().filter_map(move |line| {
            let (id, rest) = line.split_once(" (")?;
            let (name, rest) = rest.rsplit_once(") ")?;
            Some((id, rest.get(..1)?)).filter(|(_, state)| name == comm && *state != "Z")
        })
    }

    pub(crate) fn process_id<'a>(&'a self, program: &'a str) -> Option<&'a str> {
        self.processes(program).next().map(|(id, _)| id)
    }

    /// Whether a program has been stopped by SIGSTOP.
    pub(crate) fn is_frozen(&self, program: &str) -> bool {
        self.processes(program).any(|(_, state)| state == "T")
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        let words = self.text("addresses").split_whitespace();
        words.filter_map(|word| word.parse::<IpNet>().ok()).any(|it| it.addr() == address)
    }

    pub(crate) fn has_route(&self, destination: IpNet) -> bool {
        let destinations = self.text("routes").lines().filter_map(|line| line.split(' ').next());
        destinations.filter_map(|it| it.parse::<IpNet>().ok()).any(|it| it == destination)
    }

    /// The addresses whose frames it sends to that hardware address, by an entry that stays.
    pub(crate) fn neighbours_at(&self, hardware: &str) -> BTreeSet<IpAddr> {
        let entries = self.text("neighbours").lines().filter(|line| line.contains(hardware));
        entries.filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
    }

    /// Of the Kubernetes that it runs.
    pub(crate) fn version(&self) -> Result<KubernetesVersion> {
        self.text(VERSION).trim().parse()
    }

    pub(crate) fn forwards_packets(&self) -> bool {
        self.text("forwarding").trim() != "0"
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{seeded, text_with};

    use super::*;

    #[test]
    fn the_output_of_systemd_and_the_kernel_is_read() {
        let output = "hostname\0Dev-Worker\n\0units\0NRestarts=3\nId=kubelet.service\nSubState=dead\n\n\
            Id=containerd.service\nSubState=running\n\0processes\x007 (kube-controller) T 1\n\
            8 (etcd) Z 1\n9 (a) b) S 1\n\0routes\x0010.244.1.0/24 via 10.89.0.9 dev eth0\n\0end";
        let status = NodeStatus::parse(output.as_bytes()).unwrap();
        assert_eq!(status.node_name(), "dev-worker");
        assert_eq!(status.unit("kubelet", "NRestarts"), Some("3"));
        assert!(status.unit_runs("containerd") && !status.unit_runs("kubelet"));
        assert!(status.is_frozen("kube-controller-manager"));
        assert_eq!((status.process_id("etcd"), status.process_id("a) b")), (None, Some("9")));
        assert!(status.has_route("10.244.1.0/24".parse().unwrap()));
        assert!(NodeStatus::parse(&output.as_bytes()[..40]).is_none());
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn only_whole_sections_are_read_from_any_output(
            text in text_with(&["\0", "processes", "units", "1 (", ") ", "é", "\n", "Id="]),
        ) {
            let status = NodeStatus::parse(format!("{text}\0end").as_bytes()).unwrap();
            assert_eq!(status.0.len(), text.split('\0').count() / 2);
            assert!(!status.is_frozen("etcd") && !status.unit_runs("kubelet"));
        }
    }
}
