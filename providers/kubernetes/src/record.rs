//! What a container's StatefulSet records of it, beyond what Kubernetes has fields for.

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use rekind_plugin_api::message::{Attachment, Port};
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::fault::unless_gone;
use crate::names;
use crate::outer::Outer;

/// The annotation that has it, in JSON.
pub(crate) const RECORD: &str = "rekind.dev/container";
/// The annotation that has a stopped container's exit status, since its pod is gone.
pub(crate) const EXIT_CODE: &str = "rekind.dev/exit-code";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub name: String,
    pub instance: String,
    pub labels: BTreeMap<String, String>,
    pub image: String,
    pub image_id: String,
    pub system: bool,
    pub place: Attachment,
    pub subnets: Vec<IpNet>,
    pub ports: Vec<Port>,
    /// The storage class of its disk, if that outlasts its pod.
    pub storage_class: Option<String>,
    /// When its time to live ends, in seconds since 1970.
    pub expires: Option<i64>,
}

impl Record {
    /// None for a StatefulSet that is someone else's.
    pub(crate) fn of(set: &StatefulSet) -> Option<Self> {
        serde_json::from_str(set.annotations().get(RECORD)?).ok()
    }

    pub(crate) async fn list(outer: &Outer, selector: &str) -> Result<Vec<(Self, StatefulSet)>> {
        let sets = outer.list::<StatefulSet>(selector).await?.into_iter();
        let found = Vec::from_iter(sets.filter_map(|set| Some((Self::of(&set)?, set))));
        found.iter().for_each(|(record, _)| record.note(outer));
        Ok(found)
    }

    pub(crate) async fn get(outer: &Outer, name: &str) -> Result<(Self, StatefulSet)> {
        let set = unless_gone(outer.api().get(&names::object(name)).await)?;
        let found = set.and_then(|set| Some((Self::of(&set).filter(|it| it.name == name)?, set)));
        found.inspect(|(record, _)| record.note(outer)).ok_or_else(|| {
            let message = format!("there is no container {name} in {}", outer.place());
            Error::new(ErrorKind::NotFound, message)
        })
    }

    fn note(&self, outer: &Outer) {
        outer.notes().is_system.insert(self.name.clone(), self.system);
    }

    /// The name of its PersistentVolumeClaim's template, and of the volume in its pod.
    pub(crate) fn disk(&self) -> String {
        format!("disk-{}", self.instance)
    }

    pub(crate) fn claim(&self) -> Option<String> {
        self.storage_class.as_ref().map(|_| format!("{}-{}", self.disk(), names::pod(&self.name)))
    }
}
