//! The oldest and newest Kubernetes, and <https://kubernetes.io/releases/version-skew-policy/>.

use super::{Findings, Remark, ReviewedNode};
use crate::model::{Config, KubernetesVersion, Role};
use crate::plan::kubeadm::api::V1BETA4_SINCE;
use crate::{Error, ErrorKind, Result};

const V1BETA2_SINCE: u64 = 15;
const ROOTLESS_SINCE: u64 = 22;
pub(super) const NEWEST_KNOWN: u64 = 37;

pub(super) fn check(
    config: &Config,
    nodes: &[ReviewedNode],
    rootless: bool,
    findings: &mut Findings,
) -> Result<()> {
    for node in nodes {
        let (name, version) = (&node.config.name, node.version);
        let too_old = |who, minor| {
            Error::of(
                ErrorKind::Unsupported,
                format!("{name} has Kubernetes {version}, but {who} needs 1.{minor} or later"),
            )
            .with_hint("use a newer node image")
        };
        match version.minor() {
            ..V1BETA2_SINCE => return Err(too_old("rekind", V1BETA2_SINCE)),
            ..ROOTLESS_SINCE if rootless => {
                return Err(too_old("a rootless engine", ROOTLESS_SINCE));
            }
            ..V1BETA4_SINCE if config.settings.prefer_v1beta4 => findings.warn(
                name,
                format!(
                    "Kubernetes {version} cannot read kubeadm v1beta4, so {} is used",
                    node.api
                ),
                format!("v1beta4 needs Kubernetes 1.{V1BETA4_SINCE} or later"),
            ),
            minor if minor <= NEWEST_KNOWN => {}
            _ => findings.add(
                name,
                Remark::Note(format!(
                    "Kubernetes {version} is newer than this rekind knows (1.{NEWEST_KNOWN}); \
                     it gets kubeadm {}",
                    node.api
                )),
            ),
        }
    }
    check_skew(nodes, findings)
}

/// By how many minor versions a kubelet of this one may be older than the API server.
fn most_behind(kubelet: &KubernetesVersion) -> u64 {
    if kubelet.minor() < 25 { 2 } else { 3 }
}

/// `kubeadm join` has no leeway beyond what Kubernetes supports, unlike the phases of a new cluster.
pub(crate) fn check_can_join(
    cluster: &KubernetesVersion,
    node: &KubernetesVersion,
    role: Role,
) -> Result<()> {
    let allowed = if role == Role::Worker { most_behind(node) } else { 0 };
    if cluster.minor().checked_sub(node.minor()).is_some_and(|behind| behind <= allowed) {
        return Ok(());
    }
    Err(Error::of(
        ErrorKind::InvalidInput,
        format!("a node of {node} cannot join a cluster of {cluster}"),
    )
    .with_hint("leave out --image and --kubernetes-version, for the cluster's own"))
}

/// Whether the node of that name may go to `target` while the others stay as they are in `nodes`.
pub(crate) fn check_upgrade(
    nodes: &[(&str, Role, KubernetesVersion)],
    name: &str,
    target: &KubernetesVersion,
) -> Result<()> {
    let refuse = |why: String, hint: String| {
        let message = format!("{name} cannot go to Kubernetes {target}: {why}");
        Err(Error::of(ErrorKind::InvalidInput, message).with_hint(hint))
    };
    let is_worker = nodes.iter().any(|(it, role, _)| *it == name && *role == Role::Worker);
    for (other, role, version) in nodes {
        let (why, behind) =
            (format!("{other} has {version}"), target.minor().saturating_sub(version.minor()));
        if *other == name && version >= target {
            let hint =
                "kubeadm only upgrades: to go back, restore a snapshot or make the cluster anew";
            return refuse(format!("it has {version}"), hint.into());
        } else if *role == Role::ControlPlane && is_worker && version < target {
            return refuse(why, "upgrade every control plane first".into());
        } else if *role == Role::ControlPlane && behind > 1 {
            let next = version.minor() + 1;
            return refuse(
                why,
                format!("kubeadm skips no minor version: first upgrade to 1.{next}"),
            );
        } else if *role == Role::ControlPlane && !is_worker && version > target {
            return refuse(why, format!("upgrade the control planes to {version}"));
        } else if !is_worker && behind > most_behind(version) {
            let most = most_behind(version);
            let hint =
                format!("a kubelet may be {most} minor versions behind: first upgrade {other}");
            return refuse(why, hint);
        }
    }
    Ok(())
}

fn check_skew(nodes: &[ReviewedNode], findings: &mut Findings) -> Result<()> {
    let control_planes = || nodes.iter().filter(|node| node.config.role == Role::ControlPlane);
    let oldest = control_planes().min_by_key(|node| node.version);
    let newest = control_planes().max_by_key(|node| node.version);
    let Some((oldest, newest)) = oldest.zip(newest) else { return Ok(()) };

    for node in nodes {
        let (name, version) = (&node.config.name, node.version);
        let ahead = version.minor().saturating_sub(oldest.version.minor());
        let behind = newest.version.minor().saturating_sub(version.minor());
        let allowed_behind = most_behind(version);
        // kubeadm itself refuses a control plane that is two minor versions older.
        if ahead > 1 {
            return Err(Error::of(ErrorKind::Unsupported, format!(
                "version skew: {name} has Kubernetes {version}, {ahead} minor versions ahead of {} \
                 with {}",
                oldest.config.name, oldest.version
            ))
            .with_hint(
                "keep control planes within one minor version of each other, and workers no newer",
            ));
        } else if ahead == 1 && node.config.role == Role::Worker {
            findings.warn(
                name,
                format!(
                    "unsupported version skew: the kubelet ({version}) is newer than the API \
                     server ({})",
                    oldest.version
                ),
                "give the control plane the newest image",
            );
        } else if behind > allowed_behind {
            findings.warn(
                name,
                format!(
                    "unsupported version skew: the kubelet ({version}) is {behind} minor versions \
                     behind the API server ({})",
                    newest.version
                ),
                format!("Kubernetes supports at most {allowed_behind}"),
            );
        }
    }
    Ok(())
}
