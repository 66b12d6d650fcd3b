messages! {
    /// An engine's sign of life.
    pub struct Probe {
        /// The engine's version.
        pub version: String,
        /// Where it was reached: a socket, a URL or a program.
        pub endpoint: String,
    }

    /// Facts about an engine. What a provider cannot tell, it leaves at the default.
    pub struct EngineInfo {
        /// The engine's version.
        pub version: String,
        /// The processor, as images name it: `amd64`, `arm64`.
        pub architecture: String,
        /// Whether the engine runs without root.
        pub rootless: bool,
        /// Where the engine runs.
        pub location: Location,
        /// The cgroup version of the engine's machine: 1 or 2.
        pub cgroup_version: Option<u8>,
        /// The memory of the engine's machine.
        pub memory_bytes: Option<u64>,
        /// The name by which a container reaches the user's machine.
        pub host_name: Option<String>,
        /// Proxies in the engine client's own settings. The user's environment wins over them.
        pub proxies: Proxies,
        /// The engine's own account of itself, for bug reports.
        pub report: String,
        /// The name of the file that the report is exported to, if not `<provider>-info.txt`.
        pub report_file: Option<String>,
    }

    /// Proxy settings.
    pub struct Proxies {
        /// As `HTTP_PROXY`.
        pub http: Option<String>,
        /// As `HTTPS_PROXY`.
        pub https: Option<String>,
        /// As `NO_PROXY`.
        pub bypass: Option<String>,
    }
}

keywords! {
    /// Where an engine runs, seen from the user's machine.
    #[non_exhaustive]
    pub enum Location {
        /// On this kernel.
        #[default]
        Local,
        /// In a virtual machine that forwards published ports to this one.
        VirtualMachine,
        /// On any of several other machines. Its ports are forwarded from this one.
        Cluster,
        /// On another machine, which is where ports are published.
        #[serde(other)]
        Remote,
    }
}
