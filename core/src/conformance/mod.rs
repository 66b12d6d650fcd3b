//! Checks a provider against the protocol, on its live engine.
//!
//! [`table`] lists the requirements. They run in order on one [`Fixture`], which names everything
//! that they make and removes it at the end.

mod connect;
mod containers;
mod engine;
mod exec;
mod fixture;
mod images;
mod system;
mod table;
mod test_image;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod volumes;

use std::time::Duration;

use fixture::Fixture;
use table::Row;

use crate::engine::Engine;
use crate::{Error, Result};

/// The longest that one requirement may take. Under emulation, starting a container takes a minute.
const LIMIT: Duration = Duration::from_secs(300);

/// Something that rekind relies on, and how a provider did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Requirement {
    /// The methods concerned and what they must do: `container.exec: returns the exit status`.
    pub name: &'static str,
    /// Whether they do.
    pub outcome: Outcome,
}

/// How a provider did on a [`Requirement`].
#[derive(Debug, Clone)]
pub enum Outcome {
    /// It is met.
    Passed,
    /// It is not met.
    Failed(Error),
    /// It was not tried, for this reason.
    Skipped(String),
}

/// Tries every requirement and hands it to `each`, going on after failures. Needs no registry,
/// unless the engine can only pull. `node_image` replaces the default one, for where that is needed.
///
/// It fails if a requirement does. Whatever happens, and also when `interrupted` completes, it
/// removes what it has made, all of which has `rekind-check` in its name.
pub async fn check(
    engine: &Engine,
    node_image: Option<&str>,
    each: impl FnMut(&Requirement),
    interrupted: impl Future<Output = ()>,
) -> Result<()> {
    let mut fixture = Fixture::new(engine)?;
    fixture.node_image = node_image.map_or(fixture.node_image, Into::into);
    let verdict = tokio::select! {
        verdict = run(&fixture, table::ROWS, LIMIT, each) => verdict,
        () = interrupted => Err(Error::new("interrupted")),
    };
    fixture.clear().await;
    verdict
}

async fn run(
    fixture: &Fixture,
    rows: &[Row],
    limit: Duration,
    mut each: impl FnMut(&Requirement),
) -> Result<()> {
    let mut passed = Vec::new();
    let mut failures = 0;
    for row in rows {
        let outcome = match row.needs.iter().find(|need| !passed.contains(*need)) {
            Some(need) => Outcome::Skipped(format!("needs \"{need}\"")),
            None => attempt(fixture, row, limit).await,
        };
        match outcome {
            Outcome::Passed => passed.push(row.name),
            Outcome::Failed(_) => failures += 1,
            Outcome::Skipped(_) => {}
        }
        each(&Requirement { name: row.name, outcome });
    }
    if failures == 0 {
        return Ok(());
    }
    let name = fixture.engine.name();
    Err(Error::new(format!("provider {name} fails {failures} of {} requirements", rows.len()))
        .with_hint("docs/reference/provider-protocol.md says what each method must do"))
}

async fn attempt(fixture: &Fixture, row: &Row, limit: Duration) -> Outcome {
    match tokio::time::timeout(limit, (row.check)(fixture)).await {
        Ok(Ok(())) => Outcome::Passed,
        Ok(Err(Miss::Fault(error))) => Outcome::Failed(error),
        Ok(Err(Miss::Skip(reason))) => Outcome::Skipped(reason.into()),
        Err(_) => Outcome::Failed(Error::new(format!("no answer in {limit:?}"))),
    }
}

/// What a requirement's check returns.
type Checked<T = ()> = std::result::Result<T, Miss>;

/// Why a check did not pass.
enum Miss {
    Fault(Error),
    Skip(&'static str),
}

impl<E: Into<Error>> From<E> for Miss {
    fn from(error: E) -> Self {
        Self::Fault(error.into())
    }
}

/// Fails the check with a message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::new(format!($($message)+)).into());
        }
    };
}
use require;

/// Fails the check unless `what` is as wanted.
fn same<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(
    what: &str,
    found: T,
    wanted: U,
) -> Checked {
    require!(found == wanted, "{what} is {found:?}, but should be {wanted:?}");
    Ok(())
}

/// Fails the check unless a call failed with an error of this kind.
fn refused<T>(
    what: &str,
    result: rekind_plugin_api::Result<T>,
    kind: rekind_plugin_api::ErrorKind,
) -> Checked {
    let wanted = serde_json::json!(kind);
    let fault = match result {
        Err(error) if error.kind == kind => return Ok(()),
        Err(error) => format!("fails with kind {} ({error})", serde_json::json!(error.kind)),
        Ok(_) => "succeeds".into(),
    };
    Err(Error::new(format!("{what} {fault}, but should fail with kind {wanted}")).into())
}
