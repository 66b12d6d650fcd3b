//! What the controllers read of any object, and of the optional fields of some.

use std::net::IpAddr;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{ObjectReference, Service, ServiceSpec};
use k8s_openapi::api::networking::v1::{Ingress, IngressSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::{Metadata, Resource};
use kube::api::{ApiResource, GroupVersionKind};

use crate::kubernetes::objects::items;

/// Unlike kube's `ResourceExt` it borrows, and objects of several kinds can be in one list.
pub(super) trait ObjectExt {
    fn meta(&self) -> &ObjectMeta;
    fn kind(&self) -> &'static str;
    fn resource(&self) -> ApiResource;

    fn name(&self) -> &str {
        text(&self.meta().name)
    }

    /// Empty if it has none.
    fn namespace(&self) -> &str {
        text(&self.meta().namespace)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The older of two wins a conflict, and then the first by name.
    fn precedence(&self) -> (Option<&Time>, &str, &str) {
        (self.meta().creation_timestamp.as_ref(), self.namespace(), self.name())
    }

    fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.resource().api_version),
            kind: Some(self.kind().into()),
            namespace: self.meta().namespace.clone(),
            name: self.meta().name.clone(),
            uid: self.meta().uid.clone(),
            ..ObjectReference::default()
        }
    }
}

impl<K: Metadata<Ty = ObjectMeta>> ObjectExt for K {
    fn meta(&self) -> &ObjectMeta {
        self.metadata()
    }

    fn kind(&self) -> &'static str {
        K::KIND
    }

    fn resource(&self) -> ApiResource {
        resource::<K>()
    }
}

pub(super) fn resource<K: Resource>() -> ApiResource {
    let kind = GroupVersionKind::gvk(K::GROUP, K::VERSION, K::KIND);
    ApiResource::from_gvk_with_plural(&kind, K::URL_PATH_SEGMENT)
}

/// Such as `Service default/web`.
pub(super) fn describe(object: &ObjectReference) -> String {
    let (kind, name) = (text(&object.kind), text(&object.name));
    match text(&object.namespace) {
        "" => format!("{kind} {name}"),
        namespace => format!("{kind} {namespace}/{name}"),
    }
}

/// A Service or an Ingress, either of which has a load balancer in its status.
pub(super) trait LoadBalanced: ObjectExt {
    type Spec;

    fn spec(&self) -> &Self::Spec;
    /// Each of the load balancer's ingress points. One that is a host name has no address.
    fn ingress_points(&self) -> Vec<Option<IpAddr>>;
}

impl LoadBalanced for Service {
    type Spec = ServiceSpec;

    fn spec(&self) -> &ServiceSpec {
        static EMPTY: LazyLock<ServiceSpec> = LazyLock::new(ServiceSpec::default);
        self.spec.as_ref().unwrap_or(&EMPTY)
    }

    fn ingress_points(&self) -> Vec<Option<IpAddr>> {
        let status = self.status.as_ref().and_then(|it| it.load_balancer.as_ref());
        items(status.map(|it| &it.ingress)).iter().map(|it| text(&it.ip).parse().ok()).collect()
    }
}

impl LoadBalanced for Ingress {
    type Spec = IngressSpec;

    fn spec(&self) -> &IngressSpec {
        static EMPTY: LazyLock<IngressSpec> = LazyLock::new(IngressSpec::default);
        self.spec.as_ref().unwrap_or(&EMPTY)
    }

    fn ingress_points(&self) -> Vec<Option<IpAddr>> {
        let status = self.status.as_ref().and_then(|it| it.load_balancer.as_ref());
        items(status.map(|it| &it.ingress)).iter().map(|it| text(&it.ip).parse().ok()).collect()
    }
}

/// To the API, an absent string and an empty one are mostly the same.
pub(super) fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

pub(super) fn port_number(field: i32) -> Option<u16> {
    field.try_into().ok().filter(|port| *port != 0)
}
