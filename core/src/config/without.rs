//! `--without FLAG[=VALUE]`, which takes back what a flag of `create cluster` gives.

use std::str::FromStr;

use super::findings::shown;
use super::{ca_certificates, schema};
use crate::model::paths::components;
use crate::model::{Config, PortForward, Resources};
use crate::plan::registry;
use crate::{Error, ErrorKind, Reporter, Result};

const SWITCHES: [&str; 7] =
    ["cloud-provider", "cpus", "engine-images", "ingress-ports", "memory", "metrics", "registry"];
const LISTS: [&str; 6] =
    ["ca-certificate", "device", "mount", "port", "registry-cache", "registry-login"];

pub(super) struct Without {
    flag: &'static str,
    /// As it was typed. With none, all of a list goes.
    value: Option<String>,
    certificates: Vec<String>,
    port: Option<PortForward>,
}

impl FromStr for Without {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: String, hint: String| {
            Error::of(ErrorKind::InvalidInput, format!("--without: {why}")).with_hint(hint)
        };
        let text = text.trim_start_matches('-');
        let (name, value) =
            text.split_once('=').map_or((text, None), |(name, it)| (name, Some(it)));
        let flags = [&SWITCHES[..], &LISTS].concat();
        let flag = flags.iter().copied().find(|it| *it == name).ok_or_else(|| {
            refuse(
                format!("{} is nothing that can be switched off", shown(name)),
                schema::advice(name, &flags),
            )
        })?;
        if value.is_some() && SWITCHES.contains(&flag) {
            return Err(refuse(format!("{flag} takes no value"), format!("give --without {flag}")));
        }
        let value_of = |wanted| value.filter(|_| flag == wanted);
        let certificates = value_of("ca-certificate").map(|path| {
            let hint = "name its file, or give no file to remove all that were added".into();
            ca_certificates::certificates(path)
                .map_err(|fault| refuse(format!("{} {fault}", shown(path)), hint))
        });
        Ok(Self {
            flag,
            value: value.map(Into::into),
            certificates: certificates.transpose()?.unwrap_or_default(),
            port: value_of("port").map(str::parse).transpose()?,
        })
    }
}

impl Without {
    /// It is no fault if the cluster is without that already, since a command may be repeated.
    pub(super) fn apply(&self, config: &mut Config, reporter: &Reporter) {
        let before = config.clone();
        self.remove(config);
        if self.value.is_some() && *config == before {
            // The value is not shown: one that was meant for a registry may hold a password.
            let message = format!("the cluster has no such {}", self.flag);
            reporter.warn(
                message,
                format!("check its spelling, or give --without {} for all", self.flag),
            );
        }
    }

    fn remove(&self, config: &mut Config) {
        let Config { settings, nodes, .. } = config;
        let stays = |is_meant: &dyn Fn(&str) -> bool| !self.value.as_deref().is_none_or(is_meant);
        let host_stays = |host: &String| {
            stays(&|it| registry::host(it).trim_end_matches('/') == registry::host(host))
        };
        let mut each_node = |edit: &dyn Fn(&mut Resources)| {
            nodes
                .iter_mut()
                .map(|it| &mut it.resources)
                .chain([&mut settings.resources])
                .for_each(edit);
        };
        match self.flag {
            "cpus" => each_node(&|it| it.cpu_millis = None),
            "memory" => each_node(&|it| it.memory_bytes = None),
            "device" => each_node(&|it| it.devices.retain(|device| stays(&|it| it == device))),
            "cloud-provider" => {
                (settings.cloud_provider, settings.ingress_ports) = (false, Vec::new())
            }
            "ingress-ports" => settings.ingress_ports.clear(),
            "engine-images" => settings.engine_images = false,
            "metrics" => settings.metrics = false,
            "registry" => settings.registry_port = None,
            "registry-cache" => settings.registry_caches.retain(host_stays),
            "registry-login" => settings.registry_logins.retain(host_stays),
            "ca-certificate" => {
                settings.ca_certificates.retain(|pem| stays(&|_| self.certificates.contains(pem)));
            }
            "port" => settings
                .ports
                .retain(|port| self.port.as_ref().is_some_and(|it| !it.overlaps(port))),
            // With no value it is about `--mount`, and a config's `extraMounts` stay.
            _ => {
                let targets = match &self.value {
                    Some(value) => vec![components(mount_target(value))],
                    None => settings.mounts.iter().map(|it| components(&it.target)).collect(),
                };
                for mounts in
                    nodes.iter_mut().map(|it| &mut it.mounts).chain([&mut settings.mounts])
                {
                    mounts.retain(|mount| !targets.contains(&components(&mount.target)));
                }
            }
        }
    }
}

/// It is named by itself, or as `--mount` had it.
fn mount_target(value: &str) -> &str {
    let paths = value.strip_suffix(":ro").or(value.strip_suffix(":rw")).unwrap_or(value);
    paths.rsplit(':').next().unwrap_or(paths)
}
