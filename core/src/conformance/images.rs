//! Requirements on images.

use std::collections::BTreeMap;

use rekind_plugin_api::message::{Commit, Empty, Image, capability};
use rekind_plugin_api::{Call, ErrorKind, pipe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::fixture::{MISSING, PLAIN};
use super::test_image::{self, TestImage};
use super::{Checked, Fixture, Miss, refused, require, same};
use crate::Error;
use crate::util::error::Context;

/// Several times the test image's size.
const MAX_ARCHIVE_BYTES: u64 = 512 * 1024 * 1024;

fn has_store(fixture: &Fixture) -> Checked {
    match fixture.engine.can(capability::PULL_ONLY) {
        true => Err(Miss::Skip("the provider claims \"pull-only\"")),
        false => Ok(()),
    }
}

pub(super) async fn load(fixture: &Fixture) -> Checked {
    has_store(fixture)?;
    let (names, info) = (fixture.image_names(), fixture.engine.info().await?);
    let test_image = fixture.test_image.keep(TestImage::new(&names, &info.architecture)?);
    send(fixture, &test_image.archive).await?;
    for name in names {
        describe(fixture, &name).await?;
    }
    Ok(())
}

pub(super) async fn load_rubbish(fixture: &Fixture) -> Checked {
    has_store(fixture)?;
    fails(send(fixture, &b"not an archive\n".repeat(100)).await)
}

pub(super) async fn inspect(fixture: &Fixture) -> Checked {
    let [short, long] = fixture.image_names();
    let image = describe(fixture, &short).await?;
    has_full_id(&image)?;
    require!(image.names.contains(&long), "the names {:?} lack {long:?}", image.names);
    same("the architecture", &image.architecture, &fixture.engine.info().await?.architecture)?;
    same("the entrypoint", image.entrypoint, test_image::ENTRYPOINT)?;
    same("the command", image.command, test_image::ARGUMENTS)?;
    same("the ID of what its ID finds", describe(fixture, &image.id).await?.id, image.id)
}

pub(super) async fn save(fixture: &Fixture) -> Checked {
    let [short, long] = fixture.image_names();
    let archive = saved(fixture, &long, BTreeMap::new()).await?;
    fixture.provider().remove_image(long.as_str().into(), fixture.call()).await?;
    require!(fixture.engine.image(&long).await?.is_none(), "a removed name is still there");
    require!(fixture.engine.image(&short).await?.is_some(), "removing one name removed the other");
    send(fixture, &archive).await?;
    describe(fixture, &long).await.map(drop)
}

pub(super) async fn save_except(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::SAVE_EXCEPT) {
        return Err(Miss::Skip("the provider does not claim \"save-except\""));
    }
    let ([_, long], (digest, size)) =
        (fixture.image_names(), fixture.test_image.get()?.layer.clone());
    saved(fixture, &long, [(digest, size)].into()).await?;
    let archive =
        saved(fixture, &long, [(format!("sha256:{}", "0".repeat(64)), size)].into()).await?;
    send(fixture, &archive).await?;
    require!(
        archive.len() as u64 > size / 10,
        "an archive of {} bytes cannot have the layer",
        archive.len()
    );
    Ok(())
}

async fn saved(fixture: &Fixture, name: &str, except: BTreeMap<String, u64>) -> Checked<Vec<u8>> {
    let (reader, writer) = pipe()?;
    let mut archive = Vec::new();
    let mut reader = reader.into_async()?.take(MAX_ARCHIVE_BYTES);
    let read = async { Ok(reader.read_to_end(&mut archive).await?) };
    tokio::try_join!(fixture.engine.save_image(name, except, writer), read)?;
    require!(has_manifest(&archive), "the output is not an uncompressed Docker or OCI archive");
    Ok(archive)
}

pub(super) async fn not_found(fixture: &Fixture) -> Checked {
    let (provider, name) = (fixture.provider(), fixture.image("missing"));
    let (named, kind) = (|| name.as_str().into(), ErrorKind::NotFound);
    refused("image.inspect", provider.inspect_image(named(), fixture.call()).await, kind)?;
    if has_store(fixture).is_ok() {
        refused("image.remove", provider.remove_image(named(), fixture.call()).await, kind)?;
        let (_reader, writer) = pipe()?;
        let call = Call { output: Some(writer), ..fixture.call() };
        refused("image.save", provider.save_image(named(), call).await, kind)?;
    }
    let created = provider.create_container(fixture.spec(MISSING, &name), fixture.call());
    refused("container.create", created.await, kind)
}

pub(super) async fn no_login(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::LOGINS) {
        return Err(Miss::Skip("the provider does not claim \"logins\""));
    }
    let found = fixture.provider().find_login("rekind.invalid".into(), fixture.call()).await;
    refused("registry.login", found, ErrorKind::NotFound)
}

pub(super) async fn pull(fixture: &Fixture) -> Checked {
    fails(
        fixture
            .provider()
            .pull_image(fixture.image("missing").as_str().into(), fixture.call())
            .await,
    )
}

pub(super) async fn runnable(fixture: &Fixture) -> Checked {
    let ([short, _], node_image) = (fixture.image_names(), &fixture.node_image);
    if has_store(fixture).is_err() {
        let (name, image) = fixture.engine.ensure_image(node_image).await?;
        has_full_id(&image)?;
        fixture.runnable.keep(name);
        return Ok(());
    }
    let Some(reason) = &fixture.test_image.get()?.unrunnable else {
        fixture.engine.image(&short).await?.ok_or(Miss::Skip("the test image was not loaded"))?;
        fixture.runnable.keep(short);
        return Ok(());
    };
    if fixture.engine.image(node_image).await?.is_none() {
        return Err(Error::new(format!("{reason}, and the engine lacks the node image"))
            .with_hint(format!("pull {node_image} with the engine, then check again"))
            .into());
    }
    fixture.runnable.keep(node_image.clone());
    Ok(())
}

pub(super) async fn commit(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::COMMIT) {
        return Err(Miss::Skip("the provider does not claim \"commit\""));
    }
    let image = fixture.image("committed");
    let entrypoint = ["sh", "-c", "echo \"a, b\""].map(String::from).to_vec();
    let container = fixture.container(PLAIN);
    let request = Commit { container, image: image.clone(), entrypoint: entrypoint.clone() };
    fixture.provider().commit_container(request, fixture.call()).await?;
    let described = describe(fixture, &image).await?;
    fixture.provider().remove_image(image.as_str().into(), fixture.call()).await?;
    same("the entrypoint", described.entrypoint, entrypoint)?;
    same("the command", described.command, [""; 0])
}

pub(super) async fn remove(fixture: &Fixture) -> Checked {
    fixture.remove_containers().await?;
    let names = fixture.image_names();
    let id = describe(fixture, &names[0]).await?.id;
    for name in names {
        fixture.provider().remove_image(name.as_str().into(), fixture.call()).await?;
    }
    require!(fixture.engine.image(&id).await?.is_none(), "its ID still finds it");
    Ok(())
}

fn has_full_id(image: &Image) -> Checked {
    let digits = image.id.strip_prefix("sha256:").unwrap_or_default();
    require!(digits.len() == 64, "the ID {:?} is not \"sha256:\" and 64 digits", image.id);
    Ok(())
}

async fn describe(fixture: &Fixture, name: &str) -> Checked<Image> {
    let image = fixture.provider().inspect_image(name.into(), fixture.call()).await;
    Ok(image.context(format!("cannot inspect image {name:?}"))?)
}

async fn send(fixture: &Fixture, archive: &[u8]) -> rekind_plugin_api::Result<Empty> {
    let (reader, writer) = pipe()?;
    let mut writer = writer.into_async()?;
    let feed = async move {
        // If the provider stops reading, its reply says why.
        let _ = writer.write_all(archive).await.and(writer.flush().await);
    };
    let call = Call { input: Some(reader), ..fixture.call() };
    tokio::join!(fixture.provider().load_image(Empty {}, call), feed).0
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
