use clap::Subcommand;
use clap_complete::Shell;
use rekind_core::Result;

use crate::app::App;

#[derive(Subcommand)]
pub(crate) enum Completion {
    /// For bash: source <(rekind completion bash)
    Bash,
    /// For fish: rekind completion fish | source
    Fish,
    /// For PowerShell: rekind completion powershell | Out-String | Invoke-Expression
    Powershell,
    /// For zsh: source <(rekind completion zsh)
    Zsh,
}

impl Completion {
    pub(crate) fn run(self, app: &App) -> Result<()> {
        let shell = match self {
            Self::Bash => Shell::Bash,
            Self::Fish => Shell::Fish,
            Self::Powershell => Shell::PowerShell,
            Self::Zsh => Shell::Zsh,
        };
        // The generator panics if a write fails, so it does not get standard output itself.
        let mut script = Vec::new();
        let mut grammar = crate::args::grammar(app.program);
        clap_complete::generate(shell, &mut grammar, app.program.name(), &mut script);
        app.terminal.print(script)
    }
}
