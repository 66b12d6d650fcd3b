//! Lines of logs and events whose cause is known.

use crate::Error;

/// Phrases, in lower case, and what to do about any one of them.
const SYMPTOMS: &[(&[&str], &str)] = &[
    (
        &["too many open files", "failed to allocate manager object", "inotify_init"],
        "the user has run out of inotify instances: run `sudo sysctl fs.inotify.max_user_instances=1024` on the engine's machine",
    ),
    (
        &[
            "unable to join session keyring",
            "could not create session key",
            "unable to create session key",
        ],
        "the user has run out of kernel keys: run `sudo sysctl kernel.keys.maxkeys=20000 kernel.keys.maxbytes=2000000` on the engine's machine",
    ),
    (
        &["no space left on device"],
        "the engine's disk is full: remove images and volumes that are not needed, or enlarge it",
    ),
    (
        &["exec format error", "rosetta error"],
        "the image is for another processor: remove it, and name one by a tag or by a digest that covers all platforms",
    ),
    (
        &["/sys/fs/cgroup/openrc"],
        "the engine's machine has OpenRC's hybrid cgroups: upgrade it, or set rc_cgroup_mode=\"unified\" in its /etc/rc.conf",
    ),
    (
        &["failed to create /init.scope control group", "failed to create root cgroup hierarchy"],
        "the node cannot write to its cgroup: `rekind doctor` shows how to delegate one",
    ),
    (
        &["stat /pause: operation not supported"],
        "the engine's storage has no POSIX ACLs: mount it with `acl`, or set KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER=native",
    ),
    (
        &["certificate signed by unknown authority"],
        "if a proxy signs your traffic, make the cluster with --ca-certificate and its authority",
    ),
    (
        &["proxyconnect tcp"],
        "the nodes cannot reach the proxy: have it listen on an address other than loopback, and name that in HTTPS_PROXY",
    ),
    (
        &["can't initialize iptables table", "extension multiport", "extension recent"],
        "the kernel lacks a netfilter module: `rekind doctor` names it",
    ),
    (
        &["/uid_map", "idmapped", "failed to chown", "lchown"],
        "the pod needs user IDs that a rootless node lacks: for hostUsers: false, make the cluster with --user-namespaces",
    ),
    (
        &["runtime does not support user namespaces"],
        "the node image needs containerd 2 and runc 1.2, or later",
    ),
    (
        &["pthread_create failed", "fork: retry", "failed to create new os thread"],
        "the user has run out of processes: `rekind doctor` shows the limit",
    ),
];

/// What to do about `text`, if it shows a known fault.
pub(crate) fn remedy(text: &str) -> Option<&'static str> {
    let text = text.to_lowercase();
    let known = SYMPTOMS.iter().find(|(phrases, _)| phrases.iter().any(|it| text.contains(it)));
    known.map(|(_, remedy)| *remedy)
}

/// Gives an error the remedy for what it or its evidence shows, unless it has a hint.
pub(crate) fn explain(error: Error) -> Error {
    let evidence = error.evidence().iter().map(|evidence| &*evidence.text);
    match remedy(&error.to_string()).or_else(|| evidence.into_iter().find_map(remedy)) {
        Some(remedy) => error.with_hint(remedy),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_lead_to_their_remedies() {
        for (line, word) in [
            (
                "Failed to create control group inotify object: Too many open files",
                "max_user_instances",
            ),
            ("unable to join session keyring: disk quota exceeded", "maxkeys"),
            (
                "tls: failed to verify certificate: x509: certificate signed by unknown authority",
                "--ca-certificate",
            ),
        ] {
            assert!(remedy(line).unwrap().contains(word), "{line}");
        }
        assert_eq!(remedy("Reached target Multi-User System"), None);
    }

    #[test]
    fn every_phrase_can_match() {
        for phrase in SYMPTOMS.iter().flat_map(|(phrases, _)| *phrases) {
            assert_eq!(*phrase, phrase.to_lowercase());
        }
    }
}
