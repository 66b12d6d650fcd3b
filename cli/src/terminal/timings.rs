//! Where the time went, for `--timings`: core's spans as a tree.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::Subscriber;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

#[derive(Clone)]
pub(crate) struct Timings {
    origin: Instant,
    /// In the order in which they began.
    spans: Arc<Mutex<Vec<Timed>>>,
}

struct Timed {
    label: String,
    parent: Option<usize>,
    start: Duration,
    end: Option<Duration>,
}

/// A span's place in the list. The registry reuses IDs, so they would not do.
struct Place(usize);

impl Default for Timings {
    fn default() -> Self {
        Self { origin: Instant::now(), spans: Arc::default() }
    }
}

impl Timings {
    pub(crate) fn tree(&self) -> String {
        draw(&self.spans(), self.origin.elapsed())
    }

    fn spans(&self) -> MutexGuard<'_, Vec<Timed>> {
        self.spans.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Timings {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut label = span.name().to_owned();
        attributes.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "node" {
                label += &format!(" ({})", format!("{value:?}").trim_matches('"'));
            }
        });
        let parent = span.parent().as_ref().and_then(place);
        let mut spans = self.spans();
        span.extensions_mut().insert(Place(spans.len()));
        spans.push(Timed { label, parent, start: self.origin.elapsed(), end: None });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(place) = context.span(&id).as_ref().and_then(place) {
            self.spans()[place].end = Some(self.origin.elapsed());
        }
    }
}

fn place<'a, S: LookupSpan<'a>>(span: &SpanRef<'a, S>) -> Option<usize> {
    span.extensions().get::<Place>().map(|place| place.0)
}

fn draw(spans: &[Timed], now: Duration) -> String {
    let row = |start: Duration, end: Duration, label: &str| {
        let took = end.saturating_sub(start);
        format!("\n{:>8.3}s {:>8.3}s  {label}", start.as_secs_f64(), took.as_secs_f64())
    };
    let children = |parent| (0..spans.len()).rev().filter(move |&at| spans[at].parent == parent);

    let mut text = format!("\n{:>9} {:>9}", "Start", "Took") + &row(Duration::ZERO, now, "total");
    let mut pending: Vec<_> = children(None).map(|at| (at, 1)).collect();
    while let Some((at, depth)) = pending.pop() {
        let Timed { label, start, end, .. } = &spans[at];
        text += &row(*start, end.unwrap_or(now), &("  ".repeat(depth) + label));
        pending.extend(children(Some(at)).map(|child| (child, depth + 1)));
    }
    text
}

#[cfg(test)]
mod tests {
    use tracing::info_span;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn spans_that_overlap_are_drawn_under_their_parents() {
        let timings = Timings::default();
        let subscriber = tracing_subscriber::registry().with(timings.clone());
        tracing::subscriber::with_default(subscriber, || {
            let first = info_span!("boot", node = "a");
            let second = info_span!("boot", node = %"b");
            drop(info_span!(parent: &second, "join"));
            drop(info_span!(parent: &first, "init", other = 1));
        });
        let tree = timings.tree();
        let labels: Vec<_> = tree.lines().skip(2).map(|line| &line[21..]).collect();
        assert_eq!(labels, ["total", "  boot (a)", "    init", "  boot (b)", "    join"]);
    }

    #[test]
    fn a_span_that_is_still_open_lasts_until_now() {
        let start = Duration::from_millis(250);
        let open = Timed { label: "wait".into(), parent: None, start, end: None };
        assert!(draw(&[open], Duration::from_secs(2)).ends_with("   0.250s    1.750s    wait"));
    }
}
