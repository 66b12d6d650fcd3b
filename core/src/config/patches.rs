//! Lists of patches. Only their syntax can be checked without a node's version.

use super::field::Field;
use super::{ContainerdPatches, KubeadmPatches, TargetedPatch, schema};
use crate::Result;
use crate::plan::{containerd, kubeadm};

type Check = fn(&str) -> Result<()>;

pub(super) fn kubeadm(merge: &Field, json: &Field) -> KubeadmPatches {
    let targeted = |item: &Field| {
        let [group, version, kind, body] = item.fields(schema::JSON_PATCH);
        let [group, version, kind] =
            [group, version, kind].map(|field| field.text().unwrap_or_default().into());
        TargetedPatch { group, version, kind, patch: patch(&body, kubeadm::check_json_patch) }
    };
    KubeadmPatches {
        merge: patches(merge, kubeadm::check_merge_patch),
        json: json.items().iter().map(targeted).collect(),
    }
}

pub(super) fn containerd(merge: &Field, json: &Field) -> ContainerdPatches {
    ContainerdPatches {
        first_mirror: None,
        merge: patches(merge, containerd::check_merge_patch),
        json: patches(json, containerd::check_json_patch),
    }
}

fn patches(list: &Field, check: Check) -> Vec<String> {
    list.items().iter().map(|item| patch(item, check)).collect()
}

fn patch(field: &Field, check: Check) -> String {
    let text = field.text().unwrap_or_default();
    if let Err(error) = check(text) {
        let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
        field.fault(format!("invalid patch: {error}{hint}"));
    }
    text.into()
}
