//! Writing an image as an archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use futures_util::TryStreamExt;
use podman_api::opts::ImageExportOpts;
use rekind_plugin_api::message::SaveExcept;
use rekind_plugin_api::{Error, Output, Result, process};
use tokio::io::AsyncWriteExt;

use super::{path_segment, read, without_redundant_tag};
use crate::connection::{Connection, TRANSFER_LIMIT, within};
use crate::fault;

pub(crate) async fn save(connection: &Connection, name: &str, output: Output) -> Result<()> {
    // The API writes the whole archive to disk before it sends a byte. The program streams it.
    if let Some(mut podman) = connection.program().await? {
        podman.args(["save", "--format=docker-archive"]).stdout(output);
        return run(podman, name).await;
    }
    let api = connection.api().await?;
    // The default, an OCI archive, would have its layers compressed.
    let options = ImageExportOpts::builder().format("docker-archive").build();
    let image = api.client.images().get(path_segment(name));
    let mut archive = image.export(&options);
    let mut output = output.into_async()?;
    within(TRANSFER_LIMIT, async {
        while let Some(chunk) = archive.try_next().await.map_err(fault::from_client)? {
            output.write_all(&chunk).await?;
        }
        Ok(output.flush().await?)
    })
    .await
}

/// In an OCI layout, Podman takes a blob's file on trust, and does not read that layer.
pub(crate) async fn save_except(
    connection: &Connection,
    SaveExcept { name, layers, .. }: SaveExcept,
    scratch: &Path,
    output: Output,
) -> Result<()> {
    let image = read(connection.api().await?, &name).await?;
    let own = image.root_fs.and_then(|it| it.layers).unwrap_or_default();
    let spared = own.iter().filter_map(|it| Some((it.strip_prefix("sha256:")?, *layers.get(it)?)));
    let spared = BTreeMap::from_iter(spared);
    let Some(mut podman) = connection.program().await?.filter(|_| !spared.is_empty()) else {
        return save(connection, &name, output).await;
    };

    let layout = tempfile::Builder::new().prefix("rekind-").tempdir_in(scratch)?;
    let blobs = layout.path().join("blobs/sha256");
    fs::create_dir_all(&blobs)?;
    // The manifest gets the file's size.
    spared.iter().try_for_each(|(hex, size)| File::create(blobs.join(hex))?.set_len(*size))?;
    // Compressed, a layer would have another digest.
    podman.args(["save", "--format=oci-dir", "--uncompressed", "--output"]).arg(layout.path());
    run(podman, &name).await?;
    spared.keys().try_for_each(|hex| fs::remove_file(blobs.join(hex)))?;

    let pack = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(output.0);
        archive.append_dir_all("", layout.path()).and_then(|()| archive.finish())
    });
    Ok(pack.await.map_err(|lost| Error::other("cannot pack the image").caused_by(&lost))??)
}

async fn run(mut podman: Command, name: &str) -> Result<()> {
    podman.args(["--quiet", "--"]).arg(without_redundant_tag(name)).stdin(Stdio::null());
    let saved = async { process::run(podman).await.map_err(|it| fault::explain(&it.to_string())) };
    within(TRANSFER_LIMIT, saved).await
}
