//! Asks several engines at once, so that one that hangs holds up the others as little as possible.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::Result;

/// The wait for an engine once a more preferred one has answered.
const AFTER_PREFERRED: Duration = Duration::from_secs(3);
/// The wait for an engine once a less preferred one has answered. It may be starting a service.
pub(super) const AFTER_OTHER: Duration = Duration::from_secs(15);
/// The wait while none has answered.
const ALONE: Duration = Duration::from_secs(60);

/// Runs `questions`, which are in order of preference, and gives what came of each: `None` if it
/// took too long. The list ends with the first answer that `settles` the matter.
pub(super) async fn race<T>(
    questions: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
    settles: impl Fn(&T) -> bool,
) -> Vec<Option<Result<T>>> {
    let numbered = |(index, question)| async move { (index, question.await) };
    let mut open: FuturesUnordered<_> = questions.into_iter().enumerate().map(numbered).collect();
    let mut outcomes: Vec<Option<Result<T>>> = (0..open.len()).map(|_| None).collect();
    while let Some(awaited) = outcomes.iter().position(Option::is_none) {
        let limit = match outcomes.iter().position(|outcome| matches!(outcome, Some(Ok(_)))) {
            Some(answered) if answered < awaited => AFTER_PREFERRED,
            Some(_) => AFTER_OTHER,
            None => ALONE,
        };
        let Ok(Some((index, outcome))) = tokio::time::timeout(limit, open.next()).await else {
            break;
        };
        if outcome.as_ref().is_ok_and(&settles) {
            outcomes.truncate(index + 1);
        }
        if let Some(slot) = outcomes.get_mut(index) {
            *slot = Some(outcome);
        }
    }
    outcomes
}
