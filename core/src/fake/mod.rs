//! An engine for unit tests, with nodes, an API server and etcd inside. It stands at the provider
//! boundary, and can fail any one call, or kill the command at it.

mod api;
mod commands;
mod layers;
mod provider;
mod world;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rekind_plugin_api::message::capability;
use tokio::sync::Notify;

pub(crate) use self::layers::LINKS;
pub(crate) use self::world::World;
use crate::Reporter;
use crate::engine::Engine;

/// What goes wrong at the call of that number. Requests to the API and to etcd are calls too.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// It fails, and has no effect.
    Fail(usize),
    /// It has its effect, and the command never hears of it.
    Kill(usize),
    /// The user asks the command to end.
    Interrupt(usize),
}

#[derive(Clone)]
pub(crate) struct Fake(Arc<Shared>);

struct Shared {
    world: Mutex<World>,
    fault: Option<Fault>,
    /// What each call was.
    calls: Mutex<Vec<String>>,
    signal: Notify,
}

/// What a command has done.
pub(crate) struct Run<T> {
    /// `None` if it was killed.
    pub outcome: Option<T>,
    pub calls: Vec<String>,
}

/// Runs a command on a runtime of its own, whose end is as abrupt as that of a process.
pub(crate) fn run<T>(
    world: &mut World,
    fault: Option<Fault>,
    command: impl AsyncFnOnce(&Engine, &Fake) -> T,
) -> Run<T> {
    let (calls, signal) = Default::default();
    let fake = Fake(Arc::new(Shared { world: Mutex::new(world.clone()), fault, calls, signal }));
    let capabilities = [capability::CONNECT, capability::PARALLEL_START, capability::SUBNET];
    let capabilities =
        capabilities.into_iter().chain(world.has_volumes.then_some(capability::VOLUMES));
    let capabilities = Vec::from_iter(capabilities.map(String::from));
    let engine = Engine::new("fake", &capabilities, Arc::new(fake.clone()), Reporter::default());

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .unwrap();
    let outcome = runtime.block_on(async {
        // A paused clock jumps to the next timer whenever no task can run, as when one waits for a
        // pipe. This keeps the jumps small.
        let tick = async {
            for _ in 0..3_600_000 / 20 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            panic!(
                "no end in an hour, after {:#?}",
                fake.0.calls.lock().unwrap().last_chunk::<5>()
            );
        };
        tokio::select! {
            biased;
            () = fake.0.signal.notified(), if matches!(fault, Some(Fault::Kill(_))) => None,
            outcome = Box::pin(command(&engine, &fake)) => Some(outcome),
            never = tick => never,
        }
    });
    drop(runtime);
    world.clone_from(&fake.world());
    Run { outcome, calls: fake.0.calls.lock().unwrap().clone() }
}

impl Fake {
    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.0.world.lock().unwrap()
    }

    /// Completes at the call of a [`Fault::Interrupt`].
    pub(crate) async fn interrupted(&self) {
        match self.0.fault {
            Some(Fault::Interrupt(_)) => self.0.signal.notified().await,
            _ => std::future::pending().await,
        }
    }

    /// Counts a call, and does its `work`. `None` if it is the one that fails.
    async fn call<T>(&self, what: String, work: impl Future<Output = T>) -> Option<T> {
        let number = {
            let mut calls = self.0.calls.lock().unwrap();
            let number = calls.len();
            // What comes after a kill was never asked for.
            let is_dead = matches!(self.0.fault, Some(Fault::Kill(at)) if number > at);
            calls.extend((!is_dead).then_some(what));
            number
        };
        match self.0.fault {
            Some(Fault::Fail(at)) if number == at => None,
            Some(Fault::Interrupt(at)) if number == at => {
                self.0.signal.notify_one();
                Some(work.await)
            }
            Some(Fault::Kill(at)) if number >= at => {
                if number == at {
                    // Some calls wait for others, which will not come. Nor may a timer, since the
                    // clock stands still while a thread waits for a pipe.
                    let moment = async {
                        for _ in 0..100 {
                            tokio::task::yield_now().await;
                        }
                    };
                    tokio::select! {
                        biased;
                        _ = work => {}
                        () = moment => {}
                    }
                    self.0.signal.notify_one();
                }
                std::future::pending().await
            }
            _ => Some(work.await),
        }
    }

    /// Waits until the world is as `wanted`. `false` if the container stops first.
    async fn until(&self, container: &str, wanted: impl Fn(&World) -> bool) -> bool {
        loop {
            {
                let world = self.world();
                if !world.runs(container) || wanted(&world) {
                    return world.runs(container);
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
