//! Exports a cluster's logs to a directory, in kind's layout.

mod folder;
mod unpack;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Component, Path};

use futures_util::future::join_all;
use rekind_plugin_api::pipe;
use tokio::task::spawn_blocking;

use self::folder::Folder;
use crate::cluster::{Cluster, secrets};
use crate::engine::{Engine, Finished};
use crate::model::NodeContainer;
use crate::util::error::Context;
use crate::{Error, Result};

/// Files in a node's directory, and the commands whose output they hold.
const COMMANDS: [(&str, &[&str]); 5] = [
    ("kubernetes-version.txt", &["cat", "/kind/version"]),
    ("journal.log", &["journalctl", "--no-pager"]),
    ("kubelet.log", &["journalctl", "--no-pager", "--unit=kubelet.service"]),
    ("containerd.log", &["journalctl", "--no-pager", "--unit=containerd.service"]),
    ("images.log", &["crictl", "images"]),
];
/// The files in `containers` are links, which would lead nowhere outside the node. The journal's
/// own files cannot be redacted, and `journal.log` has their text.
const VAR_LOG: [&str; 8] = [
    "tar",
    "--dereference",
    "--hard-dereference",
    "--exclude=./journal",
    "--directory=/var/log",
    "-cf",
    "-",
    ".",
];
const CANNOT_WRITE: &str = "cannot write a log";

/// Writes the logs of the engine and of each Kubernetes node into `directory`, with `version`
/// as the exporting program's. If a part fails the rest is still written.
///
/// The files are for the user alone, and have no credential that rekind was given.
pub async fn export_logs(cluster: &Cluster, directory: &Path, version: &str) -> Result<()> {
    let folder = Folder::open(directory, secrets::of(cluster).await)
        .context(format!("cannot create {}", directory.display()))?;
    let engine = cluster.engine();
    let nodes = cluster.kubernetes_nodes().map(async |node| {
        let exported = export_node(engine, node, &folder).await;
        exported.context(format!("cannot export all logs of {}", node.name()))
    });
    let (info, nodes) = tokio::join!(export_engine(engine, &folder), join_all(nodes));
    let version = folder.write("kind-version.txt", version.as_bytes()).context(CANNOT_WRITE);
    Error::gather_from([version, info].into_iter().chain(nodes))
}

async fn export_engine(engine: &Engine, folder: &Folder) -> Result<()> {
    let info = engine.info().await?;
    let name = info.report_file.clone().unwrap_or_else(|| format!("{}-info.txt", engine.name()));
    folder.write(file_name(&name)?, info.report.as_bytes()).context(CANNOT_WRITE)
}

async fn export_node(engine: &Engine, node: &NodeContainer, folder: &Folder) -> Result<()> {
    let name = node.name();
    let folder = folder.folder(file_name(name)?).context(CANNOT_WRITE)?;
    let inspect = async {
        let report = engine.inspect(name).await?.report;
        // Engines' own commands print a list, which is what scripts then index.
        let list = if report.is_array() { report } else { vec![report].into() };
        folder.write_json("inspect.json", list).context(CANNOT_WRITE)
    };
    let serial = async {
        folder.write("serial.log", engine.log(name).await?.as_bytes()).context(CANNOT_WRITE)
    };
    let inside = async {
        if !node.is_running() {
            return Err(Error::new(
                "it is not running, so only the engine's records of it are there",
            ));
        }
        let commands =
            COMMANDS.map(|(file, command)| export_output(engine, name, command, &folder, file));
        let (files, commands) =
            tokio::join!(export_var_log(engine, name, &folder), join_all(commands));
        Error::gather_from(commands.into_iter().chain([files]))
    };
    let (inspect, serial, inside) = tokio::join!(inspect, serial, inside);
    Error::gather_from([inspect, serial, inside])
}

/// Writes a command's output to a file, and adds its errors at the end.
async fn export_output(
    engine: &Engine,
    node: &str,
    command: &[&str],
    folder: &Folder,
    file: &'static str,
) -> Result<()> {
    let (output, finished) = spool(engine, node, command, folder).await?;
    let (folder, errors) = (folder.clone(), finished.errors.clone());
    let copy = spawn_blocking(move || folder.write(file, output.chain(errors.as_bytes())));
    copy.await.context(CANNOT_WRITE)?.context(CANNOT_WRITE)?;
    match finished.code {
        0 => Ok(()),
        code => Err(Error::new(format!("`{}` failed with status {code}", command.join(" ")))
            .with_evidence("Command Output", &finished.errors)),
    }
}

async fn export_var_log(engine: &Engine, node: &str, folder: &Folder) -> Result<()> {
    let (archive, finished) = spool(engine, node, &VAR_LOG, folder).await?;
    let folder = folder.clone();
    let unpack = spawn_blocking(move || unpack::unpack(archive, &folder));
    unpack.await.context("cannot copy /var/log")?.context("cannot copy /var/log")?;
    match finished.code {
        // 1 means that a file changed as it was read, as logs do.
        0 | 1 => Ok(()),
        code => Err(Error::new(format!("tar failed with status {code} on /var/log"))
            .with_evidence("Command Output", &finished.errors)),
    }
}

/// Runs a command into a file with no name. Redacting takes time, and containerd drops the output
/// that is still unread a few seconds after a command's end.
async fn spool(
    engine: &Engine,
    node: &str,
    command: &[&str],
    folder: &Folder,
) -> Result<(File, Finished)> {
    let ((mut reader, writer), mut file) = (pipe()?, folder.nameless_file().context(CANNOT_WRITE)?);
    let copy = spawn_blocking(move || {
        std::io::copy(&mut reader.0, &mut file)?;
        file.rewind().map(|()| file)
    });
    let finished = engine.command(node, command.iter().copied()).output_to(writer).finish().await?;
    Ok((copy.await.context(CANNOT_WRITE)?.context(CANNOT_WRITE)?, finished))
}

/// Checks that a name from an engine stays in the directory that it is joined to.
fn file_name(name: &str) -> Result<&str> {
    match Path::new(name).components().collect::<Vec<_>>()[..] {
        [Component::Normal(_)] => Ok(name),
        _ => Err(Error::new(format!("{name:?} is not a file name"))),
    }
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
