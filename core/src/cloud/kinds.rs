//! The kinds of object that are read or written, each in a version that every cluster serves.

#[derive(Debug, PartialEq)]
pub(super) struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
}

pub(super) const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const GATEWAY_V1: &str = "gateway.networking.k8s.io/v1";

const fn kind(name: &'static str, api_version: &'static str, plural: &'static str) -> Kind {
    Kind { name, api_version, plural }
}

pub(super) const CRD: Kind =
    kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions");
pub(super) const ENDPOINT_SLICE: Kind =
    kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices");
pub(super) const EVENT: Kind = kind("Event", "v1", "events");
pub(super) const GATEWAY: Kind = kind("Gateway", GATEWAY_V1, "gateways");
pub(super) const GATEWAY_CLASS: Kind = kind("GatewayClass", GATEWAY_V1, "gatewayclasses");
pub(super) const GRPC_ROUTE: Kind = kind("GRPCRoute", GATEWAY_V1, "grpcroutes");
pub(super) const HTTP_ROUTE: Kind = kind("HTTPRoute", GATEWAY_V1, "httproutes");
pub(super) const INGRESS: Kind = kind("Ingress", "networking.k8s.io/v1", "ingresses");
pub(super) const INGRESS_CLASS: Kind =
    kind("IngressClass", "networking.k8s.io/v1", "ingressclasses");
pub(super) const NAMESPACE: Kind = kind("Namespace", "v1", "namespaces");
pub(super) const NODE: Kind = kind("Node", "v1", "nodes");
/// It has `v1` only from release 1.5.
pub(super) const REFERENCE_GRANT: Kind =
    kind("ReferenceGrant", "gateway.networking.k8s.io/v1beta1", "referencegrants");
pub(super) const SECRET: Kind = kind("Secret", "v1", "secrets");
pub(super) const SERVICE: Kind = kind("Service", "v1", "services");
