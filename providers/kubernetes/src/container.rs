//! Making and describing containers.

use futures_util::AsyncBufReadExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Resource, ResourceExt};
use rekind_plugin_api::message::{
    Attachment, Container, ContainerDetails, ContainerSpec, Containers, Filter, State,
};
use rekind_plugin_api::support::ports;
use rekind_plugin_api::{Error, ErrorKind, Output, Result};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::fault::unless_gone;
use crate::outer::Outer;
use crate::pod::{self, Blueprint, owners};
use crate::record::{EXIT_CODE, Record};
use crate::settings::STORAGE_CLASS;
use crate::{admission, image, names, network};

/// A pod is always restarted, so a container that is not meant to last is given this many seconds.
const SHORT_LIFE: i64 = 2 * 60 * 60;

pub(crate) async fn create(outer: &Outer, mut spec: ContainerSpec) -> Result<()> {
    let image_id = image::inspect(outer, &spec.image).await?.id;
    ports::choose(&mut spec.ports);
    let alone = || Attachment { network: spec.name.clone(), ..Attachment::default() };
    let mut place = spec.network.clone().unwrap_or_else(alone);
    let _lock = if place.ipv4.is_none() { Some(outer.address_lock.lock().await) } else { None };

    let mut members = network::members(outer, &place.network).await?;
    // A namesake is refused as that, and not for its address.
    members.retain(|it| it.name != spec.name);
    let subnets = network::subnets(outer, &place.network, &members);
    network::settle(&mut place, &subnets, &members)?;
    let mut record = Record { image_id, place, subnets, ..new_record(outer, &spec) };
    inherit(&mut record, &members);

    let system_image = members.iter().find(|it| it.system).map(|it| it.image.clone());
    let tools = system_image.or(outer.notes().system_image.clone()).unwrap_or(spec.image.clone());
    admission::check_spec(&spec)?;
    let blueprint = Blueprint { settings: &outer.settings, spec: &spec, record: &record, tools };
    let mut set = owners::stateful_set(&blueprint);

    let left = record.expires.map(|end| end - Timestamp::now().as_second());
    if let Some(seconds) = left.or((!spec.restart).then_some(SHORT_LIFE)) {
        let timer: Job = outer.create(owners::timer(&blueprint, seconds.max(1))).await?;
        set["metadata"]["ownerReferences"] = json!([timer.owner_ref(&())]);
        let created = outer.create::<StatefulSet>(set).await;
        if created.is_err() {
            outer.delete::<Job>(&timer.name_any()).await?;
        }
        return created.map(drop);
    }
    outer.create::<StatefulSet>(set).await.map(drop)
}

/// All but what depends on its image and its network.
pub(crate) fn new_record(outer: &Outer, spec: &ContainerSpec) -> Record {
    let has_files = spec.system || !spec.volumes.is_empty() || !spec.keeps.is_empty();
    Record {
        name: spec.name.clone(),
        instance: names::new_instance(),
        labels: spec.labels.clone(),
        image: spec.image.clone(),
        system: spec.system,
        ports: spec.ports.clone(),
        storage_class: outer.settings.storage_class.clone().filter(|_| has_files),
        expires: outer.settings.ttl.map(|it| Timestamp::now().as_second() + it.as_secs()),
        ..Record::default()
    }
}

/// The containers of a network go together and keep their files alike, whatever is set by now.
fn inherit(record: &mut Record, members: &[Record]) {
    if let Some(member) = members.iter().find(|it| it.system) {
        record.expires = member.expires;
        record.storage_class.clone_from(&member.storage_class);
    }
}

pub(crate) async fn list(outer: &Outer, filter: &Filter) -> Result<Containers> {
    let selector = names::selector(filter);
    let (mut sets, pods) =
        tokio::try_join!(Record::list(outer, &selector), outer.list::<Pod>(&selector))?;
    sets.retain(|(record, _)| {
        let value = record.labels.get(&filter.label);
        value.is_some() && (filter.value.is_none() || value == filter.value.as_ref())
    });
    let describe = |(record, set): (Record, StatefulSet)| Container {
        state: state(&set, pods.iter().find(|it| pod::is_of(it, &record.instance))),
        volatile: record.storage_class.is_none().then(|| format!("set {STORAGE_CLASS}")),
        name: record.name,
        labels: record.labels,
    };
    Ok(Containers { containers: sets.into_iter().map(describe).collect() })
}

pub(crate) async fn inspect(outer: &Outer, name: &str) -> Result<ContainerDetails> {
    let pod = async { unless_gone(outer.api::<Pod>().get(&names::pod(name)).await) };
    let ((record, set), pod) = tokio::try_join!(Record::get(outer, name), pod)?;
    let pod = pod.filter(|it| pod::is_of(it, &record.instance));
    let state = state(&set, pod.as_ref());
    let exit_code = set.annotations().get(EXIT_CODE).and_then(|it| it.parse().ok());
    Ok(ContainerDetails {
        state,
        exit_code: exit_code.filter(|_| state == State::Stopped),
        created: set.creation_timestamp().map(|it| it.0.to_string()),
        report: json!({
            "container": record,
            "machine": pod.as_ref().and_then(|it| it.spec.as_ref()?.node_name.as_ref()),
            "status": pod.as_ref().map(|it| &it.status),
        }),
        networks: vec![record.place],
        ports: record.ports,
        image: Some(record.image),
    })
}

fn state(set: &StatefulSet, pod: Option<&Pod>) -> State {
    match (set.spec.as_ref().and_then(|it| it.replicas), pod) {
        (Some(0), None) => State::Stopped,
        (Some(1), Some(pod)) if pod::runs(pod) => State::Running,
        _ => State::Other,
    }
}

/// The log goes with the pod, so a container that is stopped or has yet to run has none.
pub(crate) async fn logs(outer: &Outer, name: &str, output: Output) -> Result<()> {
    Record::get(outer, name).await?;
    let params = LogParams { container: Some(pod::CONTAINER.into()), ..LogParams::default() };
    let log = match unless_gone(outer.api::<Pod>().log_stream(&names::pod(name), &params).await) {
        Ok(Some(log)) => log,
        Ok(None) | Err(Error { kind: ErrorKind::Invalid, .. }) => return Ok(()),
        Err(error) => return Err(error),
    };
    let (mut log, mut output) = (std::pin::pin!(log), output.into_async()?);
    while let chunk @ [_, ..] = log.fill_buf().await? {
        let length = chunk.len();
        output.write_all(chunk).await?;
        log.consume_unpin(length);
    }
    Ok(output.flush().await?)
}
