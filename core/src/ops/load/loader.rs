//! Loading images: who has them, which nodes lack them, and what the user is told.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::time::Duration;

use futures_util::future::{Ready, join_all, ready};
use rekind_plugin_api::message::{Image, capability};

use super::archive::{self, Listed};
use super::consumers::{self, Loaded};
use super::inventory::{Inventory, Present, Wanted};
use super::names;
use super::sharing::{self, Sharing};
use super::store::Store;
use super::transfer::{self, Sent, Source};
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result, Step, layers};

/// Puts images into a cluster's nodes, all nodes at once.
///
/// A node that fails does not stop the others; the error comes when they are done.
pub struct Loader<'a> {
    cluster: &'a Cluster,
    stores: Vec<Store<'a>>,
}

/// An image in an engine.
struct Found {
    /// What the user called it.
    given: String,
    engine: Engine,
    image: Image,
}

impl<'a> Loader<'a> {
    /// Loads into the nodes of those names, or if there are none into every Kubernetes node.
    pub fn new(cluster: &'a Cluster, nodes: &[String]) -> Result<Self> {
        Ok(Self { cluster, stores: Store::of(cluster, nodes)? })
    }

    /// Does `load`. Given a time for it, it then restarts the workloads that use its images.
    /// Otherwise it warns of those that will not run them.
    pub async fn follow(
        &self,
        load: impl Future<Output = Result<Loaded>>,
        restart: Option<Duration>,
    ) -> Result<()> {
        consumers::follow(self.cluster, &self.stores, Box::pin(load), restart).await
    }

    /// Loads images by name, digest reference or ID. One that the cluster's engine lacks is taken
    /// from another of `providers`. Nothing is pulled.
    pub async fn images(&self, names: &[String], providers: &Providers) -> Result<Loaded> {
        let mut pullable = Vec::new();
        let (mut sources, mut wanted) = (Vec::new(), Vec::<Wanted>::new());
        for found in join_all(names.iter().map(|name| self.find(name, providers))).await {
            let found = found?;
            let names = names::for_node(&found.given, &found.image);
            if self.cluster.has_engine_images()
                && found.engine.name() == self.cluster.engine().name()
            {
                pullable.extend(
                    names.iter().filter(|it| names::held_as(it, &found.image).is_some()).cloned(),
                );
            }
            match wanted.iter_mut().find(|wanted| wanted.id == found.image.id) {
                Some(same) => names::extend(&mut same.names, names),
                None => {
                    wanted.push(Wanted { id: found.image.id.clone(), names });
                    sources.push(found);
                }
            }
        }
        let mut faults = Vec::new();
        let inventories = self.inventories(&wanted, &mut faults).await;
        for (found, wanted) in sources.iter().zip(&wanted) {
            let lacking = self.tag_or_select(&found.given, wanted, &inventories).await;
            if !lacking.is_empty() {
                let sent = self.stream(&found.given, &lacking, self.save(found, wanted, &lacking));
                faults.extend(sent.await.err());
            }
        }
        let names = wanted.into_iter().flat_map(|it| it.names).collect();
        Error::gather(faults).map(|()| Loaded { names, pullable })
    }

    /// Loads every image of a Docker or OCI archive, plain or gzipped, and returns their names.
    /// `-` is standard input.
    pub async fn archive(&self, path: &Path) -> Result<Vec<String>> {
        let label = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let failed = format!("cannot open {label}");
        let (source, wanted) = open(path).context(&failed)?;
        let mut faults = Vec::new();
        let mut lacking = Vec::new();
        let mut names = Vec::from_iter(wanted.iter().flatten().flat_map(|it| it.names.clone()));
        match &wanted {
            None => lacking.clone_from(&self.stores),
            Some(wanted) => {
                let inventories = self.inventories(wanted, &mut faults).await;
                for image in wanted {
                    lacking.extend(self.tag_or_select(&image.names[0], image, &inventories).await);
                }
                lacking.sort_by_key(|store| store.node.name());
                lacking.dedup_by_key(|store| store.node.name());
            }
        }
        if !lacking.is_empty() {
            let again = || Ok(open(path).context(&failed)?.0);
            let send = self.send(wanted.as_deref(), source, again, named, &lacking);
            match self.stream(&label, &lacking, send).await {
                Ok(images) => {
                    names = images.into_iter().flat_map(|image| image.names).collect();
                    names
                        .iter()
                        .for_each(|name| self.reporter().note(format!("Loaded image: {name}")));
                }
                Err(error) => faults.push(error),
            }
        }
        Error::gather(faults).map(|()| names)
    }

    /// Removes what a load that was dropped has left.
    pub async fn clear_up(&self) {
        layers::remove_stray_writers(self.cluster.engine()).await;
    }

    async fn find(&self, given: &str, providers: &Providers) -> Result<Found> {
        let found =
            |engine: &Engine, image| Found { given: given.into(), engine: engine.clone(), image };
        let (own, has_images) =
            (self.cluster.engine().name(), !self.cluster.engine().can(capability::PULL_ONLY));
        if has_images && let Some(image) = self.cluster.engine().image(given).await? {
            return Ok(found(self.cluster.engine(), image));
        }
        let mut searched = Vec::from_iter(has_images.then(|| own.to_owned()));
        for status in providers.survey().await {
            if status.engine.is_err() || status.name == own {
                continue;
            }
            let engine = providers.engine_named(&status.name).await?;
            if let Ok(Some(image)) = engine.image(given).await {
                let other = status.name;
                self.reporter().note(match has_images {
                    true => format!("Image: {given:?} is not in {own}, taking it from {other}."),
                    false => format!("Image: {given:?} is taken from {other}."),
                });
                return Ok(found(&engine, image));
            }
            searched.push(status.name);
        }
        let hint = match searched.join(", ").as_str() {
            "" => "start the engine that has it, or use `rekind load image-archive`".into(),
            engines => format!("pull or build it first; rekind looked in {engines}"),
        };
        Err(Error::of(ErrorKind::NotFound, format!("image: {given:?} not present locally"))
            .with_hint(hint))
    }

    /// The nodes that answer, with what they have. The others' errors go to `faults`.
    async fn inventories(
        &self,
        wanted: &[Wanted],
        faults: &mut Vec<Error>,
    ) -> Vec<(Store<'a>, Inventory)> {
        let answers = join_all(self.stores.iter().map(|store| store.inventory(wanted))).await;
        let mut inventories = Vec::new();
        for (store, answer) in self.stores.iter().zip(answers) {
            match answer {
                Ok(inventory) => inventories.push((*store, inventory)),
                Err(error) => faults.push(blame(store, error)),
            }
        }
        inventories
    }

    /// Completes the image where it is present, and returns the nodes that need it.
    /// Scripts match these notes, which are kind's.
    async fn tag_or_select(
        &self,
        given: &str,
        image: &Wanted,
        inventories: &[(Store<'a>, Inventory)],
    ) -> Vec<Store<'a>> {
        let note = |text: String| self.reporter().note(text);
        let id = &image.id;
        let select = async |(store, inventory): &(Store<'a>, Inventory)| {
            let node = store.node.name();
            if let Some(present) = inventory.find(image) {
                let error = self.complete(*store, image, present, inventory).await.err()?;
                tracing::debug!("loading after all: {error}");
            }
            note(format!(
                "Image: {given:?} with ID {id:?} not yet present on node {node:?}, loading..."
            ));
            Some(*store)
        };
        let lacking: Vec<_> =
            join_all(inventories.iter().map(select)).await.into_iter().flatten().collect();
        if lacking.is_empty() && inventories.len() == self.stores.len() {
            note(format!(
                "Image: {given:?} with ID {id:?} found to be already present on all nodes."
            ));
        }
        lacking
    }

    /// Gives an image that a node has what else it takes for pods to use it under the wanted names.
    async fn complete(
        &self,
        store: Store<'_>,
        Wanted { id, names }: &Wanted,
        Present { known_as, config_digest, missing_names }: Present<'_>,
        inventory: &Inventory,
    ) -> Result<()> {
        if !missing_names.is_empty() {
            let (node, tags) = (store.node.name(), missing_names.join(", "));
            self.reporter().note(format!(
                "Image with ID: {id} already present on the node {node} but is missing the tag {tags}. re-tagging..."
            ));
            store.tag(known_as, &missing_names).await?;
        }
        store.admit(&inventory.pull_records, [(config_digest, names.as_slice())]).await
    }

    /// Has the engine write the image, and sends it to `stores` under the wanted names.
    async fn save(&self, found: &Found, wanted: &Wanted, stores: &[Store<'_>]) -> Result<Sent> {
        let Found { given, engine, image } = found;
        let open = || {
            let (reader, writer) = transfer::wide_pipe()?;
            // What the user typed may stand for more: a name with no tag saves every tag.
            let name = image.names.first().unwrap_or(&image.id).as_str();
            let writing = engine.save_image(name, Default::default(), writer);
            Ok(Source { reader: Box::new(reader.0), size: image.size_bytes, writing })
        };
        let rename = |mut listed: Vec<Listed>| {
            let position = listed.iter().position(|listed| listed.id == image.id);
            let mut only = listed.swap_remove(position.unwrap_or(0));
            (only.id, only.names) = (wanted.id.clone(), wanted.names.clone());
            vec![only]
        };
        let only = std::slice::from_ref(wanted);
        let sent = self.send(Some(only), open()?, open, rename, stores).await?;
        if let [loaded] = sent.images.as_slice()
            && names::is_full_id(given, &image.id)
            && !loaded.config_digests.contains(given)
        {
            let id = loaded.config_digests.iter().filter(|_| loaded.config_digests.len() == 1);
            let usable: Vec<_> = loaded.names.iter().chain(id).cloned().collect();
            self.reporter().warn(
                format!("a pod cannot use {given:?}: the only ID that the kubelet takes is `sha256:` and the digest of the image's config"),
                format!("use {}", usable.join(" or ")),
            );
        }
        Ok(sent)
    }

    /// By way of the layer store if that works, and otherwise to each node. A source of known size
    /// can be opened `again`, which also tells of its own faults.
    async fn send<F: Future<Output = Result<()>>>(
        &self,
        wanted: Option<&[Wanted]>,
        mut source: Source<F>,
        again: impl FnOnce() -> Result<Source<F>>,
        choose: impl Fn(Vec<Listed>) -> Vec<Listed>,
        stores: &[Store<'_>],
    ) -> Result<Sent> {
        if source.size.is_some_and(|bytes| bytes >= sharing::LEAST_BYTES)
            && let Some(sharing) = Sharing::among(stores).await
        {
            match Box::pin(sharing.load(wanted, source, &choose)).await {
                Ok(images) => return Ok(Sent { images, outcomes: Vec::new() }),
                Err(error) => layers::do_without(self.cluster.engine(), &error),
            }
            source = again()?;
        }
        transfer::send(source, choose, stores, self.reporter()).await
    }

    /// Reports a transfer as a step, which fails if any node does.
    async fn stream(
        &self,
        label: &str,
        stores: &[Store<'_>],
        transfer: impl Future<Output = Result<Sent>>,
    ) -> Result<Vec<Listed>> {
        let work = async {
            let Sent { images, outcomes } =
                transfer.await.context(format!("failed to load {label}"))?;
            let faults = stores
                .iter()
                .zip(outcomes)
                .filter_map(|(store, outcome)| Some(blame(store, outcome.err()?)));
            Error::gather(faults.collect()).map(|()| images)
        };
        self.reporter().step(Step::Other(format!("Loading {label} 🚚")), work).await
    }

    fn reporter(&self) -> &Reporter {
        self.cluster.reporter()
    }
}

/// An archive, and its images if they can be known without reading it through.
type Opened = (Source<Ready<Result<()>>>, Option<Vec<Wanted>>);

fn open(path: &Path) -> std::io::Result<Opened> {
    let writing = ready(Ok(()));
    if path == "-" {
        return Ok((Source { reader: Box::new(std::io::stdin()), size: None, writing }, None));
    }
    let mut file = File::open(path)?;
    let size = Some(file.metadata()?).filter(|it| it.is_file()).map(|it| it.len());
    let mut wanted = None;
    if size.is_some() {
        // A gzipped archive cannot be scanned. Any other fault comes up again as it is sent.
        let images = archive::scan(&mut file).and_then(|contents| contents.images()).map(named);
        let want = |Listed { id, names, .. }| Wanted { id, names };
        wanted = images.ok().map(|images| images.into_iter().map(want).collect());
        file.rewind()?;
    }
    Ok((Source { reader: Box::new(file), size, writing }, wanted))
}

fn named(mut images: Vec<Listed>) -> Vec<Listed> {
    for image in &mut images {
        image.names = names::or_unnamed(std::mem::take(&mut image.names), &image.id);
    }
    images
}

fn blame(store: &Store<'_>, error: Error) -> Error {
    error.context(format!("failed to load image into node {:?}", store.node.name()))
}
