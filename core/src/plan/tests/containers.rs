use rekind_plugin_api::message::{ContainerSpec, EngineInfo, Image};

use super::{THREE_CONTROL_PLANES, config};
use crate::Reporter;
use crate::model::{HostPort, PortMapping, addresses, labels};
use crate::plan::{Host, containers};

/// What the containers are planned for. Ports that rekind chooses are 7.
#[derive(Default)]
struct Given {
    engine: EngineInfo,
    image: Image,
    environment: &'static [(&'static str, &'static str)],
}

impl Given {
    fn specs(&self, body: &str) -> Vec<ContainerSpec> {
        let config = config(body);
        let names = config.nodes.iter().map(|node| &*node.image);
        let names = names.chain(containers::load_balancer_image(&config));
        let images = names.map(|name| (name.into(), (name.into(), self.image.clone()))).collect();
        let variable = |name: &str| {
            self.environment.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into())
        };
        let subnets = &["10.89.0.0/24".parse().unwrap()];
        let host = Host {
            engine: &self.engine,
            network: "kind",
            subnets,
            images: &images,
            variable: &variable,
            creation: "x",
        };
        let places = addresses::allocate("kind", subnets, &Default::default(), 9).unwrap();
        let choose = |_: &str, mapping: &PortMapping| match mapping.host_port {
            HostPort::Fixed(port) => Ok(port),
            _ => Ok(7),
        };
        containers::specs(&config, &host, places, choose, &Reporter::default()).unwrap()
    }
}

pub(super) fn specs(body: &str) -> Vec<ContainerSpec> {
    Given::default().specs(body)
}

fn ports(spec: &ContainerSpec) -> String {
    let each = spec.ports.iter().map(|port| {
        format!("{} {}>{}", port.host_address.unwrap(), port.host_port, port.container_port)
    });
    Vec::from_iter(each).join(", ")
}

#[test]
fn containers_have_kinds_names_and_labels() {
    let specs = specs(THREE_CONTROL_PLANES);
    let described = specs.iter().map(|spec| {
        let label = |name| &spec.labels[name];
        assert_eq!(label(labels::CLUSTER), "c");
        format!(
            "{} {} {} {}",
            spec.name,
            label(labels::ROLE),
            label(labels::ADDRESSES),
            spec.system
        )
    });
    assert_eq!(
        Vec::from_iter(described),
        [
            "c-control-plane control-plane 10.89.0.99 true",
            "c-control-plane2 control-plane 10.89.0.98 true",
            "c-control-plane3 control-plane 10.89.0.97 true",
            "c-worker worker 10.89.0.96 true",
            "c-external-load-balancer external-load-balancer 10.89.0.95 false",
        ]
    );
}

#[test]
fn the_api_address_belongs_to_the_load_balancer_if_there_is_one() {
    let api = "networking: {apiServerAddress: 192.0.2.7, apiServerPort: 7443}\n";
    assert_eq!(ports(&specs(api)[0]), "192.0.2.7 7443>6443");
    let balanced = specs(&format!("{api}{THREE_CONTROL_PLANES}"));
    assert_eq!(
        Vec::from_iter(balanced[2..].iter().map(ports)),
        ["127.0.0.1 7>6443", "", "192.0.2.7 7443>6443"]
    );
}

#[test]
fn a_port_with_no_address_is_on_the_wildcard_of_the_family() {
    let nodes = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 8080}]}]";
    assert_eq!(ports(&specs(nodes)[0]), "0.0.0.0 8080>80, 127.0.0.1 7>6443");
    let ipv6 = &specs(&format!("networking: {{ipFamily: ipv6}}\n{nodes}"))[0];
    assert_eq!(ports(ipv6), ":: 8080>80, ::1 7>6443");
    assert_eq!(ipv6.sysctls["net.ipv6.conf.all.forwarding"], "1");
}

#[test]
fn the_users_proxy_beats_the_engines_and_spares_the_cluster() {
    assert!(!specs("")[0].env.contains_key("NO_PROXY"));
    let mut given = Given::default();
    given.engine.proxies.http = Some("http://engine.test".into());
    assert_eq!(given.specs("")[0].env["http_proxy"], "http://engine.test");

    given.environment = &[("https_proxy", "http://user.test"), ("NO_PROXY", "mine.test")];
    let env = &given.specs("")[0].env;
    assert_eq!((&*env["HTTPS_PROXY"], env.get("HTTP_PROXY")), ("http://user.test", None));
    assert_eq!(
        env["no_proxy"],
        "10.89.0.0/24,mine.test,10.96.0.0/16,10.244.0.0/16,c-control-plane,c-external-load-balancer,.svc,.svc.cluster,.svc.cluster.local"
    );
}

#[test]
fn only_the_stock_entrypoint_is_replaced() {
    for (entrypoint, expected) in [
        ("/usr/local/bin/entrypoint /sbin/init", "/sbin/init"),
        (
            "/mine /usr/local/bin/entrypoint /sbin/init",
            "/mine /usr/local/bin/entrypoint /sbin/init",
        ),
        ("", "/sbin/init"),
    ] {
        let mut given = Given::default();
        given.image.entrypoint = entrypoint.split_whitespace().map(Into::into).collect();
        let command = given.specs("").remove(0).command.join(" ");
        assert!(command.ends_with(&format!(" rekind {expected}")), "{command}");
    }
}

#[test]
fn a_users_mount_replaces_ours_at_the_same_place() {
    for (target, tmpfs, var_may_be_empty) in [
        ("/mnt", "/tmp /run", Some(true)),
        ("/variable", "/tmp /run", Some(true)),
        ("/lib/modules", "/tmp /run", Some(true)),
        ("/var/run/docker.sock", "/tmp /run", Some(false)),
        ("/./var/lib", "/tmp /run", Some(false)),
        ("/var", "/tmp /run", None),
        ("/var/", "/tmp /run", None),
        ("/tmp", "/run", Some(true)),
        ("//run/.", "/tmp /run/rekind", Some(true)),
        ("/tmp/below", "/tmp /run", Some(true)),
    ] {
        let spec = &specs(&format!(
            "nodes: [{{extraMounts: [{{hostPath: /a, containerPath: {target}}}]}}]"
        ))[0];
        let volume = spec.volumes.first().map(|volume| volume.may_be_empty);
        assert_eq!((&*spec.tmpfs.join(" "), volume), (tmpfs, var_may_be_empty), "{target}");
        assert_eq!(spec.mounts.len(), 1);
    }
}
