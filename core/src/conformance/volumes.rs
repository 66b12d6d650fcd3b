//! Requirements on a provider that has the capability `volumes`.

use rekind_plugin_api::message::{ContainerSpec, SharedVolume, capability};

use super::fixture::{READER, WRITER};
use super::{Checked, Fixture, Miss, require, same};

pub(super) async fn ensure(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::VOLUMES) {
        return Err(Miss::Skip("the provider does not claim \"volumes\""));
    }
    for _ in 0..2 {
        fixture.engine.ensure_volume(&fixture.name()).await?;
    }
    require!(is_listed(fixture).await?, "volume.list lacks it");
    Ok(())
}

pub(super) async fn shared(fixture: &Fixture) -> Checked {
    tokio::try_join!(launch(fixture, WRITER), launch(fixture, READER))?;
    fixture.shell(WRITER, "echo kept >/shared/file").await?;
    fixture.engine.remove(&fixture.container(WRITER)).await?;
    same("what another has written", fixture.shell(READER, "cat /shared/file").await?, "kept\n")?;
    let written = fixture.shell(READER, "echo >/shared/other").await;
    require!(written.is_err(), "a volume that is read-only can be written");
    let routes = fixture.shell(READER, "cat /proc/net/route").await?;
    require!(routes.lines().count() <= 1, "a container that is offline has routes");
    Ok(())
}

pub(super) async fn remove(fixture: &Fixture) -> Checked {
    let (engine, reader) = (&fixture.engine, fixture.container(READER));
    engine.stop(&reader, 0).await?;
    let is_removed = engine.remove_volume(&fixture.name()).await.is_ok();
    require!(!is_removed, "it is removed while a stopped container mounts it");
    engine.remove(&reader).await?;
    require!(is_listed(fixture).await?, "it goes with its last container");
    engine.remove_volume(&fixture.name()).await?;
    require!(!is_listed(fixture).await?, "volume.list still has it");
    Ok(())
}

async fn launch(fixture: &Fixture, part: &str) -> Checked {
    let volume =
        SharedVolume { name: fixture.name(), target: "/shared".into(), read_only: part == READER };
    let spec = ContainerSpec {
        command: ["sleep", "600"].map(String::from).into(),
        shared_volumes: vec![volume],
        offline: true,
        ..fixture.spec(part, fixture.runnable.get()?)
    };
    fixture.provider().create_container(spec, fixture.call()).await?;
    Ok(fixture.engine.start(&fixture.container(part)).await?)
}

async fn is_listed(fixture: &Fixture) -> Checked<bool> {
    Ok(fixture.engine.volumes().await?.contains(&fixture.name()))
}
