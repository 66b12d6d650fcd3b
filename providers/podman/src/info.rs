//! `podman info`.

use std::collections::BTreeMap;

use hyper::Method;
use rekind_plugin_api::message::{EngineInfo, Location};
use rekind_plugin_api::support::here::Here;
use rekind_plugin_api::{Events, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::connection::Api;
use crate::{fault, json};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Info {
    pub host: Machine,
    pub store: Store,
    #[serde(skip)]
    report: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Machine {
    arch: String,
    hostname: String,
    kernel: String,
    cgroup_version: String,
    pub cgroup_controllers: Vec<String>,
    id_mappings: IdMappings,
    mem_total: Option<u64>,
    pub security: Security,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IdMappings {
    uidmap: Vec<IdRange>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IdRange {
    size: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Security {
    pub rootless: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Store {
    pub graph_driver_name: String,
    graph_root: String,
    pub graph_status: BTreeMap<String, String>,
    pub volume_path: String,
}

impl Info {
    pub(crate) async fn fetch(api: &Api) -> Result<Self> {
        // podman-api's type lacks much that a bug report needs, such as the rootless network's program.
        let reply: Value = api.http.libpod(Method::GET, "info").read().await?;
        let report = format!("{reply:#}\n");
        Ok(Self { report, ..json::read(reply)? })
    }

    pub(crate) fn location(&self, api: &Api) -> Location {
        let is_here =
            || Here::read().runs(&self.host.kernel, &self.host.hostname, &self.store.graph_root);
        match api.location {
            Location::Local if !is_here() => Location::VirtualMachine,
            location => location,
        }
    }

    pub(crate) fn describe(&self, api: &Api, events: &Events) -> EngineInfo {
        let host = &self.host;
        if host.security.rootless && matches!(host.id_mappings.uidmap[..], [IdRange { size: 1 }]) {
            let cure = fault::SUBORDINATE_IDS_HINT;
            events.warn(format!("Podman has only one user ID, and a node needs many; {cure}"));
        }
        EngineInfo {
            version: api.version.clone(),
            architecture: host.arch.clone(),
            rootless: host.security.rootless,
            location: self.location(api),
            cgroup_version: host.cgroup_version.trim_start_matches('v').parse().ok(),
            memory_bytes: host.mem_total,
            host_name: Some("host.containers.internal".into()),
            report: self.report.clone(),
            ..EngineInfo::default()
        }
    }
}
