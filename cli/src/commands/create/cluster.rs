use clap::Args;
use rekind_core::Result;

use crate::app::App;
use crate::args::{AutostartFlag, ClusterFlags, KubeconfigFlag};

#[derive(Args)]
pub(crate) struct CreateCluster {
    #[command(flatten)]
    pub cluster: ClusterFlags,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,

    #[command(flatten)]
    autostart: AutostartFlag,
}

impl CreateCluster {
    pub(super) async fn run(self, app: &App) -> Result<()> {
        let (wanted, making) = (self.cluster.load(app, None).await?, &self.cluster.making);
        let mut options = making.options(self.kubeconfig.locate()?);
        options.autostart = self.autostart.autostart;
        wanted.make(app, &options, &making.wait).await?;

        let context = format!("kind-{}", wanted.name());
        let path = self.kubeconfig.given().map(|path| shell_word(&path.to_string_lossy()));
        let flag = path.map(|path| format!(" --kubeconfig {path}")).unwrap_or_default();
        app.terminal.say(format_args!(
            "Set kubectl context to {context:?}\n\
             You can now use your cluster with:\n\n\
             kubectl cluster-info --context {context}{flag}"
        ));
        Ok(())
    }
}

/// `text` as it must be typed in a POSIX shell.
fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::shell_word;

    #[test]
    fn a_path_is_quoted_only_where_a_shell_would_misread_it() {
        assert_eq!(shell_word("/tmp/ci-1/kube.yaml"), "/tmp/ci-1/kube.yaml");
        assert_eq!(shell_word("Ann's $files"), r"'Ann'\''s $files'");
    }
}
