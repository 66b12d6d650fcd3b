//! Images. Kubernetes tells of one only in the status of a pod, so a pull is a pod that does nothing.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rekind_plugin_api::message::Image;
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::names;
use crate::outer::Outer;
use crate::pod::{self, Awaited, owners};
use crate::record::Record;

const PULL_LIMIT: Duration = Duration::from_secs(30 * 60);

pub(crate) async fn inspect(outer: &Outer, name: &str) -> Result<Image> {
    let image = |name: &str, id: &str| Image {
        id: id.into(),
        names: vec![name.into()],
        ..Image::default()
    };
    if let Some(id) = outer.notes().images.get(name) {
        return Ok(image(name, id));
    }
    let mut records = Record::list(outer, &names::everything()).await?.into_iter();
    let Some((user, _)) = records.find(|(it, _)| it.image == name || it.image_id == name) else {
        return Err(Error::new(ErrorKind::NotFound, format!("no pod has pulled {name}")));
    };
    outer.notes().images.insert(user.image.clone(), user.image_id.clone());
    Ok(image(&user.image, &user.image_id))
}

/// Only one machine gets it, but that shows that a pod can be scheduled and can pull it.
pub(crate) async fn pull(outer: &Outer, name: &str) -> Result<()> {
    let instance = names::new_instance();
    let job: Job =
        outer.create(owners::trial(&outer.settings, &instance, name, PULL_LIMIT)).await?;
    let awaited = Awaited { instance: &instance, owner: job.uid(), claim: None, limit: PULL_LIMIT };
    let pulled = awaited.until(outer, image_id).await;
    let removed = outer.delete::<Job>(&job.name_any()).await;
    outer.notes().images.insert(name.into(), pulled?);
    removed
}

/// Runtimes put a repository or a scheme in front of it.
fn image_id(pod: &Pod) -> Option<String> {
    let (_, digits) = pod::status(pod)?.image_id.rsplit_once("sha256:")?;
    Some(format!("sha256:{digits}"))
}
