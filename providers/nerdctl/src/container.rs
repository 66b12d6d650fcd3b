//! A container's life.

use std::io::{Seek, Write};
use std::time::Duration;

use rekind_plugin_api::message::{Commit, ContainerSpec, Containers, Filter, Sizes, State, Stop};
use rekind_plugin_api::process::Process;
use rekind_plugin_api::support::ports;
use rekind_plugin_api::support::sizes::Tally;
use rekind_plugin_api::{Error, ErrorKind, Events, Output, Result};
use serde_json::json;

use crate::diagnostics::classify;
use crate::machine::Machine;
use crate::program::{CHANGE_LIMIT, Program, TRANSFER_LIMIT};
use crate::settings::{Settings, settings};
use crate::{image, record, restart};

/// What nerdctl gives a container to stop in, unless it is told otherwise.
const USUAL_GRACE_SECONDS: u32 = 10;

pub(crate) async fn create(
    program: &Program,
    machine: &Machine,
    mut spec: ContainerSpec,
    events: &Events,
) -> Result<()> {
    if machine.info.rootless && spec.ports.iter().any(|port| port.host_port == 0) {
        events.quirk("host-ports", "the provider chooses host ports, as rootless nerdctl cannot");
    }
    ports::choose(&mut spec.ports);
    let Settings { options, secrets, quirks } = settings(&spec, machine)?;
    quirks.into_iter().for_each(|(name, reason)| events.quirk(name, reason));

    let create = async |image: &str| {
        let mut command = program.command(&["create"]);
        command.args(&options).args(["--", image]).args(spec.command.iter().skip(1));
        if !secrets.is_empty() {
            let mut file = tempfile::tempfile()?;
            file.write_all(secrets.as_bytes())?;
            file.rewind()?;
            command.stdin(file);
        }
        program.finish(command, CHANGE_LIMIT).await.map(drop)
    };
    match (create(&spec.image).await, image::digest(&spec.image)) {
        // `inspect` finds an image that was pulled by tag under its digest too. `create` does not.
        (Err(error), Some(digest)) if error.kind == ErrorKind::NotFound => create(&digest).await,
        (created, _) => created.map_err(ports::explain),
    }
}

pub(crate) async fn start(
    program: &Program,
    machine: &Machine,
    name: &str,
    events: &Events,
) -> Result<()> {
    let mut record = record::one(program, name).await?;
    match record.state() {
        State::Running | State::Paused if record.was_told_to_stop() => {
            stop(program, &Stop { name: name.into(), grace_seconds: USUAL_GRACE_SECONDS }).await?;
            record = record::one(program, name).await?;
        }
        State::Running => return Ok(()),
        State::Paused => return program.run(&["unpause", "--", name]).await,
        _ => {}
    }
    restart::before_start(program, &record).await?;
    program.run(&["start", "--", name]).await.map_err(ports::explain)?;
    restart::after_start(program, machine, &record, events).await
}

pub(crate) async fn stop(program: &Program, stop: &Stop) -> Result<()> {
    restart::before_stop(program, &record::one(program, &stop.name).await?).await?;
    let command =
        program.command(&["stop", "--time", &stop.grace_seconds.to_string(), "--", &stop.name]);
    let limit = CHANGE_LIMIT + Duration::from_secs(stop.grace_seconds.into());
    program.finish(command, limit).await.map(drop)
}

pub(crate) async fn remove(program: &Program, name: &str) -> Result<()> {
    // containerd may start it again between the kill and the removal, leaving it half removed.
    // A container too broken to be updated must still go.
    if let Err(error) = restart::lift(program, name).await
        && matches!(error.kind, ErrorKind::NotFound | ErrorKind::Unavailable)
    {
        return Err(error);
    }
    let command = program.command(&["rm", "--force", "--volumes", "--", name]);
    // With `--force` it only logs a failure.
    match program.finish(command, CHANGE_LIMIT).await?.faults().pop() {
        Some(fault) if record::one(program, name).await.is_ok() => {
            Err(classify(&program.name, fault))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn list(program: &Program, filter: &Filter) -> Result<Containers> {
    let Filter { label, value, .. } = filter;
    let query = value.as_ref().map_or(label.clone(), |value| format!("{label}={value}"));
    let records = record::labelled(program, &query).await?;
    // nerdctl's filter takes an empty value for any.
    let wanted =
        records.iter().filter(|it| value.as_ref().is_none_or(|value| it.label(label) == value));
    Ok(Containers { containers: wanted.map(record::Record::listed).collect() })
}

pub(crate) async fn sizes(program: &Program, names: &[String]) -> Result<Sizes> {
    let mut tally = Tally::default();
    for name in names {
        let inspected = program.ask(&["container", "inspect", "--size", "--", name]).await;
        tally.add(name, inspected.map(|mut it| it.pop().unwrap_or_default()))?;
    }
    let mut volumes = Vec::new();
    for volume in tally.volumes() {
        volumes.extend(program.ask(&["volume", "inspect", "--size", "--", volume]).await?);
    }
    Ok(tally.finish(&volumes.into(), "Name", "/Size"))
}

pub(crate) async fn logs(program: &Program, name: &str, output: Output) -> Result<()> {
    // The container's standard error comes on nerdctl's, so faults are looked for first.
    record::one(program, name).await?;
    let mut command = program.command(&["logs", "--", name]);
    command.stderr(output.0.try_clone()?).stdout(output);
    match tokio::time::timeout(CHANGE_LIMIT, Process::spawn(command)?.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        _ => Err(Error::other(format!("{} cannot read the log of {name}", program.name))),
    }
}

pub(crate) async fn commit(program: &Program, commit: &Commit) -> Result<()> {
    let entrypoint = format!("--change=ENTRYPOINT {}", json!(commit.entrypoint));
    let arguments =
        ["commit", &entrypoint, "--change=CMD []", "--", &commit.container, &commit.image];
    program.finish(program.command(&arguments), TRANSFER_LIMIT).await.map(drop)
}
