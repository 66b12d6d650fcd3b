//! Lists and describes containers, reading only the few fields that matter.

use std::collections::BTreeMap;

use hyper::Method;
use podman_api::opts::{ContainerListFilter, ContainerListOpts};
use rekind_plugin_api::message::{
    Attachment, Container, ContainerDetails, Containers, Filter, State,
};
use rekind_plugin_api::support::ports;
use rekind_plugin_api::{Error, ErrorKind, Result, process};
use serde::Deserialize;
use serde_json::Value;

use crate::connection::{Api, Connection, REPLY_LIMIT, escape, within};
use crate::{fault, json};

/// An entry of `podman ps`, whose fields differ from the API's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listed {
    names: Vec<String>,
    labels: Option<Labels>,
    state: String,
}

/// Podman 6 made labels a list in templates, so they are taken in either shape.
#[derive(Deserialize)]
#[serde(untagged)]
enum Labels {
    Map(BTreeMap<String, String>),
    List(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Inspected {
    state: Status,
    host_config: HostConfig,
    network_settings: NetworkSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    network_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Status {
    status: String,
    exit_code: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NetworkSettings {
    networks: BTreeMap<String, Addresses>,
    /// By `port/protocol`.
    ports: BTreeMap<String, Vec<Binding>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Addresses {
    #[serde(rename = "IPAddress")]
    ipv4: String,
    #[serde(rename = "GlobalIPv6Address")]
    ipv6: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Binding {
    host_ip: String,
    host_port: String,
}

pub(crate) async fn list(connection: &Connection, filter: &Filter) -> Result<Containers> {
    // One `podman ps` takes less than starting a service. But whoever asks for a certain cluster
    // goes on to use it, and needs the service anyway.
    let shortcut = if filter.value.is_none() { connection.shortcut().await? } else { None };
    let mut containers = match shortcut {
        Some(mut podman) => {
            podman.args(["ps", "--all", "--format=json", "--filter"]);
            podman.arg(format!("label={}", filter.label));
            let reply = within(REPLY_LIMIT, process::output(podman)).await.map_err(broken)?;
            json::parse::<Vec<Listed>>(&reply)?.into_iter().filter_map(Listed::describe).collect()
        }
        None => {
            matching(connection.api().await?, ContainerListFilter::LabelKey(filter.label.clone()))
                .await?
        }
    };
    containers.retain(|container| {
        let value = container.labels.get(&filter.label);
        value.is_some() && (filter.value.is_none() || value == filter.value.as_ref())
    });
    Ok(Containers { containers })
}

/// The containers that pass one of Podman's filters, stopped ones too.
pub(crate) async fn matching(api: &Api, filter: ContainerListFilter) -> Result<Vec<Container>> {
    let options = ContainerListOpts::builder().all(true).filter([filter]).build();
    let listed = Api::call(api.client.containers().list(&options)).await?;
    let containers = listed.into_iter().map(|it| Container {
        volatile: None,
        name: it.names.into_iter().flatten().next().unwrap_or_default(),
        labels: it.labels.into_iter().flatten().collect(),
        state: state(&it.state.unwrap_or_default()),
    });
    Ok(containers.collect())
}

fn broken(cause: Error) -> Error {
    let mut error = Error::new(ErrorKind::Unavailable, "podman ps failed").caused_by(&cause);
    error.hint = fault::explain(&cause.message).hint;
    error
}

impl Listed {
    fn describe(self) -> Option<Container> {
        let pair = |label: &String| {
            let (key, value) = label.split_once('=').unwrap_or((label, ""));
            (key.to_owned(), value.to_owned())
        };
        let labels = match self.labels? {
            Labels::Map(labels) => labels,
            Labels::List(labels) => labels.iter().map(pair).collect(),
        };
        Some(Container {
            name: self.names.into_iter().next()?,
            labels,
            state: state(&self.state),
            volatile: None,
        })
    }
}

pub(crate) async fn inspect(api: &Api, name: &str) -> Result<ContainerDetails> {
    details(report(api, name).await?)
}

/// The state in Podman's own words, which say more than [`State`].
pub(super) async fn status(api: &Api, name: &str) -> Result<String> {
    Ok(json::read::<Inspected>(report(api, name).await?)?.state.status)
}

/// podman-api would have Podman add up the container's files each time.
pub(crate) async fn report(api: &Api, name: &str) -> Result<Value> {
    api.http.libpod(Method::GET, super::path(name, "json")).read().await
}

pub(crate) async fn exists(api: &Api, name: &str) -> Result<bool> {
    Api::call(api.client.containers().get(escape(name)).exists()).await
}

fn details(report: Value) -> Result<ContainerDetails> {
    let Inspected { state: status, host_config, network_settings } = json::read(report.clone())?;
    let [image, created] = ["ImageName", "Created"].map(|it| report[it].as_str().map(Into::into));
    let mut details = ContainerDetails {
        state: state(&status.status),
        image,
        created,
        report,
        ..Default::default()
    };
    for (network, Addresses { ipv4, ipv6 }) in network_settings.networks {
        // For a container on no network, Podman makes one up from the mode: `bridge`, `none`.
        if network != host_config.network_mode {
            let (ipv4, ipv6) = (ipv4.parse().ok(), ipv6.parse().ok());
            details.networks.push(Attachment { network, ipv4, ipv6 });
        }
    }
    if details.state == State::Stopped {
        let has_run = matches!(status.status.as_str(), "exited" | "stopped");
        details.exit_code = has_run.then_some(status.exit_code);
        // Podman shows them until it has cleaned up.
        details.networks.iter_mut().for_each(|it| (it.ipv4, it.ipv6) = (None, None));
        return Ok(details);
    }
    for (inside, bindings) in &network_settings.ports {
        let port = |binding: &Binding| ports::parse(inside, &binding.host_ip, &binding.host_port);
        details.ports.extend(bindings.iter().filter_map(port));
    }
    Ok(details)
}

fn state(status: &str) -> State {
    match status {
        "running" => State::Running,
        "paused" => State::Paused,
        "configured" | "created" | "initialized" | "exited" | "stopped" => State::Stopped,
        _ => State::Other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::json;

    use super::*;

    fn inspected() -> Value {
        json!({
            "ImageName": "node",
            "State": {"Status": "running", "ExitCode": 0},
            "NetworkSettings": {
                "Networks": {"kind": {"IPAddress": "10.89.0.2", "GlobalIPv6Address": "fc00::2"}},
                "Ports": {"6443/tcp": [{"HostIp": "127.0.0.1", "HostPort": "40000"}]},
            },
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn any_report_is_read_or_refused(report in damaged(inspected())) {
            match details(report.clone()) {
                Ok(found) => assert!(found.report == report && found.ports.len() <= 1),
                Err(error) => assert_eq!(error.message, "cannot read Podman's reply"),
            }
        }

        #[test]
        fn a_listed_container_has_its_first_name(
            entry in damaged(json!({"Names": ["a", "b"], "Labels": ["k=v"], "State": "exited"})),
        ) {
            let listed = json::read(entry.clone()).ok().and_then(Listed::describe);
            if let Some(container) = listed.filter(|_| entry.is_object()) {
                assert_eq!(entry["Names"][0], container.name);
            }
        }
    }
}
