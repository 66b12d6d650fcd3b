//! The outer cluster's refusals, each with its remedy.

use std::iter::successors;

use kube::client::AuthError;
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::settings::NAMESPACE;

pub(crate) const GRANT_ROLE: &str =
    "have the Role in providers/kubernetes/role.yaml bound to you in that namespace";
pub(crate) const RAISE_QUOTA: &str =
    "ask for fewer or smaller nodes, delete a cluster, or have the quota raised";

pub(crate) fn explain(fault: kube::Error) -> Error {
    let kube::Error::Api(status) = fault else { return unanswered(&fault) };
    let kind = match status.code {
        401 | 403 => ErrorKind::PermissionDenied,
        404 if status.message.starts_with("namespaces ") => ErrorKind::Invalid,
        404 => ErrorKind::NotFound,
        409 if status.reason == "AlreadyExists" => ErrorKind::AlreadyExists,
        400 | 422 => ErrorKind::Invalid,
        _ => ErrorKind::Other,
    };
    refusal(kind, &status.message)
}

fn unanswered(fault: &kube::Error) -> Error {
    let chain = || successors(Some(fault as &(dyn std::error::Error + 'static)), |it| it.source());
    // kube's own words for these quote the plugin's environment and its output, which has the token.
    let cause = match chain().find_map(|it| it.downcast_ref::<AuthError>()) {
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!("the context's credential plugin failed with {}", out.status)
        }
        Some(AuthError::AuthExecParse(_)) => {
            "the context's credential plugin gave no credential".into()
        }
        Some(other) => other.to_string(),
        // Each of the others repeats its source.
        None => chain().last().map(ToString::to_string).unwrap_or_default(),
    };
    Error::new(ErrorKind::Unavailable, format!("the outer cluster cannot be asked: {cause}"))
        .with_hint("see whether `kubectl version` works with that context")
}

/// For what the API server has said, to us or to a controller.
pub(crate) fn refusal(kind: ErrorKind, message: &str) -> Error {
    let remedies = [
        (
            "violates PodSecurity",
            "a node is a privileged pod: label the namespace pod-security.kubernetes.io/enforce=privileged",
        ),
        ("exceeded quota", RAISE_QUOTA),
        ("must specify", "the namespace has a quota on limits: give --cpus and --memory"),
        ("usage per ", "give --cpus and --memory that the namespace's LimitRange allows"),
        ("\" cannot ", GRANT_ROLE),
        ("namespaces \"", &format!("create it, or name another in {NAMESPACE}")),
        ("Unauthorized", "log in to the outer cluster again"),
        ("denied", "a node is a privileged pod: have the namespace exempted from that policy"),
        ("disallowed by cluster policy", "use a cluster that allows privileged pods"),
    ];
    let mut error = Error::new(kind, format!("the outer cluster says: {message}"));
    error.hint = remedies.iter().find(|it| message.contains(it.0)).map(|it| it.1.into());
    error
}

pub(crate) fn unless_gone<T>(result: kube::Result<T>) -> Result<Option<T>> {
    match result.map_err(explain) {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
