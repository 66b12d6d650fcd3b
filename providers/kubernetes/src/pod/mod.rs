//! Pods: what they are asked to be, what owns them, and how they are doing.

pub(crate) mod owners;
mod template;
#[cfg(test)]
mod tests;
mod wait;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

pub(crate) use self::template::Blueprint;
pub(crate) use self::wait::{Awaited, await_end};
use crate::names::INSTANCE;

/// The name that a container has in its pod.
pub(crate) const CONTAINER: &str = "rekind";

pub(crate) fn is_of(pod: &Pod, instance: &str) -> bool {
    pod.labels().get(INSTANCE).is_some_and(|it| it == instance)
}

pub(crate) fn status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|it| it.name == CONTAINER)
}

pub(crate) fn runs(pod: &Pod) -> bool {
    let running = status(pod).and_then(|it| it.state.as_ref()?.running.as_ref());
    running.is_some() && pod.metadata.deletion_timestamp.is_none()
}

pub(crate) fn exit_code(pod: &Pod) -> Option<i32> {
    Some(status(pod)?.state.as_ref()?.terminated.as_ref()?.exit_code)
}
