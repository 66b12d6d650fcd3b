//! `get images` and `delete image`: what has been loaded into a cluster's nodes.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;

use super::inventory::Inventory;
use super::store::Store;
use crate::cluster::Cluster;
use crate::model::Reference;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

/// As `get images` shortens an ID.
const SHORTEST_ID: usize = 12;

/// One name of an image that was loaded.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LoadedImage {
    /// None for an image whose names have all gone to later ones.
    pub name: Option<String>,
    /// The digest of its config, by which the kubelet knows it.
    pub id: String,
    /// Those that have it under this name.
    pub nodes: Vec<String>,
}

/// What a node has that was neither pulled nor preloaded.
struct Catalog {
    inventory: Inventory,
    /// The names of each image, by its ID.
    images: BTreeMap<String, Vec<String>>,
}

/// The images in the nodes of those names, or else in all. Those with a name come first.
pub async fn loaded_images(cluster: &Cluster, nodes: &[String]) -> Result<Vec<LoadedImage>> {
    let mut holders = BTreeMap::<_, Vec<String>>::new();
    for (store, catalog) in catalogs(cluster, nodes).await? {
        for (id, names) in catalog.images {
            let nameless = names.is_empty().then_some(None);
            for name in names.into_iter().map(Some).chain(nameless) {
                holders
                    .entry((name.is_none(), name, id.clone()))
                    .or_default()
                    .push(store.node.name().into());
            }
        }
    }
    Ok(holders.into_iter().map(|((_, name, id), nodes)| LoadedImage { name, id, nodes }).collect())
}

/// Takes names or IDs out of those nodes, or else out of all. An image goes with its last name.
/// If one of them was not loaded, nothing is changed.
pub async fn delete_images(cluster: &Cluster, given: &[String], nodes: &[String]) -> Result<()> {
    let catalogs = catalogs(cluster, nodes).await?;
    let is_unknown = |one: &&String| {
        catalogs.iter().all(|(_, it)| it.records(std::slice::from_ref(one)).is_empty())
    };
    if let Some(unknown) = given.iter().find(is_unknown) {
        return Err(Error::of(
            ErrorKind::NotFound,
            format!("no image {unknown:?} has been loaded"),
        )
        .with_hint(format!(
            "`rekind get images --name {}` lists those that have",
            cluster.name()
        )));
    }
    let remove = async |(store, catalog): &(Store<'_>, Catalog)| {
        let records = catalog.records(given);
        if records.is_empty() { Ok(()) } else { store.remove(records).await }
    };
    Error::gather_from(join_all(catalogs.iter().map(remove)).await)
}

async fn catalogs<'a>(cluster: &'a Cluster, nodes: &[String]) -> Result<Vec<(Store<'a>, Catalog)>> {
    let read = async |store: Store<'a>| {
        let both =
            async { Ok::<_, Error>((store.inventory(&[]).await?, store.new_blobs().await?)) };
        let (inventory, new) = both
            .await
            .context(format!("cannot list the images of node {:?}", store.node.name()))?;
        Ok::<_, Error>((store, Catalog::new(inventory, &new)))
    };
    try_join_all(Store::of(cluster, nodes)?.into_iter().map(read)).await
}

impl Catalog {
    /// `new` are the blobs that did not come with the node.
    fn new(inventory: Inventory, new: &BTreeSet<String>) -> Self {
        let mut images = BTreeMap::<_, Vec<String>>::new();
        let named = BTreeSet::from_iter(inventory.loaded());
        for (name, target) in &inventory.names {
            let is_loaded = new.contains(target) && !inventory.is_pulled(target);
            if let Some(id) = inventory.config_of(name).filter(|_| is_loaded) {
                images
                    .entry(id.to_owned())
                    .or_default()
                    .extend(named.get(&**name).map(|_| name.clone()));
            }
        }
        Self { inventory, images }
    }

    /// containerd's records that must go for `given` to be gone.
    fn records(&self, given: &[String]) -> BTreeSet<&str> {
        // A load gives an image Podman's name for it too.
        let spellings = given.iter().flat_map(|it| [it.clone(), format!("localhost/{it}")]);
        let spellings = Vec::from_iter(
            spellings.filter_map(|it| Some(it.parse::<Reference>().ok()?.normalized())),
        );
        let mut records = BTreeSet::new();
        for (id, names) in &self.images {
            let is_by_id = given.iter().any(|it| is_id_of(it, id));
            let (meant, kept): (Vec<_>, Vec<_>) =
                names.iter().partition(|it| is_by_id || spellings.contains(it));
            if kept.is_empty() && (is_by_id || !meant.is_empty()) {
                records.extend(self.inventory.made_up_names(id));
            }
            records.extend(meant.into_iter().map(String::as_str));
        }
        records
    }
}

fn is_id_of(given: &str, id: &str) -> bool {
    let [given, id] = [given, id].map(|it| it.strip_prefix("sha256:").unwrap_or(it));
    given.len() >= SHORTEST_ID && id.starts_with(given)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "sha256:0123456789abcdef";

    fn catalog() -> Catalog {
        let names = [
            ("docker.io/library/web:1", "sha256:a"),
            ("localhost/web:1", "sha256:a"),
            ("r.test/web:1", "sha256:a"),
            ("sha256:a", "sha256:a"),
            (OLD, OLD),
            ("registry.k8s.io/pause:3", "sha256:preloaded"),
            ("r.test/db:1", "sha256:pulled"),
        ];
        let blobs =
            names.map(|(_, it)| format!("{it}\tcontainerd.io/gc.ref.snapshot.native=x\n")).concat();
        let names = names.map(|(name, target)| format!("{name} type {target}\n")).concat();
        let pulled = "sha256:pulled\tcontainerd.io/gc.ref.snapshot.native=x,containerd.io/distribution.source.r.test=db";
        let inventory = Inventory::parse(&format!("REF\n{names}\nDIGEST\n{blobs}{pulled}\n"));
        Catalog::new(inventory, &["sha256:a", OLD, "sha256:pulled"].map(String::from).into())
    }

    #[test]
    fn what_was_pulled_or_preloaded_is_left_out() {
        let counts =
            Vec::from_iter(catalog().images.into_iter().map(|(id, names)| (id, names.len())));
        assert_eq!(counts, [(OLD.into(), 0), ("sha256:a".into(), 3)]);
    }

    #[test]
    fn an_image_goes_with_its_last_name_or_by_its_id() {
        let catalog = catalog();
        let records = |given: &[&str]| {
            Vec::from_iter(catalog.records(&Vec::from_iter(given.iter().map(ToString::to_string))))
        };
        assert_eq!(records(&["web:1"]), ["docker.io/library/web:1", "localhost/web:1"]);
        assert_eq!(records(&["web:1", "r.test/web:1"]).last(), Some(&"sha256:a"));
        assert_eq!(records(&["0123456789ab"]), [OLD]);
        assert!(
            records(&["0123", "", "sha256:", "registry.k8s.io/pause:3", "r.test/db:1"]).is_empty()
        );
    }
}
