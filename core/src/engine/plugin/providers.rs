//! Chooses among providers.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use futures_util::future::join_all;
use rekind_plugin_api::Remote;
use rekind_plugin_api::abi::Entry;
use rekind_plugin_api::message::{Empty, Probe, capability};

use super::connection::Connection;
use super::load::load;
use super::race::PATIENCE;
use super::search::SearchPath;
use super::table::{Origin, Plugin};
use crate::engine::Engine;
use crate::util::env::is_on_path;
use crate::{Error, ErrorKind, Reporter, Result};

const PROVIDER: &str = "REKIND_PROVIDER";
const KIND_PROVIDER: &str = "KIND_EXPERIMENTAL_PROVIDER";

/// The providers that can be used, and the user's choice among them.
///
/// A provider is loaded when it is first needed. It is closed when this and every [`Engine`] and
/// cluster that came from it have been dropped, so drop them before `std::process::exit`.
pub struct Providers {
    reporter: Reporter,
    environment: Environment,
    detected: Vec<String>,
    /// Those of them whose client the user is likely to run next.
    expected: Vec<String>,
    builtins: BTreeMap<String, Entry>,
    aliases: BTreeMap<String, String>,
    preferred: Option<String>,
    asked_for: OnceLock<Option<String>>,
    plugins: Mutex<BTreeMap<String, Result<Arc<Plugin>>>>,
    engines: Mutex<BTreeMap<String, Engine>>,
}

/// What is read from the process's environment.
pub(super) struct Environment {
    pub search_path: Result<SearchPath>,
    pub provider: Option<String>,
    pub kind_provider: Option<String>,
}

/// What came of asking several engines, in the order of preference.
pub(crate) struct Poll<'a, T> {
    pub answers: Vec<T>,
    pub silent: Vec<(&'a str, Error)>,
}

/// A provider, and whether its engine answers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProviderStatus {
    /// Its name, or the alias under which it is detected.
    pub name: String,
    /// Its version, if it could be loaded.
    pub version: Option<String>,
    /// Where its code is, if it could be loaded.
    pub origin: Option<Origin>,
    /// What it can do beyond the required methods.
    pub capabilities: Vec<String>,
    /// The engine's answer, or why there is none.
    pub engine: Result<Probe>,
}

impl Providers {
    /// Providers from the search path, with none to detect yet. This reads `REKIND_PLUGIN_PATH`,
    /// `REKIND_PROVIDER` and `KIND_EXPERIMENTAL_PROVIDER`.
    pub fn new(reporter: Reporter) -> Self {
        let variable = |name| {
            let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
            Some(value.to_string_lossy().into_owned())
        };
        let environment = Environment {
            search_path: SearchPath::from_env().map_err(Error::from),
            provider: variable(PROVIDER),
            kind_provider: variable(KIND_PROVIDER),
        };
        Self::within(environment, reporter)
    }

    pub(super) fn within(environment: Environment, reporter: Reporter) -> Self {
        Self {
            reporter,
            environment,
            detected: Vec::new(),
            expected: Vec::new(),
            builtins: BTreeMap::new(),
            aliases: BTreeMap::new(),
            preferred: None,
            asked_for: OnceLock::new(),
            plugins: Mutex::default(),
            engines: Mutex::default(),
        }
    }

    /// Providers of which `engine` has been asked for.
    #[cfg(test)]
    pub(crate) fn only(engine: &Engine) -> Self {
        let engines = Mutex::new([(engine.name().into(), engine.clone())].into());
        Self { engines, ..Self::new(engine.reporter().clone()) }.prefer(Some(engine.name()))
    }

    /// Adds a provider or alias to those that are tried when none is asked for. Earlier ones are
    /// preferred.
    #[must_use]
    pub fn detect(mut self, name: impl Into<String>) -> Self {
        self.detected.push(name.into());
        self
    }

    /// Of the engines that are detected so far, prefers those whose client is on the `PATH`, and
    /// says so if one of those has to be passed over.
    #[must_use]
    pub fn installed_first(mut self) -> Self {
        let is_installed = |name: &String| {
            let aliases = self.aliases.iter().filter(|(_, it)| *it == name).map(|(alias, _)| alias);
            aliases.chain([name]).any(|program| is_on_path(program))
        };
        let (installed, others): (Vec<_>, _) =
            self.detected.iter().cloned().partition(is_installed);
        self.detected = [&installed[..], &others].concat();
        Self { expected: installed, ..self }
    }

    /// Adds a linked-in provider, from [`provider_entry!`](rekind_plugin_api::provider_entry).
    /// It stands in for a library of that name that is missing, older or faulty.
    #[must_use]
    pub fn builtin(mut self, name: impl Into<String>, entry: Entry) -> Self {
        self.builtins.insert(name.into(), entry);
        self
    }

    /// Makes `alias` stand for the provider `name`, which is opened with the alias as its variant.
    #[must_use]
    pub fn alias(mut self, alias: impl Into<String>, name: impl Into<String>) -> Self {
        self.aliases.insert(alias.into(), name.into());
        self
    }

    /// Asks for a provider, whatever the environment says.
    #[must_use]
    pub fn prefer(mut self, name: Option<impl Into<String>>) -> Self {
        self.preferred = name.map(Into::into).filter(|name| !name.is_empty());
        self
    }

    /// The engine that was asked for, or else the most preferred one that answers.
    pub async fn engine(&self) -> Result<Engine> {
        if let Some(name) = self.asked_for() {
            return self.connect(name);
        }
        let Poll { mut answers, silent } = self.ask_all(answering, |_| true).await?;
        let engine = answers.pop().ok_or_else(no_engine)?;
        // A missing engine is common. A missing library is a broken installation.
        for (name, error) in silent.into_iter().filter(|(_, error)| is_common(error)) {
            if self.plugin(name).is_err() {
                self.warn_of_skipping(name, error);
            } else if self.expected.iter().any(|it| it == name) {
                self.reporter.note(format!("Using {} instead of {name}: {error}", engine.name()));
            }
        }
        Ok(engine)
    }

    /// The engine that was asked for, or else all that answer.
    pub async fn engines(&self) -> Result<Vec<Engine>> {
        Ok(self.ask_all(answering, |_| false).await?.answers)
    }

    /// Whether the user has named a provider.
    pub fn is_chosen(&self) -> bool {
        self.asked_for().is_some()
    }

    /// The engine of this provider or alias. It is not contacted yet.
    pub async fn engine_named(&self, name: &str) -> Result<Engine> {
        self.connect(name)
    }

    /// Loads and probes every provider: those that are detected, in order, and then the rest.
    pub async fn survey(&self) -> Vec<ProviderStatus> {
        let mut rest =
            self.environment.search_path.as_ref().map(SearchPath::names).unwrap_or_default();
        rest.extend(self.builtins.keys().cloned());
        rest.extend(self.asked_for().map(String::from));
        rest.retain(|name| !self.detected.contains(name));
        join_all(self.detected.iter().chain(&rest).map(|name| self.status(name))).await
    }

    async fn status(&self, name: &str) -> ProviderStatus {
        let plugin = self.plugin(name).ok();
        let answer = tokio::time::timeout(PATIENCE.after_other, async {
            self.check_may_ask(name)?;
            probe(&self.connect(name)?).await
        });
        ProviderStatus {
            name: name.into(),
            version: plugin.as_ref().map(|plugin| plugin.version.to_string()),
            origin: plugin.as_ref().map(|plugin| plugin.origin.clone()),
            capabilities: plugin.map(|plugin| plugin.capabilities.clone()).unwrap_or_default(),
            engine: answer.await.unwrap_or_else(|_| Err(too_slow(name))),
        }
    }

    /// Fails for a provider that must be named, and is not.
    pub(crate) fn check_may_ask(&self, name: &str) -> Result<()> {
        let must_be_named = self.connect(name).is_ok_and(|it| it.can(capability::ON_REQUEST));
        if !must_be_named || self.asked_for() == Some(name) {
            return Ok(());
        }
        Err(Error::of(ErrorKind::Unavailable, format!("{name} is contacted only when it is named"))
            .with_hint(format!("give --provider {name}")))
    }

    /// The name that the user gave, in whichever way.
    pub fn asked_for(&self) -> Option<&str> {
        let given = || self.preferred.clone().or_else(|| self.environment.provider.clone());
        self.asked_for.get_or_init(|| given().or_else(|| self.asked_of_kind())).as_deref()
    }

    /// Scripts match these two messages, which are kind's.
    fn asked_of_kind(&self) -> Option<String> {
        let name = self.environment.kind_provider.as_ref()?;
        if self.detected.contains(name) || self.aliases.contains_key(name) {
            self.reporter.note(format!("using {name} due to {KIND_PROVIDER}"));
            return Some(name.clone());
        }
        self.reporter.warn(
            format!("ignoring unknown value {name:?} for {KIND_PROVIDER}"),
            format!("name a third-party provider in {PROVIDER} or with --provider"),
        );
        None
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub(crate) fn detected(&self) -> impl Iterator<Item = &str> {
        self.detected.iter().map(|name| self.unaliased(name))
    }

    /// As [`poll`](Self::poll), with a warning for each silence that is unusual.
    pub(crate) async fn ask_all<T, F: Future<Output = Result<T>>>(
        &self,
        ask: impl Fn(Engine) -> F,
        settles: impl Fn(&T) -> bool,
    ) -> Result<Poll<'_, T>> {
        let poll = self.poll(ask, settles).await?;
        for (name, error) in &poll.silent {
            match is_common(error) {
                true => tracing::debug!("skipping {name}: {error}"),
                false => self.warn_of_skipping(name, error.clone()),
            }
        }
        Ok(poll)
    }

    /// The answer of the engine that was asked for, or else those of the detected ones.
    pub(crate) async fn poll<T, F: Future<Output = Result<T>>>(
        &self,
        ask: impl Fn(Engine) -> F,
        settles: impl Fn(&T) -> bool,
    ) -> Result<Poll<'_, T>> {
        match self.asked_for() {
            Some(name) => {
                Ok(Poll { answers: vec![ask(self.connect(name)?).await?], silent: Vec::new() })
            }
            None => self.poll_detected(ask, settles).await,
        }
    }

    /// Up to the first answer that `settles` the matter. There is at least one.
    pub(crate) async fn poll_detected<T, F: Future<Output = Result<T>>>(
        &self,
        ask: impl Fn(Engine) -> F,
        settles: impl Fn(&T) -> bool,
    ) -> Result<Poll<'_, T>> {
        self.search_path()?;
        let questions = self.detected.iter().map(|name| async { ask(self.connect(name)?).await });
        let outcomes = PATIENCE.race(questions.collect(), settles).await;
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for (name, outcome) in self.detected.iter().zip(outcomes) {
            match outcome.unwrap_or_else(|| Err(too_slow(name))) {
                Ok(answer) => answers.push(answer),
                Err(error) => failures.push((name.as_str(), error)),
            }
        }
        // A provider that cannot be loaded fails in the same way under each of its aliases.
        failures.dedup_by_key(|(name, error)| (self.unaliased(name), error.to_string()));
        if answers.is_empty() {
            return Err(no_engine().with_evidence("Providers", &list(&failures)));
        }
        Ok(Poll { answers, silent: failures })
    }

    fn warn_of_skipping(&self, name: &str, error: Error) {
        self.reporter.fault(&error.context(format!("skipping {name}")));
    }

    fn connect(&self, name: &str) -> Result<Engine> {
        let mut engines = self.engines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(engine) = engines.get(name) {
            return Ok(engine.clone());
        }
        let (plugin, reporter) = (self.plugin(name)?, self.reporter.clone());
        let variant = (name != plugin.name).then(|| name.into());
        let provider = Remote(Connection::new(plugin.clone(), variant, reporter.clone()));
        let engine = Engine::new(&plugin.name, &plugin.capabilities, Arc::new(provider), reporter)
            .speaking(plugin.protocol.clone());
        engines.insert(name.into(), engine.clone());
        Ok(engine)
    }

    fn plugin(&self, name: &str) -> Result<Arc<Plugin>> {
        let name = self.unaliased(name);
        let mut plugins = self.plugins.lock().unwrap_or_else(PoisonError::into_inner);
        let plugin = plugins.entry(name.into()).or_insert_with(|| {
            let builtin = self.builtins.get(name).copied();
            let plugin = load(name, self.search_path()?, builtin, &self.reporter)?;
            tracing::debug!("provider {name} {} is {}", plugin.version, plugin.origin);
            Ok(Arc::new(plugin))
        });
        plugin.clone()
    }

    fn unaliased<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases.get(name).map_or(name, String::as_str)
    }

    fn search_path(&self) -> Result<&SearchPath> {
        self.environment.search_path.as_ref().map_err(Error::clone)
    }
}

async fn probe(engine: &Engine) -> Result<Probe> {
    Ok(engine.provider().probe(Empty {}, engine.call()).await?)
}

async fn answering(engine: Engine) -> Result<Engine> {
    probe(&engine).await.map(|_| engine)
}

/// Few machines have every engine, and let the user reach it.
fn is_common(silence: &Error) -> bool {
    matches!(silence.kind(), ErrorKind::Unavailable | ErrorKind::PermissionDenied)
}

fn no_engine() -> Error {
    Error::of(ErrorKind::Unavailable, "no container engine answers")
        .with_hint("install or start one of these engines")
}

fn too_slow(name: &str) -> Error {
    Error::of(ErrorKind::TimedOut, "it did not answer in time")
        .with_hint(format!("restart that engine, or wait longer for it with --provider {name}"))
}

/// Each provider's reason, with its remedy below.
pub(crate) fn list(failures: &[(&str, Error)]) -> String {
    let mut text = String::new();
    for (name, error) in failures {
        let remedy = error.hint().map(|hint| format!("  {hint}\n")).unwrap_or_default();
        let _ = write!(text, "{name}: {error}\n{remedy}");
    }
    text
}
