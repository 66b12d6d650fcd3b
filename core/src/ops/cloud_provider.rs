//! The cloud provider of a cluster that was made with `--cloud-provider`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::cloud;
use crate::cluster::Cluster;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(10);
const START_POLLS: u32 = 6000;

/// Starts it, unless it is not wanted or is running. It is this program, run again in the background.
pub(super) async fn ensure(cluster: &Cluster) -> Result<()> {
    let Some(log) = cloud::log_path(cluster.name()).filter(|_| cloud::is_missing(cluster)) else {
        return Ok(());
    };
    let failed = |cause: String| {
        Error::new(format!("the cluster is running, but its cloud provider is not: {cause}"))
            .with_hint(cluster.start_hint())
    };
    let mut child = spawn(cluster, &log).map_err(|error| failed(error.to_string()))?;
    for _ in 0..START_POLLS {
        if !cloud::is_missing(cluster) {
            cluster
                .reporter()
                .note(format!("Started the cloud provider, whose log is {}", log.display()));
            return Ok(());
        }
        if child.try_wait()?.is_some() {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    Err(failed(std::fs::read_to_string(&log).unwrap_or_default().trim().into()))
}

fn spawn(cluster: &Cluster, log: &Path) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([
        "run",
        "cloud-provider",
        "--provider",
        cluster.engine().name(),
        "--name",
        cluster.name(),
    ]);
    // A script that reads our output must not wait for this process too.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?);
    // Outside the terminal's group, it gets neither Ctrl-C nor the hang-up.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    {
        const NEW_PROCESS_GROUP_AND_NO_WINDOW: u32 = 0x0800_0200;
        std::os::windows::process::CommandExt::creation_flags(
            &mut command,
            NEW_PROCESS_GROUP_AND_NO_WINDOW,
        );
    }
    command.spawn()
}
