//! Asks several engines at once, so that one that hangs holds up the others as little as possible.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::Result;

/// How long to wait for the next engine to answer.
pub(super) struct Patience {
    /// Once a more preferred one has.
    pub after_preferred: Duration,
    /// Once only less preferred ones have. It may be starting a service.
    pub after_other: Duration,
    /// While none has.
    pub alone: Duration,
}

pub(super) const PATIENCE: Patience = Patience {
    after_preferred: Duration::from_secs(3),
    after_other: Duration::from_secs(15),
    alone: Duration::from_secs(60),
};

impl Patience {
    /// Runs `questions`, which are in order of preference, and gives what came of each: `None` if
    /// it took too long. The list ends with the first answer that `settles` the matter.
    pub(super) async fn race<T>(
        &self,
        questions: Vec<impl Future<Output = Result<T>>>,
        settles: impl Fn(&T) -> bool,
    ) -> Vec<Option<Result<T>>> {
        let mut outcomes: Vec<Option<Result<T>>> = questions.iter().map(|_| None).collect();
        let mut open = FuturesUnordered::new();
        for (index, question) in questions.into_iter().enumerate() {
            open.push(async move { (index, question.await) });
        }
        while let Some(awaited) = outcomes.iter().position(Option::is_none) {
            let limit = match outcomes.iter().position(|outcome| matches!(outcome, Some(Ok(_)))) {
                Some(answered) if answered < awaited => self.after_preferred,
                Some(_) => self.after_other,
                None => self.alone,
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    /// Each letter is an engine that says yes, says no, says yes last, fails or hangs.
    async fn outcomes(patience: Patience, engines: &str) -> String {
        let ask = |engine| async move {
            match engine {
                'h' => std::future::pending().await,
                'l' => tokio::time::sleep(Duration::from_millis(5)).await,
                'f' => return Err(Error::new("dead")),
                _ => {}
            }
            Ok(engine)
        };
        let outcomes = patience.race(engines.chars().map(ask).collect(), |&said| said != 'n').await;
        outcomes
            .into_iter()
            .map(|outcome| outcome.map_or('-', |said| said.unwrap_or('f')))
            .collect()
    }

    const ENDLESS: Patience = Patience {
        after_preferred: Duration::MAX,
        after_other: Duration::MAX,
        alone: Duration::MAX,
    };

    #[tokio::test]
    async fn the_most_preferred_yes_wins_without_waiting_for_the_rest() {
        for (engines, expected) in
            [("yh", "y"), ("ly", "l"), ("fnyh", "fny"), ("nf", "nf"), ("", "")]
        {
            assert_eq!(outcomes(ENDLESS, engines).await, expected);
        }
    }

    #[tokio::test]
    async fn each_limit_ends_its_own_wait() {
        let now = Duration::ZERO;
        assert_eq!(outcomes(Patience { after_preferred: now, ..ENDLESS }, "nh").await, "n-");
        assert_eq!(outcomes(Patience { after_other: now, ..ENDLESS }, "hy").await, "-y");
        assert_eq!(outcomes(Patience { alone: now, ..ENDLESS }, "fh").await, "f-");
    }
}
