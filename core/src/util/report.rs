//! What core tells its caller along the way. Core itself draws nothing.

use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::util::secrets::redact;

/// Receives [`Event`]s, with credentials taken out. The default discards them.
#[derive(Clone, Default)]
pub struct Reporter(Option<Arc<dyn Fn(Event) + Send + Sync>>);

/// Something that the user may want to see.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A step has begun. Steps are reported one at a time, although their work overlaps.
    Started(Step),
    /// The step that began last has ended well.
    Succeeded,
    /// The step that began last has failed or was interrupted.
    Failed,
    /// How many bytes the current step has moved.
    Progress {
        /// So far.
        done: u64,
        /// In all, as far as is known yet.
        total: Option<u64>,
    },
    /// A line of information.
    Note(String),
    /// Something is not as the user would expect, but the work goes on.
    Warning {
        /// What it is.
        message: String,
        /// What would cure it.
        hint: Option<String>,
    },
    /// Something in an engine, an image or a config was worked round.
    Quirk {
        /// A short name in kebab case.
        name: String,
        /// What was done and why.
        reason: String,
    },
}

/// A stage of a long operation.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Pulling this image, unless it is present.
    EnsureImage(String),
    /// Starting this many nodes.
    PrepareNodes(usize),
    /// Configuring the load balancer in front of several control planes.
    ConfigureLoadBalancer,
    /// Writing each node's configuration.
    WriteConfiguration,
    /// Starting the control plane.
    StartControlPlane,
    /// Installing the pod network.
    InstallCni,
    /// Installing the default storage class.
    InstallStorage,
    /// Waiting for the other control planes to register.
    JoinControlPlanes,
    /// Waiting for the workers to register.
    JoinWorkers,
    /// Waiting at most this long for the cluster to be ready.
    Wait(Duration),
    /// A step that kind has no counterpart for, in words: `Downloading Kubernetes v1.36.1`.
    Other(String),
}

impl Event {
    fn redacted(self) -> Self {
        match self {
            Self::Started(Step::EnsureImage(name)) => {
                Self::Started(Step::EnsureImage(redact(name)))
            }
            Self::Started(Step::Other(text)) => Self::Started(Step::Other(redact(text))),
            Self::Note(text) => Self::Note(redact(text)),
            Self::Warning { message, hint } => {
                Self::Warning { message: redact(message), hint: hint.map(redact) }
            }
            Self::Quirk { name, reason } => Self::Quirk { name, reason: redact(reason) },
            Self::Started(_) | Self::Succeeded | Self::Failed | Self::Progress { .. } => self,
        }
    }
}

impl Reporter {
    /// Hands events to `receive`, which may be called from any thread and must not block.
    pub fn new(receive: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(receive)))
    }

    pub(crate) fn send(&self, event: Event) {
        if let Some(receive) = &self.0 {
            receive(event.redacted());
        }
    }

    /// Sends a line of information.
    pub fn note(&self, text: impl Into<String>) {
        self.send(Event::Note(text.into()));
    }

    pub(crate) fn warn(&self, message: impl Into<String>, hint: impl Into<String>) {
        self.send(Event::Warning { message: message.into(), hint: Some(hint.into()) });
    }

    /// An error that does not end the work.
    pub(crate) fn fault(&self, error: &crate::Error) {
        self.send(Event::Warning {
            message: error.to_string(),
            hint: error.hint().map(Into::into),
        });
    }

    pub(crate) fn quirk(&self, name: &str, reason: impl Into<String>) {
        self.send(Event::Quirk { name: name.into(), reason: reason.into() });
    }

    /// Reports `work` as `step`. If it is dropped half-way, the step has failed.
    pub(crate) fn step<T>(
        &self,
        step: Step,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        struct Ending<'a>(&'a Reporter, Event);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.send(self.1.clone());
            }
        }
        // An `async fn` would hold `work` twice, and steps nest.
        let work = Box::pin(work);
        async move {
            self.send(Event::Started(step));
            let mut ending = Ending(self, Event::Failed);
            let value = work.await?;
            ending.1 = Event::Succeeded;
            Ok(value)
        }
    }

    /// A receiver for a provider's events, which passes them on.
    pub(crate) fn provider_events(&self) -> rekind_plugin_api::Events {
        use rekind_plugin_api::Event as Reported;
        let reporter = self.clone();
        rekind_plugin_api::Events::new(move |event| match event {
            Reported::Progress { done, total } => reporter.send(Event::Progress { done, total }),
            Reported::Quirk { name, reason } => reporter.send(Event::Quirk { name, reason }),
            Reported::Warning { message } => reporter.send(Event::Warning { message, hint: None }),
            _ => {}
        })
    }
}

#[cfg(test)]
impl Reporter {
    /// A reporter, and a way to see what it has received.
    pub(crate) fn recording() -> (Self, impl Fn() -> Vec<Event>) {
        let events = Arc::new(std::sync::Mutex::new(Vec::new()));
        let received = events.clone();
        (Self::new(move |event| events.lock().unwrap().push(event)), move || {
            received.lock().unwrap().clone()
        })
    }
}
