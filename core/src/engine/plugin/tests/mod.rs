//! Both sides of the C table together, with providers in C and in Rust.

mod calls;
mod choosing;
mod faults;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::Providers;
use super::providers::Environment;
use super::search::{SearchPath, file_name};
use crate::cluster::{Cluster, search};
use crate::{Event, Reporter};

/// A directory for provider libraries, and a record of what is reported.
struct Bench {
    directory: TempDir,
    reporter: Reporter,
    events: Box<dyn Fn() -> Vec<Event>>,
}

impl Bench {
    fn new() -> Self {
        let (reporter, events) = Reporter::recording();
        let directory = TempDir::new().unwrap();
        chmod(directory.path(), 0o755);
        Self { directory, reporter, events: Box::new(events) }
    }

    /// Compiles `faulty.c` with these macros. Left alone, it has one cluster, named as itself.
    fn compile(&self, name: &str, macros: &[&str]) -> PathBuf {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let library = self.directory.path().join(file_name(name));
        let status = Command::new("cc")
            .args(["-shared", "-fPIC", &format!("-DNAME={name:?}")])
            .args(macros.iter().map(|definition| format!("-D{definition}")))
            .arg("-I")
            .args([top.join("plugin-api/include"), top.join("tests/plugins/faulty.c")])
            .arg("-o")
            .arg(&library)
            .status();
        assert!(status.expect("these tests need cc").success());
        chmod(&library, 0o755);
        library
    }

    fn providers(&self) -> Providers {
        self.providers_with(|_| {})
    }

    fn providers_with(&self, change: impl FnOnce(&mut Environment)) -> Providers {
        let standard = vec![self.directory.path().into()];
        let search_path = Ok(SearchPath { explicit: Vec::new(), standard });
        let mut environment = Environment { search_path, provider: None, kind_provider: None };
        change(&mut environment);
        Providers::within(environment, self.reporter.clone())
    }

    /// The notes and warnings so far.
    fn said(&self) -> Vec<String> {
        let text = |event| match event {
            Event::Note(message) | Event::Warning { message, .. } => Some(message),
            _ => None,
        };
        (self.events)().into_iter().filter_map(text).collect()
    }
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

async fn cluster_names(providers: &Providers) -> Vec<String> {
    search::reachable(providers)
        .await
        .unwrap()
        .iter()
        .map(|cluster| cluster.name().into())
        .collect()
}

async fn refusal(providers: &Providers) -> crate::Error {
    search::reachable(providers).await.err().expect("it should fail")
}

#[track_caller]
fn assert_names(text: &str, file: &Path, fault: &str) {
    assert!(text.contains(file.to_str().unwrap()) && text.contains(fault), "{fault:?}: {text}");
}
