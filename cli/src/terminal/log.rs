//! Tracing events, as the `DEBUG:` lines of `--verbosity`.

use std::fmt;

use rekind_core::Reporter;
use rekind_core::engine::plugin::LOG_TARGET;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{FilterFn, filter_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::Terminal;
use super::timings::Timings;

const HTTP_LIBRARIES: [&str; 7] =
    ["bollard", "containers_api", "h2", "hyper", "kube_", "podman_api", "reqwest"];

impl Terminal {
    /// Shows tracing events as the verbosity asks, and if `timed` collects spans.
    pub(crate) fn trace(&self, timed: bool) -> Option<Timings> {
        let level = match self.verbosity {
            ..=0 => None,
            1 | 2 => Some(Level::DEBUG),
            3.. => Some(Level::TRACE),
        };
        if level.is_none() && !timed {
            return None;
        }
        let log =
            level.map(|level| Log(self.reporter()).with_filter(ours(level, |it| it.is_event())));
        let timings = timed.then(Timings::default);
        let spans =
            timings.clone().map(|layer| layer.with_filter(ours(Level::INFO, |it| it.is_span())));
        // It fails only if it is done twice.
        let _ = tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(log).with(spans),
        );
        timings
    }
}

/// HTTP libraries log whole requests, with their credentials, so only our own crates are heard.
fn ours(
    level: Level,
    wanted: fn(&Metadata<'_>) -> bool,
) -> FilterFn<impl Fn(&Metadata<'_>) -> bool> {
    filter_fn(move |it| wanted(it) && *it.level() <= level && it.target().starts_with("rekind"))
        .with_max_level_hint(level)
}

/// Its lines go through a reporter, which takes credentials out.
struct Log(Reporter);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let origin = event.metadata().target().trim_start_matches("rekind_");
        let (mut origin, mut text) = (origin.to_owned(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => text += &format!(" {value:?}"),
            // A provider library's events come through core, with their target in this field.
            "from" if event.metadata().target() == LOG_TARGET => {
                origin = format!("{value:?}").trim_matches('"').into()
            }
            name => text += &format!(" {name}={value:?}"),
        });
        if !HTTP_LIBRARIES.iter().any(|library| origin.starts_with(library)) {
            self.0.note(format!("DEBUG: {origin}]{text}"));
        }
    }
}
