//! Pod and service subnets: kind's rules for their form, and Kubernetes's for their size.

use std::iter;

use ipnet::IpNet;

use super::field::Field;
use super::findings::shown;
use super::{Config, IpFamily};
use crate::model::addresses;

/// kubeadm wants ten service addresses, and no more than the API server can keep track of.
const SERVICE_BITS: std::ops::RangeInclusive<u8> = 4..=20;
/// The controller manager cuts a pod subnet into at most 2^16 ranges.
const MAX_RANGE_BITS: u8 = 16;

/// What subnets are for, and their defaults.
pub(super) struct Purpose {
    name: &'static str,
    ipv4: &'static str,
    ipv6: &'static str,
}

pub(super) const PODS: Purpose =
    Purpose { name: "pod", ipv4: "10.244.0.0/16", ipv6: "fd00:10:244::/56" };
pub(super) const SERVICES: Purpose =
    Purpose { name: "service", ipv4: "10.96.0.0/16", ipv6: "fd00:10:96::/112" };

impl Purpose {
    /// Empty after a fault.
    pub(super) fn read(&self, field: &Field, family: IpFamily) -> Vec<IpNet> {
        let default = match family {
            IpFamily::Ipv4 => self.ipv4,
            IpFamily::Ipv6 => self.ipv6,
            IpFamily::Dual => &format!("{},{}", self.ipv4, self.ipv6),
        };
        parse(field.text().unwrap_or(default), family).unwrap_or_else(|reason| {
            field
                .fault(format!("invalid {} subnet: {reason}; the default is {default}", self.name));
            Vec::new()
        })
    }
}

fn parse(text: &str, family: IpFamily) -> Result<Vec<IpNet>, String> {
    let subnets = text
        .split(',')
        .map(|part| cidr(part).ok_or_else(|| format!("failed to parse cidr \"{}\"", shown(part))))
        .collect::<Result<Vec<_>, _>>()?;
    use IpNet::{V4, V6};
    let reason = match (family, subnets.as_slice()) {
        (IpFamily::Ipv4, [V4(_)])
        | (IpFamily::Ipv6, [V6(_)])
        | (IpFamily::Dual, [_] | [V4(_), V6(_)] | [V6(_), V4(_)]) => return Ok(subnets),
        (IpFamily::Ipv4, [_]) => "expected IPv4 CIDR for IPv4 family",
        (IpFamily::Ipv6, [_]) => "expected IPv6 CIDR for IPv6 family",
        (IpFamily::Dual, _) => {
            "expected one CIDR, or one of each family, for dual-stack networking"
        }
        _ => "only one CIDR allowed for single-stack networking",
    };
    Err(reason.into())
}

/// Stricter than `IpNet`'s own parser, which takes `010.0.0.0` where Go does not.
fn cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/').filter(|(_, length)| !length.starts_with('+'))?;
    IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()
}

pub(super) fn check_free(networking: &Field, config: &Config) {
    for name in ["podSubnet", "serviceSubnet"].into_iter().filter(|_| config.settings.free_subnets)
    {
        let field = networking.get(name);
        if field.is_set() || patches_mention(config, name) {
            field.fault(format!("{name} is set, and free subnets are asked for; leave one out"));
        }
    }
}

/// Checks what kubeadm and the controller manager need, unless a patch changes what they see.
pub(super) fn check_sizes(networking: &Field, config: &Config) {
    if patches_mention(config, "serviceSubnet") {
        return;
    }
    for subnet in &config.networking.service_subnets {
        let bits = subnet.max_prefix_len();
        if !SERVICE_BITS.contains(&(bits - subnet.prefix_len())) {
            networking.get("serviceSubnet").fault(format!(
                "invalid service subnet: kubeadm refuses the size of {subnet}; use /{} to /{}",
                bits - SERVICE_BITS.end(),
                bits - SERVICE_BITS.start()
            ));
        }
    }
    let words = ["podSubnet", "node-cidr-mask-size", "allocate-node-cidrs"];
    if !words.iter().any(|word| patches_mention(config, word)) {
        for subnet in &config.networking.pod_subnets {
            check_pod_subnet(&networking.get("podSubnet"), subnet, config);
        }
    }
}

fn check_pod_subnet(field: &Field, pods: &IpNet, config: &Config) {
    let range = if pods.addr().is_ipv4() { 24 } else { 64 };
    if !(range - MAX_RANGE_BITS..=range).contains(&pods.prefix_len()) {
        return field.fault(format!(
            "invalid pod subnet: kubeadm refuses the size of {pods}, of which each node gets a \
             /{range}; use /{} to /{range}",
            range - MAX_RANGE_BITS
        ));
    }

    // The controller manager gives no node a range that holds service addresses.
    let ranges_in =
        |subnet: &IpNet| 1 << (range - subnet.prefix_len().clamp(pods.prefix_len(), range));
    let services = config.networking.service_subnets.iter().find(|it| addresses::overlap(it, pods));
    let free: usize = ranges_in(pods) - services.map_or(0, ranges_in);
    let nodes = config.nodes.len();
    let problem = match services {
        Some(services) => format!("{pods} overlaps the service subnet {services}"),
        None if free < nodes => format!("{pods} is too small"),
        None => return,
    };
    let message = format!("{problem}: it has a /{range} for {free} node(s), and there are {nodes}");
    let hint = "use a larger pod subnet, apart from the service subnet";
    if free >= nodes {
        field.warn(problem, "use subnets that are apart");
    } else if config.networking.default_cni {
        field.fault(format!("invalid pod subnet: {message}; {hint}"));
    } else {
        // Another CNI may hand out addresses in its own way.
        field.warn(message, hint);
    }
}

fn patches_mention(config: &Config, word: &str) -> bool {
    iter::once(&config.kubeadm_patches)
        .chain(config.nodes.iter().map(|node| &node.kubeadm_patches))
        .flat_map(|set| set.merge.iter().chain(set.json.iter().map(|json| &json.patch)))
        .any(|patch| patch.contains(word))
}
