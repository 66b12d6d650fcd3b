//! A provider, with the runtime that it runs on. No future or runtime handle can cross the C
//! boundary, because a library has its own copy of tokio.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

use super::lent::Lent;
use crate::provider::{decode, dispatch};
use crate::{Definition, Error, Provider};

/// Tasks are dropped at once. This is for blocking work, such as a name lookup that hangs.
const SHUTDOWN_LIMIT: Duration = Duration::from_millis(250);

pub(super) struct Instance {
    provider: Box<dyn Provider>,
    runtime: Runtime,
}

pub(super) enum Failure {
    Error(Error),
    Cancelled,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Instance {
    pub(super) fn open(definition: &Definition, request: &[u8]) -> Result<Self, Failure> {
        // Methods run on their callers' threads, which leaves the worker only I/O and spawned tasks.
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name(definition.name)
            .enable_all()
            .build()?;
        let provider = {
            let _inside = runtime.enter();
            (definition.open)(decode(request)?)?
        };
        Ok(Self { provider, runtime })
    }

    /// Blocks until the method ends or the host cancels it.
    pub(super) fn call(&self, lent: &Lent) -> Result<Vec<u8>, Failure> {
        let (call, cancel) = (lent.streams_and_events()?, lent.cancel()?);
        let method = String::from_utf8_lossy(lent.method());
        self.runtime.block_on(async {
            let mut cancel = cancel.into_async()?;
            tokio::select! {
                // The host cancels before it cuts an input short, which must not pass for whole.
                biased;
                _ = cancel.read_u8() => Err(Failure::Cancelled),
                result = dispatch(&*self.provider, &method, lent.request(), call) => Ok(result?),
            }
        })
    }

    pub(super) fn close(self) {
        let Self { provider, runtime } = self;
        {
            let _inside = runtime.enter();
            drop(provider);
        }
        runtime.shutdown_timeout(SHUTDOWN_LIMIT);
    }
}
