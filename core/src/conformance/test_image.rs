//! A small image, made on the spot from this machine's own programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io, process};

use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::Result;
use crate::util::digest::sha256;
use crate::util::error::Context;

/// All that the checks run in a container. A node image has them too.
const PROGRAMS: [&str; 6] = ["sh", "cat", "mkdir", "mount", "rmdir", "sleep"];
/// No smaller program that most machines have can listen on a port.
const LISTENER: &str = "perl";

pub(super) const ENTRYPOINT: [&str; 2] = ["sleep", "0"];
pub(super) const ARGUMENTS: [&str; 1] = ["1"];

pub(super) struct TestImage {
    /// A Docker archive.
    pub archive: Vec<u8>,
    /// The digest and the size of its one layer.
    pub layer: (String, u64),
    /// Why no container can be made from it, if none can.
    pub unrunnable: Option<String>,
}

impl TestImage {
    pub(super) fn new(names: &[String], architecture: &str) -> Result<Self> {
        let (mut files, unrunnable) = match programs(architecture) {
            Ok(files) => (files, None),
            Err(reason) => (BTreeMap::new(), Some(reason)),
        };
        // As in a node image. It also keeps runs from sharing a layer.
        files.insert("kind/version".into(), names.join("\n").into_bytes());
        let layer = tar(&files)?;
        let (digest, size) = (format!("sha256:{}", sha256(&layer)), layer.len() as u64);
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "created": "2026-01-01T00:00:00Z",
            "config": {
                "Env": ["PATH=/bin"],
                "Entrypoint": ENTRYPOINT,
                "Cmd": ARGUMENTS,
                "StopSignal": "SIGRTMIN+3",
            },
            "rootfs": { "type": "layers", "diff_ids": [digest] },
            "history": [{ "created_by": "rekind check provider" }],
        })
        .to_string();
        let config_name = format!("{}.json", sha256(config.as_bytes()));
        let layer_name = format!("{}/layer.tar", sha256(&layer));
        let manifest =
            json!([{ "Config": config_name, "RepoTags": names, "Layers": [layer_name] }]);
        let archive = tar(&BTreeMap::from([
            (config_name.into(), config.into_bytes()),
            (layer_name.into(), layer),
            ("manifest.json".into(), manifest.to_string().into_bytes()),
        ]))?;
        Ok(Self { archive, layer: (digest, size), unrunnable })
    }
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// This machine's programs and their libraries, or why they will not do.
fn programs(architecture: &str) -> std::result::Result<Files, String> {
    let own = match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    if (env::consts::OS, own) != ("linux", architecture) {
        return Err(format!("this machine's programs are not for linux/{architecture}"));
    }
    let mut files = Files::new();
    for name in PROGRAMS {
        files.extend(program(name).map_err(|error| error.to_string())?);
    }
    files.extend(program(LISTENER).unwrap_or_default());
    Ok(files)
}

fn program(name: &str) -> Result<Files> {
    // The system's own come first: others are often wrapper scripts.
    let search = env::var_os("PATH").unwrap_or_default();
    let directories = ["/bin", "/usr/bin"].map(PathBuf::from).into_iter();
    let mut paths = directories.chain(env::split_paths(&search)).map(|dir| dir.join(name));
    let path = paths.find(|path| path.is_file()).unwrap_or_else(|| name.into());
    let read = |path: &Path| fs::read(path).context(format!("cannot read {}", path.display()));

    let mut files = Files::from([(Path::new("bin").join(name), read(&path)?)]);
    // For a static program it fails and lists nothing, which is right.
    let mut ldd = process::Command::new("ldd");
    ldd.arg(&path).env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD");
    let listing = ldd.output().context("cannot run ldd")?.stdout;
    for word in String::from_utf8_lossy(&listing).split_whitespace() {
        if let Some(relative) = word.strip_prefix('/') {
            files.insert(relative.into(), read(Path::new(word))?);
        }
    }
    Ok(files)
}

/// An archive of executable files and the directories above them.
fn tar(files: &Files) -> io::Result<Vec<u8>> {
    let mut entries = BTreeMap::new();
    for (path, contents) in files {
        let parents = path.ancestors().skip(1).filter(|parent| *parent != Path::new(""));
        entries.extend(parents.map(|parent| (parent, (EntryType::Directory, &[][..]))));
        entries.insert(path, (EntryType::Regular, contents));
    }
    let mut archive = Builder::new(Vec::new());
    for (path, (kind, contents)) in entries {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, path, contents)?;
    }
    archive.into_inner()
}
