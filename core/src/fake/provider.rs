//! The fake engine's side of the provider protocol.

use rekind_plugin_api::message::*;
use rekind_plugin_api::{Call, Error, ErrorKind, Provider, Result, async_trait};
use tokio::io::AsyncWriteExt;

use super::world::{self, World};
use super::{Fake, commands};
use crate::ops::load::archive::samples::Sample;

impl Fake {
    async fn answer<T>(
        &self,
        what: String,
        work: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        self.call(what, async { work(&mut self.world()) }).await.unwrap_or_else(|| Err(failure()))
    }

    async fn change(&self, verb: &str, name: &str, work: impl FnOnce(&mut World)) -> Result<Empty> {
        let change = |world: &mut World| found(world, name).map(drop).map(|()| work(world));
        self.answer(format!("{verb} {name}"), change).await.map(|()| Empty {})
    }
}

fn failure() -> Error {
    Error::new(ErrorKind::Unavailable, "the engine has failed")
}

fn found<'a>(world: &'a World, name: &str) -> Result<&'a world::Container> {
    world.containers.get(name).ok_or_else(|| Error::new(ErrorKind::NotFound, "no such container"))
}

#[async_trait]
impl Provider for Fake {
    async fn probe(&self, _: Empty, _: Call) -> Result<Probe> {
        self.answer("probe".into(), |_| Ok(Probe::default())).await
    }

    /// It is remote, so that no port of this machine is looked at.
    async fn info(&self, _: Empty, _: Call) -> Result<EngineInfo> {
        self.answer("info".into(), |_| {
            Ok(EngineInfo { location: Location::Remote, ..Default::default() })
        })
        .await
    }

    async fn inspect_image(&self, image: Named, _: Call) -> Result<Image> {
        self.answer(format!("inspect {}", image.name), |_| {
            Ok(Image { id: "sha256:1".into(), ..Default::default() })
        })
        .await
    }

    async fn save_image(&self, image: Named, mut call: Call) -> Result<Empty> {
        self.answer(format!("save {}", image.name), |_| Ok(())).await?;
        call.take_output()?
            .into_async()?
            .write_all(&Sample::docker(&[], vec![0; 512]).bytes())
            .await?;
        Ok(Empty {})
    }

    async fn ensure_network(&self, spec: NetworkSpec, _: Call) -> Result<Network> {
        self.answer(format!("ensure {}", spec.name), |world| {
            let subnet = world
                .networks
                .entry(spec.name)
                .or_insert(spec.ipv4_subnet.unwrap_or("10.89.0.0/24".into()));
            Ok(Network {
                subnets: vec![subnet.clone()],
                used_addresses: Vec::new(),
                fixed_addresses: true,
            })
        })
        .await
    }

    async fn remove_network(&self, network: Named, _: Call) -> Result<Empty> {
        self.answer(format!("remove {}", network.name), |world| {
            Ok(world.networks.remove(&network.name))
        })
        .await?;
        Ok(Empty {})
    }

    async fn ensure_volume(&self, Named { name }: Named, _: Call) -> Result<Empty> {
        let what = format!("ensure {name}");
        self.answer(what, |world| Ok(_ = world.volumes.entry(name).or_default())).await?;
        Ok(Empty {})
    }

    async fn list_volumes(&self, _: Empty, _: Call) -> Result<Volumes> {
        let list = |world: &mut World| Ok(world.volumes.keys().cloned().collect());
        Ok(Volumes { names: self.answer("list volumes".into(), list).await? })
    }

    async fn remove_volume(&self, Named { name }: Named, _: Call) -> Result<Empty> {
        self.answer(format!("remove {name}"), |world| {
            let mut mounts = world.containers.values().flat_map(|it| &it.spec.shared_volumes);
            if mounts.any(|mount| mount.name == name) {
                return Err(Error::other("the volume is in use"));
            }
            world.volumes.remove(&name);
            Ok(Empty {})
        })
        .await
    }

    async fn connect_network(&self, Connect { container, .. }: Connect, _: Call) -> Result<Empty> {
        self.change("connect", &container, |world| world.container(&container).is_connected = true)
            .await
    }

    async fn create_container(&self, mut spec: ContainerSpec, _: Call) -> Result<Empty> {
        self.answer(format!("create {}", spec.name), |world| {
            if found(world, &spec.name).is_ok() {
                return Err(Error::new(ErrorKind::AlreadyExists, "the name is in use"));
            }
            spec.network
                .iter_mut()
                .for_each(|place| _ = place.ipv4.get_or_insert([10, 89, 0, 2].into()));
            let (files, state) = (commands::image_files(), State::Stopped);
            let container =
                world::Container { spec, state, files, is_connected: true, ..Default::default() };
            world.containers.insert(container.spec.name.clone(), container);
            Ok(Empty {})
        })
        .await
    }

    async fn start_container(&self, Named { name }: Named, _: Call) -> Result<Empty> {
        self.change("start", &name, |world| {
            world.container(&name).state = State::Running;
            world.boot(&name);
        })
        .await
    }

    async fn stop_container(&self, Stop { name, .. }: Stop, _: Call) -> Result<Empty> {
        self.change("stop", &name, |world| world.power_off(&name)).await
    }

    async fn remove_container(&self, Named { name }: Named, _: Call) -> Result<Empty> {
        self.change("remove", &name, |world| drop(world.containers.remove(&name))).await
    }

    async fn list_containers(
        &self,
        Filter { label, value }: Filter,
        _: Call,
    ) -> Result<Containers> {
        self.answer(format!("list {label}"), |world| {
            let listed = world.containers.iter().filter(|(_, it)| {
                let own = it.spec.labels.get(&label).filter(|_| !it.is_unlisted);
                own.is_some_and(|own| value.as_ref().is_none_or(|it| it == own))
            });
            let describe = |(name, it): (&String, &world::Container)| Container {
                volatile: None,
                name: name.clone(),
                labels: it.spec.labels.clone(),
                state: it.state,
            };
            Ok(Containers { containers: listed.map(describe).collect() })
        })
        .await
    }

    async fn inspect_container(&self, Named { name }: Named, _: Call) -> Result<ContainerDetails> {
        self.answer(format!("inspect {name}"), |world| {
            let world::Container { spec, state, is_connected, .. } = found(world, &name)?.clone();
            let networks = spec.network.filter(|_| is_connected).into_iter().collect();
            Ok(ContainerDetails {
                state,
                networks,
                ports: spec.ports,
                image: Some(spec.image),
                ..Default::default()
            })
        })
        .await
    }

    async fn container_logs(&self, Named { name }: Named, mut call: Call) -> Result<Empty> {
        self.change("logs", &name, |_| {}).await?;
        call.take_output()?.into_async()?.write_all(b"Welcome to Debian\n").await?;
        Ok(Empty {})
    }

    async fn exec(&self, Exec { container, command }: Exec, call: Call) -> Result<Exit> {
        let words = Vec::from_iter(command.iter().map(String::as_str));
        let short = Vec::from_iter(words.iter().copied().filter(|word| !word.contains(' ')));
        let what = format!("exec {container} {:.60}", short.join(" "));
        let exec = async {
            if !self.world().runs(&container) {
                return Err(Error::other("the container is not running"));
            }
            Ok(Exit { code: commands::run(self, &container, &words, call).await? })
        };
        self.call(what, exec).await.unwrap_or_else(|| Err(failure()))
    }
}
