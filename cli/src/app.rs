//! What every command has to hand.

use rekind_core::Result;

use crate::interrupt::Interrupt;
use crate::program::Program;
use crate::terminal::Terminal;

pub(crate) struct App {
    pub program: Program,
    pub terminal: Terminal,
    pub interrupt: Interrupt,
    /// From `--provider`.
    provider: Option<String>,
}

impl App {
    pub(crate) fn new(
        program: Program,
        terminal: Terminal,
        provider: Option<String>,
    ) -> Result<Self> {
        let interrupt = Interrupt::listen(terminal.clone())?;
        Ok(Self { program, terminal, interrupt, provider })
    }
}
