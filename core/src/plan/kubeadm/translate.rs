//! Patches that were written for v1beta3, on a node that reads v1beta4.
//!
//! v1beta4 turned flags from maps into lists, and moved three settings. All else it only added to.

use serde_json::{Map, Value};

use super::{ApiVersion, Documents, args};
use crate::util::json::{Json, child};
use crate::{Error, ErrorKind, Result};

const FLAG_SETS: [&str; 5] = [
    "/apiServer/extraArgs",
    "/controllerManager/extraArgs",
    "/scheduler/extraArgs",
    "/etcd/local/extraArgs",
    "/nodeRegistration/kubeletExtraArgs",
];

/// Lets `change` work on `document` with its flags as maps. Those that it leaves alone keep their
/// places and their repeats. If it fails, `document` is as it was.
pub(super) fn with_flags_as_maps(
    document: &mut Value,
    change: impl FnOnce(&mut Value) -> Result<()>,
) -> Result<()> {
    let mut view = document.clone();
    for path in FLAG_SETS {
        if let Some(flags) = view.pointer_mut(path) {
            *flags = to_map(flags).into();
        }
    }
    change(&mut view)?;
    for path in FLAG_SETS {
        if let Some(flags) = view.pointer_mut(path) {
            let list = document.pointer(path).cloned().unwrap_or_default();
            *flags = updated(list, &to_map(flags)).map_err(|error| error.context(path))?;
        }
    }
    *document = view;
    Ok(())
}

fn to_map(flags: &Value) -> Map<String, Value> {
    args::entries(flags).into_iter().map(|(name, value)| (name.into(), value.clone())).collect()
}

fn updated(mut list: Value, wanted: &Map<String, Value>) -> Result<Value> {
    let before = to_map(&list);
    for name in before.keys().filter(|name| !wanted.contains_key(*name)) {
        args::replace(&mut list, ApiVersion::V1beta4, name, &Value::Null);
    }
    for (name, value) in wanted.iter().filter(|(name, value)| before.get(*name) != Some(value)) {
        let text = match value {
            Value::Null | Value::String(_) => value.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string().into(),
            _ => {
                return Err(Error::of(
                    ErrorKind::InvalidInput,
                    format!("the value of {name:?} is not text"),
                ));
            }
        };
        args::replace(&mut list, ApiVersion::V1beta4, name, &text);
    }
    Ok(list)
}

/// Moves what patches have left where v1beta3 has it to where v1beta4 does.
pub(super) fn relocate(documents: &mut Documents) {
    let Documents { cluster, init, join, .. } = documents;
    if let Some(limit) = take(cluster, "apiServer", "timeoutForControlPlane") {
        set_timeout(init, "controlPlaneComponentHealthCheck", &limit);
        set_timeout(join, "controlPlaneComponentHealthCheck", &limit);
    }
    if let Some(limit) = take(join, "discovery", "timeout") {
        set_timeout(join, "discovery", &limit);
    }
    // kubeadm lets this gate win over the field, and from 1.37 refuses it.
    if let Some(ecdsa) = take(cluster, "featureGates", "PublicKeysECDSA") {
        cluster["encryptionAlgorithm"] =
            if ecdsa == true { "ECDSA-P256" } else { "RSA-2048" }.into();
    }
    // An operation that names no version can have added a whole map of flags.
    for document in [cluster, init, join] {
        for path in FLAG_SETS {
            if let Some(flags) = document.pointer_mut(path).filter(|flags| flags.is_object()) {
                args::upsert(flags, ApiVersion::V1beta4, &[]);
            }
        }
    }
}

fn take(document: &mut Value, owner: &str, key: &str) -> Option<Value> {
    document.get_mut(owner)?.as_object_mut()?.remove(key)
}

/// A patch that sets v1beta4's own field wins.
fn set_timeout(document: &mut Value, name: &str, limit: &Value) {
    let timeouts = child(document, "timeouts");
    if timeouts.is_map_or_unset() && timeouts[name].is_null() {
        *child(timeouts, name) = limit.clone();
    }
}
