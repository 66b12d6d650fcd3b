//! Compiling a checkout of Kubernetes with its own build system.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rekind_plugin_api::pipe;
use rekind_plugin_api::process::Process;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::artifacts::Artifacts;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result};

const BUILD_LIMIT: Duration = Duration::from_secs(6 * 3600);

/// The checkout that was named, or else the first of those in the usual places.
pub(super) fn find(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(root) = named {
        return root.join("Makefile").is_file().then(|| root.into()).ok_or_else(|| {
            Error::of(
                ErrorKind::InvalidInput,
                format!("{} is not a checkout of Kubernetes", root.display()),
            )
            .with_hint("name the top of a checkout, or a directory that holds kubeadm")
        });
    }
    let go_paths: Vec<PathBuf> = match std::env::var_os("GOPATH").filter(|paths| !paths.is_empty())
    {
        Some(paths) => std::env::split_paths(&paths).collect(),
        None => std::env::home_dir().map(|home| home.join("go")).into_iter().collect(),
    };
    let below = ["src/k8s.io/kubernetes", "src/github.com/kubernetes/kubernetes"];
    let elsewhere = go_paths.iter().flat_map(|go_path| below.map(|path| go_path.join(path)));
    [PathBuf::from(".")].into_iter().chain(elsewhere).find(|root| is_kubernetes(root)).ok_or_else(
        || {
            Error::of(ErrorKind::NotFound, "there is no checkout of Kubernetes here or in GOPATH")
                .with_hint("name a checkout, or a release: `build node-image v1.37.0`")
        },
    )
}

fn is_kubernetes(root: &Path) -> bool {
    let module = std::fs::read_to_string(root.join("go.mod")).unwrap_or_default();
    module.lines().any(|line| line.split_whitespace().eq(["module", "k8s.io/kubernetes"]))
}

/// Runs `make`, and reports each line that it prints.
pub(super) async fn build(
    root: &Path,
    architecture: &str,
    reporter: &Reporter,
) -> Result<Artifacts> {
    reporter.note(format!("Building Kubernetes in {} ...", root.display()));
    let (output, writer) = pipe()?;
    let mut make = Command::new("make");
    make.arg("-C").arg(root).arg("quick-release-images");
    make.arg("KUBE_EXTRA_WHAT=cmd/kubeadm cmd/kubectl cmd/kubelet");
    make.arg(format!("KUBE_BUILD_PLATFORMS=linux/{architecture}"));
    make.args(["KUBE_BUILD_CONFORMANCE=n", "KUBE_VERBOSE=0"]);
    make.stdin(Stdio::null()).stderr(writer.0.try_clone()?).stdout(writer);
    let mut make = Process::spawn(make).context("cannot build Kubernetes")?;

    let run = async {
        let mut lines = BufReader::new(output.into_async()?).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            reporter.note(String::from_utf8_lossy(&line));
        }
        Ok::<_, Error>(make.wait().await?)
    };
    let status = tokio::time::timeout(BUILD_LIMIT, run).await;
    let status =
        status.map_err(|_| Error::of(ErrorKind::TimedOut, "make has not ended in 6 hours"))??;
    if !status.success() {
        return Err(Error::new(format!("cannot build Kubernetes: make ended with {status}"))
            .with_hint(
                "that build needs Docker; without it, run `make` yourself and name _output/bin",
            ));
    }
    Artifacts::find(
        &root.join("_output/dockerized/bin/linux").join(architecture),
        &root.join("_output/release-images").join(architecture),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkout_is_known_by_its_module() {
        let root = tempfile::tempdir().unwrap();
        for (module, expected) in [
            ("// generated\r\nmodule  k8s.io/kubernetes\r\n", true),
            ("module k8s.io/kubernetes-fork\nrequire k8s.io/kubernetes v1.36.1\n", false),
        ] {
            std::fs::write(root.path().join("go.mod"), module).unwrap();
            assert_eq!(is_kubernetes(root.path()), expected);
        }
    }
}
