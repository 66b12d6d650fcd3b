//! Exports a cluster's logs to a directory, in kind's layout.

mod unpack;

use std::io::Write;
use std::path::{Component, Path};

use futures_util::future::join_all;
use rekind_plugin_api::pipe;

use crate::error::Context;
use crate::{Cluster, Engine, Error, Node, Result};

/// Files in a node's directory, and the commands whose output they hold.
const COMMANDS: [(&str, &[&str]); 5] = [
    ("kubernetes-version.txt", &["cat", "/kind/version"]),
    ("journal.log", &["journalctl", "--no-pager"]),
    ("kubelet.log", &["journalctl", "--no-pager", "--unit=kubelet.service"]),
    ("containerd.log", &["journalctl", "--no-pager", "--unit=containerd.service"]),
    ("images.log", &["crictl", "images"]),
];

impl Cluster {
    /// Writes the logs of the engine and of each Kubernetes node into `directory`, with `version`
    /// as the exporting program's. If a part fails the rest is still written.
    pub async fn export_logs(&self, directory: &Path, version: &str) -> Result<()> {
        create_directory(directory)?;
        let engine = self.engine();
        let nodes = self.kubernetes_nodes().map(async |node| {
            let exported = export_node(engine, node, directory).await;
            exported.context(format!("cannot export all logs of {}", node.name()))
        });
        let (info, nodes) = tokio::join!(export_engine(engine, directory), join_all(nodes));
        let version = write(&directory.join("kind-version.txt"), version);
        gather([version, info].into_iter().chain(nodes))
    }
}

async fn export_engine(engine: &Engine, directory: &Path) -> Result<()> {
    let info = engine.info().await?;
    let name = info.report_file.clone().unwrap_or_else(|| format!("{}-info.txt", engine.name()));
    write(&directory.join(file_name(&name)?), &info.report)
}

async fn export_node(engine: &Engine, node: &Node, directory: &Path) -> Result<()> {
    let name = node.name();
    let directory = directory.join(file_name(name)?);
    create_directory(&directory)?;
    let inspect = async {
        let report = engine.inspect(name).await?.report;
        // Engines' own commands print a list, which is what scripts then index.
        let list = if report.is_array() { report } else { vec![report].into() };
        write(&directory.join("inspect.json"), &format!("{list:#}\n"))
    };
    let serial = async { write(&directory.join("serial.log"), &engine.log(name).await?) };
    let inside = async {
        if !node.is_running() {
            return Err(Error::new(
                "it is not running, so only the engine's records of it are there",
            ));
        }
        let commands = COMMANDS.iter().map(async |(file, command)| {
            export_output(engine, name, command, &directory.join(file)).await
        });
        let (files, commands) =
            tokio::join!(export_var_log(engine, name, &directory), join_all(commands));
        gather(commands.into_iter().chain([files]))
    };
    let (inspect, serial, inside) = tokio::join!(inspect, serial, inside);
    gather([inspect, serial, inside])
}

/// Streams a command's output to a file, and adds its errors at the end.
async fn export_output(engine: &Engine, node: &str, command: &[&str], path: &Path) -> Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = std::fs::File::create(path).context(cannot_write())?;
    let (mut reader, writer) = pipe()?;
    let copy =
        tokio::task::spawn_blocking(move || std::io::copy(&mut reader.0, &mut file).map(|_| file));
    let finished = engine.command(node, command.iter().copied()).output_to(writer).finish().await?;
    let file = copy.await.context(cannot_write())?;
    file.and_then(|mut file| file.write_all(finished.errors.as_bytes())).context(cannot_write())?;
    match finished.code {
        0 => Ok(()),
        code => Err(Error::new(format!("`{}` failed with status {code}", command.join(" ")))
            .with_evidence("Command Output", &finished.errors)),
    }
}

async fn export_var_log(engine: &Engine, node: &str, directory: &Path) -> Result<()> {
    // The files in `containers` are links, which would lead nowhere outside the node.
    let tar =
        ["tar", "--dereference", "--hard-dereference", "--directory=/var/log", "-cf", "-", "."];
    let (reader, writer) = pipe()?;
    let directory = directory.to_owned();
    let unpack = tokio::task::spawn_blocking(move || unpack::unpack(reader.0, &directory));
    let finished = engine.command(node, tar).output_to(writer).finish().await?;
    unpack.await.context("cannot copy /var/log")?.context("cannot copy /var/log")?;
    match finished.code {
        // 1 means that a file changed as it was read, as logs do.
        0 | 1 => Ok(()),
        code => Err(Error::new(format!("tar failed with status {code} on /var/log"))
            .with_evidence("Command Output", &finished.errors)),
    }
}

/// Checks that a name from an engine stays in the directory that it is joined to.
fn file_name(name: &str) -> Result<&str> {
    match Path::new(name).components().collect::<Vec<_>>()[..] {
        [Component::Normal(_)] => Ok(name),
        _ => Err(Error::new(format!("{name:?} is not a file name"))),
    }
}

fn create_directory(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).context(format!("cannot create {}", path.display()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).context(format!("cannot write {}", path.display()))
}

fn gather(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    Error::gather(outcomes.into_iter().filter_map(Result::err).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_engine_cannot_name_a_file_elsewhere() {
        for name in ["", ".", "..", "../info.txt", "/info.txt", "a/b"] {
            assert!(super::file_name(name).is_err(), "{name}");
        }
        assert!(super::file_name("dev-control-plane").is_ok());
    }
}
