//! A node's `extraMounts`, and the `mounts` of every node.

use std::collections::{BTreeSet, HashMap};
use std::path::{self, Path};

use rekind_plugin_api::message::Mount;

use super::field::Field;
use super::findings::shown;
use super::schema;
use crate::model::NodeConfig;
use crate::model::paths::components;

pub(super) fn read(list: &Field) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    let mut taken = HashMap::new();
    for item in list.items() {
        let [host_path, container_path, read_only, relabel, propagation] =
            item.fields(schema::MOUNT);
        let mount = Mount {
            source: source(&host_path),
            target: container_path.text().unwrap_or_default().into(),
            read_only: read_only.boolean().unwrap_or_default(),
            relabel: relabel.boolean().unwrap_or_default(),
            propagation: propagation.keyword("unknown MountPropagation").unwrap_or_default(),
        };
        let target = components(&mount.target);
        if !mount.target.starts_with('/') || target.is_empty() {
            container_path.fault(format!(
                "invalid containerPath \"{}\"; use an absolute path other than /",
                shown(&mount.target)
            ));
            continue;
        }
        match taken.get(&target) {
            // Podman takes an exact repeat for one mount.
            Some(&(index, _)) if mounts.get(index) == Some(&mount) => {}
            Some((_, earlier)) => container_path.fault(format!(
                "duplicate mount point {}, which {earlier} has already",
                shown(&mount.target)
            )),
            None => {
                if mount.target.contains(':') {
                    container_path.warn(
                        "the colon and what follows it are part of the path, not options",
                        "use the fields readOnly, selinuxRelabel and propagation",
                    );
                }
                taken.insert(target, (mounts.len(), item.path().to_owned()));
                mounts.push(mount);
            }
        }
    }
    mounts
}

/// `HOST:NODE`, and perhaps `:ro`. The host's path may have colons, as it does on Windows.
pub(super) fn short(field: &Field) -> Option<Mount> {
    let parse = |text: &str| {
        let (paths, read_only) = match text.rsplit_once(':')? {
            (paths, mode @ ("ro" | "rw")) => (paths, mode == "ro"),
            _ => (text, false),
        };
        let (host, node) = paths.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        // A shell leaves the tilde of `--mount=~/src:/src` alone.
        let source = match Path::new(host).strip_prefix("~") {
            Ok(rest) => std::env::home_dir()?.join(rest).to_str()?.into(),
            Err(_) => absolute(host)?,
        };
        let is_valid = node.starts_with('/') && !components(node).is_empty();
        is_valid.then(|| Mount { source, target: node.into(), read_only, ..Mount::default() })
    };
    field.parsed(
        parse,
        "is no mount; write HOST:NODE or HOST:NODE:ro, where NODE is an absolute path other than /",
    )
}

/// Gives every node the `shared` mounts.
pub(super) fn give(nodes: &mut [NodeConfig], shared: &[Mount], field: &Field) {
    let mut clashes = BTreeSet::new();
    for node in nodes {
        for mount in shared {
            match node.mounts.iter().find(|it| components(&it.target) == components(&mount.target))
            {
                None => node.mounts.push(mount.clone()),
                Some(other) => clashes.extend((other != mount).then_some(&mount.target)),
            }
        }
    }
    for target in clashes {
        field.fault(format!("duplicate mount point {}; mount one path there", shown(target)));
    }
}

/// Whether it exists is for the engine to say, whose machine may be another.
fn source(field: &Field) -> String {
    let given = field.text().unwrap_or_else(|| {
        field.warn("not set, so the working directory is mounted", "write . if that is meant");
        "."
    });
    if given.starts_with('~') || given.contains('$') {
        field.warn(
            format!("{} is taken literally: neither ~ nor variables are expanded", shown(given)),
            "write the path in full, or pass the file through envsubst",
        );
    }
    absolute(given).unwrap_or_else(|| {
        field.fault("cannot be resolved in the working directory; use an absolute path");
        given.into()
    })
}

fn absolute(given: &str) -> Option<String> {
    // On Windows too, a leading slash means a path on the engine's machine.
    if given.starts_with('/') || Path::new(given).is_absolute() {
        return Some(given.into());
    }
    path::absolute(given).ok()?.into_os_string().into_string().ok()
}
