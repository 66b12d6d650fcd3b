//! A container's pod.

use std::collections::BTreeMap;

use rekind_plugin_api::message::ContainerSpec;
use rekind_plugin_api::support::default_gateway;
use serde_json::{Value, json};

use super::CONTAINER;
use crate::names::{self, NETWORK};
use crate::network;
use crate::record::Record;
use crate::settings::Settings;

const SCRIPT: &str = include_str!("script");
/// Where the script expects the whole disk.
const DISK: &str = "/.rekind";
/// Until a hook has ended, its container is not reported as running.
const AWAIT_SCRIPT: &str = "until [ -e /dev/.rekind/ready ]; do sleep 0.02; done";
/// Copies what the image has at the first argument into the second, once.
const FILL: &str =
    r#"[ -e "$2.filled" ] || { mkdir -p "$1" "$2" && cp -a "$1/." "$2" && : >"$2.filled"; }"#;

pub(crate) struct Blueprint<'a> {
    pub settings: &'a Settings,
    pub spec: &'a ContainerSpec,
    pub record: &'a Record,
    /// An image with what the script needs, for a container that is no system container.
    pub tools: String,
}

impl Blueprint<'_> {
    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        let given = self.spec.labels.iter().map(|(key, value)| names::label(key, value));
        let network = (NETWORK.into(), names::service(&self.record.place.network));
        given.chain(names::own_labels(&self.record.instance)).chain([network]).collect()
    }

    /// The disk is an emptyDir. A StatefulSet's claim of the same name takes its place.
    pub(crate) fn template(&self) -> Value {
        let mut volumes = vec![json!({ "name": self.record.disk(), "emptyDir": {} })];
        let mut mounts = Vec::from_iter(self.directories().map(|(path, target)| {
            json!({ "name": self.record.disk(), "subPath": path, "mountPath": target })
        }));
        let mut helpers = self.fillers();
        let mut container = if self.spec.system {
            volumes.push(json!({ "name": "modules", "hostPath": { "path": "/lib/modules" } }));
            mounts
                .push(json!({ "name": "modules", "mountPath": "/lib/modules", "readOnly": true }));
            mounts.push(json!({ "name": self.record.disk(), "mountPath": DISK }));
            self.system_container()
        } else {
            for (index, target) in self.spec.tmpfs.iter().enumerate() {
                let name = format!("tmpfs-{index}");
                volumes.push(json!({ "name": name, "emptyDir": { "medium": "Memory" } }));
                mounts.push(json!({ "name": name, "mountPath": target }));
            }
            helpers.push(self.sidecar());
            self.plain_container()
        };
        container["volumeMounts"] = mounts.into();

        let mut spec = common(self.settings, container);
        spec["initContainers"] = helpers.into();
        spec["volumes"] = volumes.into();
        spec["terminationGracePeriodSeconds"] = 10.into();
        spec["topologySpreadConstraints"] = json!([{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": { "matchLabels": { NETWORK: names::service(&self.record.place.network) } },
        }]);
        json!({ "metadata": { "labels": self.labels() }, "spec": spec })
    }

    /// The directories of the disk, each with where it is mounted.
    fn directories(&self) -> impl Iterator<Item = (String, &str)> {
        let volumes = self.spec.volumes.iter().map(|it| &it.target).chain(&self.spec.keeps);
        volumes.enumerate().map(|(index, target)| (format!("volume-{index}"), &**target))
    }

    fn fillers(&self) -> Vec<Value> {
        let volumes = self.directories().zip(&self.spec.volumes);
        let filler = |(path, target): (String, &str)| {
            json!({
                "name": path,
                "image": self.spec.image,
                "command": literal(["sh", "-c", FILL, "fill", target, &format!("{DISK}/{path}")]),
                "volumeMounts": [{ "name": self.record.disk(), "mountPath": DISK }],
                "resources": small(),
            })
        };
        volumes.filter(|(_, it)| !it.may_be_empty).map(|(it, _)| filler(it)).collect()
    }

    fn system_container(&self) -> Value {
        let mut container = self.with_script(&self.spec.image, "system", &self.spec.command);
        container["name"] = CONTAINER.into();
        container["tty"] = true.into();
        // With no requests, the scheduler would see room for any number of them.
        container["resources"] =
            self.resources(json!({ "requests": { "cpu": "50m", "memory": "256Mi" } }));
        container
    }

    fn sidecar(&self) -> Value {
        let mut container = self.with_script(&self.tools, "sidecar", &[]);
        container["name"] = "network".into();
        container["restartPolicy"] = "Always".into();
        container["resources"] = small();
        container
    }

    fn plain_container(&self) -> Value {
        let capabilities = self.spec.linux_capabilities.as_ref();
        // They have limits, since a quota may demand them and no flag sets a proxy's.
        let usual = json!({
            "requests": { "cpu": "10m", "memory": "32Mi" },
            "limits": { "cpu": "1", "memory": "256Mi" },
        });
        json!({
            "name": CONTAINER,
            "image": self.spec.image,
            "command": literal(self.spec.command.iter().map(String::as_str)),
            "env": self.env([]),
            "securityContext": { "capabilities": capabilities.map(|it| json!({ "drop": ["ALL"], "add": it })) },
            "resources": self.resources(usual),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    fn with_script(&self, image: &str, verb: &str, arguments: &[String]) -> Value {
        let words = ["/bin/bash", "-c", SCRIPT, "rekind", verb];
        let mut env = self.env(self.script_settings());
        env.push(json!({ "name": "POD_IP", "valueFrom": { "fieldRef": { "fieldPath": "status.podIP" } } }));
        json!({
            "image": image,
            "command": literal(words.into_iter().chain(arguments.iter().map(String::as_str))),
            "env": env,
            "securityContext": { "privileged": true, "runAsUser": 0 },
            "lifecycle": { "postStart": { "exec": { "command": ["/bin/sh", "-c", AWAIT_SCRIPT] } } },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    fn script_settings(&self) -> [(&str, String); 8] {
        let Record { place, subnets, .. } = self.record;
        let held = Vec::from_iter(network::addresses(place).filter_map(|address| {
            let subnet = subnets.iter().find(|it| it.contains(&address))?;
            Some((
                format!("{address}/{}", subnet.prefix_len()),
                default_gateway(*subnet)?.to_string(),
            ))
        }));
        let (addresses, gateways): (Vec<_>, Vec<_>) = held.into_iter().unzip();
        let sysctls = self.spec.sysctls.iter().map(|(name, value)| format!("{name}={value}"));
        [
            ("POD_HOSTNAME", self.spec.name.clone()),
            ("POD_ADDRESSES", addresses.join(" ")),
            ("POD_GATEWAYS", gateways.join(" ")),
            ("POD_PEERS", names::service(&place.network)),
            ("POD_VNI", network::identifier(&self.settings.namespace, &place.network).to_string()),
            ("POD_SYSCTLS", Vec::from_iter(sysctls).join("\n")),
            ("POD_TMPFS", self.spec.tmpfs.join("\n")),
            ("POD_VOLUMES", Vec::from_iter(self.directories().map(|it| it.1)).join("\n")),
        ]
    }

    fn env<'n>(&self, more: impl IntoIterator<Item = (&'n str, String)>) -> Vec<Value> {
        let variable = |name: &str, value: &str| json!({ "name": name, "value": escaped(value) });
        // A StatefulSet gives its pod another host name.
        let mut env = vec![variable("HOSTNAME", &self.spec.name)];
        env.extend(self.spec.env.iter().map(|(name, value)| variable(name, value)));
        env.extend(more.into_iter().map(|(name, value)| variable(name, &value)));
        env
    }

    /// A limit is requested too, so that the machine has it to give.
    fn resources(&self, mut resources: Value) -> Value {
        let cpu = self.spec.cpu_millis.map(|it| ("cpu", format!("{it}m")));
        let memory = self.spec.memory_bytes.map(|it| ("memory", it.to_string()));
        for (name, amount) in cpu.into_iter().chain(memory) {
            resources["requests"][name] = amount.as_str().into();
            resources["limits"][name] = amount.into();
        }
        resources
    }
}

/// What every pod's spec has.
pub(super) fn common(settings: &Settings, container: Value) -> Value {
    let mut selector = settings.node_selector.clone();
    // Machines that are set aside have a taint like their label.
    let tolerations =
        Vec::from_iter(selector.keys().map(|key| json!({ "key": key, "operator": "Exists" })));
    selector.insert("kubernetes.io/os".into(), "linux".into());
    json!({
        "containers": [container],
        "nodeSelector": selector,
        "tolerations": tolerations,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
    })
}

pub(super) fn small() -> Value {
    json!({ "requests": { "cpu": "10m", "memory": "16Mi" }, "limits": { "cpu": "500m", "memory": "64Mi" } })
}

/// The kubelet expands `$(NAME)` in commands and values, and makes one `$` of two.
fn escaped(text: &str) -> String {
    text.replace('$', "$$")
}

fn literal<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    words.into_iter().map(escaped).collect()
}
