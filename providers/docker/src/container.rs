//! A container's life.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::{
    ContainerConfig, ContainerInspectResponse, ContainerStateStatusEnum as Status,
    ContainerSummary, ContainerSummaryStateEnum as Listed,
};
use bollard::query_parameters::{
    CommitContainerOptions, CreateContainerOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions,
};
use futures_util::TryStreamExt;
use rekind_plugin_api::message::{
    Attachment, Commit, Container, ContainerDetails, ContainerSpec, Containers, Filter, Location,
    Port, State,
};
use rekind_plugin_api::support::reference::Reference;
use rekind_plugin_api::support::{address, ports};
use rekind_plugin_api::{ErrorKind, Events, Output, Result};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::connection::Daemon;
use crate::error::{checked, translate};
use crate::image::TRANSFER_LIMIT;
use crate::machine::Machine;
use crate::settings::{MODULES, Settings, settings};

impl Daemon {
    pub(crate) async fn create_container(
        &self,
        mut spec: ContainerSpec,
        events: &Events,
    ) -> Result<()> {
        let machine = self.machine().await?;
        self.note_default_platform(machine, events);
        match machine.location {
            Location::Remote => ports::guess(&mut spec.ports),
            _ => ports::choose(&mut spec.ports),
        }
        // Only the daemon can tell whether its machine has the modules.
        match self.create(&spec.name, settings(&spec, machine, true)?, events).await {
            Err(error) if error.message.ends_with(&format!("does not exist: {MODULES}")) => {
                self.create(&spec.name, settings(&spec, machine, false)?, events).await
            }
            created => created,
        }
    }

    async fn create(&self, name: &str, settings: Settings, events: &Events) -> Result<()> {
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        // Some storage drivers copy the whole image.
        let api = self.patient(Duration::from_secs(600));
        let created =
            api.create_container(Some(options), settings.body).await.map_err(translate)?;
        settings.quirks.into_iter().for_each(|(name, reason)| events.quirk(name, reason));
        created.warnings.into_iter().for_each(|warning| events.warn(warning));
        Ok(())
    }

    /// Only Docker's own client reads the variable, so there is nothing to do but say so.
    fn note_default_platform(&self, machine: &Machine, events: &Events) {
        let native = &machine.architecture;
        let foreign = |platform: &&String| {
            *platform != "linux" && !platform.split('/').any(|it| it == native)
        };
        if let Some(platform) = self.default_platform.as_ref().filter(foreign) {
            self.platform_noted.call_once(|| {
                events.warn(format!(
                    "DOCKER_DEFAULT_PLATFORM={platform} is ignored: the engine is {native}, \
                     and nodes do not work under emulation"
                ));
            });
        }
    }

    pub(crate) async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        let mut waits = 0;
        loop {
            let removed = self.api.remove_container(checked(name)?, Some(options.clone())).await;
            match removed.map_err(translate) {
                // Someone else is removing it, and the caller may want its name next.
                Err(error) if error.message.ends_with("already in progress") && waits < 600 => {
                    waits += 1;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(error) if error.kind == ErrorKind::NotFound && waits > 0 => return Ok(()),
                removed => return removed,
            }
        }
    }

    pub(crate) async fn list_containers(&self, filter: Filter) -> Result<Containers> {
        let label = match filter.value {
            Some(value) => format!("{}={value}", filter.label),
            None => filter.label,
        };
        let containers = self.containers_with("label", &label).await?;
        Ok(Containers { containers: containers.into_iter().filter_map(listed).collect() })
    }

    /// The containers that pass one of Docker's filters, stopped ones too.
    pub(crate) async fn containers_with(
        &self,
        key: &str,
        value: &str,
    ) -> Result<Vec<ContainerSummary>> {
        let filters = Some(HashMap::from([(key.into(), vec![value.into()])]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        self.api.list_containers(Some(options)).await.map_err(translate)
    }

    pub(crate) async fn inspect_container(&self, name: &str) -> Result<ContainerDetails> {
        let found = self.api.inspect_container(checked(name)?, None).await.map_err(translate)?;
        let mut found = details(found);
        if found.state == State::Stopped {
            // Once it has run it goes by a network's ID, and so cannot join one that was made anew.
            let all = self.api.list_networks(None).await.map_err(translate)?;
            let places = &found.report["NetworkSettings"]["Networks"];
            found.networks.retain(|it| match places[&it.network]["NetworkID"].as_str() {
                None | Some("") => true,
                id => all.iter().any(|network| network.id.as_deref() == id),
            });
        }
        Ok(found)
    }

    pub(crate) async fn container_logs(&self, name: &str, output: Output) -> Result<()> {
        let options = LogsOptions { stdout: true, stderr: true, ..Default::default() };
        let (mut log, mut output) =
            (self.api.logs(checked(name)?, Some(options)), output.into_async()?);
        while let Some(piece) = log.try_next().await.map_err(translate)? {
            output.write_all(piece.as_ref()).await?;
        }
        Ok(output.flush().await?)
    }

    pub(crate) async fn commit_container(&self, commit: Commit) -> Result<()> {
        let image: Reference = commit.image.parse()?;
        let options = CommitContainerOptions {
            container: Some(commit.container),
            repo: Some(image.name()),
            tag: image.tag().map(Into::into),
            pause: true,
            ..Default::default()
        };
        // Docker takes all that is left out from the container, but for the arguments.
        let config = ContainerConfig { entrypoint: Some(commit.entrypoint), ..Default::default() };
        let committed = self.patient(TRANSFER_LIMIT).commit_container(options, config).await;
        committed.map(drop).map_err(translate)
    }
}

fn listed(summary: ContainerSummary) -> Option<Container> {
    // A linked container is also listed as `/other/alias`.
    let mut names = summary.names.iter().flatten().map(|name| name.trim_start_matches('/'));
    Some(Container {
        volatile: None,
        name: names.find(|name| !name.contains('/'))?.into(),
        labels: summary.labels.into_iter().flatten().collect(),
        state: match summary.state {
            Some(Listed::RUNNING) => State::Running,
            Some(Listed::PAUSED) => State::Paused,
            Some(Listed::CREATED | Listed::EXITED) => State::Stopped,
            _ => State::Other,
        },
    })
}

fn details(container: ContainerInspectResponse) -> ContainerDetails {
    let report = json!(container);
    let (config, created) = (container.config.unwrap_or_default(), container.created);
    let (image, labels) = (config.image, config.labels.unwrap_or_default());
    let status = container.state.unwrap_or_default();
    let state = match status.status {
        Some(Status::RUNNING) => State::Running,
        Some(Status::PAUSED) => State::Paused,
        Some(Status::CREATED | Status::EXITED) => State::Stopped,
        _ => State::Other,
    };
    let settings = container.network_settings.unwrap_or_default();
    let networks = settings.networks.into_iter().flatten().map(|(network, place)| Attachment {
        network,
        ipv4: place.ip_address.as_deref().and_then(address),
        ipv6: place.global_ipv6_address.as_deref().and_then(address),
    });
    let mut networks: Vec<_> =
        networks.filter(|it| !matches!(&*it.network, "none" | "host")).collect();
    networks.sort_by(|a, b| a.network.cmp(&b.network));
    if state == State::Stopped {
        let exit_code = status.exit_code.and_then(|code| code.try_into().ok());
        // After a crash of the daemon, it still shows those that the container had.
        networks.iter_mut().for_each(|it| (it.ipv4, it.ipv6) = (None, None));
        let ports = Vec::new();
        return ContainerDetails { state, exit_code, networks, ports, image, created, report };
    }

    let mut published = Vec::new();
    for (key, bindings) in settings.ports.into_iter().flatten() {
        match desktop_port(&labels, &key) {
            Some(port) => published.push(port),
            None => published.extend(bindings.into_iter().flatten().filter_map(|it| {
                ports::parse(&key, &it.host_ip.unwrap_or_default(), &it.host_port?)
            })),
        }
    }
    published.sort_by_key(|port| (port.container_port, port.protocol.as_str(), port.host_address));
    ContainerDetails { state, exit_code: None, networks, ports: published, image, created, report }
}

/// Docker Desktop may publish a port elsewhere than its daemon says, and then leaves a label.
fn desktop_port(labels: &HashMap<String, String>, key: &str) -> Option<Port> {
    let (host, port) = labels.get(&format!("desktop.docker.io/ports/{key}"))?.rsplit_once(':')?;
    ports::parse(key, host, port).filter(|port| port.host_port != 0)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::Value;

    use super::*;

    #[test]
    fn docker_desktop_s_label_wins_over_the_binding() {
        let binding = json!([{"HostIp": "0.0.0.0", "HostPort": "1"}]);
        let report = json!({
            "State": {"Status": "running"},
            "Config": {"Labels": {"desktop.docker.io/ports/6443/tcp": "127.0.0.1:2"}},
            "NetworkSettings": {"Ports": {"6443/tcp": binding, "80/tcp": binding, "81/tcp": null}},
        });
        let found = details(serde_json::from_value(report).unwrap());
        let wanted =
            [ports::parse("80/tcp", "0.0.0.0", "1"), ports::parse("6443/tcp", "127.0.0.1", "2")];
        assert_eq!(found.ports, wanted.map(Option::unwrap));
    }

    #[test]
    fn a_link_s_alias_is_not_a_name_and_labels_may_be_null() {
        let summary = json!({"Names": ["/web/db", "/db"], "Labels": null, "State": "paused"});
        let container = listed(serde_json::from_value(summary).unwrap()).unwrap();
        assert_eq!(
            container,
            Container { name: "db".into(), state: State::Paused, ..Container::default() }
        );
    }

    fn inspected() -> Value {
        json!({
            "State": {"Status": "running", "ExitCode": 0},
            "Config": {"Image": "node", "Labels": {"desktop.docker.io/ports/80/tcp": "[::1]:2"}},
            "NetworkSettings": {
                "Networks": {"kind": {"IPAddress": "172.18.0.2", "GlobalIPv6Address": "fc00::2"}},
                "Ports": {"6443/tcp": [{"HostIp": "", "HostPort": "40000"}], "80/tcp": null},
            },
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn any_report_is_read_or_refused(report in damaged(inspected())) {
            if let Ok(container) = serde_json::from_value(report) {
                let found = details(container);
                assert!(found.ports.len() <= 2 && (found.state != State::Stopped || found.ports.is_empty()));
            }
        }
    }
}
