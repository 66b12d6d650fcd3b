use std::collections::BTreeMap;

use super::{Attachment, Port};

messages! {
    /// What a container should be. The provider finds the engine settings that give it.
    pub struct ContainerSpec {
        /// Its name, which is also its host name.
        pub name: String,
        /// The image, by the name under which `image.inspect` found it.
        pub image: String,
        /// Unless empty, this replaces the image's entrypoint and arguments.
        pub command: Vec<String>,
        /// Its labels.
        pub labels: BTreeMap<String, String>,
        /// Its environment. The engine must add no proxy settings of its own.
        pub env: BTreeMap<String, String>,
        /// Whether it runs an init system and containers of its own. It then needs every
        /// privilege, a writable cgroup namespace, no process limit, no init shim, a terminal,
        /// FUSE, the kernel's modules and the block device behind its volumes.
        pub system: bool,
        /// Whether the engine should start it again after a reboot, if it can.
        pub restart: bool,
        /// Paths at which an empty tmpfs is mounted.
        pub tmpfs: Vec<String>,
        /// Volumes that live and die with it, and allow programs, devices and setuid.
        pub volumes: Vec<Volume>,
        /// Volumes that `volume.ensure` has made. Needs the capability `volumes`.
        pub shared_volumes: Vec<SharedVolume>,
        /// Paths of the engine's machine that are mounted in it.
        pub mounts: Vec<Mount>,
        /// Its network. None asks for the engine's default one.
        pub network: Option<Attachment>,
        /// Whether it has no network at all. It may then be made and started beside others, even
        /// without `parallel-start`. Needs the capability `volumes`.
        pub offline: bool,
        /// Its published ports.
        pub ports: Vec<Port>,
        /// Kernel settings of its network namespace.
        pub sysctls: BTreeMap<String, String>,
        /// The thousandths of a CPU that it may use. Needs the capability `limits`.
        pub cpu_millis: Option<u64>,
        /// The memory that it may use, with no swap beyond it. Needs the capability `limits`.
        pub memory_bytes: Option<u64>,
        /// Absolute paths of devices, and CDI names. Needs the capability `devices`.
        pub devices: Vec<String>,
        /// The only Linux capabilities that it may hold, such as `NET_ADMIN`, unless it is a system
        /// container. None leaves it the engine's usual set. Needs the capability `confine`.
        pub linux_capabilities: Option<Vec<String>>,
        /// The names, as `HOST:PORT` on loopback, under which it is a registry without TLS. For as
        /// long as it exists, the engine should push there with no flag, if it can be made to.
        pub plain_registries: Vec<String>,
        /// The directories outside its volumes that it writes and needs again after a restart, unless
        /// it is a system container, which needs them all. Most engines keep every file anyway.
        pub keeps: Vec<String>,
    }

    /// Containers that are about to be made together.
    pub struct Admit {
        /// They have no addresses or host ports yet, and their images may not have been pulled.
        /// One that exists is to be kept or replaced.
        pub containers: Vec<ContainerSpec>,
    }

    /// A volume that belongs to one container.
    pub struct Volume {
        /// Where it is mounted.
        pub target: String,
        /// Whether the engine may spare itself filling it with what the image has at `target`.
        pub may_be_empty: bool,
    }

    /// A container's mount of a named volume, which outlives it. It allows programs, devices and setuid.
    pub struct SharedVolume {
        /// The volume.
        pub name: String,
        /// Where it is mounted. The image has nothing there.
        pub target: String,
        /// Whether writing is refused.
        pub read_only: bool,
    }

    /// An engine's volumes.
    pub struct Volumes {
        /// In any order.
        pub names: Vec<String>,
    }

    /// A bind mount.
    pub struct Mount {
        /// An absolute path on the engine's machine.
        pub source: String,
        /// The path in the container.
        pub target: String,
        /// Whether writing is refused.
        pub read_only: bool,
        /// Whether the source gets the container's private SELinux label.
        pub relabel: bool,
        /// Which way mounts below it spread.
        pub propagation: Propagation,
    }

    /// Asks for a container to stop.
    pub struct Stop {
        /// The container.
        pub name: String,
        /// How long it has between its image's stop signal and being killed.
        pub grace_seconds: u32,
    }

    /// Selects containers.
    pub struct Filter {
        /// A label that they must have.
        pub label: String,
        /// The value that it must have, if it matters.
        pub value: Option<String>,
    }

    /// The containers that a filter selects.
    pub struct Containers {
        /// In any order.
        pub containers: Vec<Container>,
    }

    /// A container, as listed.
    pub struct Container {
        /// Its name, with no leading slash.
        pub name: String,
        /// Its labels.
        pub labels: BTreeMap<String, String>,
        /// Its state.
        pub state: State,
        /// Present if it loses its files and its volumes when it stops, or when the engine moves it.
        /// It tells the user how to get a container that does not.
        pub volatile: Option<String>,
    }

    /// A container, as inspected.
    pub struct ContainerDetails {
        /// Its state.
        pub state: State,
        /// The status with which it last exited, if it is stopped.
        pub exit_code: Option<i32>,
        /// The networks that it is on, of which the engine's `none` and `host` are not. With the
        /// capability `connect`, a stopped container has those that it will join, without addresses.
        pub networks: Vec<Attachment>,
        /// Its published ports while it runs, as the user reaches them.
        pub ports: Vec<Port>,
        /// The name of its image.
        pub image: Option<String>,
        /// When it was made, in RFC 3339.
        pub created: Option<String>,
        /// The engine's own account of it, for bug reports.
        pub report: serde_json::Value,
    }

    /// A way to a running container's files that needs no command in it.
    pub struct Root {
        /// The directory that is its `/`, mounts included, if the caller may enter it.
        pub path: Option<String>,
    }

    /// Asks how much disk space containers take.
    pub struct Measure {
        /// Their names.
        pub containers: Vec<String>,
    }

    /// What containers have written, to their own file systems and their own volumes.
    pub struct Sizes {
        /// By the container's name. One that does not exist is left out.
        pub bytes: BTreeMap<String, u64>,
    }

    /// Asks for a command to be run, as the container's user and with its environment.
    pub struct Exec {
        /// The container.
        pub container: String,
        /// The program and its arguments.
        pub command: Vec<String>,
    }

    /// Asks for a TCP connection to a container.
    pub struct Forward {
        /// The container.
        pub container: String,
        /// The container's port.
        pub port: u16,
    }

    /// How a command ended.
    pub struct Exit {
        /// Its exit status.
        pub code: i32,
    }
}

keywords! {
    /// Which way mounts spread across a bind mount.
    pub enum Propagation {
        /// Neither.
        #[default]
        Private,
        /// From the host into the container.
        Slave,
        /// Both.
        Shared,
    }

    /// Whether a container runs.
    #[non_exhaustive]
    pub enum State {
        /// It is running.
        Running,
        /// It has exited, or was never started.
        Stopped,
        /// Its processes are frozen.
        Paused,
        /// Anything else: stopping, restarting, being removed.
        #[default]
        #[serde(other)]
        Other,
    }
}
