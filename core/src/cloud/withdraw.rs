//! Leaving a cluster that lives on, so that nothing in it waits for a provider that is gone.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{gateway, ingress, services};
use crate::Result;
use crate::cluster::Cluster;
use crate::kubernetes::{ApiClient, unless_overtaken};

/// Removes the proxies, and takes back their addresses. The Gateway API's objects stay as they are.
pub(crate) async fn withdraw(cluster: &Cluster, api: &ApiClient) -> Result<()> {
    let mut proxies = cluster.helpers().await?;
    proxies
        .retain(|it| [services::PURPOSE, ingress::PURPOSE, gateway::PURPOSE].contains(&it.kind()));
    cluster.engine().remove_all(&Vec::from_iter(proxies.iter().map(|it| it.name().into()))).await?;
    release_services(api).await?;
    release_ingresses(api).await
}

fn no_addresses() -> Patch<serde_json::Value> {
    Patch::Merge(json!({ "status": { "loadBalancer": { "ingress": null } } }))
}

/// With its finalizer, a Service could never be deleted.
async fn release_services(api: &ApiClient) -> Result<()> {
    let plain = PatchParams::default();
    for service in api.list::<Service>().await? {
        if services::is_ours(&service)
            && service.finalizers().iter().any(|it| it == services::FINALIZER)
        {
            let services: Api<Service> = api.within(&service.namespace().unwrap_or_default());
            let name = service.name_any();
            unless_overtaken(services.patch_status(&name, &plain, &no_addresses()).await)?;
            let patch = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [services::FINALIZER] } });
            unless_overtaken(services.patch(&name, &plain, &Patch::Strategic(patch)).await)?;
        }
    }
    Ok(())
}

/// As the default class, ours would keep new Ingresses from the controller that comes next.
async fn release_ingresses(api: &ApiClient) -> Result<()> {
    for ingress in api.list::<Ingress>().await? {
        let class = ingress.spec.as_ref().and_then(|it| it.ingress_class_name.as_deref());
        if class == Some(ingress::CLASS) {
            let ingresses: Api<Ingress> = api.within(&ingress.namespace().unwrap_or_default());
            let (name, plain) = (ingress.name_any(), PatchParams::default());
            unless_overtaken(ingresses.patch_status(&name, &plain, &no_addresses()).await)?;
        }
    }
    let classes = api.all::<IngressClass>();
    let controller = classes.get_opt(ingress::CLASS).await?.and_then(|it| it.spec?.controller);
    if controller.as_deref() == Some(ingress::CONTROLLER) {
        unless_overtaken(classes.delete(ingress::CLASS, &DeleteParams::default()).await)?;
    }
    Ok(())
}
