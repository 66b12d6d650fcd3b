//! Requirements on images.

use rekind_plugin_api::message::{Commit, Empty, Image, capability};
use rekind_plugin_api::{Call, ErrorKind, pipe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::bench::{MISSING, PLAIN};
use super::specimen::{self, Specimen};
use super::{Bench, Checked, Miss, refused, require, same};
use crate::Error;
use crate::model::DEFAULT_IMAGE;
use crate::util::error::Context;

/// Several times the specimen's size.
const MAX_ARCHIVE_BYTES: u64 = 512 * 1024 * 1024;

pub(super) async fn load(bench: &Bench) -> Checked {
    let (names, info) = (bench.image_names(), bench.engine.info().await?);
    let specimen = bench.specimen.keep(Specimen::new(&names, &info.architecture)?);
    send(bench, &specimen.archive).await?;
    for name in names {
        describe(bench, &name).await?;
    }
    Ok(())
}

pub(super) async fn load_rubbish(bench: &Bench) -> Checked {
    fails(send(bench, &b"not an archive\n".repeat(100)).await)
}

pub(super) async fn inspect(bench: &Bench) -> Checked {
    let [short, long] = bench.image_names();
    let image = describe(bench, &short).await?;
    let digits = image.id.strip_prefix("sha256:").unwrap_or_default();
    require!(digits.len() == 64, "the ID {:?} is not \"sha256:\" and 64 digits", image.id);
    require!(image.names.contains(&long), "the names {:?} lack {long:?}", image.names);
    same("the architecture", &image.architecture, &bench.engine.info().await?.architecture)?;
    same("the entrypoint", image.entrypoint, specimen::ENTRYPOINT)?;
    same("the command", image.command, specimen::ARGUMENTS)?;
    same("the ID of what its ID finds", describe(bench, &image.id).await?.id, image.id)
}

pub(super) async fn save(bench: &Bench) -> Checked {
    let [short, long] = bench.image_names();
    let (reader, writer) = pipe()?;
    let call = Call { output: Some(writer), ..bench.call() };
    let mut archive = Vec::new();
    let mut reader = reader.into_async()?.take(MAX_ARCHIVE_BYTES);
    let read = async { Ok(reader.read_to_end(&mut archive).await?) };
    tokio::try_join!(bench.provider().save_image(long.as_str().into(), call), read)?;
    require!(has_manifest(&archive), "the output is not an uncompressed Docker or OCI archive");

    bench.provider().remove_image(long.as_str().into(), bench.call()).await?;
    require!(bench.engine.image(&long).await?.is_none(), "a removed name is still there");
    require!(bench.engine.image(&short).await?.is_some(), "removing one name removed the other");
    send(bench, &archive).await?;
    describe(bench, &long).await.map(drop)
}

pub(super) async fn not_found(bench: &Bench) -> Checked {
    let (provider, name) = (bench.provider(), bench.image("missing"));
    let (named, kind) = (|| name.as_str().into(), ErrorKind::NotFound);
    refused("image.inspect", provider.inspect_image(named(), bench.call()).await, kind)?;
    refused("image.remove", provider.remove_image(named(), bench.call()).await, kind)?;
    let (_reader, writer) = pipe()?;
    let call = Call { output: Some(writer), ..bench.call() };
    refused("image.save", provider.save_image(named(), call).await, kind)?;
    let created = provider.create_container(bench.spec(MISSING, &name), bench.call());
    refused("container.create", created.await, kind)
}

pub(super) async fn pull(bench: &Bench) -> Checked {
    fails(bench.provider().pull_image(bench.image("missing").as_str().into(), bench.call()).await)
}

pub(super) async fn runnable(bench: &Bench) -> Checked {
    let Some(reason) = &bench.specimen.get()?.unrunnable else {
        let [short, _] = bench.image_names();
        bench.runnable.keep(short);
        return Ok(());
    };
    if bench.engine.image(DEFAULT_IMAGE).await?.is_none() {
        return Err(Error::new(format!("{reason}, and the engine lacks the default node image"))
            .with_hint(format!("pull {DEFAULT_IMAGE} with the engine, then check again"))
            .into());
    }
    bench.runnable.keep(DEFAULT_IMAGE.into());
    Ok(())
}

pub(super) async fn commit(bench: &Bench) -> Checked {
    if !bench.engine.can(capability::COMMIT) {
        return Err(Miss::Skip("the provider does not claim \"commit\""));
    }
    let image = bench.image("committed");
    let entrypoint = ["sh", "-c", "echo \"a, b\""].map(String::from).to_vec();
    let container = bench.container(PLAIN);
    let request = Commit { container, image: image.clone(), entrypoint: entrypoint.clone() };
    bench.provider().commit_container(request, bench.call()).await?;
    let described = describe(bench, &image).await?;
    bench.provider().remove_image(image.as_str().into(), bench.call()).await?;
    same("the entrypoint", described.entrypoint, entrypoint)?;
    same("the command", described.command, [""; 0])
}

pub(super) async fn remove(bench: &Bench) -> Checked {
    bench.remove_containers().await?;
    let names = bench.image_names();
    let id = describe(bench, &names[0]).await?.id;
    for name in names {
        bench.provider().remove_image(name.as_str().into(), bench.call()).await?;
    }
    require!(bench.engine.image(&id).await?.is_none(), "its ID still finds it");
    Ok(())
}

async fn describe(bench: &Bench, name: &str) -> Checked<Image> {
    let image = bench.provider().inspect_image(name.into(), bench.call()).await;
    Ok(image.context(format!("cannot inspect image {name:?}"))?)
}

async fn send(bench: &Bench, archive: &[u8]) -> rekind_plugin_api::Result<Empty> {
    let (reader, writer) = pipe()?;
    let mut writer = writer.into_async()?;
    let feed = async move {
        // If the provider stops reading, its reply says why.
        let _ = writer.write_all(archive).await.and(writer.flush().await);
    };
    let call = Call { input: Some(reader), ..bench.call() };
    tokio::join!(bench.provider().load_image(Empty {}, call), feed).0
}

fn has_manifest(archive: &[u8]) -> bool {
    let mut archive = tar::Archive::new(archive);
    archive.entries().into_iter().flatten().map_while(Result::ok).any(|entry| {
        entry
            .path()
            .is_ok_and(|path| path.ends_with("manifest.json") || path.ends_with("index.json"))
    })
}

/// Requires a failure that tells the user something.
fn fails(result: rekind_plugin_api::Result<Empty>) -> Checked {
    match result {
        Ok(_) => Err(Error::new("the call succeeds").into()),
        Err(error) if error.kind == ErrorKind::Unsupported => Err(error.into()),
        Err(error) if error.message.is_empty() => {
            Err(Error::new("the error has no message").into())
        }
        Err(_) => Ok(()),
    }
}
