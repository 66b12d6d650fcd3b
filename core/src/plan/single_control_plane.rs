//! The flags that spare a lone control plane its elections.

use serde_json::Value;

use crate::plan::kubeadm::{ApiVersion, args};
use crate::util::json::child;

/// A component's place in the ClusterConfiguration, a flag, and its value.
type Flag = (&'static str, &'static str, &'static str);

const LEADERS: [Flag; 2] =
    [("/controllerManager", "leader-elect", "false"), ("/scheduler", "leader-elect", "false")];
/// Even a lone etcd member waits out an election. The two must agree, so it is both or none.
const ETCD: [Flag; 2] =
    [("/etcd/local", "heartbeat-interval", "50"), ("/etcd/local", "election-timeout", "250")];

pub(crate) struct SingleControlPlaneFlags(Vec<Flag>);

impl SingleControlPlaneFlags {
    /// Those that the user's patched ClusterConfiguration leaves to rekind.
    pub(crate) fn beside(cluster: &Value) -> Self {
        let is_free = |(component, name, _): &Flag| {
            cluster.pointer(component).and_then(|it| args::get(it, "extraArgs", name)).is_none()
        };
        let mut flags: Vec<_> = LEADERS.into_iter().filter(is_free).collect();
        if ETCD.iter().all(is_free) && cluster["etcd"]["external"].is_null() {
            flags.extend(ETCD);
        }
        Self(flags)
    }

    pub(super) fn add_to(&self, cluster: &mut Value, api: ApiVersion) {
        for (component, name, value) in &self.0 {
            let owner = component.split('/').skip(1).fold(&mut *cluster, child);
            args::set_default(owner, api, "extraArgs", name, value);
        }
    }

    pub(crate) fn remove_from(&self, cluster: &mut Value) {
        for (component, name, value) in &self.0 {
            match cluster.pointer_mut(&format!("{component}/extraArgs")) {
                Some(Value::Object(map)) => map.retain(|key, it| key != name || it != value),
                Some(Value::Array(list)) => {
                    list.retain(|it| it["name"] != *name || it["value"] != *value);
                }
                _ => {}
            }
        }
    }

    /// Takes them out of a component's command line, which then has its defaults. Says if it had any.
    pub(crate) fn undo(&self, component: &str, command: &mut Vec<Value>) -> bool {
        let before = command.clone();
        for (_, name, value) in self.0.iter().filter(|flag| flag.0 == component) {
            let Some(at) = command.iter().position(|it| *it == format!("--{name}={value}")) else {
                continue;
            };
            // kubeadm spells this default out.
            match *name {
                "leader-elect" => command[at] = "--leader-elect=true".into(),
                _ => drop(command.remove(at)),
            }
        }
        *command != before
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_patch_has_set_is_neither_added_nor_taken_back() {
        for api in [ApiVersion::V1beta3, ApiVersion::V1beta4] {
            let mut patched = json!({});
            args::set_default(&mut patched["scheduler"], api, "extraArgs", "leader-elect", "false");
            let flags = SingleControlPlaneFlags::beside(&patched);
            let mut cluster = patched.clone();
            let values = |cluster: &Value| {
                [LEADERS[0], LEADERS[1], ETCD[0]].map(|(component, name, _)| {
                    args::get(cluster.pointer(component).unwrap(), "extraArgs", name).is_some()
                })
            };
            flags.add_to(&mut cluster, api);
            assert_eq!(values(&cluster), [true; 3]);
            flags.remove_from(&mut cluster);
            assert_eq!(values(&cluster), [false, true, false]);

            let mut command = vec![json!("--leader-elect=false")];
            assert!(!flags.undo("/scheduler", &mut command));
            assert!(flags.undo("/controllerManager", &mut command));
            assert_eq!(command, ["--leader-elect=true"]);
        }
    }
}
