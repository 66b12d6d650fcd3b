use std::path::PathBuf;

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
    /// Write man pages, for packagers
    #[command(hide = true)]
    Man { directory: PathBuf },
    /// For PowerShell: rekind completion powershell | Out-String | Invoke-Expression
    Powershell,
    /// For zsh: source <(rekind completion zsh)
    Zsh,
}

impl Completion {
    pub(crate) fn run(self, app: &App) -> Result<()> {
        let mut grammar = crate::args::grammar(app.program);
        let shell = match self {
            Self::Man { directory } => {
                std::fs::create_dir_all(&directory)?;
                return Ok(clap_mangen::generate_to(grammar, directory)?);
            }
            Self::Bash => Shell::Bash,
            Self::Fish => Shell::Fish,
            Self::Powershell => Shell::PowerShell,
            Self::Zsh => Shell::Zsh,
        };
        // The generator panics if a write fails, so it does not get standard output itself.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut grammar, app.program.name(), &mut script);
        app.terminal.print(script)
    }
}
