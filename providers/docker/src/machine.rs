//! What the daemon says of itself and its machine, which is asked once.

use rekind_plugin_api::message::{EngineInfo, Location};
use rekind_plugin_api::support::here::Here;
use rekind_plugin_api::support::storage::{self, Backing};
use rekind_plugin_api::{Result, support};
use serde_json::{Value, json};

use crate::connection::{Address, Daemon};
use crate::error::translate;

#[derive(Debug, Clone, Default)]
pub(crate) struct Machine {
    pub architecture: String,
    pub location: Location,
    pub desktop: bool,
    pub rootless: bool,
    /// Whether a rootful daemon puts containers in a user namespace.
    pub remapped: bool,
    /// Whether the daemon discards containers' logs, or sends them away, unless it is told otherwise.
    pub drops_logs: bool,
    /// The storage driver or file system, if it is one whose block device a node must see.
    pub device_storage: Option<String>,
    /// That device and the name under which it is mounted, if they can be seen from here.
    pub device: Option<(String, String)>,
    info: Value,
}

impl Daemon {
    pub(crate) async fn machine(&self) -> Result<&Machine> {
        let ask = || async {
            let info = json!(self.api.info().await.map_err(translate)?);
            let mut machine = Machine::new(info, &self.address, &Here::read());
            if machine.location == Location::Local {
                machine.look_at_storage();
            }
            Ok(machine)
        };
        self.machine.get_or_try_init(ask).await
    }

    pub(crate) async fn info(&self) -> Result<EngineInfo> {
        let machine = self.machine().await?;
        let info = &machine.info;
        let in_machine = machine.location == Location::VirtualMachine;
        Ok(EngineInfo {
            version: text(&info["ServerVersion"]).into(),
            architecture: machine.architecture.clone(),
            rootless: machine.rootless,
            location: machine.location,
            cgroup_version: text(&info["CgroupVersion"]).parse().ok(),
            memory_bytes: info["MemTotal"].as_u64(),
            host_name: in_machine.then(|| "host.docker.internal".into()),
            proxies: self.config.proxies(&self.host),
            report: format!("{info:#}\n"),
            ..EngineInfo::default()
        })
    }
}

impl Machine {
    fn new(info: Value, address: &Address, here: &Here) -> Self {
        let has_security = |name| {
            list(&info["SecurityOptions"])
                .any(|option| text(option).split(',').any(|it| it == name))
        };
        let desktop = text(&info["OperatingSystem"]).contains("Docker Desktop");
        let [kernel, name, store] =
            ["KernelVersion", "Name", "DockerRootDir"].map(|it| text(&info[it]));
        let is_here = here.runs(kernel, name, store);
        let location = match address {
            Address::Ssh { .. } => Location::Remote,
            Address::Tcp { .. } if !address.is_loopback() => Location::Remote,
            _ if desktop => Location::VirtualMachine,
            // A port on loopback may lead into a container, as with Docker in Docker.
            Address::Tcp { .. } if !is_here || name != here.name => Location::Remote,
            _ if is_here => Location::Local,
            _ => Location::VirtualMachine,
        };
        let backing = list(&info["DriverStatus"]).find(|pair| pair[0] == "Backing Filesystem");
        let mut storage =
            [&info["Driver"]].into_iter().chain(backing.map(|pair| &pair[1])).map(text);
        Self {
            architecture: support::architecture(text(&info["Architecture"])).into(),
            location,
            desktop,
            rootless: has_security("name=rootless"),
            remapped: has_security("name=userns"),
            drops_logs: !matches!(text(&info["LoggingDriver"]), "" | "json-file" | "local"),
            device_storage: storage.find(|name| storage::needs_device(name)).map(Into::into),
            device: None,
            info: info.clone(),
        }
    }

    pub(crate) fn is_at_least(&self, release: [u32; 3]) -> bool {
        let numbers = text(&self.info["ServerVersion"]).split(['.', '-', '+']);
        numbers.map_while(|number| number.parse::<u32>().ok()).ge(release)
    }

    /// The containerd image store does not say what it lies on, and no store names the device.
    fn look_at_storage(&mut self) {
        let Some(backing) = Backing::of(text(&self.info["DockerRootDir"]).as_ref()) else { return };
        let device = backing.needed_device();
        self.device = device.map(|device| (device.to_string_lossy().into(), backing.source));
        if storage::needs_device(&backing.file_system) {
            self.device_storage = Some(backing.file_system);
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};

    use super::*;

    fn machine(info: Value, address: &Address) -> Machine {
        Machine::new(
            info,
            address,
            &Here { kernel: "6.1".into(), name: "laptop".into(), is_container: false },
        )
    }

    #[test]
    fn the_location_follows_from_the_address_and_the_kernel() {
        let socket = Address::Socket("/s".into());
        let tcp = |host: &str| Address::Tcp { host: host.into(), port: 1 };
        let ssh = Address::Ssh { user: None, host: "localhost".into(), port: None, socket: None };
        for (address, kernel, name, system, location) in [
            (&socket, "6.1", "laptop", "Debian", Location::Local),
            (&socket, "6.1", "lima", "Debian", Location::VirtualMachine),
            (&socket, "6.8", "colima", "Ubuntu", Location::VirtualMachine),
            (&socket, "6.1", "docker-desktop", "Docker Desktop", Location::VirtualMachine),
            (
                &tcp("localhost"),
                "6.8",
                "docker-desktop",
                "Docker Desktop",
                Location::VirtualMachine,
            ),
            (&tcp("127.0.0.1"), "6.1", "laptop", "Debian", Location::Local),
            (&tcp("127.0.0.1"), "6.1", "dind", "Alpine", Location::Remote),
            (&tcp("docker"), "6.1", "laptop", "Debian", Location::Remote),
            (&ssh, "6.1", "laptop", "Debian", Location::Remote),
        ] {
            let info = json!({"KernelVersion": kernel, "Name": name, "OperatingSystem": system, "DockerRootDir": "/"});
            assert_eq!(machine(info, address).location, location, "{address:?} {name}");
        }
    }

    #[test]
    fn security_options_and_storage_are_read() {
        let read = |info| machine(info, &Address::Socket("/s".into()));
        let rootless = read(json!({"SecurityOptions": ["name=seccomp,a=b", "x=y,name=rootless"]}));
        assert!(rootless.rootless && !rootless.remapped);
        assert!(read(json!({"SecurityOptions": ["name=userns"]})).remapped);
        for (driver, backing, wanted) in [
            ("btrfs", "", Some("btrfs")),
            ("zfs", "", Some("zfs")),
            ("devicemapper", "extfs", Some("devicemapper")),
            ("overlay2", "xfs", Some("xfs")),
            ("overlay2", "extfs", None),
        ] {
            let info = json!({"Driver": driver, "DriverStatus": [["Backing Filesystem", backing]]});
            assert_eq!(read(info).device_storage.as_deref(), wanted);
        }
    }

    fn rootful() -> Value {
        json!({
            "Architecture": "x86_64",
            "Driver": "overlay2",
            "DriverStatus": [["Backing Filesystem", "extfs"]],
            "KernelVersion": "6.1",
            "SecurityOptions": ["name=seccomp,profile=builtin"],
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn what_is_garbled_claims_nothing(info in damaged(rootful())) {
            let machine = machine(info, &Address::Socket("/s".into()));
            assert!(!machine.rootless && machine.device_storage.is_none());
        }
    }
}
