use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Input, Output, Result};

/// What comes with a request: streams, and a way to report along the way.
#[derive(Debug, Default)]
pub struct Call {
    /// An archive to load, or a command's standard input.
    pub input: Option<Input>,
    /// Where an archive, a log or a command's standard output goes.
    pub output: Option<Output>,
    /// Where a command's standard error goes.
    pub errors: Option<Output>,
    /// Where progress and quirks are reported.
    pub events: Events,
}

impl Call {
    /// Takes the input of a method that needs one.
    pub fn take_input(&mut self) -> Result<Input> {
        self.input.take().ok_or_else(|| Error::new(ErrorKind::Invalid, "the call has no input"))
    }

    /// Takes the output of a method that needs one.
    pub fn take_output(&mut self) -> Result<Output> {
        self.output.take().ok_or_else(|| Error::new(ErrorKind::Invalid, "the call has no output"))
    }
}

/// Something that a provider tells the host during a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// How far the call has come, over all its parts.
    Progress {
        /// Bytes transferred.
        done: u64,
        /// Bytes expected, as far as is known yet.
        total: Option<u64>,
    },
    /// The provider worked round something in its engine. Shown under `-v`.
    Quirk {
        /// A short name in kebab case.
        name: String,
        /// What was done and why.
        reason: String,
    },
    /// Something that the user should know. Always shown.
    Warning {
        /// The text.
        message: String,
    },
    /// An event from a later protocol version.
    #[serde(other)]
    Unknown,
}

/// Receives the events of one call. The default discards them.
#[derive(Clone, Default)]
pub struct Events(Option<Arc<dyn Fn(Event) + Send + Sync>>);

impl Events {
    /// Hands events to `receive`, which may be called from any thread and must not block.
    pub fn new(receive: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(receive)))
    }

    /// Reports an event.
    pub fn send(&self, event: Event) {
        if let Some(receive) = &self.0 {
            receive(event);
        }
    }

    /// Reports an [`Event::Quirk`].
    pub fn quirk(&self, name: &str, reason: impl Into<String>) {
        self.send(Event::Quirk { name: name.into(), reason: reason.into() });
    }

    /// Reports an [`Event::Warning`].
    pub fn warn(&self, message: impl Into<String>) {
        self.send(Event::Warning { message: message.into() });
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
