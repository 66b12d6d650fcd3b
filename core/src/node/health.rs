//! What a node's services and logs say about it, from a status that has the logs.

use crate::model::NodeStatus;
use crate::model::paths::{DATA_LOST, KUBELET_FLAGS};
use crate::util::text::last_lines;

pub(super) const UNPACK_LOG: &str = "/run/rekind/unpack.log";
const COMPONENTS: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const REFUSED_FLAG: [&str; 4] =
    ["unknown flag", "invalid argument \"", "flag provided but not", "unrecognized feature gate"];
/// A service or a pod may fail this often by chance.
const CHANCES: usize = 2;
const LONGEST_LINE: usize = 400;

/// Why a node that is being brought up will never get there, once that is certain.
pub(crate) fn start_failure(node: &NodeStatus) -> Option<String> {
    if let Some(line) = node.text(UNPACK_LOG).lines().find(|it| it.contains("no space left")) {
        return Some(format!("an image cannot be unpacked: {line}"));
    }
    for component in COMPONENTS {
        let logs = Vec::from_iter(pod_logs(node, component));
        let mut lines = logs.iter().flat_map(|(_, text)| text.lines());
        let refusal = lines.find(|line| REFUSED_FLAG.iter().any(|it| line.contains(it)));
        // The kubelet keeps the last two logs, of which the older is whole.
        let is_looping = logs.iter().any(|(restarts, _)| *restarts > CHANCES);
        let last_words = logs.first().filter(|_| is_looping).map(|(_, text)| last_lines(text, 1));
        if let Some(line) = refusal.or(last_words) {
            return Some(format!("{component} does not start: {}", message(line)));
        }
    }
    let containerd = || node.text("journal containerd").lines();
    let mut pulls = containerd()
        .filter(|it| it.contains("RunPodSandbox") && it.contains("failed to pull image"));
    if let Some(line) = pulls.nth(CHANCES) {
        let cause = line.rsplit("error=").next().unwrap_or(line);
        return Some(format!("no pod can start without containerd's sandbox_image: {cause}"));
    }
    let is_looping =
        |unit| node.unit(unit, "NRestarts").and_then(|it| it.parse().ok()) > Some(CHANCES);
    if is_looping("containerd") && !node.unit_runs("containerd") {
        return Some(format!("containerd does not start: {}", last_error(node, "containerd")));
    }
    // A kubelet with no config yet is started in vain again and again.
    if !node.has(KUBELET_FLAGS) || !is_looping("kubelet") {
        return None;
    }
    Some(
        match containerd().find(|it| it.contains("failed to load plugin") && it.contains(".cri")) {
            Some(line) => format!("containerd cannot run pods: {line}"),
            None => format!("the kubelet does not start: {}", last_error(node, "kubelet")),
        },
    )
}

/// Each service or component that is down: its name, and a line about it.
pub(crate) fn complaints(node: &NodeStatus) -> Vec<(&'static str, String)> {
    if let Some(loss) = node.get(DATA_LOST) {
        return vec![("etcd", loss.trim().into())];
    }
    let units = ["containerd", "kubelet"].into_iter().filter(|unit| !node.unit_runs(unit));
    let units = units.map(|unit| (unit, last_error(node, unit)));
    let components = COMPONENTS.into_iter().filter(|it| node.process_id(it).is_none());
    let components = components
        .filter_map(|it| Some((it, message(last_lines(pod_logs(node, it).last()?.1, 1)))));
    units
        .chain(components)
        .map(|(name, why)| (name, format!("{name} is not running: {why}")))
        .collect()
}

/// The kubelet's latest complaint that the API, which knows who it is, does not let it in.
pub(crate) fn refusal(node: &NodeStatus) -> Option<&str> {
    node.text("recent kubelet")
        .lines()
        .rfind(|it| it.contains(r#"is forbidden: User \"system:node:"#))
}

/// The ends of the logs that explain most failures.
pub(crate) fn evidence(node: &NodeStatus) -> String {
    let mut lines = Vec::new();
    for component in ["etcd", "kube-apiserver"] {
        if let Some((1.., text)) = pod_logs(node, component).last() {
            lines.extend(
                last_lines(text, 4).lines().map(|it| format!("{component}: {}", message(it))),
            );
        }
    }
    for unit in ["containerd", "kubelet"] {
        let journal = node.text(&format!("journal {unit}")).lines().rev();
        let telling = journal.filter(|it| !it.is_empty() && !it.contains("connection refused"));
        lines.extend(Vec::from_iter(telling.take(4)).into_iter().rev().map(shortened));
    }
    lines.join("\n")
}

pub(super) fn why_not_kept(node: &NodeStatus) -> String {
    let is_summary =
        |line: &&str| line.contains("Exiting with") || line.contains("not recoverable");
    let journal = node.text("journal rekind-keep").trim_end().lines();
    journal.rev().find(|line| !is_summary(line)).unwrap_or_default().into()
}

/// The logs of a static pod, oldest first, each with the number of restarts before it.
fn pod_logs<'a>(
    node: &'a NodeStatus,
    component: &'a str,
) -> impl Iterator<Item = (usize, &'a str)> {
    node.0.iter().filter_map(move |(path, text)| {
        let (directory, file) = path.strip_prefix("/var/log/pods/")?.rsplit_once('/')?;
        let restarts = file.strip_suffix(".log")?.parse().ok()?;
        (directory.rsplit('/').next() == Some(component)).then_some((restarts, &**text))
    })
}

fn last_error(node: &NodeStatus, unit: &str) -> String {
    let is_error = |line: &&str| {
        let has_severity = line
            .strip_prefix(['E', 'F'])
            .is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        has_severity || ["error", "failed"].iter().any(|it| line.to_lowercase().contains(it))
    };
    node.text(&format!("journal {unit}")).lines().rfind(is_error).unwrap_or_default().into()
}

/// A line of a pod's log, without the time, the stream and the mark that CRI puts in front.
fn message(line: &str) -> String {
    shortened(line.splitn(4, ' ').last().unwrap_or_default())
}

fn shortened(line: &str) -> String {
    line.chars().take(LONGEST_LINE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(sections: &[(&str, &str)]) -> NodeStatus {
        NodeStatus(sections.iter().map(|(name, text)| ((*name).into(), (*text).into())).collect())
    }

    #[test]
    fn a_component_has_failed_once_it_refuses_a_flag_or_keeps_exiting() {
        let log = |restarts| format!("/var/log/pods/kube-system_etcd-a_1/etcd/{restarts}.log");
        let failure = |logs: &[(u8, &str)]| {
            let section = |(n, line): &(u8, &str)| (log(*n), format!("T stderr F {line}\n"));
            start_failure(&NodeStatus(logs.iter().map(section).collect()))
        };
        assert_eq!(failure(&[(1, "boom"), (2, "starting")]), None);
        assert_eq!(failure(&[(2, "boom"), (3, "starting")]).unwrap(), "etcd does not start: boom");
        assert_eq!(
            failure(&[(0, "unknown flag: -x")]).unwrap(),
            "etcd does not start: unknown flag: -x"
        );
    }

    #[test]
    fn a_kubelet_has_failed_only_if_it_has_had_its_config() {
        let looping = [
            ("units", "Id=kubelet.service\nNRestarts=3"),
            ("journal kubelet", "E0102 no such gate\nI0102 bye"),
            (KUBELET_FLAGS, ""),
        ];
        assert_eq!(start_failure(&node(&looping[..2])), None);
        let failure = start_failure(&node(&looping)).unwrap();
        assert_eq!(failure, "the kubelet does not start: E0102 no such gate");
    }

    #[test]
    fn what_is_down_is_named_with_its_last_words() {
        let status = node(&[
            (
                "units",
                "Id=kubelet.service\nSubState=running\n\nId=containerd.service\nSubState=running",
            ),
            ("processes", "7 (etcd) S 1"),
            ("/var/log/pods/a/etcd/0.log", "T stderr F fine"),
            ("/var/log/pods/b/kube-scheduler/0.log", "T stderr F older"),
            ("/var/log/pods/b/kube-scheduler/1.log", "T stderr F lost its lease"),
        ]);
        let expected = ("kube-scheduler", "kube-scheduler is not running: lost its lease".into());
        assert_eq!(complaints(&status), [expected]);
    }
}
