//! Paths in a node. They are stored with users' clusters, so their meaning never changes.

/// The script that prepares a node at every start.
pub(crate) const BOOT_SCRIPT: &str = "/kind/rekind/boot";
pub(crate) const KEEP_SCRIPT: &str = "/kind/rekind/keep";
/// The script that applies [`HOSTS`], [`ROUTES`], [`CONNECTIONS`] and [`SUBNETS`].
pub(crate) const NETWORK_SCRIPT: &str = "/kind/rekind/network";
/// The last file of a delivery. It holds the version of the format of `/kind/rekind`.
pub(crate) const DELIVERED: &str = "/kind/rekind/delivered";
/// Below this are the mounts from the host that would be in the way at their own places.
pub(crate) const HOST_FILES: &str = "/kind/rekind/host";
/// The cluster's config. A node that is added gets it last, and is a member from then on.
pub(crate) const RECORD: &str = "/kind/rekind/cluster.json";
/// Present once a node has been drained, and its deletion will be finished whatever happens.
pub(crate) const LEAVING: &str = "/kind/rekind/leaving";
/// The documents from which kubeadm has made this node's own files. They are never uploaded.
pub(crate) const BRING_UP_CONF: &str = "/kind/rekind/bring-up.conf";
/// Has a directory each for the scheduler and the controller manager, with what they serve TLS with.
pub(crate) const COMPONENT_CERTIFICATES: &str = "/kind/rekind/serving";
pub(crate) const HOSTS: &str = "/kind/rekind/hosts";
pub(crate) const ROUTES: &str = "/kind/rekind/routes";
pub(crate) const SUBNETS: &str = "/kind/rekind/subnets";
/// The routes to other clusters' pods and Services.
pub(crate) const CONNECTIONS: &str = "/kind/rekind/connections";
/// The first file of a delivery. What is newer goes into a snapshot.
pub(crate) const BORN: &str = "/kind/rekind/born";
/// The last place in which a kubelet looks for logins, whatever its flags.
pub(crate) const REGISTRY_LOGINS: &str = "/.docker/config.json";
/// Says that rekind wrote that file, which snapshots then leave out.
pub(crate) const REGISTRY_LOGINS_MARK: &str = "/.docker/rekind";
/// Where the layer store is mounted.
pub(crate) const LAYER_STORE: &str = "/kind/layers";
/// What the boot script has found out. It appears when that script is done.
pub(crate) const BOOT_FACTS: &str = "/run/rekind/facts";
/// Says that a node has been readied for its shutdown. An engine goes on with a stop whose caller is gone.
pub(crate) const STOPPING: &str = "/run/rekind-stopping";
/// Says that etcd's data has not survived the last shutdown.
pub(crate) const DATA_LOST: &str = "/run/rekind/lost";

pub(crate) const VERSION: &str = "/kind/version";
/// kubeadm's documents, where kind has them.
pub(crate) const KUBEADM_CONF: &str = "/kind/kubeadm.conf";
pub(crate) const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
/// It needs no role. Before 1.29 there is none, and `admin.conf` needs no role.
pub(crate) const SUPER_ADMIN_CONF: &str = "/etc/kubernetes/super-admin.conf";
pub(crate) const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
/// All that kubeadm makes. Others in that directory may be mounted from the host.
pub(crate) const KUBECONFIGS: [&str; 5] = [
    ADMIN_CONF,
    SUPER_ADMIN_CONF,
    KUBELET_CONF,
    "/etc/kubernetes/scheduler.conf",
    "/etc/kubernetes/controller-manager.conf",
];
pub(crate) const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub(crate) const API_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub(crate) const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
pub(crate) const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
/// kindnetd's own file, so that on a stock image it takes over without a second network.
pub(crate) const CNI_CONFIG: &str = "/etc/cni/net.d/10-kindnet.conflist";
pub(crate) const ETC_HOSTS: &str = "/etc/hosts";

/// Whether `path` is `directory` or lies below it.
pub(crate) fn covers(directory: &str, path: &str) -> bool {
    components(path).starts_with(&components(directory))
}

pub(crate) fn clean(path: &str) -> String {
    format!("/{}", components(path).join("/"))
}

/// The components of a Linux path, with `.` and `..` worked out.
pub(crate) fn components(path: &str) -> Vec<String> {
    let mut components = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => drop(components.pop()),
            name => components.push(name.into()),
        }
    }
    components
}
