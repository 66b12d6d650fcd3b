//! Errors, with their kinds, hints and evidence.

use std::fmt;

use crate::util::secrets::redact;

/// The result of anything that rekind does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, what shows it, and what to do about it.
///
/// It displays as `outer: inner: cause`, without hint and evidence. Credentials are taken out of
/// all that it is given.
#[derive(Debug, Clone)]
pub struct Error {
    message: String,
    kind: ErrorKind,
    hint: Option<String>,
    evidence: Vec<Evidence>,
}

/// The classes of fault that a caller can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A config, a flag or a name cannot be used as it stands.
    InvalidInput,
    /// There is no such cluster, node, port, snapshot, container or image.
    NotFound,
    /// The name or the port is taken.
    AlreadyExists,
    /// A container that is needed does not run.
    NotRunning,
    /// The engine is not installed or does not answer.
    Unavailable,
    /// The engine or a registry refused the user.
    PermissionDenied,
    /// The engine, its machine or the cluster cannot do that.
    Unsupported,
    /// It was refused, since data would be lost.
    WouldLoseData,
    /// A cluster or a snapshot is broken in a way that rekind cannot repair.
    Damaged,
    /// A time limit ran out.
    TimedOut,
    /// The caller asked for it to end.
    Interrupted,
    /// Anything else.
    Other,
}

/// Text from elsewhere that shows a fault, such as the end of a log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// Where the text is from.
    pub title: String,
    /// The text.
    pub text: String,
}

impl Error {
    /// An error with no hint. The message starts in lower case and has no full stop.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: redact(message), kind: ErrorKind::Other, hint: None, evidence: Vec::new() }
    }

    /// As [`new`](Self::new), of that kind.
    pub fn of(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::new(message).with_kind(kind)
    }

    /// The error of work that was asked to end.
    pub fn interrupted() -> Self {
        Self::of(ErrorKind::Interrupted, "interrupted")
    }

    #[must_use]
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Says what the user can do, unless a more specific hint is there already.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint.get_or_insert_with(|| redact(hint));
        self
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.message = format!("{}: {}", redact(doing.to_string()), self.message);
        self
    }

    /// What the user can do.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// What shows the fault.
    pub fn evidence(&self) -> &[Evidence] {
        &self.evidence
    }

    /// Attaches `text`, unless it is blank.
    pub(crate) fn with_evidence(mut self, title: impl Into<String>, text: &str) -> Self {
        if !text.trim().is_empty() {
            self.evidence.push(Evidence { title: title.into(), text: redact(text.trim_end()) });
        }
        self
    }

    /// Fails with all of `errors` at once, if there are any.
    pub(crate) fn gather(mut errors: Vec<Self>) -> Result<()> {
        if errors.len() < 2 {
            return errors.pop().map_or(Ok(()), Err);
        }
        let messages: Vec<_> = errors.iter().map(|error| error.message.as_str()).collect();
        let mut all = Self::new(format!("[{}]", messages.join(", ")));
        if errors.iter().all(|error| error.kind == errors[0].kind) {
            all.kind = errors[0].kind;
        }
        let mut hints = Vec::new();
        for error in errors {
            hints.extend(error.hint.filter(|hint| !hints.contains(hint)));
            all.evidence.extend(error.evidence);
        }
        all.hint = (!hints.is_empty()).then(|| hints.join("; "));
        all.evidence.dedup();
        Err(all)
    }

    /// Fails with the errors of all of `outcomes` that have one.
    pub(crate) fn gather_from(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
        Self::gather(outcomes.into_iter().filter_map(Result::err).collect())
    }

    /// Flattens another library's error and its sources.
    pub(crate) fn from_chain(error: &dyn std::error::Error) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        Self::new(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<rekind_plugin_api::Error> for Error {
    fn from(error: rekind_plugin_api::Error) -> Self {
        use rekind_plugin_api::ErrorKind as Reported;
        let kind = match error.kind {
            Reported::NotFound => ErrorKind::NotFound,
            Reported::AlreadyExists => ErrorKind::AlreadyExists,
            Reported::Unavailable => ErrorKind::Unavailable,
            Reported::PermissionDenied => ErrorKind::PermissionDenied,
            Reported::Invalid => ErrorKind::InvalidInput,
            Reported::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        Self { hint: error.hint.as_ref().map(redact), ..Self::of(kind, error.to_string()) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_chain(&error)
    }
}

/// Does `work`, but drops it if `interrupted` completes first.
pub(crate) fn unless_interrupted<T>(
    interrupted: impl Future<Output = ()>,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    // An `async fn` would hold `work` twice, and a whole operation is too large for the stack.
    let work = Box::pin(work);
    async {
        tokio::select! {
            biased;
            () = interrupted => Err(Error::interrupted()),
            outcome = work => outcome,
        }
    }
}

/// Adds what was being done to any error.
pub(crate) trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let error: &dyn std::error::Error = &error;
            // Our own errors have a kind, a hint and evidence to keep.
            let own = error.downcast_ref::<Error>().cloned();
            let provider = || error.downcast_ref::<rekind_plugin_api::Error>().cloned();
            own.or_else(|| provider().map(Error::from))
                .unwrap_or_else(|| Error::from_chain(error))
                .context(doing)
        })
    }
}
