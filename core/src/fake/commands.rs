//! What the commands that rekind runs do to a fake container.

use std::collections::BTreeMap;

use rekind_plugin_api::{Call, Result};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::world::{BOOTED, Container, NODES, World};
use super::{Fake, api, layers};
use crate::host::download::background::decompressed;
use crate::model::NodeFile;
use crate::model::files::archive;
use crate::model::paths::*;
use crate::plan::{SHARED_KEYS, load_balancer};
use crate::util::json::Json;
use crate::util::yaml;

const PKI: &str = "/etc/kubernetes/pki";
/// Where a snapshot has what is in etcd.
const ETCD_DATA: &str = "/var/lib/etcd/db";

pub(super) fn image_files() -> BTreeMap<String, String> {
    [(VERSION, "v1.36.3"), (CONTAINERD_CONFIG, "version = 2")]
        .map(|(path, text)| (path.into(), text.into()))
        .into()
}

/// Returns the exit status.
pub(super) async fn run(fake: &Fake, name: &str, words: &[&str], mut call: Call) -> Result<i32> {
    let mut output = call.take_output()?.into_async()?;
    if let ["/bin/bash", _, _, "relay", _, port, _] = words {
        let stream = tokio::io::join(call.take_input()?.into_async()?, output);
        api::serve(fake, name, port, stream).await;
        return Ok(0);
    }
    if words.contains(&"save") || words.get(2).is_some_and(|it| it.starts_with("echo && read")) {
        output.write_all(b"\n").await?;
    }
    let mut input = Vec::new();
    if let Some(reader) = call.input.take() {
        reader.into_async()?.read_to_end(&mut input).await?;
    }
    let words = match layers::take(&mut fake.world(), name, words) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    let is_possible = match words {
        ["/bin/bash", _, _, "revive", "revive", _] => {
            resume(&mut fake.world(), name);
            fake.until(name, |world| world.reaches_api(name)).await
        }
        [.., "join-cluster"] => {
            let mut world = fake.world();
            receive(world.container(name), "", &input);
            world.container(name).apply_network();
            can_join(&world, name)
        }
        // The engine is remote, so a snapshot's archives are not mounted.
        ["/bin/sh", _, line, ..] if line.starts_with("[ -r") => return Ok(99),
        ["env", _, _, "credentials", ..] => {
            fake.until(name, |it| it.containers[name].files.contains_key(ADMIN_CONF)).await
        }
        _ => true,
    };
    let printed = is_possible.then(|| act(&mut fake.world(), name, words, &input)).flatten();
    output.write_all(printed.as_deref().unwrap_or_default()).await?;
    Ok(printed.is_none().into())
}

/// What it prints, or `None` if it fails.
fn act(world: &mut World, name: &str, words: &[&str], input: &[u8]) -> Option<Vec<u8>> {
    let node = world.containers.get_mut(name)?;
    match words {
        ["/bin/bash", _, _, "status", paths @ ..] => return Some(status(node, paths)),
        ["/bin/bash", _, _, "layers", verb, ..] => {
            return Some(layers::run(world, name, verb, input).into());
        }
        ["cat", path] => return node.files.get(*path).map(|text| text.clone().into()),
        ["tar", .., "-x"] => receive(node, "", input),
        ["/bin/sh", _, line] if line.ends_with("tar -C / -x") => receive(node, "", input),
        ["tar", "-C", "/", paths @ ..] => return pack(node, |path| paths.contains(&&path[1..])),
        ["mv", from, to] => {
            let text = node.files.remove(*from)?;
            let program = ["etcd", "kube-controller-manager", "kube-scheduler"]
                .into_iter()
                .find(|it| to.contains(&format!("/{it}.")));
            node.launch(program?);
            let is_forced = text.contains("force-new-cluster");
            node.files.insert((*to).into(), text);
            world.etcd.retain(|(member, _)| !is_forced || member == name);
        }
        ["touch", path] => drop(node.files.insert((*path).into(), String::new())),
        ["ip", "route", "delete", subnet] => drop(node.routes.remove(*subnet)),
        ["ip", "-batch", "-"] => {
            for line in String::from_utf8_lossy(input).lines() {
                match Vec::from_iter(line.split(' '))[1..] {
                    ["replace", address, _, hardware, ..] => {
                        drop(node.neighbours.insert(address.into(), hardware.into()))
                    }
                    [_, address, ..] => drop(node.neighbours.remove(address)?),
                    _ => return None,
                }
            }
        }
        ["/bin/bash", _, _, "bring-up", "describe"] => return survey(node),
        ["ip", _, "-batch", "-"] => {
            for line in String::from_utf8_lossy(input).lines() {
                match line.strip_prefix("rule add") {
                    Some(rule) => node.fence.insert(rule.into()),
                    None => node.fence.remove(line.strip_prefix("rule delete")?),
                };
            }
        }
        ["pkill", .., programs] => {
            node.programs.retain(|it, _| !programs.split('|').any(|name| it.starts_with(name)))
        }
        ["systemctl", "stop", unit] => drop(node.programs.remove(*unit)),
        ["systemctl", "start" | "restart", "kubelet"] => world.start_kubelet(name),
        ["systemctl", "is-failed", _] => return None,
        ["/bin/bash", _, _, "revive", _, ..] => resume(world, name),
        ["/bin/sh", _, _, "network", _, _, hosts] => {
            node.files.insert(ETC_HOSTS.into(), (*hosts).into());
            receive(node, "", input);
            node.apply_network();
        }
        ["/bin/sh", _, load_balancer::UPDATE] => receive(node, "", input),
        ["/bin/sh", _, _, _, "configure", ..] => receive(node, "/etc/rekind", input),
        ["/bin/sh", _, line, ..] if line.contains("survey") => {
            receive(node, "", input);
            world.boot(name);
            return survey(world.container(name));
        }
        ["env", .., "control-plane" | "worker" | "join-cluster"] => {
            receive(node, "", input);
            node.apply_network();
            run_kubeadm(world, name);
        }
        ["env", _, _, "credentials", workers @ ..] => {
            let identity = node.file(KUBELET_CONF).to_owned();
            node.files.extend(
                workers.iter().map(|it| (format!("/run/rekind/kubelets/{it}"), identity.clone())),
            );
            return pack(node, |path| {
                path.starts_with(PKI) || path.starts_with("/run/") || path == ADMIN_CONF
            });
        }
        ["/bin/sh", _, _, "host-address", _] => {
            return Some("default via 10.89.0.1 dev eth0".into());
        }
        ["env", _, "finish", ..] => {
            let corefile = json!({ "metadata": { "name": "coredns" }, "data": { "Corefile": "" } });
            world
                .objects
                .insert("/api/v1/namespaces/kube-system/configmaps/coredns".into(), corefile);
            let coredns = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "coredns" } });
            world
                .objects
                .insert("/apis/apps/v1/namespaces/kube-system/deployments/coredns".into(), coredns);
        }
        ["/bin/bash", _, _, _, "save", ..] => {
            let mut saved = node.clone();
            saved.files.insert(ETCD_DATA.into(), json!((&world.objects, &world.etcd)).to_string());
            return pack(&saved, |path| {
                !path.starts_with("/run/") && ![DELIVERED, ETC_HOSTS].contains(&path)
            });
        }
        ["/bin/sh", _, line, ..] if line.starts_with("echo && read") => {
            return pack(node, |_| true);
        }
        ["/bin/sh", _, line, ..] if line.contains("--xattrs") => {
            receive(node, "", input);
            let saved = serde_json::from_str(&node.files.remove(ETCD_DATA)?).ok()?;
            // A node of a cluster that lives on gets what is in etcd from there.
            if world.etcd.is_empty() || world.containers.values().all(|it| it.programs.is_empty()) {
                (world.objects, world.etcd) = saved;
            }
        }
        ["containerd", "config", "dump"] => return Some(
            "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'"
                .into(),
        ),
        _ if words.contains(&"import") => {
            node.has_image = String::from_utf8_lossy(input).contains("manifest.json")
        }
        ["containerd", "--version"] | ["journalctl" | "crictl" | "tar", ..] => {}
        ["systemctl", "restart", "containerd"] | ["ls", _] => {}
        ["/bin/sh", _, line, ..]
            if ["crictl", "find", "[ -n"].iter().any(|it| line.starts_with(it)) => {}
        ["/bin/bash", _, "kill -STOP -1"] => {}
        ["rm", "-f", "--", ..] | ["kubeadm" | "iptables-restore", ..] => {}
        _ if words
            .iter()
            .any(|it| ["await_containerd", "inventory", "probe", RECORD].contains(it)) => {}
        _ => panic!("the fake knows no {words:?}"),
    }
    world.boot(name);
    Some(Vec::new())
}

fn survey(node: &Container) -> Option<Vec<u8>> {
    pack(node, |path| [VERSION, CONTAINERD_CONFIG, BOOT_FACTS].contains(&path))
}

fn resume(world: &mut World, name: &str) {
    if !world.container(name).programs.contains_key("kubelet") {
        world.start_kubelet(name);
    }
}

fn endpoint(node: &Container) -> String {
    yaml::parse_all(node.file(KUBEADM_CONF)).unwrap()[0]["controlPlaneEndpoint"].text().into()
}

/// kubeadm refuses the name of a Node that is Ready, and a control plane while a member of etcd is down.
fn can_join(world: &World, name: &str) -> bool {
    let node = &world.containers[name];
    let namesake = world.objects.get(&format!("{NODES}/{name}"));
    let is_etcd_whole = world.etcd.iter().all(|(member, _)| member != name && world.runs(member));
    namesake.is_none_or(|it| it["status"]["conditions"][0]["status"] != "True")
        && (node.role() == "worker" || is_etcd_whole)
        && world.reaches(name, endpoint(node).trim_end_matches(":6443"))
}

fn run_kubeadm(world: &mut World, name: &str) {
    let node = world.container(name);
    let (address, kubeconfig) = (node.address(), api::kubeconfig(&endpoint(node)));
    let mut files = vec![
        (KUBELET_CONF.to_owned(), kubeconfig.clone()),
        (KUBELET_FLAGS.into(), format!("--node-ip={address}")),
    ];
    if node.role() == "control-plane" {
        let advertised = json!({ "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": format!("{address}:6443") });
        let flags = [
            format!("--listen-client-urls=https://{address}:2379"),
            format!("--listen-peer-urls=https://{address}:2380"),
            format!("--trusted-ca-file={PKI}/etcd/ca.crt"),
            format!("--peer-cert-file={PKI}/etcd/ca.crt"),
            format!("--peer-key-file={PKI}/etcd/ca.key"),
            "--heartbeat-interval=50".into(),
        ];
        files.extend([
            (ADMIN_CONF.into(), kubeconfig),
            (API_MANIFEST.into(), json!({ "metadata": { "annotations": advertised } }).to_string()),
            (
                ETCD_MANIFEST.into(),
                json!({ "spec": { "containers": [{ "command": flags }] } }).to_string(),
            ),
        ]);
        files.extend(
            SHARED_KEYS.map(|key| (format!("{PKI}/{key}"), api::pem(key.ends_with(".key")))),
        );
        world.etcd.push((name.into(), address));
    }
    world.container(name).files.extend(files);
    world.start_kubelet(name);
}

fn status(node: &Container, paths: &[&str]) -> Vec<u8> {
    let kubelet = if node.programs.contains_key("kubelet") { "running" } else { "dead" };
    let units = [("kubelet", kubelet), ("containerd", "running"), ("rekind-keep", "exited")];
    let mut sections = vec![
        ("hostname", node.spec.name.clone()),
        ("booted", BOOTED.to_string()),
        (
            "units",
            units.map(|(unit, state)| format!("Id={unit}.service\nSubState={state}")).join("\n\n"),
        ),
        (
            "processes",
            node.programs.iter().map(|(name, id)| format!("{id} ({name:.15}) S\n")).collect(),
        ),
        ("addresses", format!("inet {}/24", node.address())),
        (
            "neighbours",
            node.neighbours.iter().map(|(it, hardware)| format!("{it} {hardware}\n")).collect(),
        ),
        ("routes", node.routes.iter().map(|subnet| format!("{subnet} via\n")).collect()),
    ];
    sections.extend(paths.iter().filter_map(|path| Some((*path, node.files.get(*path)?.clone()))));
    (String::from_iter(sections.iter().map(|(name, text)| format!("{name}\0{text}\0"))) + "end")
        .into()
}

fn receive(node: &mut Container, directory: &str, input: &[u8]) {
    for entry in tar::Archive::new(decompressed(input).unwrap()).entries().unwrap() {
        let Ok(entry) = entry else { break };
        let path = format!("{directory}/{}", entry.path().unwrap().display());
        node.files.insert(path, std::io::read_to_string(entry).unwrap_or_default());
    }
}

fn pack(node: &Container, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
    let files = node.files.iter().filter(|(path, _)| is_wanted(path));
    archive(&Vec::from_iter(files.map(|(path, text)| NodeFile::plain(path, &**text)))).ok()
}
