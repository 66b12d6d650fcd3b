//! Starts and stops a container, whatever state it was left in.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::ContainerStateStatusEnum as Status;
use bollard::query_parameters::{EventsOptions, StopContainerOptions};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use rekind_plugin_api::message::Stop;
use rekind_plugin_api::support::ports;
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::connection::Daemon;
use crate::error::{checked, translate};

/// SIGKILL, SIGTERM and systemd's SIGRTMIN+3, as events give them.
const STOP_SIGNALS: [&str; 3] = ["9", "15", "37"];

impl Daemon {
    pub(crate) async fn start_container(&self, name: &str) -> Result<()> {
        let name = checked(name)?;
        let container = self.api.inspect_container(name, None).await.map_err(translate)?;
        let must_stop = match container.state.and_then(|state| state.status) {
            Some(Status::PAUSED) => {
                return self.api.unpause_container(name).await.map_err(translate);
            }
            Some(Status::REMOVING | Status::DEAD) => {
                return Err(Error::new(ErrorKind::Invalid, format!("{name} is half removed"))
                    .with_hint(format!("finish that with `docker rm --force {name}`")));
            }
            // Docker would answer that it runs, and then wait for up to a minute.
            Some(Status::RESTARTING) => true,
            Some(Status::RUNNING) => self.is_stopping(&container.id.unwrap_or_default()).await?,
            _ => false,
        };
        if must_stop {
            self.api.stop_container(name, None).await.map_err(translate)?;
        }
        self.api.start_container(name, None).await.map_err(|fault| explain_start(translate(fault)))
    }

    pub(crate) async fn stop_container(&self, stop: &Stop) -> Result<()> {
        let t = Some(stop.grace_seconds.try_into().unwrap_or(i32::MAX));
        let api = self.patient(Duration::from_secs(stop.grace_seconds.into()));
        let options = StopContainerOptions { t, signal: None };
        api.stop_container(checked(&stop.name)?, Some(options)).await.map_err(translate)
    }

    /// Docker carries a stop through after its client has gone, and calls the container running
    /// until the end. Only the events tell.
    async fn is_stopping(&self, id: &str) -> Result<bool> {
        // By this machine's clock, the daemon might leave the last events out, or wait for more.
        let now = self.api.info().await.map_err(translate)?.system_time;
        let Some(now) = now.and_then(|it| it.parse::<Timestamp>().ok()) else { return Ok(false) };
        let options = EventsOptions {
            since: Some("1".into()),
            until: Some(format!("{}.{:09}", now.as_second(), now.subsec_nanosecond())),
            filters: Some(HashMap::from([
                ("container".into(), vec![id.into()]),
                ("event".into(), vec!["start".into(), "kill".into()]),
            ])),
        };
        let events: Vec<_> =
            self.api.events(Some(options)).try_collect().await.map_err(translate)?;
        let since_start =
            events.iter().rev().take_while(|it| it.action.as_deref() != Some("start"));
        let mut signals =
            since_start.filter_map(|it| it.actor.as_ref()?.attributes.as_ref()?.get("signal"));
        Ok(signals.any(|signal| STOP_SIGNALS.contains(&signal.as_str())))
    }
}

fn explain_start(error: Error) -> Error {
    let message = &error.message;
    if message.ends_with("Address already in use") {
        error.with_hint("another container on its network has its address: stop that one first")
    } else if message.contains("fork/exec /proc/") && message.contains("exe: permission denied") {
        error.with_hint(
            "rootless Docker has taken nerdctl's containerd for its own: \
             stop both, then start Docker first",
        )
    } else {
        ports::explain(error)
    }
}
