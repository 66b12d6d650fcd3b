//! Who the program says that it is. Linked as `kind`, it stands in for kind.

use std::env::consts;
use std::ffi::OsString;
use std::path::Path;

const REKIND_VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release of kind that rekind stands in for.
const KIND_VERSION: &str = "0.33.0";

#[derive(Debug, Clone, Copy)]
pub(crate) struct Program {
    name: &'static str,
}

impl Program {
    /// The program as the first word of its command line names it.
    pub(crate) fn run_as(path: Option<OsString>) -> Self {
        let file = path.as_deref().and_then(|path| Path::new(path).file_name()?.to_str());
        let name = file.map(|file| match file.rsplit_once('.') {
            Some((stem, extension)) if extension.eq_ignore_ascii_case("exe") => stem,
            _ => file,
        });
        // The name goes into completion scripts, where it must be one plain word.
        let plain = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        // clap wants a static name, and there is one for the life of the process.
        Self { name: name.filter(plain).map_or("rekind", |name| name.to_owned().leak()) }
    }

    pub(crate) fn name(self) -> &'static str {
        self.name
    }

    /// Installers keep the name of the download, as in `kind-v0.32.0` or `kind-linux-amd64`.
    pub(crate) fn is_kind(self) -> bool {
        self.name.split('-').next().is_some_and(|it| it.eq_ignore_ascii_case("kind"))
    }

    /// The product that it answers as, then the other one, each with its version.
    fn identities(self) -> [(&'static str, &'static str); 2] {
        let (kind, rekind) = (("kind", KIND_VERSION), ("rekind", REKIND_VERSION));
        if self.is_kind() { [kind, rekind] } else { [rekind, kind] }
    }

    /// `0.33.0`, for `version -q`.
    pub(crate) fn version(self) -> &'static str {
        self.identities()[0].1
    }

    /// `kind version 0.33.0`, for `--version`.
    pub(crate) fn version_flag_line(self) -> String {
        let [(product, version), _] = self.identities();
        format!("{product} version {version}")
    }

    /// kind's four fields. Where kind names its compiler, this names the other product.
    pub(crate) fn version_line(self) -> String {
        let [(product, version), (other, other_version)] = self.identities();
        let os = if consts::OS == "macos" { "darwin" } else { consts::OS };
        let architecture = match consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            other => other,
        };
        format!("{product} v{version} {other}/v{other_version} {os}/{architecture}")
    }
}
