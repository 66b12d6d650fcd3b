//! The workloads that use images that were loaded, and whether they run what was loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, Pod};
use tokio::time::{Instant, timeout};

use super::inventory::Inventory;
use super::store::Store;
use crate::cluster::Cluster;
use crate::kubernetes::ApiClient;
use crate::kubernetes::objects::{PodExt, items};
use crate::kubernetes::rollout::{self, Named};
use crate::model::Reference;
use crate::util::error::Context;
use crate::{Error, Reporter, Result, Step};

/// A load needs no API server, and so does not wait long for one in order to give advice.
const ADVICE_LIMIT: Duration = Duration::from_secs(3);
const POLICY: &str = "set imagePullPolicy to IfNotPresent, or use a tag other than latest";

/// How a container stands to the image that its node has under that name. The worst is last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Current,
    NotStarted,
    Outdated,
    /// Its pull policy is `Always`.
    Pulls,
}

/// The names of the images of a load.
pub struct Loaded {
    pub(super) names: Vec<String>,
    /// Those for which the pull policy makes no difference.
    pub(super) pullable: Vec<String>,
}

impl From<Vec<String>> for Loaded {
    fn from(names: Vec<String>) -> Self {
        Self { names, pullable: Vec::new() }
    }
}

/// Each with the worst standing of its containers, and that one's image as it is written.
type Consumers = BTreeMap<Named, (Standing, String)>;

/// Does `load`. With a time for that, it then restarts the workloads that use its images.
/// Otherwise it warns of those that do not run them.
pub(super) async fn follow(
    cluster: &Cluster,
    stores: &[Store<'_>],
    load: impl Future<Output = Result<Loaded>>,
    restart: Option<Duration>,
) -> Result<()> {
    let reporter = cluster.reporter();
    if let Some(limit) = restart {
        let (api, loaded) = (cluster.api().await?, load.await?);
        let consumers = find(&api, stores, &loaded).await.context("cannot list the workloads")?;
        return restart_all(&api, consumers, limit, reporter).await;
    }
    let connect = async {
        let api = cluster.api().await.ok()?;
        api.is_ready().await.then_some(api)
    };
    let connect = async { Ok(timeout(ADVICE_LIMIT, connect).await.ok().flatten()) };
    let (loaded, Some(api)) = tokio::try_join!(load, connect)? else { return Ok(()) };
    match timeout(ADVICE_LIMIT, find(&api, stores, &loaded)).await {
        Ok(Ok(consumers)) => advise(&consumers, &loaded, reporter),
        _ => tracing::debug!("the workloads that use the images are not known"),
    }
    Ok(())
}

async fn find(api: &ApiClient, stores: &[Store<'_>], loaded: &Loaded) -> Result<Consumers> {
    let mut pods = api.list::<Pod>().await?;
    pods.retain(|pod| {
        !pod.has_ended()
            && pod.metadata.deletion_timestamp.is_none()
            && using(pod, &loaded.names).next().is_some()
    });
    let judge = async |store: &Store<'_>| {
        let is_here = |pod: &&Pod| pod.node_name().is_some_and(|it| store.node.is_known_as(it));
        let here = Vec::from_iter(pods.iter().filter(is_here));
        if here.is_empty() {
            return Ok(Vec::new());
        }
        let inventory = store.inventory(&[]).await?;
        Ok::<_, Error>(here.into_iter().flat_map(|pod| standing(pod, loaded, &inventory)).collect())
    };
    let mut judged = try_join_all(stores.iter().map(judge)).await?.concat();
    // Of those with one key, the last is kept.
    judged.sort();
    Ok(judged.into_iter().collect())
}

/// A pod's containers that use one of `names`, each with that name.
fn using<'a>(
    pod: &'a Pod,
    names: &'a [String],
) -> impl Iterator<Item = (&'a Container, &'a String)> {
    let all = pod
        .spec
        .iter()
        .flat_map(|it| it.containers.iter().chain(it.init_containers.iter().flatten()));
    all.filter_map(|container| {
        let own = container.image.as_ref()?.parse::<Reference>().ok()?.normalized();
        Some((container, names.iter().find(|name| **name == own)?))
    })
}

fn standing(
    pod: &Pod,
    Loaded { names, pullable }: &Loaded,
    inventory: &Inventory,
) -> Option<(Named, (Standing, String))> {
    let status = pod.status.as_ref();
    let statuses =
        [status.map(|it| &it.container_statuses), status.map(|it| &it.init_container_statuses)];
    let of_container = |(container, name): (&Container, &String)| {
        let status = statuses.into_iter().flat_map(items).find(|it| it.name == container.name);
        let pulls = container.image_pull_policy.as_deref() == Some("Always");
        let standing = match status.map_or("", |it| &it.image_id) {
            _ if pulls && !pullable.contains(name) => Standing::Pulls,
            "" => Standing::NotStarted,
            id if inventory.config_of(id) == inventory.config_of(name) => Standing::Current,
            _ => Standing::Outdated,
        };
        (standing, container.image.clone().unwrap_or_default())
    };
    Some((Named::owner_of(pod), using(pod, names).map(of_container).max()?))
}

fn pulls(consumer: &Named, image: &str) -> Error {
    Error::new(format!("{consumer} ignores what was loaded, and always pulls {image}"))
        .with_hint(POLICY)
}

fn outdated(consumer: &Named, image: &str, hint: &str) -> Error {
    Error::new(format!("{consumer} still runs the earlier {image}")).with_hint(hint)
}

fn advise(consumers: &Consumers, Loaded { names, pullable }: &Loaded, reporter: &Reporter) {
    for (consumer, (standing, image)) in consumers {
        let hint =
            if consumer.is_workload() { "load it with --restart" } else { "replace its pods" };
        match standing {
            Standing::Pulls => reporter.fault(&pulls(consumer, image)),
            Standing::Outdated => reporter.fault(&outdated(consumer, image, hint)),
            Standing::Current | Standing::NotStarted => {}
        }
    }
    let is_ignored = |name: &&String| name.ends_with(":latest") && !pullable.contains(name);
    if let Some(name) = names.iter().find(is_ignored).filter(|_| consumers.is_empty()) {
        reporter
            .warn(format!("by default a pod ignores what was loaded, and pulls {name}"), POLICY);
    }
}

async fn restart_all(
    api: &ApiClient,
    consumers: Consumers,
    limit: Duration,
    reporter: &Reporter,
) -> Result<()> {
    if consumers.is_empty() {
        reporter.note("Nothing is restarted, since no pod uses what was loaded.");
    }
    let (mut awaited, mut faults) = (BTreeSet::new(), Vec::new());
    for (consumer, (standing, image)) in consumers {
        if standing == Standing::Pulls {
            faults.push(pulls(&consumer, &image));
        } else if standing == Standing::Current {
            // An earlier command may have left its rollout unfinished.
            awaited.extend(Some(consumer).filter(Named::is_workload));
        } else if consumer.restart(api).await.context(format!("cannot restart {consumer}"))? {
            reporter.note(format!("Restarted {consumer}"));
            awaited.insert(consumer);
        } else if standing == Standing::Outdated {
            reporter.fault(&outdated(
                &consumer,
                &image,
                "it has no rolling update: replace its pods",
            ));
        }
    }
    if !awaited.is_empty() && !limit.is_zero() {
        let awaited = Vec::from_iter(awaited);
        let rollouts = rollout::settle(api, &awaited, Instant::now() + limit);
        faults.extend(
            reporter.step(Step::Other("Waiting for rollouts ⏳".into()), rollouts).await.err(),
        );
    }
    Error::gather(faults)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::objects::object;

    #[test]
    fn a_container_is_judged_by_the_image_that_it_runs() {
        let inventory = Inventory::parse(
            "REF\ndocker.io/library/web:1 t b\nr.test/web@sha256:b t b\nsha256:2 t b\nsha256:1 t a\n\n\
             DIGEST\na\tcontainerd.io/gc.ref.snapshot.native=x\nb\tcontainerd.io/gc.ref.snapshot.native=y\n",
        );
        let judge = |image: &str, policy: &str, id: &str| {
            let pod = json!({
                "metadata": {},
                "spec": { "containers": [], "initContainers": [{ "name": "c", "image": image, "imagePullPolicy": policy }] },
                "status": { "initContainerStatuses": [{ "name": "c", "imageID": id }] },
            });
            let loaded = Loaded::from(vec!["docker.io/library/web:1".into()]);
            standing(&object(pod).unwrap(), &loaded, &inventory).map(|(_, (standing, _))| standing)
        };
        assert_eq!(judge("web:2", "Never", "sha256:1"), None);
        assert_eq!(judge("web:1", "Never", "sha256:1"), Some(Standing::Outdated));
        assert_eq!(judge("web:1", "Never", "sha256:gone"), Some(Standing::Outdated));
        assert_eq!(judge("web:1", "Never", "sha256:2"), Some(Standing::Current));
        assert_eq!(judge("web:1", "Never", "r.test/web@sha256:b"), Some(Standing::Current));
        assert_eq!(judge("web:1", "Never", ""), Some(Standing::NotStarted));
        assert_eq!(judge("web:1", "Always", "sha256:2"), Some(Standing::Pulls));
    }
}
