//! The Gateway API's types, with only the fields that are read.
//!
//! The cluster may have any release's CRDs. So every field may be absent, and enumerations are strings.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) const GROUP: &str = "gateway.networking.k8s.io";

/// Structs whose fields have the API's names, and defaults.
macro_rules! lenient {
    ($($(#[$attribute:meta])* struct $name:ident $fields:tt)*) => {$(
        #[derive(Default, Deserialize)]
        $(#[$attribute])*
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name $fields
    )*};
}

macro_rules! resources {
    ($($name:ident: $kind:literal, $version:literal, $plural:literal, $scope:ty;)*) => {$(
        impl k8s_openapi::Resource for $name {
            const API_VERSION: &str = concat!("gateway.networking.k8s.io/", $version);
            const GROUP: &str = GROUP;
            const KIND: &str = $kind;
            const VERSION: &str = $version;
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    )*};
}

resources! {
    GatewayClass: "GatewayClass", "v1", "gatewayclasses", ClusterResourceScope;
    Gateway: "Gateway", "v1", "gateways", NamespaceResourceScope;
    HttpRoute: "HTTPRoute", "v1", "httproutes", NamespaceResourceScope;
    GrpcRoute: "GRPCRoute", "v1", "grpcroutes", NamespaceResourceScope;
    // It has `v1` only from release 1.5.
    ReferenceGrant: "ReferenceGrant", "v1beta1", "referencegrants", NamespaceResourceScope;
}

// Classes and Gateways.
lenient! {
    struct GatewayClass {
        pub metadata: ObjectMeta,
        pub spec: GatewayClassSpec,
        pub status: GatewayClassStatus,
    }

    struct GatewayClassSpec {
        pub controller_name: String,
        pub parameters_ref: Option<IgnoredAny>,
    }

    struct GatewayClassStatus {
        pub conditions: Vec<Condition>,
    }

    struct Gateway {
        pub metadata: ObjectMeta,
        pub spec: GatewaySpec,
        pub status: GatewayStatus,
    }

    struct GatewaySpec {
        pub gateway_class_name: String,
        pub addresses: Vec<Address>,
        pub listeners: Vec<ListenerSpec>,
        pub infrastructure: Infrastructure,
    }

    struct Infrastructure {
        pub parameters_ref: Option<IgnoredAny>,
    }

    #[derive(PartialEq, Serialize)]
    struct Address {
        pub r#type: String,
        pub value: String,
    }

    struct ListenerSpec {
        pub name: String,
        pub hostname: Option<String>,
        pub port: i32,
        pub protocol: String,
        pub tls: ListenerTls,
        pub allowed_routes: AllowedRoutes,
    }

    struct ListenerTls {
        pub certificate_refs: Vec<Reference>,
    }

    struct AllowedRoutes {
        pub kinds: Vec<GroupKind>,
        pub namespaces: RouteNamespaces,
    }

    struct RouteNamespaces {
        pub from: String,
        pub selector: Option<LabelSelector>,
    }

    #[derive(PartialEq, Serialize)]
    struct GroupKind {
        pub group: String,
        pub kind: String,
    }

    #[derive(PartialEq, Serialize)]
    struct GatewayStatus {
        /// In a patch, `None` removes them.
        pub addresses: Option<Vec<Address>>,
        pub conditions: Vec<Condition>,
        pub listeners: Vec<ListenerStatus>,
    }

    #[derive(PartialEq, Serialize)]
    struct ListenerStatus {
        pub name: String,
        pub supported_kinds: Vec<GroupKind>,
        pub attached_routes: usize,
        pub conditions: Vec<Condition>,
    }

    /// Its time stays text, so that another controller's is written back as it was.
    #[derive(Clone, PartialEq, Serialize)]
    struct Condition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub observed_generation: Option<i64>,
        pub last_transition_time: String,
    }
}

// Routes. The two kinds differ only in their matches.
lenient! {
    struct HttpRoute {
        pub metadata: ObjectMeta,
        pub spec: RouteSpec<HttpMatch>,
        pub status: RouteStatus,
    }

    struct GrpcRoute {
        pub metadata: ObjectMeta,
        pub spec: RouteSpec<GrpcMatch>,
        pub status: RouteStatus,
    }

    struct HttpMatch {
        pub path: ValueMatch,
        pub method: Option<String>,
        pub headers: Vec<ValueMatch>,
        pub query_params: Vec<ValueMatch>,
    }

    struct GrpcMatch {
        pub method: GrpcMethodMatch,
        pub headers: Vec<ValueMatch>,
    }

    struct GrpcMethodMatch {
        pub r#type: String,
        pub service: Option<String>,
        pub method: Option<String>,
    }

    /// Of a header or a query parameter, or with no name of the path.
    struct ValueMatch {
        pub r#type: String,
        pub name: String,
        pub value: String,
    }

    struct BackendRef {
        #[serde(flatten)]
        pub target: Reference,
        pub port: i32,
        pub weight: Option<u32>,
        pub filters: Vec<Filter>,
    }

    struct Timeouts {
        pub request: Option<String>,
        pub backend_request: Option<String>,
    }

    /// Its type says which one of the other fields is set.
    struct Filter {
        pub r#type: String,
        pub request_header_modifier: HeaderModifier,
        pub response_header_modifier: HeaderModifier,
        pub request_redirect: Redirect,
        pub url_rewrite: UrlRewrite,
    }

    struct HeaderModifier {
        pub set: Vec<Header>,
        pub add: Vec<Header>,
        pub remove: Vec<String>,
    }

    struct Header {
        pub name: String,
        pub value: String,
    }

    struct Redirect {
        pub scheme: Option<String>,
        pub hostname: Option<String>,
        pub port: Option<i32>,
        pub path: PathModifier,
        pub status_code: i32,
    }

    struct UrlRewrite {
        pub hostname: Option<String>,
        pub path: PathModifier,
    }

    struct PathModifier {
        pub r#type: String,
        pub replace_full_path: String,
        pub replace_prefix_match: String,
    }

    struct RouteStatus {
        pub parents: Vec<ParentStatus>,
    }

    /// Other controllers' entries are written back, so it keeps what it does not know.
    #[derive(Clone, PartialEq, Serialize)]
    struct ParentStatus {
        pub parent_ref: ParentRef,
        pub controller_name: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub conditions: Vec<Condition>,
        #[serde(flatten)]
        pub unknown: Map<String, Value>,
    }

    /// A status repeats it exactly.
    #[derive(Clone, PartialEq, Serialize)]
    struct ParentRef {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub group: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub namespace: Option<String>,
        pub name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub section_name: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub port: Option<i32>,
        #[serde(flatten)]
        pub unknown: Map<String, Value>,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RouteSpec<Match: Default> {
    pub parent_refs: Vec<ParentRef>,
    pub hostnames: Vec<String>,
    pub rules: Vec<RouteRule<Match>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RouteRule<Match: Default> {
    pub matches: Vec<Match>,
    pub filters: Vec<Filter>,
    pub backend_refs: Vec<BackendRef>,
    pub timeouts: Timeouts,
}

// References.
lenient! {
    /// To a Service or a Secret, or to one side of a grant.
    struct Reference {
        pub group: String,
        pub kind: String,
        pub namespace: Option<String>,
        pub name: Option<String>,
    }

    struct ReferenceGrant {
        pub metadata: ObjectMeta,
        pub spec: ReferenceGrantSpec,
    }

    struct ReferenceGrantSpec {
        pub from: Vec<Reference>,
        pub to: Vec<Reference>,
    }
}
