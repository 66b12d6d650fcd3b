//! A rekind provider in Rust that drives the `podman` command line.

// Messages gain fields, so every one is finished with `..Default::default()`.
#![allow(clippy::needless_update)]

mod create;
mod podman;
mod replies;

use std::process::Stdio;

use rekind_plugin_api::message::*;
use rekind_plugin_api::process::Process;
use rekind_plugin_api::{Call, Definition, Error, Provider, Result, async_trait, export_provider};

use podman::{inspect, podman, query, run};
use replies::text;

const DEFINITION: Definition = Definition {
    name: "example_rust",
    version: env!("CARGO_PKG_VERSION"),
    capabilities: &[capability::PARALLEL_START],
    open: |_| Ok(Box::new(Podman)),
};

export_provider!(DEFINITION);

struct Podman;

#[async_trait]
impl Provider for Podman {
    async fn probe(&self, _: Empty, _: Call) -> Result<Probe> {
        let found = query(podman(["version", "--format=json"])).await?;
        let version = text(&found["Client"]["Version"]);
        Ok(Probe { version, endpoint: "podman".into(), ..Default::default() })
    }

    async fn info(&self, _: Empty, _: Call) -> Result<EngineInfo> {
        Ok(replies::info(&query(podman(["info", "--format=json"])).await?))
    }

    async fn inspect_image(&self, image: Named, _: Call) -> Result<Image> {
        Ok(replies::image(&inspect("image", &image.name).await?))
    }

    async fn pull_image(&self, image: Named, _: Call) -> Result<Empty> {
        run(podman(["pull", "--quiet", "--", &image.name])).await
    }

    async fn save_image(&self, image: Named, mut call: Call) -> Result<Empty> {
        let mut command = podman(["save", "--", &image.name]);
        command.stdout(call.take_output()?);
        run(command).await
    }

    async fn load_image(&self, _: Empty, mut call: Call) -> Result<Empty> {
        let mut command = podman(["load", "--quiet"]);
        command.stdin(call.take_input()?);
        run(command).await
    }

    async fn remove_image(&self, image: Named, _: Call) -> Result<Empty> {
        run(podman(["rmi", "--", &image.name])).await
    }

    async fn ensure_network(&self, spec: NetworkSpec, _: Call) -> Result<Network> {
        create::network(&spec).await?;
        Ok(replies::network(&inspect("network", &spec.name).await?))
    }

    async fn remove_network(&self, network: Named, _: Call) -> Result<Empty> {
        run(podman(["network", "rm", "--", &network.name])).await
    }

    async fn create_container(&self, spec: ContainerSpec, _: Call) -> Result<Empty> {
        run(create::container(&spec)).await
    }

    async fn start_container(&self, container: Named, _: Call) -> Result<Empty> {
        // Podman starts a container in neither of these states.
        match status(&container.name).await?.as_str() {
            "paused" => return run(podman(["unpause", "--", &container.name])).await,
            "stopping" => drop(run(podman(["stop", "--", &container.name])).await?),
            _ => {}
        }
        run(podman(["start", "--", &container.name])).await
    }

    async fn stop_container(&self, stop: Stop, _: Call) -> Result<Empty> {
        if status(&stop.name).await? == "paused" {
            run(podman(["unpause", "--", &stop.name])).await?;
        }
        run(podman(["stop", "--time", &stop.grace_seconds.to_string(), "--", &stop.name])).await
    }

    async fn remove_container(&self, container: Named, _: Call) -> Result<Empty> {
        run(podman(["rm", "--force", "--time=0", "--volumes", "--", &container.name])).await
    }

    async fn list_containers(&self, filter: Filter, _: Call) -> Result<Containers> {
        let value = filter.value.map(|value| format!("={value}")).unwrap_or_default();
        let filter = format!("--filter=label={}{value}", filter.label);
        Ok(replies::containers(&query(podman(["ps", "--all", "--format=json", &filter])).await?))
    }

    async fn inspect_container(&self, container: Named, _: Call) -> Result<ContainerDetails> {
        Ok(replies::details(inspect("container", &container.name).await?))
    }

    async fn container_logs(&self, container: Named, mut call: Call) -> Result<Empty> {
        // Podman's own complaints would be lost among the container's, so it is asked first.
        inspect("container", &container.name).await?;
        let output = call.take_output()?;
        let mut command = podman(["logs", "--", &container.name]);
        command.stderr(output.0.try_clone()?).stdout(output);
        match Process::spawn(command)?.wait().await? {
            status if status.success() => Ok(Empty {}),
            status => Err(Error::other(format!("podman logs failed with {status}"))),
        }
    }

    async fn exec(&self, exec: Exec, call: Call) -> Result<Exit> {
        // With no detach keys, every byte of the input is data.
        let mut command =
            podman(["exec", "--interactive", "--detach-keys=", "--", &exec.container]);
        command.args(&exec.command);
        command.stdin(call.input.map_or_else(Stdio::null, Stdio::from));
        command.stdout(call.output.map_or_else(Stdio::null, Stdio::from));
        command.stderr(call.errors.map_or_else(Stdio::null, Stdio::from));
        // A cancel drops this future, and a `Process` that is dropped is killed.
        let status = Process::spawn(command)?.wait().await?;
        let code =
            status.code().ok_or_else(|| Error::other(format!("podman exec got {status}")))?;
        if code == 125 {
            // That is podman's status for a missing container, but a command may have it too.
            inspect("container", &exec.container).await?;
        }
        Ok(Exit { code, ..Default::default() })
    }
}

async fn status(container: &str) -> Result<String> {
    Ok(text(&inspect("container", container).await?["State"]["Status"]))
}
