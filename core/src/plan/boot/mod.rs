//! The scripts and units that stay in a node, since it must boot and shut down with no rekind there.

use crate::model::NodeFile;
use crate::model::paths::{BOOT_SCRIPT, DELIVERED, KEEP_SCRIPT, NETWORK_SCRIPT};

pub(crate) const CNI_TEMPLATE: &str = include_str!("cni.json");

/// What a node needs in order to boot, on whatever image.
pub(crate) fn boot_files() -> Vec<NodeFile> {
    let units = "/etc/systemd/system";
    vec![
        NodeFile::program(BOOT_SCRIPT, include_str!("boot")),
        network_script(),
        NodeFile::program("/kind/rekind/before-kubelet", include_str!("before-kubelet")),
        NodeFile::program("/kind/rekind/runc", include_str!("runc")),
        NodeFile::plain("/kind/rekind/cni.json", CNI_TEMPLATE),
        NodeFile::plain(
            format!("{units}/kubelet.service.d/12-rekind.conf"),
            include_str!("kubelet.conf"),
        ),
        NodeFile::plain(format!("{units}/service.d/rekind-proxy.conf"), include_str!("proxy.conf")),
    ]
}

pub(super) fn network_script() -> NodeFile {
    NodeFile::program(NETWORK_SCRIPT, include_str!("network"))
}

/// What carries a node's memory over a shutdown. The script is last: it tells that all are there.
pub(crate) fn keeper_files() -> Vec<NodeFile> {
    // Not in /etc, of which a node that kind made may mount any part from the host.
    let units = "/usr/local/lib/systemd/system";
    vec![
        NodeFile::plain(format!("{units}/rekind-keep.service"), include_str!("keep.service")),
        NodeFile::plain(
            format!("{units}/kubelet.service.d/13-rekind-keep.conf"),
            include_str!("keep.conf"),
        ),
        NodeFile::program(KEEP_SCRIPT, include_str!("keep")),
    ]
}

/// A container's command, which waits for rekind's files and then boots into `init`.
///
/// Not every engine can copy into a container that is not running, but all can exec in one that is.
pub(crate) fn awaiting_delivery(init: &[String]) -> Vec<String> {
    let script =
        format!(r#"until [ -e {DELIVERED} ]; do sleep 0.02; done; exec {BOOT_SCRIPT} "$@""#);
    ["/bin/sh", "-c", &script, "rekind"]
        .into_iter()
        .map(Into::into)
        .chain(init.iter().cloned())
        .collect()
}
