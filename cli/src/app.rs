//! What every command has to hand.

use rekind_core::cluster::{Cluster, search};
use rekind_core::engine::plugin::Providers;
use rekind_core::{Error, Result};

use crate::interrupt::Interrupt;
use crate::program::Program;
use crate::terminal::Terminal;

pub(crate) struct App {
    pub program: Program,
    pub terminal: Terminal,
    pub interrupt: Interrupt,
    pub providers: Providers,
}

impl App {
    pub(crate) fn new(
        program: Program,
        terminal: Terminal,
        provider: Option<String>,
    ) -> Result<Self> {
        let interrupt = Interrupt::listen(terminal.clone())?;
        let providers =
            providers(program, &terminal).prefer(provider.filter(|name| !name.is_empty()));
        Ok(Self { program, terminal, interrupt, providers })
    }

    /// The cluster of that name, for a command that kind lacks.
    pub(crate) async fn named(&self, name: &str) -> Result<Cluster> {
        self.cluster(name, "there is no cluster named").await
    }

    /// The cluster of that name. kind words its absence differently in each command, and scripts
    /// match those words: `missing` is what comes before the name.
    pub(crate) async fn cluster(&self, name: &str, missing: &str) -> Result<Cluster> {
        search::by_name(&self.providers, name, None).await?.ok_or_else(|| {
            let program = self.program.name();
            Error::new(format!("{missing} {name:?}"))
                .with_hint(format!("`{program} get clusters` lists the names that --name takes"))
        })
    }
}

/// The first-party providers, most preferred first.
fn providers(program: Program, terminal: &Terminal) -> Providers {
    let providers = Providers::new(terminal.reporter())
        .alias("finch", "nerdctl")
        .alias("nerdctl.lima", "nerdctl");
    // What calls kind goes on to run the client that kind would have chosen.
    let providers = match program.is_kind() {
        true => providers.detect("docker").detect("nerdctl").detect("podman").installed_first(),
        false => providers.detect("podman").detect("docker").detect("nerdctl"),
    };
    #[cfg(feature = "builtin-podman")]
    let providers =
        providers.builtin("podman", rekind_plugin_api::provider_entry!(rekind_podman::DEFINITION));
    #[cfg(feature = "builtin-docker")]
    let providers =
        providers.builtin("docker", rekind_plugin_api::provider_entry!(rekind_docker::DEFINITION));
    #[cfg(feature = "builtin-nerdctl")]
    let providers = providers
        .builtin("nerdctl", rekind_plugin_api::provider_entry!(rekind_nerdctl::DEFINITION));
    #[cfg(feature = "builtin-kubernetes")]
    let providers = providers
        .builtin("kubernetes", rekind_plugin_api::provider_entry!(rekind_kubernetes::DEFINITION));
    providers
}
