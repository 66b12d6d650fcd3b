//! Requirements on the life of one plain container, which asks for a little of everything.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;
use rekind_plugin_api::message::{
    Admit, Attachment, ContainerSpec, Exec, Forward, Location, Mount, Network, Port, Protocol,
    State, Stop, Volume, capability,
};
use rekind_plugin_api::{Call, ErrorKind, pipe};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::fixture::{MISSING, PLAIN, SYSTEM, free_port};
use super::{Checked, Fixture, Miss, engine, refused, require, same};
use crate::Error;
use crate::engine::capture;

const SCRIPT: &str = include_str!("plain.sh");
const ODD_TEXT: &str = "a=b, \"c\" 'd' $e";

pub(super) async fn admit(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::ADMIT) {
        return Err(Miss::Skip("the provider does not claim \"admit\""));
    }
    let containers = vec![fixture.spec(MISSING, fixture.runnable.get()?)];
    fixture.provider().admit_containers(Admit { containers }, fixture.call()).await?;
    same(
        "the number of containers",
        fixture.engine.containers(&fixture.label(), None).await?.len(),
        0,
    )
}

pub(super) async fn create(fixture: &Fixture) -> Checked {
    let mut spec = fixture.spec(PLAIN, fixture.runnable.get()?);
    spec.command = ["sh", "-c", SCRIPT].map(String::from).into();
    spec.labels.insert("io.rekind.odd".into(), ODD_TEXT.into());
    spec.env = [("ODD".into(), ODD_TEXT.into()), ("EMPTY".into(), String::new())].into();
    spec.tmpfs = vec!["/scratch".into()];
    spec.volumes = vec![
        Volume { target: "/kind".into(), may_be_empty: false },
        Volume { target: "/data".into(), may_be_empty: true },
    ];
    if fixture.engine.info().await?.location == Location::Local {
        let source = fixture.directory.path().join("shared");
        std::fs::create_dir(&source)?;
        std::fs::write(source.join("file"), "mounted")?;
        let (source, target) = (source.to_string_lossy().into(), "/shared".into());
        spec.mounts.push(Mount {
            source,
            target,
            read_only: true,
            relabel: true,
            ..Mount::default()
        });
    }
    spec.network = Some(attachment(fixture, fixture.network.get()?)?);
    let host_address = Some(Ipv4Addr::LOCALHOST.into());
    let protocol =
        if fixture.engine.can(capability::FORWARD) { Protocol::Tcp } else { Protocol::Udp };
    spec.ports = vec![
        Port { host_address, host_port: 0, container_port: 6443, protocol: Protocol::Tcp },
        Port { host_address, host_port: free_port()?, container_port: 53, protocol },
    ];
    spec.sysctls = [("net.ipv4.ip_default_ttl".into(), "77".into())].into();
    spec.linux_capabilities =
        fixture.engine.can(capability::CONFINE).then(|| vec!["NET_ADMIN".into()]);

    fixture.provider().create_container(fixture.plain.keep(spec).clone(), fixture.call()).await?;
    is(fixture, State::Stopped).await
}

pub(super) async fn already_exists(fixture: &Fixture) -> Checked {
    let twin = fixture.spec(PLAIN, fixture.runnable.get()?);
    let created = fixture.provider().create_container(twin, fixture.call()).await;
    refused("container.create", created, ErrorKind::AlreadyExists)
}

pub(super) async fn not_found(fixture: &Fixture) -> Checked {
    let (provider, name) = (fixture.provider(), fixture.container(MISSING));
    let (named, kind) = (|| name.as_str().into(), ErrorKind::NotFound);
    refused("container.inspect", provider.inspect_container(named(), fixture.call()).await, kind)?;
    refused("container.start", provider.start_container(named(), fixture.call()).await, kind)?;
    let stop = Stop { name: name.clone(), grace_seconds: 0 };
    refused("container.stop", provider.stop_container(stop, fixture.call()).await, kind)?;
    let (_reader, writer) = pipe()?;
    let call = Call { output: Some(writer), ..fixture.call() };
    refused("container.logs", provider.container_logs(named(), call).await, kind)?;
    let exec = Exec { container: name.clone(), command: vec!["sh".into()] };
    refused("container.exec", provider.exec(exec, fixture.call()).await, kind)?;
    match provider.remove_container(named(), fixture.call()).await {
        // Gone is gone, so this one may also succeed.
        Ok(_) => Ok(()),
        removed => refused("container.remove", removed, kind),
    }
}

pub(super) async fn start(fixture: &Fixture) -> Checked {
    for _ in 0..2 {
        fixture.engine.start(&fixture.container(PLAIN)).await?;
    }
    is(fixture, State::Running).await
}

pub(super) async fn environment(fixture: &Fixture) -> Checked {
    let script = r#"printf '%s|' "$(cat /proc/sys/kernel/hostname)" "$ODD" "${EMPTY-unset}" \
        "${HTTP_PROXY-}${HTTPS_PROXY-}${http_proxy-}${https_proxy-}""#;
    let found = fixture.shell(PLAIN, script).await?;
    let mut found = found.split('|');
    let mut next = || found.next().unwrap_or_default();
    same("the host name", next(), fixture.container(PLAIN))?;
    same("$ODD", next(), ODD_TEXT)?;
    same("$EMPTY", next(), "")?;
    // The value is not shown: it may hold a password.
    require!(next().is_empty(), "the engine added proxy settings");
    Ok(())
}

pub(super) async fn file_systems(fixture: &Fixture) -> Checked {
    same("the type of /scratch", mounted(fixture, "/scratch").await?.0, "tmpfs")?;
    for volume in ["/kind", "/data"] {
        let (_, options) = mounted(fixture, volume).await?;
        require!(!options.contains("noexec"), "the volume at {volume} is mounted noexec");
    }
    let filled = fixture.shell(PLAIN, "if [ -s /kind/version ]; then echo filled; fi").await?;
    require!(!filled.is_empty(), "a volume that may not be empty lacks what the image has there");
    Ok(())
}

pub(super) async fn sizes(fixture: &Fixture) -> Checked {
    const MIB: u64 = 1 << 20;
    let name = fixture.container(PLAIN);
    let measure = async || {
        let sizes = fixture.engine.sizes(vec![name.clone(), fixture.container(MISSING)]).await?;
        let sizes = sizes.ok_or(Miss::Skip("the provider does not claim \"sizes\""))?;
        require!(sizes.keys().eq([&name]), "it has measured {:?}", sizes.keys());
        Ok::<_, Miss>(sizes[&name])
    };
    let before = measure().await?;
    fixture
        .shell(PLAIN, "printf %2097152s . >/bin/measured; cat /bin/measured >/data/measured")
        .await?;
    let growth = measure().await?.saturating_sub(before);
    require!((4 * MIB..5 * MIB).contains(&growth), "4 MiB of files add {growth} bytes");
    Ok(())
}

pub(super) async fn read_only_mount(fixture: &Fixture) -> Checked {
    if fixture.plain.get()?.mounts.is_empty() {
        return Err(Miss::Skip("the engine is on another machine"));
    }
    same("the mounted file", fixture.shell(PLAIN, "cat /shared/file").await?, "mounted")?;
    let (_, options) = mounted(fixture, "/shared").await?;
    require!(options.contains("ro"), "it is mounted with {options:?}");
    Ok(())
}

pub(super) async fn sysctls(fixture: &Fixture) -> Checked {
    let value = fixture.shell(PLAIN, "cat /proc/sys/net/ipv4/ip_default_ttl").await?;
    same("net.ipv4.ip_default_ttl", value.trim(), "77")
}

pub(super) async fn capabilities(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::CONFINE) {
        return Err(Miss::Skip("the provider does not claim \"confine\""));
    }
    let status = fixture.shell(PLAIN, "cat /proc/1/status /proc/self/status").await?;
    let sets = status.lines().filter_map(|line| line.split_once(":\t"));
    let held = sets.filter(|(name, _)| ["CapEff", "CapBnd"].contains(name)).map(|(_, set)| set);
    // NET_ADMIN is bit 12.
    same("what it and a command in it hold", Vec::from_iter(held), ["0000000000001000"; 4])
}

pub(super) async fn addresses(fixture: &Fixture) -> Checked {
    let networks = fixture.engine.inspect(&fixture.container(PLAIN)).await?.networks;
    let [found @ Attachment { ipv4: Some(ipv4), .. }] = &networks[..] else {
        return Err(Error::new(format!("it is not on one IPv4 network: {networks:?}")).into());
    };
    let asked = fixture.plain.get()?.network.clone().unwrap_or_default();
    let (ipv4_wanted, ipv6_wanted) = (asked.ipv4.or(found.ipv4), asked.ipv6.or(found.ipv6));
    same("its place", found, &Attachment { ipv4: ipv4_wanted, ipv6: ipv6_wanted, ..asked })?;

    let held = fixture.shell(PLAIN, "cat /proc/net/fib_trie /proc/net/if_inet6 || true").await?;
    let ipv6 = found.ipv6.map(|address| format!("{:032x}", address.to_bits()));
    for address in [ipv4.to_string()].into_iter().chain(ipv6) {
        require!(held.split_whitespace().any(|word| word == address), "it does not hold {address}");
    }
    let used = engine::ensure(fixture).await?.used_addresses;
    require!(used.contains(&IpAddr::V4(*ipv4)), "network.ensure lacks {ipv4} among {used:?}");
    Ok(())
}

pub(super) async fn ports(fixture: &Fixture) -> Checked {
    let mut found = fixture.engine.inspect(&fixture.container(PLAIN)).await?.ports;
    found.sort_by_key(|port| std::cmp::Reverse(port.container_port));
    let chosen =
        fixture.ports.get_or_init(|| found.clone()).first().map_or(0, |port| port.host_port);
    require!(chosen != 0, "no port was chosen: {found:?}");
    let mut wanted = fixture.plain.get()?.ports.clone();
    wanted[0].host_port = chosen;
    if fixture.engine.info().await?.location == Location::Remote {
        // The user reaches them at the other machine's address.
        found.iter_mut().chain(&mut wanted).for_each(|port| port.host_address = None);
    }
    same("the list of ports", found, wanted)
}

pub(super) async fn traffic(fixture: &Fixture) -> Checked {
    if fixture.engine.info().await?.location == Location::Remote {
        return Err(Miss::Skip("the engine is on another machine"));
    }
    if fixture.logged(PLAIN, "listening").await?.contains("not listening") {
        return Err(Miss::Skip("there is no perl to listen with"));
    }
    if fixture.engine.can(capability::FORWARD) {
        let ((input, _open), (answer, output)) = (pipe()?, pipe()?);
        let target = Forward { container: fixture.container(PLAIN), port: 6443 };
        let ((), greeting) =
            tokio::try_join!(fixture.engine.forward(target, input, output), capture(answer))?;
        return same("the greeting", String::from_utf8_lossy(&greeting), "hello");
    }
    let ports = fixture.engine.inspect(&fixture.container(PLAIN)).await?.ports;
    let port = ports.iter().find(|port| port.container_port == 6443 && port.host_port != 0);
    let port = port.ok_or_else(|| Error::new("the port is not published"))?.host_port;
    // A virtual machine's forwarder takes a moment to notice a new port.
    for _ in 0..20 {
        let mut greeting = [0; 5];
        if let Ok(mut stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await
            && stream.read_exact(&mut greeting).await.is_ok()
        {
            return same("the greeting", String::from_utf8_lossy(&greeting), "hello");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Err(Error::new(format!("nothing answers at 127.0.0.1:{port}")).into())
}

pub(super) async fn logs(fixture: &Fixture) -> Checked {
    fixture.logged(PLAIN, "to the output").await?;
    fixture.logged(PLAIN, "to the errors").await.map(drop)
}

pub(super) async fn root(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::ROOT) {
        return Err(Miss::Skip("the provider does not claim \"root\""));
    }
    let name = fixture.container(PLAIN);
    let Some(root) = fixture.engine.root(&name).await? else {
        return Err(Miss::Skip("the container is not to be seen from this machine"));
    };
    fixture.shell(PLAIN, "cat /proc/sys/kernel/hostname >/dev/shm/name").await?;
    let found = std::fs::read_to_string(root.join("dev/shm/name")).map_err(Error::from)?;
    same("a file in one of its mounts", found.trim(), &name)
}

pub(super) async fn stop(fixture: &Fixture) -> Checked {
    let name = fixture.container(PLAIN);
    for _ in 0..2 {
        let stop = Stop { name: name.clone(), grace_seconds: 20 };
        fixture.provider().stop_container(stop, fixture.call()).await?;
    }
    let details = fixture.engine.inspect(&name).await?;
    same("its state", details.state, State::Stopped)?;
    same("its exit status", details.exit_code, Some(7))?;
    let exec = Exec { container: name, command: ["sleep", "0"].map(String::from).into() };
    let exit = fixture.provider().exec(exec, fixture.call()).await;
    require!(!exit.is_ok_and(|exit| exit.code == 0), "a command in it has status 0");
    Ok(())
}

pub(super) async fn list(fixture: &Fixture) -> Checked {
    let label = fixture.label();
    let plain = (fixture.container(PLAIN), State::Stopped);
    let system = (fixture.container(SYSTEM), State::Running);
    for (value, wanted) in
        [(None, vec![plain.clone(), system]), (Some(PLAIN), vec![plain]), (Some("pla"), vec![])]
    {
        let mut listed = fixture.engine.containers(&label, value).await?;
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        let found: Vec<_> = listed.iter().map(|one| (one.name.clone(), one.state)).collect();
        same(&format!("the list for the value {value:?}"), found, wanted)?;
        if let Some(listed) = listed.first() {
            for (key, value) in &fixture.plain.get()?.labels {
                same(&format!("the label {key}"), listed.labels.get(key), Some(value))?;
            }
        }
    }
    Ok(())
}

pub(super) async fn restart(fixture: &Fixture) -> Checked {
    fixture.engine.start(&fixture.container(PLAIN)).await?;
    let listed = fixture.engine.containers(&fixture.label(), Some(PLAIN)).await?;
    let kept = if listed.iter().any(|it| it.volatile.is_some()) { 1 } else { 2 };
    same("the record of its starts", starts(fixture).await?, "started\n".repeat(kept))
}

pub(super) async fn replace(fixture: &Fixture) -> Checked {
    let spec: &ContainerSpec = fixture.plain.get()?;
    fixture.provider().remove_container(spec.name.as_str().into(), fixture.call()).await?;
    fixture.provider().create_container(spec.clone(), fixture.call()).await?;
    fixture.engine.start(&spec.name).await?;
    same("the record of its successor's starts", starts(fixture).await?, "started\n")
}

/// Addresses well inside the network's subnets, where an engine would not begin by itself.
fn attachment(fixture: &Fixture, network: &Network) -> Checked<Attachment> {
    let mut attachment = Attachment { network: fixture.name(), ..Attachment::default() };
    for subnet in engine::subnets(network)?.into_iter().filter(|_| network.fixed_addresses) {
        match subnet {
            IpNet::V4(subnet) => attachment.ipv4 = subnet.hosts().nth(10),
            IpNet::V6(subnet) => attachment.ipv6 = subnet.hosts().nth(11),
        }
    }
    Ok(attachment)
}

async fn is(fixture: &Fixture, state: State) -> Checked {
    same("its state", fixture.engine.inspect(&fixture.container(PLAIN)).await?.state, state)
}

async fn starts(fixture: &Fixture) -> Checked<String> {
    let script = "until [ -e /scratch/recorded ]; do sleep 0.1; done; cat /data/starts";
    fixture.shell(PLAIN, script).await
}

/// The type and options of what is mounted at `target`.
async fn mounted(fixture: &Fixture, target: &str) -> Checked<(String, BTreeSet<String>)> {
    let table = fixture.shell(PLAIN, "cat /proc/mounts").await?;
    for line in table.lines().rev() {
        if let [_, path, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && path == target
        {
            return Ok((kind.into(), options.split(',').map(Into::into).collect()));
        }
    }
    Err(Error::new(format!("nothing is mounted at {target}")).into())
}
