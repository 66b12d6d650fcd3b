//! All that the outer cluster can be asked about containers without making any.

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;
use kube::api::PostParams;
use rekind_plugin_api::message::{ContainerSpec, Protocol};
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::fault::{GRANT_ROLE, explain};
use crate::outer::{Outer, typed};
use crate::pod::{Blueprint, owners};
use crate::quota::Demand;
use crate::record::Record;
use crate::settings::STORAGE_CLASS;
use crate::{container, names};

const ROLE: &str = include_str!("../role.yaml");
/// The first release in which a command's input can end while its output goes on.
const OLDEST_MINOR: u32 = 30;

pub(crate) async fn admit(outer: &Outer, specs: &[ContainerSpec]) -> Result<()> {
    specs.iter().try_for_each(check_spec)?;
    if let Some(spec) = specs.iter().find(|it| it.system) {
        outer.notes().system_image = Some(spec.image.clone());
    }
    tokio::try_join!(check_version(outer), check_rights(outer), check_storage_class(outer))?;
    // One that is to replace its namesake will have what that one holds of a quota.
    let present = Record::list(outer, &names::everything()).await?;
    let new = specs.iter().filter(|spec| present.iter().all(|(it, _)| it.name != spec.name));
    let mut demand = Demand::default();
    for (pod, claim) in try_join_all(new.map(|spec| dry_run(outer, spec))).await? {
        demand.add(&pod, claim.as_ref());
    }
    demand.check(&outer.list("").await?)
}

/// Refuses what no pod can be.
pub(crate) fn check_spec(spec: &ContainerSpec) -> Result<()> {
    let refuse = |why: String, hint: &str| {
        Err(Error::new(ErrorKind::Unsupported, format!("{} {why}", spec.name)).with_hint(hint))
    };
    if let Some(mount) = spec.mounts.first() {
        let why = format!("cannot mount {}: a pod does not see this machine's files", mount.source);
        return refuse(why, "leave the mount out, and put the files in a node image");
    }
    if let Some(port) = spec.ports.iter().find(|it| it.protocol != Protocol::Tcp) {
        let (port, protocol) = (port.container_port, port.protocol.as_str());
        let why = format!("cannot have {port}/{protocol}: Kubernetes forwards only TCP");
        return refuse(why, "leave that port out");
    }
    if spec.system && spec.command.is_empty() {
        return refuse("has no command, and its image's cannot be known".into(), "give it one");
    }
    Ok(())
}

async fn check_version(outer: &Outer) -> Result<()> {
    let version = outer.version().await?;
    // Hosted clusters say `33+`.
    if version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < OLDEST_MINOR) {
        let message = format!("the outer cluster runs {}", version.git_version);
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint(format!("use one with Kubernetes 1.{OLDEST_MINOR} or later")));
    }
    Ok(())
}

/// Each that the Role grants, as a group, a resource and a verb.
fn rights() -> Result<Vec<[String; 3]>> {
    let role: Role = serde_saphyr::from_str(ROLE)
        .map_err(|it| Error::other("a malformed Role").caused_by(&it))?;
    let mut rights = Vec::new();
    for rule in role.rules.into_iter().flatten() {
        let group = rule.api_groups.unwrap_or_default().concat();
        for resource in rule.resources.iter().flatten() {
            rights
                .extend(rule.verbs.iter().map(|verb| [&group, resource, verb].map(String::clone)));
        }
    }
    Ok(rights)
}

async fn check_rights(outer: &Outer) -> Result<()> {
    let reviews = Api::<SelfSubjectAccessReview>::all(outer.client.clone());
    let ask = async |[group, path, verb]: [String; 3]| {
        let mut parts = path.split('/').map(String::from);
        let resource_attributes = Some(ResourceAttributes {
            namespace: Some(outer.settings.namespace.clone()),
            group: Some(group),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(verb.clone()),
            ..ResourceAttributes::default()
        });
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let question = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = reviews.create(&PostParams::default(), &question).await.map_err(explain)?;
        Ok::<_, Error>(
            (!answer.status.is_some_and(|it| it.allowed)).then(|| format!("{verb} {path}")),
        )
    };
    let lacking = try_join_all(rights()?.into_iter().map(ask)).await?;
    let lacking = Vec::from_iter(lacking.into_iter().flatten()).join(", ");
    if lacking.is_empty() {
        return Ok(());
    }
    let message = format!("in {}, you may not {lacking}", outer.place());
    Err(Error::new(ErrorKind::PermissionDenied, message).with_hint(GRANT_ROLE))
}

/// The Role cannot grant a look at it. Without one, its claim's events tell.
async fn check_storage_class(outer: &Outer) -> Result<()> {
    let Some(class) = &outer.settings.storage_class else { return Ok(()) };
    if let Ok(None) = Api::<StorageClass>::all(outer.client.clone()).get_opt(class).await {
        let message = format!("the outer cluster has no storage class {class:?}");
        return Err(Error::new(ErrorKind::Invalid, message).with_hint(format!(
            "set {STORAGE_CLASS} to one that `kubectl get storageclasses` lists"
        )));
    }
    Ok(())
}

/// Its pod as admission would leave it, and its claim. A StatefulSet is admitted even if its pod is not.
async fn dry_run(
    outer: &Outer,
    spec: &ContainerSpec,
) -> Result<(Pod, Option<PersistentVolumeClaim>)> {
    let record = container::new_record(outer, spec);
    let tools = outer.notes().system_image.clone().unwrap_or(spec.image.clone());
    let blueprint = Blueprint { settings: &outer.settings, spec, record: &record, tools };
    let mut pod = blueprint.template();
    pod["metadata"]["name"] = names::pod(&spec.name).into();
    let dry = PostParams { dry_run: true, ..PostParams::default() };
    let admitted = outer.api().create(&dry, &typed(pod)?).await.map_err(explain)?;
    Ok((admitted, owners::claim(&blueprint).map(typed).transpose()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_role_has_no_wildcard_and_no_secrets() {
        let rights = rights().unwrap();
        assert!(rights.contains(&["", "pods/exec", "create"].map(String::from)));
        assert!(rights.iter().flatten().all(|it| it != "*" && it != "secrets"));
    }
}
