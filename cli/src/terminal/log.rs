//! Tracing events, as the `DEBUG:` lines of `--verbosity`.

use std::fmt::{self, Write};

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::Terminal;
use super::timings::Timings;

impl Terminal {
    /// Shows tracing events as the verbosity asks, and if `timed` collects spans.
    pub(crate) fn trace(&self, timed: bool) -> Option<Timings> {
        let level = match self.verbosity {
            ..=0 => None,
            1 | 2 => Some(Level::DEBUG),
            3.. => Some(Level::TRACE),
        };
        let log = level.map(|level| {
            Log(self.clone()).with_filter(filter_fn(move |it| it.is_event() && ours(it, level)))
        });
        let timings = timed.then(Timings::default);
        let spans =
            timings.clone().with_filter(filter_fn(|it| it.is_span() && ours(it, Level::INFO)));
        // It fails only if it is done twice.
        let _ = tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(log).with(spans),
        );
        timings
    }
}

/// HTTP libraries log whole requests, with their credentials, so only our own crates are heard.
fn ours(metadata: &Metadata<'_>, level: Level) -> bool {
    *metadata.level() <= level && metadata.target().starts_with("rekind")
}

struct Log(Terminal);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let origin = event.metadata().target().trim_start_matches("rekind_");
        let mut line = format!("DEBUG: {origin}]");
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.0.say(line);
    }
}
