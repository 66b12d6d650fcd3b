//! containerd's own record of a container.
//!
//! nerdctl's other views lose what matters: `ps` joins the labels with commas, in a shape that has
//! changed between releases, and the Docker-like `inspect` calls every network `unknown-eth0`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rekind_plugin_api::message::{Attachment, Container, ContainerDetails, Port, State};
use rekind_plugin_api::support::{address, ports};
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::program::Program;

const INSPECT: [&str; 5] = ["container", "inspect", "--mode", "native", "--"];

pub(crate) struct Record(Value);

pub(crate) async fn one(program: &Program, name: &str) -> Result<Record> {
    let found = program.ask(&[&INSPECT[..], &[name]].concat()).await?.pop();
    found
        .map(Record)
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no such container: {name}")))
}

/// All containers that have `label`, which may be `KEY` or `KEY=VALUE`.
pub(crate) async fn labelled(program: &Program, label: &str) -> Result<Vec<Record>> {
    let filter = format!("--filter=label={label}");
    let ids =
        program.ask(&["ps", "--all", "--no-trunc", "--format", "{{json .ID}}", &filter]).await?;
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let arguments: Vec<_> = INSPECT.into_iter().chain(ids.iter().map(text)).collect();
    match program.ask(&arguments).await {
        // One has been removed since, and from release 2.0.5 nerdctl then tells of none.
        Err(error) if error.kind == ErrorKind::NotFound => remaining(program, &ids).await,
        records => Ok(records?.into_iter().map(Record).collect()),
    }
}

async fn remaining(program: &Program, ids: &[Value]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for id in ids {
        match one(program, text(id)).await {
            Err(error) if error.kind == ErrorKind::NotFound => {}
            record => records.push(record?),
        }
    }
    Ok(records)
}

impl Record {
    pub(crate) fn label(&self, key: &str) -> &str {
        text(&self.0["Labels"][key])
    }

    pub(crate) fn listed(&self) -> Container {
        let labels = self.0["Labels"].as_object().into_iter().flatten();
        let labels: BTreeMap<_, _> =
            labels.map(|(key, it)| (key.clone(), text(it).into())).collect();
        Container { name: self.name().into(), labels, state: self.state(), volatile: None }
    }

    pub(crate) fn details(self) -> ContainerDetails {
        let state = self.state();
        let [image, created] = ["Image", "CreatedAt"].map(|it| self.0[it].as_str().map(Into::into));
        if state == State::Stopped {
            let exit_code = self.exit_code();
            return ContainerDetails {
                state,
                exit_code,
                image,
                created,
                report: self.report(),
                ..Default::default()
            };
        }
        let (networks, ports) = (self.attachments(), self.ports());
        ContainerDetails {
            state,
            exit_code: None,
            networks,
            ports,
            image,
            created,
            report: self.report(),
        }
    }

    /// The addresses that it holds on `network`, or will ask for when it starts.
    pub(crate) fn addresses_on(&self, network: &str) -> Vec<IpAddr> {
        let place = self.attachments().into_iter().find(|place| place.network == network);
        let Some(Attachment { ipv4, ipv6, .. }) = place else { return Vec::new() };
        let asked = ["nerdctl/ip", "nerdctl/ip6"].map(|key| address(self.label(key)));
        [ipv4.map(Into::into), ipv6.map(Into::into)].into_iter().chain(asked).flatten().collect()
    }

    pub(crate) fn name(&self) -> &str {
        self.label("nerdctl/name")
    }

    pub(crate) fn exit_code(&self) -> Option<i32> {
        self.0["Process"]["Status"]["ExitStatus"].as_i64()?.try_into().ok()
    }

    pub(crate) fn state(&self) -> State {
        // It has no process before its first start, and after a reboot.
        match text(&self.0["Process"]["Status"]["Status"]) {
            "running" => State::Running,
            "paused" | "pausing" => State::Paused,
            "" | "created" | "stopped" => State::Stopped,
            _ => State::Other,
        }
    }

    /// Whether a stop was begun since it last started. If nerdctl is killed, nothing finishes it.
    pub(crate) fn was_told_to_stop(&self) -> bool {
        self.label("containerd.io/restart.explicitly-stopped") == "true"
    }

    /// The networks in the label are those of `eth0`, `eth1` and so on.
    fn attachments(&self) -> Vec<Attachment> {
        let networks: Vec<String> =
            serde_json::from_str(self.label("nerdctl/networks")).unwrap_or_default();
        let attach = |(index, network)| {
            let mut interfaces = list(&self.0["Process"]["NetNS"]["Interfaces"]);
            let interface = interfaces.find(|it| it["Name"] == format!("eth{index}"));
            let held = || interface.into_iter().flat_map(|it| list(&it["Addrs"])).map(text);
            let mut ipv6 = held().filter_map(address::<std::net::Ipv6Addr>);
            let ipv6 = ipv6.find(|address| !address.is_unicast_link_local());
            Attachment { network, ipv4: held().find_map(address), ipv6 }
        };
        let all = networks.into_iter().enumerate().map(attach);
        all.filter(|it| !matches!(&*it.network, "none" | "host")).collect()
    }

    /// Early releases keep them in a label, later ones with the network namespace.
    fn ports(&self) -> Vec<Port> {
        let label: Value = serde_json::from_str(self.label("nerdctl/ports")).unwrap_or_default();
        let later = &self.0["Process"]["NetNS"]["PortMappings"];
        let mappings = list(if list(later).next().is_some() { later } else { &label });
        let port = |it: &Value| {
            let key = format!("{}/{}", it["ContainerPort"], text(&it["Protocol"]));
            ports::parse(&key, text(&it["HostIP"]), &it["HostPort"].to_string())
        };
        mappings.filter_map(port).collect()
    }

    /// The hooks hold the whole environment of whoever made the container, secrets and all.
    fn report(mut self) -> Value {
        if let Some(spec) = self.0.get_mut("Spec").and_then(Value::as_object_mut) {
            spec.remove("hooks");
        }
        self.0
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::json;

    use super::*;

    fn running(mut labels: Value, mut namespace: Value) -> Record {
        labels["nerdctl/networks"] = json!(r#"["kind"]"#);
        namespace["Interfaces"] = json!([
            {"Name": "veth1", "Addrs": ["10.244.0.1/32"]},
            {"Name": "eth0", "Addrs": ["fe80::1/64", "10.4.1.2/24", "fc00::2/64"]},
        ]);
        let process = json!({"Status": {"Status": "running"}, "NetNS": namespace});
        Record(json!({"Labels": labels, "Process": process, "Spec": {"hooks": "TOKEN=secret"}}))
    }

    #[test]
    fn a_node_s_own_interfaces_are_not_networks() {
        let details = running(json!({}), json!({})).details();
        let (ipv4, ipv6) = (address("10.4.1.2"), address("fc00::2"));
        assert_eq!(details.networks, [Attachment { network: "kind".into(), ipv4, ipv6 }]);
        assert!(!details.report.to_string().contains("secret"));
    }

    #[test]
    fn ports_are_found_wherever_the_release_keeps_them() {
        let all = json!([{"HostPort": 1, "ContainerPort": 2, "Protocol": "udp", "HostIP": "::1"}]);
        let early = running(json!({"nerdctl/ports": all.to_string()}), json!({}));
        let late = running(json!({}), json!({"PortMappings": all}));
        for record in [early, late] {
            assert_eq!(record.ports(), [ports::parse("2/udp", "::1", "1").unwrap()]);
        }
    }

    #[test]
    fn a_stopped_container_keeps_its_fixed_address() {
        let labels = json!({"nerdctl/networks": r#"["kind"]"#, "nerdctl/ip": "10.4.1.9"});
        let record = Record(json!({"Labels": labels}));
        assert_eq!(record.addresses_on("kind"), [address::<IpAddr>("10.4.1.9").unwrap()]);
        assert_eq!((record.addresses_on("other").len(), record.state()), (0, State::Stopped));
    }

    fn sample() -> Value {
        let ports = json!([{"HostPort": 1, "ContainerPort": 2, "Protocol": "tcp", "HostIP": ""}]);
        let labels = json!({"nerdctl/name": "a", "nerdctl/ip": "10.4.1.2", "nerdctl/ports": "[]"});
        running(labels, json!({"PortMappings": ports})).0
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn any_record_is_read_and_keeps_its_secrets(record in damaged(sample())) {
            let record = Record(record);
            assert!(record.addresses_on("kind").len() <= 4);
            let (listed, details) = (record.listed(), record.details());
            assert_eq!(listed.state, details.state);
            assert!(!details.report.to_string().contains("TOKEN"));
        }
    }
}
