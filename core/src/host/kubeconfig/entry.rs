//! One cluster's part of a kubeconfig.

use std::fmt;

use serde_json::{Map, Value};

use super::document::{CURRENT, Document};
use crate::util::error::Context;
use crate::{Error, Result};

/// A cluster, its administrator and a context for the two, all named as kind names them.
#[derive(Clone)]
pub struct Entry {
    name: String,
    document: Document,
}

pub(super) const PREFIX: &str = "kind-";

pub(super) fn name(cluster: &str) -> String {
    format!("{PREFIX}{cluster}")
}

impl Entry {
    /// Renames what is in kubeadm's `admin.conf`, and points it at `server` if one is given.
    pub(crate) fn from_admin_conf(cluster: &str, yaml: &str, server: Option<&str>) -> Result<Self> {
        let name = name(cluster);
        let renamed = || -> Result<Document> {
            let mut document = Document::parse(yaml.as_bytes())?;
            let cluster = rename_only(&mut document, "cluster", &name)?;
            cluster.extend(server.map(|server| ("server".into(), server.into())));
            rename_only(&mut document, "user", &name)?;
            let context = rename_only(&mut document, "context", &name)?;
            context.extend(["cluster", "user"].map(|key| (key.into(), name.as_str().into())));
            document.0.insert(CURRENT.into(), name.as_str().into());
            Ok(document)
        };
        Ok(Self { document: renamed().context("failed to read the node's admin.conf")?, name })
    }

    /// The name of the context, such as `kind-kind`.
    pub fn context(&self) -> &str {
        &self.name
    }

    /// A whole kubeconfig that has only this cluster. It includes the private key.
    pub fn to_yaml(&self) -> Result<String> {
        self.document.to_yaml()
    }

    /// The same as JSON, which `kubectl` reads too.
    pub fn to_json(&self) -> Value {
        self.document.0.clone().into()
    }

    pub(super) fn document(&self) -> &Document {
        &self.document
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Renames the one cluster, user or context, and gives its body.
fn rename_only<'a>(
    document: &'a mut Document,
    noun: &str,
    name: &str,
) -> Result<&'a mut Map<String, Value>> {
    let list = document.0.get_mut(&format!("{noun}s")).and_then(Value::as_array_mut);
    let body = match list.map(Vec::as_mut_slice) {
        Some([Value::Object(item)]) => {
            item.insert("name".into(), name.into());
            item.get_mut(noun).and_then(Value::as_object_mut)
        }
        _ => None,
    };
    body.ok_or_else(|| Error::new(format!("it must hold exactly one {noun}")))
}
