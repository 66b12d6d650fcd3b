//! A base image of our own, from a tarball of a plain Debian system.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use rekind_plugin_api::Call;
use rekind_plugin_api::message::Empty;
use serde_json::json;

use crate::engine::Engine;
use crate::host::download::background::{self, Watched};
use crate::model::NodeFile;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

pub(super) const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const LOAD_LIMIT: Duration = Duration::from_secs(1800);

/// The units and settings that a published base image has.
pub(super) fn files() -> Vec<NodeFile> {
    let unit =
        |name: &str, text: &str| NodeFile::plain(format!("/etc/systemd/system/{name}"), text);
    vec![
        NodeFile::plain(CONTAINERD_CONFIG, include_str!("base/config.toml")),
        NodeFile::plain("/etc/crictl.yaml", include_str!("base/crictl.yaml")),
        NodeFile::plain("/etc/default/kubelet", include_str!("base/kubelet.env")),
        NodeFile::plain("/etc/sysctl.d/10-network.conf", include_str!("base/sysctl.conf")),
        NodeFile::plain(
            "/etc/systemd/journald.conf.d/node.conf",
            include_str!("base/journald.conf"),
        ),
        unit("containerd.service", include_str!("base/containerd.service")),
        unit(
            "containerd-fuse-overlayfs.service",
            include_str!("base/containerd-fuse-overlayfs.service"),
        ),
        unit("kubelet.service", include_str!("base/kubelet.service")),
        unit("kubelet.service.d/10-kubeadm.conf", include_str!("base/10-kubeadm.conf")),
        unit("kubelet.slice", include_str!("base/kubelet.slice")),
    ]
}

/// Stores a root file system in the engine, as an image of one layer.
pub(super) async fn load(
    engine: &Engine,
    root: &Path,
    name: &str,
    architecture: &str,
) -> Result<()> {
    let load = async {
        let (file, layer) = (File::open(root)?, File::open(root)?);
        let (length, reporter) = (file.metadata()?.len(), engine.reporter().clone());
        let digest = background::run(move |wanted| {
            let layer =
                background::decompressed(Watched::new(file, Some(length), wanted, reporter))?;
            background::copy_and_digest(layer, io::sink(), &ring::digest::SHA256)
        });
        let documents = documents(name, architecture, &digest.await??);
        let write = move |pipe| write_archive(pipe, layer, length, &documents);
        background::stream(write, async |input| {
            let call = Call { input: Some(input), ..engine.call() };
            let loaded =
                tokio::time::timeout(LOAD_LIMIT, engine.provider().load_image(Empty {}, call));
            Ok(loaded.await.map_err(|_| {
                Error::of(ErrorKind::TimedOut, "the engine has not loaded it in 30 minutes")
            })??)
        })
        .await
    };
    load.await.map(drop).context(format!("cannot load {}", root.display()))
}

/// What a Docker archive holds besides its layer.
fn documents(name: &str, architecture: &str, layer_digest: &str) -> [(&'static str, String); 2] {
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {
            // systemd looks for `container`, and takes this signal as a request to shut down.
            "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "container=docker"],
            "StopSignal": "SIGRTMIN+3",
        },
        // Naming the build here keeps two builds from sharing an image that either may remove.
        "history": [{"created_by": "rekind build node-image", "comment": name}],
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer_digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    [("config.json", config.to_string()), ("manifest.json", manifest.to_string())]
}

fn write_archive(
    to: impl Write,
    mut layer: File,
    length: u64,
    documents: &[(&str, String)],
) -> io::Result<()> {
    let mut archive = tar::Builder::new(io::BufWriter::with_capacity(128 * 1024, to));
    let mut append = |path: &str, length: u64, contents: &mut dyn io::Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(length);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, contents)
    };
    for (path, text) in documents {
        append(path, text.len() as u64, &mut text.as_bytes())?;
    }
    append("layer.tar", length, &mut layer)?;
    archive.into_inner()?.flush()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_config_has_the_lines_that_the_boot_script_replaces() {
        let config = include_str!("base/config.toml");
        assert_eq!(config.parse::<toml::Table>().unwrap()["version"].as_integer(), Some(2));
        for setting in [
            r#"snapshotter = "overlayfs""#,
            "restrict_oom_score_adj = false",
            "SystemdCgroup = true",
        ] {
            assert!(config.lines().any(|line| line.trim() == setting), "{setting}");
        }
    }
}
