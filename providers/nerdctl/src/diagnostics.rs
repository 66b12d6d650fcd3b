//! nerdctl's standard error, which is the only place where it says why it failed.

use std::process::ExitStatus;
use std::time::Duration;

use rekind_plugin_api::process::Process;
use rekind_plugin_api::{Error, ErrorKind, Input, Output, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// How each line of nerdctl's own begins.
const LINE_START: &str = "time=\"";
/// What a command's wrapper writes first, to say that it is running.
pub(crate) const STARTED: &str = "<rekind:started>";
const KEPT_BYTES: usize = 16 * 1024;

/// The end of the standard error.
#[derive(Debug, Default)]
pub(crate) struct Diagnostics(String);

impl Diagnostics {
    /// The errors that nerdctl logged, in order.
    pub(crate) fn faults(&self) -> Vec<String> {
        let lines = self.0.lines().filter_map(|line| Some(line.rsplit_once(LINE_START)?.1));
        let messages = lines.filter_map(|line| {
            let (_, rest) =
                line.split_once(" level=fatal msg=").or(line.split_once(" level=error msg="))?;
            // Go quotes nearly as JSON does.
            let quoted = serde_json::Deserializer::from_str(rest).into_iter::<String>().next();
            Some(quoted.and_then(|it| it.ok()).unwrap_or_else(|| rest.trim_matches('"').into()))
        });
        // Finch adds the status of the nerdctl that it ran.
        let messages = messages.filter(|message| !message.starts_with("exit status "));
        let messages = messages.map(|it| it.trim_start_matches("1 errors:\n").replace('\n', " "));
        messages.filter(|message| !message.is_empty()).collect()
    }

    /// The status of the command that `nerdctl exec` ran. Its own is 1 whatever went wrong.
    pub(crate) fn exit_code(&self) -> Option<i32> {
        self.faults().last()?.strip_prefix("exec failed with exit code ")?.parse().ok()
    }

    pub(crate) fn error(&self, program: &str, status: ExitStatus) -> Error {
        let faults = self.faults();
        let lines = || self.0.trim().lines();
        let last_line =
            || lines().find(|it| it.starts_with("panic: ")).or(lines().last()).map(String::from);
        let message = (!faults.is_empty()).then(|| faults.join("; ")).or_else(last_line);
        classify(program, message.unwrap_or_else(|| format!("{program} failed with {status}")))
    }
}

pub(crate) fn classify(program: &str, message: String) -> Error {
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let (kind, hint) = if says(&["rootless containerd not running"]) {
        (ErrorKind::Unavailable, Some("run `systemctl --user start containerd`".into()))
    } else if says(&["cannot access containerd socket", "transport: Error while dialing"]) {
        (ErrorKind::Unavailable, Some("start containerd".into()))
    } else if says(&["finch vm ", "limactl start", "limactl create"]) {
        (ErrorKind::Unavailable, Some(format!("start the virtual machine of {program}")))
    } else if says(&[
        "no such container",
        "no such image",
        "image not available",
        "no network found",
        "no such network",
        "no such volume",
    ]) || message.starts_with("image ") && message.ends_with(": not found")
    {
        (ErrorKind::NotFound, None)
    } else if says(&["is already used by ID", "already exists"]) {
        (ErrorKind::AlreadyExists, None)
    } else if says(&["needs CNI plugin", "failed to find plugin"]) {
        (
            ErrorKind::Other,
            Some("install the CNI plugins, or set CNI_PATH to where they are".into()),
        )
    } else if says(&["failed to locate iptables"]) {
        (ErrorKind::Other, Some("install iptables".into()))
    } else {
        (ErrorKind::Other, None)
    };
    let mut error = Error::new(kind, message);
    error.hint = hint;
    error
}

/// Waits for `process`, passing on to `forward` what is not nerdctl's last word.
/// Calls `started` on reading [`STARTED`].
pub(crate) async fn watch(
    process: &mut Process,
    errors: Input,
    forward: Option<Output>,
    started: impl FnOnce(),
) -> Result<(ExitStatus, Diagnostics)> {
    let (mut errors, mut forward) =
        (errors.into_async()?, forward.map(Output::into_async).transpose()?);
    let (mut sieve, mut started) = (Sieve::default(), Some(started));
    let (mut chunk, mut status) = (vec![0; 64 * 1024], None);
    loop {
        let count = tokio::select! {
            count = errors.read(&mut chunk) => count?,
            ended = process.wait(), if status.is_none() => {
                status = Some(ended?);
                continue;
            }
            // A daemon that it left behind, such as ssh's, may hold the pipe open.
            () = tokio::time::sleep(Duration::from_secs(2)), if status.is_some() => 0,
        };
        if count == 0 {
            break;
        }
        let passed = sieve.push(&chunk[..count]);
        if let Some(started) = started.take_if(|_| sieve.started) {
            started();
        }
        if let Some(forward) = &mut forward {
            forward.write_all(&passed).await?;
        }
    }
    let status = match status {
        Some(status) => status,
        None => process.wait().await?,
    };
    if let Some(forward) = &mut forward {
        forward.write_all(if status.success() { &sieve.held } else { &[] }).await?;
        forward.flush().await?;
    }
    Ok((status, Diagnostics(String::from_utf8_lossy(&sieve.tail).into())))
}

/// Tells a command's standard error from nerdctl's, with which it shares a pipe.
#[derive(Default)]
struct Sieve {
    /// What may turn out to be nerdctl's last word.
    held: Vec<u8>,
    tail: Vec<u8>,
    started: bool,
}

impl Sieve {
    /// Takes a piece, and returns what can be passed on.
    fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.tail.extend(piece);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT_BYTES));
        self.held.extend(piece);
        if let Some(at) = find_last(&self.held, STARTED).filter(|_| !self.started) {
            self.held.drain(at..at + STARTED.len());
            self.started = true;
        }
        let length = self.held.len();
        let last_word = find_last(&self.held, LINE_START).filter(|&at| {
            length - at < KEPT_BYTES && find_last(&self.held[at..], " level=fatal ").is_some()
        });
        self.held.drain(..last_word.unwrap_or(length)).collect()
    }
}

fn find_last(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).rposition(|window| window == text.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{seeded, text_with};

    use super::*;

    fn line(level: &str, message: &str) -> String {
        format!("time=\"2026-01-01T00:00:00Z\" level={level} msg={message:?}\n")
    }

    #[test]
    fn only_nerdctl_s_last_word_gives_the_status() {
        let status = |code| line("fatal", &format!("exec failed with exit code {code}"));
        let code = |text: String| Diagnostics(text).exit_code();
        assert_eq!(code(format!("{}no newline{}", status(9), status(3))), Some(3));
        assert_eq!(code(status(3) + &line("fatal", "exit status 1")), Some(3));
        assert_eq!(code(status(3) + &line("fatal", "ttrpc: closed")), None);
    }

    #[test]
    fn faults_are_unquoted_and_warnings_left_out() {
        let text =
            line("warning", "old firewall") + &line("fatal", "1 errors:\nno such image: \"a\"");
        assert_eq!(Diagnostics(text).faults(), ["no such image: \"a\""]);
    }

    #[test]
    fn a_command_s_own_fatal_line_is_passed_on() {
        let (own, last) = (line("fatal", "crictl failed"), line("fatal", "exec failed"));
        let mut sieve = Sieve::default();
        let pieces = [STARTED, "a", &own, "b", &last];
        let passed = pieces.map(|piece| sieve.push(piece.as_bytes())).concat();
        assert_eq!((String::from_utf8(passed).unwrap(), sieve.started), (format!("a{own}b"), true));
    }

    const PHRASES: &[&str] =
        &[LINE_START, " level=fatal msg=", "\"", "\n", "exec failed with exit code ", "panic: "];

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn no_byte_is_lost_however_reads_fall(text in text_with(PHRASES), size in 1..30_usize) {
            let mut sieve = Sieve::default();
            let passed = Vec::from_iter(text.as_bytes().chunks(size).flat_map(|it| sieve.push(it)));
            assert_eq!([passed, sieve.held].concat(), text.as_bytes());
        }

        #[test]
        fn any_output_gives_an_error_that_says_something(text in text_with(PHRASES)) {
            let diagnostics = Diagnostics(text);
            assert!(diagnostics.exit_code().is_none() || !diagnostics.faults().is_empty());
            assert_ne!(diagnostics.error("nerdctl", ExitStatus::default()).message, "");
        }
    }
}
