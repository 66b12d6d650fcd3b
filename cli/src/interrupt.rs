//! Signals. The first asks the command to stop and clean up; the second ends the process.

use std::io;
use std::time::{Duration, Instant};

use rekind_core::{Error, Result};
use tokio::sync::watch;

use crate::terminal::Terminal;

/// `timeout` and a closing terminal each deliver their one signal twice, in quick succession.
const ECHO: Duration = Duration::from_millis(100);

pub(crate) type SignalNumber = i32;

pub(crate) struct Interrupt(watch::Receiver<Option<SignalNumber>>);

impl Interrupt {
    pub(crate) fn listen(terminal: Terminal) -> io::Result<Self> {
        let mut signals = Signals::listen()?;
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            sender.send_replace(Some(signals.next().await));
            let first = Instant::now();
            while first.elapsed() < ECHO {
                signals.next().await;
            }
            let error = Error::new("interrupted again, so the clean-up is unfinished");
            terminal.error(
                &error.with_hint("repeat the command, or run `start cluster` or `delete cluster`"),
            );
            std::process::exit(1);
        });
        Ok(Self(receiver))
    }

    pub(crate) fn has_come(&self) -> bool {
        self.signal().is_some()
    }

    pub(crate) fn signal(&self) -> Option<SignalNumber> {
        *self.0.borrow()
    }

    /// Resolves once a signal has come.
    pub(crate) fn received(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut receiver = self.0.clone();
        async move { drop(receiver.wait_for(Option::is_some).await) }
    }

    /// Does `work`, but drops it if a signal comes first.
    pub(crate) async fn cancels<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.received() => Err(Error::interrupted()),
        }
    }
}

#[cfg(unix)]
struct Signals(Vec<(SignalNumber, tokio::signal::unix::Signal)>);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let hangup = (!under_nohup()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        let streams = kinds.map(|kind| Ok((kind.as_raw_value(), signal(kind)?)));
        Ok(Self(streams.collect::<io::Result<_>>()?))
    }

    async fn next(&mut self) -> SignalNumber {
        use std::task::Poll;
        std::future::poll_fn(|context| {
            let came = self.0.iter_mut().find_map(|(number, stream)| {
                stream.poll_recv(context).is_ready().then_some(*number)
            });
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Whether SIGHUP came ignored, as it then must stay: `nohup rekind create cluster &`.
#[cfg(unix)]
fn under_nohup() -> bool {
    use std::io::IsTerminal;
    let ignored = std::fs::read_to_string("/proc/self/status").ok().and_then(|status| {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
        u128::from_str_radix(mask.trim(), 16).ok()
    });
    // Without procfs, go by nohup's other effect: it takes the output off the terminal.
    ignored.map_or_else(|| !io::stderr().is_terminal(), |mask| mask & 1 != 0)
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?))
    }

    /// The numbers are the C runtime's `SIGINT` and `SIGBREAK`.
    async fn next(&mut self) -> SignalNumber {
        tokio::select! {
            _ = self.0.recv() => 2,
            _ = self.1.recv() => 21,
        }
    }
}
