//! What is saved of a node beyond its own disk, and how that comes back with no file of the host written.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rekind_plugin_api::message::{ContainerSpec, Volume};

use crate::host::Snapshot;
use crate::host::download::background::decompressed;
use crate::model::paths::{clean, covers};
use crate::model::{Config, Files, NodeConfig, labels};
use crate::plan::Forecast;
use crate::plan::mounts::{holding, state_on_host};
use crate::{Reporter, Result};

/// The first file of a node's archive: the type and path of each file that the node had.
const LISTING: &str = "kind/rekind/paths";

type Archive = tar::Archive<Box<dyn Read>>;

/// The directories that are saved whole: state that is mounted from the host, or held in memory.
pub(crate) fn whole_directories(config: &Config, node: &NodeConfig) -> Vec<String> {
    let forecast = Forecast::of(config, node);
    let own = ["/tmp"].into_iter().chain(forecast.etcd_directory.as_deref());
    let own = own.filter(|directory| holding(node, directory).is_none()).map(clean);
    own.chain(state_on_host(node, &forecast)).collect()
}

/// Gives a node a volume for the state that it kept on the host, where it is left as it is.
pub(crate) fn detach_from_host(
    snapshot: &Snapshot,
    saved: &str,
    config: &Config,
    node: &NodeConfig,
    spec: &mut ContainerSpec,
    reporter: &Reporter,
) -> Result<()> {
    for directory in state_on_host(node, &Forecast::of(config, node)) {
        let source = holding(node, &directory).map_or("", |mount| &mount.source);
        if !read(snapshot, saved, |archive| has(archive, &directory))? {
            reporter.warn(
                format!(
                    "the snapshot lacks {directory} of {}, which has what is in {source} now",
                    node.name
                ),
                "make a new snapshot, which will have it",
            );
            continue;
        }
        reporter.note(format!(
            "{} has its own copy of {directory}, and leaves {source} alone",
            node.name
        ));
        spec.mounts.retain(|mount| clean(&mount.target) != directory);
        spec.labels.insert(labels::DETACHED.into(), "true".into());
        spec.volumes.push(Volume { target: directory, may_be_empty: true });
    }
    Ok(())
}

/// `None` for a snapshot that has none, and so knows of no deleted file.
pub(super) fn listing(snapshot: &Snapshot, node: &str) -> Result<Option<Vec<u8>>> {
    read(snapshot, node, |archive| {
        let Some(mut first) = archive.entries()?.next().transpose()? else { return Ok(None) };
        let mut listing = Vec::new();
        let is_listing = first.path()? == Path::new(LISTING);
        is_listing.then(|| first.read_to_end(&mut listing).map(|_| listing)).transpose()
    })
}

/// Those of a node's files whose paths are `wanted`.
pub(crate) fn files(snapshot: &Snapshot, node: &str, wanted: fn(&str) -> bool) -> Result<Files> {
    read(snapshot, node, |archive| Files::among(archive.entries()?, wanted))
}

fn read<T>(
    snapshot: &Snapshot,
    node: &str,
    look: impl FnOnce(&mut Archive) -> io::Result<T>,
) -> Result<T> {
    let file = File::open(snapshot.archive(node));
    let found = file.and_then(|file| look(&mut tar::Archive::new(decompressed(file)?)));
    found.map_err(|error| snapshot.unreadable(node, &error))
}

fn has(archive: &mut Archive, directory: &str) -> io::Result<bool> {
    for entry in archive.entries()? {
        if covers(directory, &String::from_utf8_lossy(&entry?.path_bytes())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What tar must pass over. Only a volume of the node's own may be filled below a mount.
pub(super) fn exclusions(spec: &ContainerSpec) -> Vec<String> {
    let mounts = spec.mounts.iter().map(|mount| clean(&mount.target));
    let mounts = mounts.filter(|it| !spec.volumes.iter().any(|volume| covers(it, &volume.target)));
    let paths = mounts.map(|path| path.trim_start_matches('/').to_owned());
    paths.chain([LISTING.into()]).map(|path| format!("--exclude={path}")).collect()
}
