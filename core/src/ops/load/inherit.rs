//! Images from another container: an added node's from its peers, and an upgrade's from the new release.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use rekind_plugin_api::Output;

use super::archive::Listed;
use super::inventory::{Inventory, Wanted};
use super::sharing::Sharing;
use super::store::Store;
use super::transfer::{self, Source};
use crate::cluster::Cluster;
use crate::model::{Reference, labels};
use crate::{Error, Reporter, Result};

/// They come from `members`, since the engine may have others by those names, or none. Where the
/// members differ, the earlier one counts.
pub(crate) async fn inherit_images(cluster: &Cluster, members: &[&str], node: &str) -> Result<()> {
    let cluster = cluster.refreshed().await?;
    let store =
        |name: &str| Ok::<_, Error>(Store { engine: cluster.engine(), node: cluster.node(name)? });
    let (heir, sources) =
        (store(node)?, members.iter().map(|it| store(it)).collect::<Result<Vec<_>>>()?);
    let own = async {
        heir.await_containerd().await?;
        heir.inventory(&[]).await
    };
    let (own, others) =
        tokio::try_join!(own, try_join_all(sources.iter().map(|it| it.inventory(&[]))))?;

    let mut settled = BTreeSet::new();
    for (source, inventory) in sources.iter().zip(&others) {
        let is_alike = source.node.label(labels::IMAGE_ID) == heir.node.label(labels::IMAGE_ID);
        let mut names = lacking(&own, inventory, is_alike);
        names.retain(|name| settled.insert(*name));
        if !names.is_empty() {
            let note = format!("Copying images from {}: {}", source.node.name(), names.join(", "));
            cluster.reporter().note(note);
            let names = from_layer_store(inventory, names, heir).await;
            if !names.is_empty() {
                copy(*source, &names, heir).await?;
            }
        }
    }
    Ok(())
}

/// Unless the two have the same node image, the other's releases of Kubernetes' own images are left.
fn lacking<'a>(own: &Inventory, other: &'a Inventory, is_alike: bool) -> Vec<&'a str> {
    let repository = |name: &str| Some(name.parse::<Reference>().ok()?.name());
    let preloaded: BTreeSet<_> = own.names.keys().filter_map(|name| repository(name)).collect();
    let mut names: Vec<_> =
        other.loaded().filter(|it| own.names.get(*it) != other.names.get(*it)).collect();
    names.retain(|name| is_alike || repository(name).is_some_and(|it| !preloaded.contains(&it)));
    names.sort_unstable();
    names
}

/// Returns the names of those that the store cannot give.
async fn from_layer_store<'a>(
    other: &Inventory,
    mut names: Vec<&'a str>,
    heir: Store<'_>,
) -> Vec<&'a str> {
    let Some(sharing) = Sharing::among(&[heir]).await else { return names };
    for (id, target) in other.names.iter().filter(|(name, _)| name.starts_with("sha256:")) {
        let is_own = |name: &&str| other.names.get(*name) == Some(target);
        let own = Vec::from_iter(names.iter().copied().filter(is_own).map(String::from));
        if !own.is_empty() && sharing.copy(Wanted { id: id.clone(), names: own }, target).await {
            names.retain(|name| !is_own(name));
        }
    }
    names
}

async fn copy(source: Store<'_>, names: &[&str], heir: Store<'_>) -> Result<()> {
    send(|archive| source.export(names, archive), &[heir], heir.engine.reporter()).await
}

/// Gives those of `nodes` that lack any of the images of these `names` an archive of them, which `export` writes.
pub(crate) async fn supply_images<F: Future<Output = Result<()>>>(
    cluster: &Cluster,
    nodes: &[String],
    names: &[String],
    export: impl FnOnce(Vec<String>, Output) -> F,
) -> Result<()> {
    let stores = Store::of(cluster, nodes)?;
    let inventories = try_join_all(stores.iter().map(|store| store.inventory(&[]))).await?;
    let (mut needy, mut lacking) = (Vec::new(), BTreeSet::new());
    for (store, inventory) in stores.into_iter().zip(inventories) {
        let own =
            Vec::from_iter(names.iter().filter(|it| !inventory.names.contains_key(*it)).cloned());
        needy.extend((!own.is_empty()).then_some(store));
        lacking.extend(own);
    }
    if needy.is_empty() {
        return Ok(());
    }
    send(|archive| export(lacking.into_iter().collect(), archive), &needy, cluster.reporter()).await
}

async fn send<F: Future<Output = Result<()>>>(
    export: impl FnOnce(Output) -> F,
    stores: &[Store<'_>],
    reporter: &Reporter,
) -> Result<()> {
    let (reader, writer) = transfer::wide_pipe()?;
    let archive = Source { reader: Box::new(reader.0), size: None, writing: export(writer) };
    let as_they_are = |images: Vec<Listed>| images;
    Error::gather_from(transfer::send(archive, as_they_are, stores, reporter).await?.outcomes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each image is unpacked, and has these labels on its manifest.
    fn inventory(images: &[(&str, &str, &str)]) -> Inventory {
        let names = images.iter().map(|(name, digest, _)| format!("{name} type {digest}\n"));
        let blobs = images.iter().map(|(_, digest, label)| {
            format!("{digest}\tcontainerd.io/gc.ref.snapshot.native=x,{label}\n")
        });
        let (names, blobs) = (String::from_iter(names), String::from_iter(blobs));
        Inventory::parse(&format!("REF\n{names}\nDIGEST\n{blobs}"))
    }

    #[test]
    fn what_was_loaded_is_copied_and_what_was_pulled_or_preloaded_is_not() {
        let own =
            inventory(&[("registry.k8s.io/pause:3", "a", ""), ("registry.k8s.io/etcd:2", "b", "")]);
        let other = inventory(&[
            ("registry.k8s.io/pause:3", "a", ""),
            ("registry.k8s.io/etcd:1", "c", ""),
            ("localhost/web:1", "d", ""),
            ("sha256:1111", "d", ""),
            ("import-2026-01-01@sha256:2222", "d", ""),
            ("localhost/rekind-loading:1-0", "d", ""),
            ("depot.test/private:1", "e", "containerd.io/distribution.source.depot.test=private"),
        ]);
        assert_eq!(lacking(&own, &other, true), ["localhost/web:1", "registry.k8s.io/etcd:1"]);
        assert_eq!(lacking(&own, &other, false), ["localhost/web:1"]);
    }
}
