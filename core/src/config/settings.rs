//! The documents after the first, which kind ignores, and rekind's own among them.

use super::field::Field;
use super::findings::{Findings, shown};
use super::{Overrides, Settings, names, schema};

pub(super) const GROUP: &str = "rekind.dev";
const API_VERSION: &str = "rekind.dev/v1alpha1";
const KIND: &str = "Settings";

pub(super) fn read<'a>(
    documents: impl Iterator<Item = Field<'a>>,
    overrides: &'a Overrides,
    findings: &'a Findings<'a>,
) -> Settings {
    let [_, _, kubeadm_api, load_balancer_image, user_namespaces] =
        find(documents).unwrap_or_else(|| Field::absent(findings)).fields(schema::SETTINGS);

    let kubeadm_api = kubeadm_api.overridden_by(overrides.kubeadm_api_version.as_deref());
    let version = kubeadm_api.text();
    if let Some(other) = version.filter(|version| *version != "v1beta4") {
        kubeadm_api.fault(format!(
            "invalid kubeadm API version: {}; ask for v1beta4, or for none to go by each node's \
             Kubernetes version",
            shown(other)
        ));
    }
    let image = load_balancer_image.overridden_by(overrides.load_balancer_image.as_deref());
    Settings {
        prefer_v1beta4: version.is_some(),
        load_balancer_image: names::image(&image).map(Into::into),
        user_namespaces: user_namespaces.boolean().unwrap_or_default() || overrides.user_namespaces,
    }
}

fn find<'a>(documents: impl Iterator<Item = Field<'a>>) -> Option<Field<'a>> {
    let mut found = None;
    let mut ignored = None;
    for document in documents.filter(Field::is_set) {
        let (api_version, kind) = (document.get("apiVersion"), document.get("kind"));
        let (version_text, kind_text) = (api_version.peek(), kind.peek());
        if !version_text.starts_with(GROUP) && kind_text != KIND {
            ignored.get_or_insert(document);
        } else if version_text != API_VERSION {
            let version = shown(version_text);
            api_version.fault(format!("unknown apiVersion: {version}; use {API_VERSION}"));
        } else if kind_text != KIND {
            let other = shown(kind_text);
            kind.fault(format!("unknown kind {other} for apiVersion: {API_VERSION}; use {KIND}"));
        } else if found.is_some() {
            document.fault("a second Settings document; merge the two");
        } else {
            found = Some(document);
        }
    }
    if let Some(document) = ignored {
        document.warn(
            "this document is ignored: only the first describes the cluster",
            "give each cluster a file of its own, and put patches under kubeadmConfigPatches",
        );
    }
    found
}
