//! Everything that the user sees. Data goes to standard output, and the rest to standard error.

mod log;
mod step;
mod timings;

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use rekind_core::{Error, Event, Reporter, Result};

use self::step::Running;

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const CAUTION: Style = AnsiColor::Yellow.on_default();
pub(crate) const ADVICE: Style = AnsiColor::Cyan.on_default();

#[derive(Clone)]
pub(crate) struct Terminal {
    quiet: bool,
    verbosity: i32,
    /// Whether standard error takes colour and a spinner.
    capable: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    step: Option<Running>,
    /// Warnings and quirks, which come once from every node.
    shown: HashSet<String>,
}

impl Terminal {
    pub(crate) fn new(quiet: bool, verbosity: i32) -> Self {
        Self { quiet, verbosity, capable: !quiet && capable(&io::stderr()), state: Arc::default() }
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// Draws what core reports.
    pub(crate) fn reporter(&self) -> Reporter {
        let terminal = self.clone();
        Reporter::new(move |event| terminal.show(event))
    }

    /// Writes data to standard output, byte for byte.
    pub(crate) fn print(&self, data: impl AsRef<[u8]>) -> Result<()> {
        write_output(io::stdout().lock(), data.as_ref())
    }

    pub(crate) fn print_lines(&self, lines: impl IntoIterator<Item: Display>) -> Result<()> {
        self.print(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>())
    }

    /// Writes to standard output, without the styles unless that is a capable terminal.
    pub(crate) fn print_styled(&self, text: &str) -> Result<()> {
        let output = AutoStream::new(io::stdout().lock(), colour(capable(&io::stdout())));
        write_output(output, text.as_bytes())
    }

    /// Writes a line to standard error, above the spinner.
    pub(crate) fn say(&self, line: impl Display) {
        if self.quiet {
            return;
        }
        let line = format!("{line}\n");
        let mut errors = AutoStream::new(io::stderr(), colour(self.capable));
        // A fault in standard error has nowhere to be reported.
        let mut write = || drop(errors.write_all(line.as_bytes()));
        match &self.state().step {
            Some(step) => step.suspend(write),
            None => write(),
        }
    }

    pub(crate) fn warn(&self, message: impl Display, hint: Option<&str>) {
        self.say_once(format!("{CAUTION}WARNING{CAUTION:#}: {message}{}", hint_line(hint)));
    }

    /// The cause, the evidence, and last the hint, where the eye lands.
    pub(crate) fn error(&self, error: &Error) {
        self.end_step(false);
        let mut text = format!("{BAD}ERROR{BAD:#}: {error}");
        for evidence in error.evidence() {
            let gap = if evidence.text.contains('\n') { '\n' } else { ' ' };
            text += &format!("\n\n{BAD}{}{BAD:#}:{gap}{}", evidence.title, evidence.text);
        }
        if error.hint().is_some() && !error.evidence().is_empty() {
            text.push('\n');
        }
        self.say(text + &hint_line(error.hint()));
    }

    fn show(&self, event: Event) {
        match event {
            Event::Started(step) => self.start_step(step::title(&step)),
            Event::Succeeded => self.end_step(true),
            Event::Failed => self.end_step(false),
            Event::Progress { done, total } => {
                if let Some(step) = &mut self.state().step {
                    step.advance(done, total);
                }
            }
            Event::Note(text) => self.say(text),
            Event::Warning { message, hint } => self.warn(message, hint.as_deref()),
            Event::Quirk { name, reason } if self.verbosity > 0 => {
                self.say_once(format!("QUIRK: {name}: {reason}"));
            }
            _ => {}
        }
    }

    fn start_step(&self, title: String) {
        if !self.capable {
            self.say(format_args!(" • {title}  ..."));
        }
        self.state().step = Some(Running::start(title, self.capable));
    }

    fn end_step(&self, succeeded: bool) {
        let Some(step) = self.state().step.take() else { return };
        let (style, mark) = if succeeded { (GOOD, '✓') } else { (BAD, '✗') };
        self.say(format!(" {style}{mark}{style:#} {}", step.finish()));
    }

    fn say_once(&self, text: String) {
        let new = self.state().shown.insert(text.clone());
        if new {
            self.say(text);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hint_line(hint: Option<&str>) -> String {
    hint.map(|hint| format!("\n{ADVICE}Hint{ADVICE:#}: {hint}")).unwrap_or_default()
}

fn write_output(mut output: impl Write, data: &[u8]) -> Result<()> {
    match output.write_all(data).and_then(|()| output.flush()) {
        // A reader such as `head` or `grep -q` has seen all that it wants.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::from(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

fn capable(stream: &impl IsTerminal) -> bool {
    let set = |name| std::env::var_os(name).is_some();
    let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    // Windows' old console lacks the glyphs, and Travis logs every frame of a spinner.
    let old_console = cfg!(windows) && !set("WT_SESSION");
    stream.is_terminal() && !(set("NO_COLOR") || dumb || old_console || set("TRAVIS"))
}

fn colour(capable: bool) -> ColorChoice {
    if capable { ColorChoice::Always } else { ColorChoice::Never }
}
