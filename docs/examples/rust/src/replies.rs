//! Turns podman's JSON into rekind's replies.

use std::str::FromStr;

use rekind_plugin_api::message::*;
use serde_json::Value;

pub fn info(found: &Value) -> EngineInfo {
    let host = &found["host"];
    EngineInfo {
        version: text(&found["version"]["Version"]),
        architecture: text(&host["arch"]),
        rootless: host["security"]["rootless"] == true,
        cgroup_version: text(&host["cgroupVersion"]).trim_start_matches('v').parse().ok(),
        memory_bytes: host["memTotal"].as_u64(),
        report: format!("{found:#}"),
        ..Default::default()
    }
}

pub fn image(found: &Value) -> Image {
    Image {
        id: format!("sha256:{}", text(&found["Id"])),
        names: items(&found["RepoTags"]).map(text).collect(),
        architecture: text(&found["Architecture"]),
        entrypoint: items(&found["Config"]["Entrypoint"]).map(text).collect(),
        command: items(&found["Config"]["Cmd"]).map(text).collect(),
        size_bytes: found["Size"].as_u64(),
        ..Default::default()
    }
}

pub fn network(found: &Value) -> Network {
    let gateways = items(&found["subnets"]).filter_map(|subnet| parse(&subnet["gateway"]));
    let held = members(&found["containers"])
        .flat_map(|(_, container)| members(&container["interfaces"]))
        .flat_map(|(_, interface)| items(&interface["subnets"]))
        .filter_map(|subnet| subnet["ipnet"].as_str()?.split('/').next()?.parse().ok());
    Network {
        subnets: items(&found["subnets"]).map(|subnet| text(&subnet["subnet"])).collect(),
        used_addresses: gateways.chain(held).collect(),
        fixed_addresses: true,
        ..Default::default()
    }
}

pub fn containers(found: &Value) -> Containers {
    let container = |one: &Value| Container {
        name: text(&one["Names"][0]),
        labels: members(&one["Labels"]).map(|(key, value)| (key.clone(), text(value))).collect(),
        state: state(&one["State"]),
        ..Default::default()
    };
    Containers { containers: items(found).map(container).collect(), ..Default::default() }
}

pub fn details(found: Value) -> ContainerDetails {
    let state = state(&found["State"]["Status"]);
    let exit_code = found["State"]["ExitCode"].as_i64().filter(|_| state == State::Stopped);
    let networks = members(&found["NetworkSettings"]["Networks"]).map(|(name, place)| Attachment {
        network: name.clone(),
        ipv4: parse(&place["IPAddress"]),
        ipv6: parse(&place["GlobalIPv6Address"]),
        ..Default::default()
    });
    let ports = members(&found["NetworkSettings"]["Ports"])
        .flat_map(|(key, bindings)| items(bindings).filter_map(|binding| port(key, binding)));
    ContainerDetails {
        state,
        exit_code: exit_code.and_then(|code| code.try_into().ok()),
        networks: networks.collect(),
        ports: ports.collect(),
        report: found,
        ..Default::default()
    }
}

/// `key` is like `6443/tcp`.
fn port(key: &str, binding: &Value) -> Option<Port> {
    let (number, protocol) = key.split_once('/')?;
    Some(Port {
        host_address: parse(&binding["HostIp"]),
        host_port: parse(&binding["HostPort"])?,
        container_port: number.parse().ok()?,
        protocol: serde_json::from_value(protocol.into()).ok()?,
        ..Default::default()
    })
}

fn state(status: &Value) -> State {
    match status.as_str() {
        Some("running") => State::Running,
        Some("paused") => State::Paused,
        Some("created" | "stopped" | "exited") => State::Stopped,
        _ => State::Other,
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn parse<T: FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
