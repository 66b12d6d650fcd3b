//! A node's `extraMounts`.

use std::collections::HashMap;
use std::path::{self, Path};

use rekind_plugin_api::message::Mount;

use super::field::Field;
use super::findings::shown;
use super::schema;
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
    // On Windows too, a leading slash means a path on the engine's machine.
    if given.starts_with('/') || Path::new(given).is_absolute() {
        return given.into();
    }
    match path::absolute(given).map(|path| path.into_os_string().into_string()) {
        Ok(Ok(absolute)) => absolute,
        _ => {
            field.fault("cannot be resolved in the working directory; use an absolute path");
            given.into()
        }
    }
}
