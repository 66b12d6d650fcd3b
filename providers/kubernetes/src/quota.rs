//! Whether a namespace's quotas have room for several pods. A dry run weighs each alone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::fault::RAISE_QUOTA;

const GIB: f64 = (1 << 30) as f64;

/// By a quota's name for each resource.
#[derive(Default)]
pub(crate) struct Demand(BTreeMap<String, f64>);

impl Demand {
    pub(crate) fn add(&mut self, pod: &Pod, claim: Option<&PersistentVolumeClaim>) {
        self.count(&["pods", "count/pods", "count/statefulsets.apps"], 1.0);
        let Some(spec) = &pod.spec else { return };
        let sidecars =
            spec.init_containers.iter().flatten().filter(|it| it.restart_policy.is_some());
        for resources in
            spec.containers.iter().chain(sidecars).filter_map(|it| it.resources.as_ref())
        {
            for (name, amount) in amounts(&resources.requests) {
                self.count(&[name, &format!("requests.{name}")], amount);
            }
            for (name, amount) in amounts(&resources.limits) {
                self.count(&[&format!("limits.{name}")], amount);
            }
        }
        let Some(claim) = claim.and_then(|it| it.spec.as_ref()) else { return };
        let class = claim.storage_class_name.as_deref().unwrap_or_default();
        let size = claim.resources.iter().flat_map(|it| amounts(&it.requests)).map(|it| it.1).sum();
        for (name, amount) in [("persistentvolumeclaims", 1.0), ("requests.storage", size)] {
            self.count(&[name, &format!("{class}.storageclass.storage.k8s.io/{name}")], amount);
        }
    }

    fn count(&mut self, names: &[&str], amount: f64) {
        names.iter().for_each(|name| *self.0.entry((*name).into()).or_default() += amount);
    }

    /// One with a scope may not apply, and is left to the server.
    pub(crate) fn check(&self, quotas: &[ResourceQuota]) -> Result<()> {
        for quota in quotas {
            let Some((spec, status)) = quota.spec.as_ref().zip(quota.status.as_ref()) else {
                continue;
            };
            let used = BTreeMap::from_iter(amounts(&status.used));
            let applies = spec.scopes.is_none() && spec.scope_selector.is_none();
            for (name, hard) in amounts(&status.hard).filter(|_| applies) {
                let left = (hard - used.get(name).unwrap_or(&0.0)).max(0.0);
                // Thousandths are exact to Kubernetes, and not as floats.
                if let Some(wanted) = self.0.get(name).filter(|it| **it > left + 1e-4) {
                    let (quota, left, wanted) = (quota.name_any(), shown(left), shown(*wanted));
                    let message =
                        format!("quota {quota} has {left} of {name} left, and this takes {wanted}");
                    return Err(
                        Error::new(ErrorKind::PermissionDenied, message).with_hint(RAISE_QUOTA)
                    );
                }
            }
        }
        Ok(())
    }
}

fn amounts(list: &Option<BTreeMap<String, Quantity>>) -> impl Iterator<Item = (&str, f64)> {
    list.iter().flatten().filter_map(|(name, it)| Some((&**name, amount(&it.0)?)))
}

/// The value of a quantity such as `500m` or `2Gi`.
pub(crate) fn amount(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |letters: &str, letter| letters.find(letter).map(|index| index as i32 + 1);
    let factor = match Vec::from_iter(quantity[number.len()..].chars())[..] {
        [] => 1.0,
        ['m'] => 1e-3,
        [letter] => 1000_f64.powi(power("kMGTPE", letter)?),
        [letter, 'i'] => 1024_f64.powi(power("KMGTPE", letter)?),
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * factor)
}

fn shown(amount: f64) -> String {
    let (amount, unit) = if amount >= 1e6 { (amount / GIB, "Gi") } else { (amount, "") };
    format!("{}{unit}", (amount * 1000.0).round() / 1000.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::outer::typed;

    #[test]
    fn quantities_have_their_values() {
        let wanted = [("2", 2.0), ("500m", 0.5), ("1.5Gi", 1.5 * GIB), ("3M", 3e6), ("1e3", 1e3)];
        for (text, value) in wanted {
            assert_eq!(amount(text), Some(value), "{text}");
        }
        assert_eq!(["", "Gi", "2GB", "2é"].map(amount), [None; 4]);
    }

    #[test]
    fn pods_that_each_fit_may_not_fit_together() {
        let requests = json!({ "requests": { "cpu": "100m", "memory": "1Gi" } });
        let pod =
            typed(json!({ "spec": { "containers": [{ "name": "a", "resources": requests }] } }))
                .unwrap();
        let quota = |spec| {
            let (hard, used) = (
                json!({ "cpu": "300m", "requests.memory": "4Gi" }),
                json!({ "requests.memory": "1Gi" }),
            );
            let status = json!({ "hard": hard, "used": used });
            [typed(json!({ "metadata": { "name": "q" }, "spec": spec, "status": status })).unwrap()]
        };
        let mut demand = Demand::default();
        (0..3).for_each(|_| demand.add(&pod, None));
        assert_eq!(demand.check(&quota(json!({}))), Ok(()));
        demand.add(&pod, None);
        let error = demand.check(&quota(json!({}))).unwrap_err();
        assert_eq!(error.message, "quota q has 0.3 of cpu left, and this takes 0.4");
        assert_eq!(demand.check(&quota(json!({ "scopes": ["BestEffort"] }))), Ok(()));
    }
}
