//! What a build of Kubernetes leaves: programs for the node, and its components.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::builder::Transfer;
use crate::host::download::background::{self, Watched};
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result, Step};

const NODE_PROGRAMS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
/// The parts of Kubernetes that run in pods.
pub(super) const COMPONENTS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"];
const TARBALL_DIRECTORY: &str = "kubernetes/server/bin/";
/// A server tarball unpacks to less than 2 GiB.
const MAX_UNPACKED_BYTES: u64 = 8 << 30;

#[derive(Debug, Default)]
pub(super) struct Artifacts {
    node_programs: Vec<(&'static str, PathBuf)>,
    /// Components that come as images.
    pub archives: Vec<PathBuf>,
    /// Components that come only as programs.
    pub programs: Vec<(&'static str, PathBuf)>,
}

impl Artifacts {
    pub(super) fn find(programs: &Path, archives: &Path) -> Result<Self> {
        let mut found = Self::default();
        for name in NODE_PROGRAMS {
            if !programs.join(name).is_file() {
                return Err(Error::of(
                    ErrorKind::NotFound,
                    format!("there is no {name} in {}", programs.display()),
                )
                .with_hint("a node needs kubeadm, kubectl and kubelet"));
            }
            found.node_programs.push((name, programs.join(name)));
        }
        for name in COMPONENTS {
            let archive = archives.join(format!("{name}.tar"));
            if archive.is_file() {
                found.archives.push(archive);
            } else if programs.join(name).is_file() {
                found.programs.push((name, programs.join(name)));
            }
        }
        Ok(found)
    }

    /// Takes what is needed from a server tarball into `directory`.
    pub(super) async fn unpack(
        tarball: &Path,
        directory: &Path,
        reporter: &Reporter,
    ) -> Result<Self> {
        let unpack = async {
            let file = File::open(tarball)?;
            let length = file.metadata()?.len();
            let (directory, reporter) = (directory.to_owned(), reporter.clone());
            background::run(move |wanted| {
                extract(Watched::new(file, Some(length), wanted, reporter), &directory)
            })
            .await?
        };
        reporter.step(Step::Other("Unpacking Kubernetes".into()), unpack).await.map_err(
            |error| {
                let error = error.context(format!("cannot unpack {}", tarball.display()));
                error.with_hint("it must be a whole kubernetes-server-linux-<arch>.tar.gz")
            },
        )?;
        Self::find(directory, directory)
    }

    /// Programs for another processor would fail much later, and obscurely.
    pub(super) fn check_architecture(&self, wanted: &str) -> Result<()> {
        for (name, path) in self.node_programs.iter().chain(&self.programs) {
            let mut header = Vec::new();
            let read = File::open(path).and_then(|file| file.take(20).read_to_end(&mut header));
            read.context(format!("cannot read {}", path.display()))?;
            if let Some(actual) = elf_architecture(&header).filter(|actual| *actual != wanted) {
                return Err(Error::of(
                    ErrorKind::InvalidInput,
                    format!("{name} is built for {actual}, not for {wanted}"),
                )
                .with_hint(format!("add --arch {actual}, or use a build for {wanted}")));
            }
        }
        Ok(())
    }

    pub(super) fn transfers(&self) -> impl Iterator<Item = Transfer> {
        let installed = self.node_programs.iter();
        let installed = installed.map(|(name, path)| Transfer::program(path, "/usr/bin", name));
        installed.chain(self.programs.iter().map(|(name, path)| Transfer::to_pack(path, name)))
    }
}

/// Files are written under names of our own, so that no entry can reach outside `directory`.
fn extract(tarball: impl Read, directory: &Path) -> Result<()> {
    let archives = COMPONENTS.map(|name| format!("{name}.tar"));
    let mut missing: Vec<&str> = archives.iter().map(String::as_str).chain(NODE_PROGRAMS).collect();
    let mut tarball =
        tar::Archive::new(background::decompressed(tarball)?.take(MAX_UNPACKED_BYTES));
    // The library's own words quote the header that it could not read, which may be anything.
    let unreadable =
        |_| Error::of(ErrorKind::InvalidInput, "it is no tar archive, or a damaged one");
    for entry in tarball.entries()? {
        let mut entry = entry.map_err(unreadable)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = path.trim_start_matches("./").strip_prefix(TARBALL_DIRECTORY);
        if let Some(index) = missing.iter().position(|wanted| Some(*wanted) == name)
            && entry.header().entry_type().is_file()
        {
            let mut file = File::create(directory.join(missing.remove(index)))?;
            if io::copy(&mut entry, &mut file)? != entry.size() {
                return Err(Error::of(
                    ErrorKind::InvalidInput,
                    format!("it ends in the middle of {path}"),
                ));
            }
        }
    }
    // gzip's own checksum comes last.
    io::copy(&mut tarball.into_inner(), &mut io::sink())?;
    match missing.as_slice() {
        [] => Ok(()),
        _ => Err(Error::of(
            ErrorKind::InvalidInput,
            format!("its {TARBALL_DIRECTORY} lacks {}", missing.join(", ")),
        )),
    }
}

fn elf_architecture(header: &[u8]) -> Option<&'static str> {
    match (header.get(..4)?, header.get(18..20)?) {
        (b"\x7fELF", [62, 0]) => Some("amd64"),
        (b"\x7fELF", [183, 0]) => Some("arm64"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::model::NodeFile;
    use crate::model::files::archive;

    fn tarball(without: &str) -> Vec<u8> {
        let names = COMPONENTS.map(|name| format!("{name}.tar")).into_iter();
        let names = names.chain(NODE_PROGRAMS.map(String::from)).chain(["mounter".into()]);
        let file = |name: String| NodeFile::plain(format!("/{TARBALL_DIRECTORY}{name}"), name);
        let files: Vec<_> = names.filter(|name| name != without).map(file).collect();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&archive(&files).unwrap()).unwrap();
        gzip.finish().unwrap()
    }

    #[test]
    fn only_what_is_needed_is_unpacked() {
        let directory = tempfile::tempdir().unwrap();
        extract(&*tarball(""), directory.path()).unwrap();
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 7);
        assert_eq!(std::fs::read(directory.path().join("kubelet")).unwrap(), b"kubelet");
        assert_eq!(Artifacts::find(directory.path(), directory.path()).unwrap().archives.len(), 4);
    }

    #[test]
    fn what_a_tarball_lacks_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let error = extract(&*tarball("kube-proxy.tar"), directory.path()).unwrap_err();
        assert_eq!(error.to_string(), "its kubernetes/server/bin/ lacks kube-proxy.tar");
    }

    #[test]
    fn programs_for_another_processor_are_refused() {
        let directory = tempfile::tempdir().unwrap();
        let arm = [b"\x7fELF".as_slice(), &[0; 14], &[183, 0]].concat();
        for name in NODE_PROGRAMS {
            std::fs::write(directory.path().join(name), &arm).unwrap();
        }
        let artifacts = Artifacts::find(directory.path(), directory.path()).unwrap();
        artifacts.check_architecture("arm64").unwrap();
        let error = artifacts.check_architecture("amd64").unwrap_err();
        assert_eq!(error.to_string(), "kubeadm is built for arm64, not for amd64");
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(32))]

        #[test]
        fn a_tarball_that_is_cut_anywhere_is_refused(cut: prop::sample::Index) {
            let (whole, directory) = (tarball(""), tempfile::tempdir().unwrap());
            prop_assert!(extract(&whole[..cut.index(whole.len())], directory.path()).is_err());
        }
    }
}
