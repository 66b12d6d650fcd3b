//! New nodes get their images from the layer store, unpacked.

use std::collections::BTreeMap;
use std::fs::File;

use rekind_plugin_api::message::ContainerSpec;
use tokio::sync::Mutex;
use tracing::instrument;

use crate::engine::Engine;
use crate::host::Snapshot;
use crate::layers::{self, LayerStore, Loan, TEMPLATE, Writer, do_without, node_key};
use crate::model::stored::LOADED_IMAGES;
use crate::model::{NodeConfig, labels};
use crate::ops::load::{find_saved, unpack_saved};
use crate::{Error, ErrorKind, Result, plan};

/// The layer store, for one command's new nodes. Its faults are reported, and a node gets no loan.
pub(crate) struct Lender {
    engine: Engine,
    store: Option<LayerStore>,
    nodes: Vec<String>,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
pub(crate) enum Images<'a> {
    /// Those that come with the node image.
    Preloaded,
    /// Those that had been loaded when the snapshot was taken.
    Saved(&'a Snapshot),
}

#[derive(Default)]
struct State {
    loans: BTreeMap<String, Result<Loan>>,
    /// Nodes need not wait for what it has written to reach the disk.
    writer: Option<Writer>,
}

impl Lender {
    /// For those of a cluster's `nodes` that are to mount the store.
    pub(crate) async fn open(engine: &Engine, nodes: impl Iterator<Item = &NodeConfig>) -> Self {
        let nodes = Vec::from_iter(nodes.map(|node| node.name.clone()));
        let store = if nodes.is_empty() { Ok(None) } else { LayerStore::ensure(engine).await };
        let store = store.inspect_err(|error| do_without(engine, error)).ok().flatten();
        Self { engine: engine.clone(), store, nodes, state: Mutex::default() }
    }

    pub(crate) fn mount(&self, specs: &mut [ContainerSpec]) {
        let Some(store) = &self.store else { return };
        let own = specs.iter_mut().filter(|spec| self.nodes.contains(&spec.name));
        own.for_each(|spec| plan::layers::mount(spec, store.volume()));
    }

    /// Fills the store while the containers are made.
    pub(crate) async fn prepare(&self, specs: &[ContainerSpec]) {
        for spec in specs {
            self.loan(spec, Images::Preloaded, None).await;
        }
    }

    /// Has a node `take` its images. If it finds a seal broken, they are unpacked anew.
    pub(crate) async fn give<T>(
        &self,
        spec: &ContainerSpec,
        images: Images<'_>,
        take: impl AsyncFn(Option<&Loan>) -> Result<T>,
    ) -> Result<T> {
        let mut refused = None;
        for _ in 0..2 {
            let loan = self.lend(spec, images, refused.as_ref()).await;
            match take(loan.as_ref()).await {
                Err(error) if error.kind() == ErrorKind::Damaged && loan.is_some() => {
                    self.engine
                        .reporter()
                        .note("The layer store has been changed: unpacking anew.");
                    refused = loan;
                }
                taken => return taken,
            }
        }
        do_without(&self.engine, &Error::new("something keeps changing it"));
        take(None).await
    }

    /// Once every node has its images.
    #[instrument(name = "layer store: sync", skip_all)]
    pub(crate) async fn finish(self) {
        let Self { engine, store: Some(store), state, .. } = self else { return };
        let Some(writer) = state.into_inner().writer else { return };
        writer.finish(&store).await.unwrap_or_else(|error| tracing::debug!("{error}"));
        drop(store);
        layers::trim(&engine).await;
    }

    async fn lend(
        &self,
        spec: &ContainerSpec,
        images: Images<'_>,
        refused: Option<&Loan>,
    ) -> Option<Loan> {
        let loan = self.loan(spec, images, refused).await?;
        let node = node_key(spec.labels.get(labels::CREATION)?, &spec.name);
        let lent = self.store.as_ref()?.lend(loan.as_ref().ok(), &[node]).and(loan);
        lent.inspect_err(|error| do_without(&self.engine, error)).ok().filter(|it| !it.is_empty())
    }

    /// `None` for a container that does not mount the store.
    async fn loan(
        &self,
        spec: &ContainerSpec,
        images: Images<'_>,
        refused: Option<&Loan>,
    ) -> Option<Result<Loan>> {
        let store = self.store.as_ref().filter(|_| self.nodes.contains(&spec.name))?;
        let id = match images {
            Images::Preloaded => format!("{TEMPLATE}{}", spec.labels.get(labels::IMAGE_ID)?),
            Images::Saved(_) => LOADED_IMAGES.into(),
        };
        let mut state = self.state.lock().await;
        let is_refused = |loan: &Result<Loan>| refused.is_some() && loan.as_ref().ok() == refused;
        if state.loans.get(&id).is_none_or(is_refused) {
            let loan =
                Box::pin(images.obtain(store, &mut state.writer, &spec.image, &id, refused)).await;
            state.loans.insert(id.clone(), loan);
        }
        state.loans.get(&id).cloned()
    }
}

impl Images<'_> {
    #[instrument(name = "layer store", skip_all)]
    async fn obtain(
        self,
        store: &LayerStore,
        writer: &mut Option<Writer>,
        node_image: &str,
        id: &str,
        refused: Option<&Loan>,
    ) -> Result<Loan> {
        let stored = || {
            let found = match self {
                Self::Preloaded => store.find(id),
                Self::Saved(snapshot) => find_saved(store, &snapshot.manifest.loaded_images),
            };
            found.filter(|loan| refused != Some(loan))
        };
        if let Some(loan) = stored() {
            return Ok(loan);
        }
        if let Some(earlier) = writer.take() {
            earlier.finish(store).await?;
        }
        let own = Writer::wait(store).await?;
        match (stored(), self) {
            (Some(loan), _) => Ok(loan),
            (None, Self::Preloaded) => {
                let made = writer.insert(own).template(store, node_image, id).await;
                // It may have filled the disk that the nodes are about to boot on.
                if let Some(failed) = writer.take_if(|_| made.is_err()) {
                    failed.finish(store).await.unwrap_or_else(|error| tracing::debug!("{error}"));
                }
                made
            }
            (None, Self::Saved(snapshot)) => {
                let archive = File::open(snapshot.archive(LOADED_IMAGES))?;
                unpack_saved(store, writer.insert(own), node_image, archive).await
            }
        }
    }
}
