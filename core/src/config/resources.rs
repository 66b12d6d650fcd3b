//! What the engine gives a node: CPUs, memory and devices.

use super::field::Field;
use super::{NodeConfig, Resources, Role};

const MIB: u64 = 1 << 20;
const UNITS: [(&str, u64); 4] = [("k", 1 << 10), ("m", MIB), ("g", 1 << 30), ("t", 1 << 40)];

pub(super) fn read(cpus: &Field, memory: &Field, devices: &[Field]) -> Resources {
    let device = |field: &Field| {
        field
            .parsed(device, "is neither an absolute path nor a CDI name such as nvidia.com/gpu=all")
    };
    Resources {
        cpu_millis: cpus.parsed(millis, "is no number of CPUs; write 2, 1.5 or 1500m"),
        memory_bytes: memory.parsed(bytes, "is no amount of memory; write 2Gi, 2g or 512Mi"),
        devices: devices.iter().filter_map(device).collect(),
    }
}

/// With less, the kubelet turns away Kubernetes' own pods, or the kernel kills them.
pub(super) fn check(field: &Field, node: &NodeConfig) {
    let (millis, mebibytes) = if node.role == Role::Worker { (200, 256) } else { (1000, 768) };
    if node.resources.cpu_millis.is_some_and(|given| given < millis) {
        field.fault(format!("{} needs at least {millis}m of CPU", node.name));
    }
    if node.resources.memory_bytes.is_some_and(|given| given < mebibytes * MIB) {
        field.fault(format!("{} needs at least {mebibytes}Mi of memory", node.name));
    }
}

fn scaled(number: &str, unit: u64) -> Option<u64> {
    let is_decimal = number.chars().all(|c| c.is_ascii_digit() || c == '.');
    let value = number.parse::<f64>().ok().filter(|_| is_decimal)? * unit as f64;
    (1.0..1e15).contains(&value).then(|| value.round() as u64)
}

fn millis(text: &str) -> Option<u64> {
    let millis =
        text.strip_suffix('m').map_or_else(|| scaled(text, 1000), |number| scaled(number, 1));
    millis.filter(|millis| *millis < 100_000_000)
}

/// Units are powers of 1024 however they are spelt, as engines have them.
fn bytes(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let text = text.strip_suffix('b').unwrap_or(&text);
    let with_unit = |(letter, unit): (&str, u64)| {
        scaled(text.strip_suffix('i').unwrap_or(text).strip_suffix(letter)?, unit)
    };
    UNITS.into_iter().find_map(with_unit).or_else(|| scaled(text, 1))
}

fn device(text: &str) -> Option<String> {
    let is_cdi =
        text.split_once('=').is_some_and(|(kind, name)| kind.contains('/') && !name.is_empty());
    // To an engine, a colon in a path starts another.
    let is_valid = if text.starts_with('/') { !text.contains(':') } else { is_cdi };
    (is_valid && !text.contains([',', '\n'])).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_as_engines_and_kubernetes_write_them() {
        assert_eq!(["2", "1.5", "250m"].map(millis), [2000, 1500, 250].map(Some));
        assert_eq!(["2Gi", "2g", "2GB", "2048MiB", "2147483648"].map(bytes), [Some(2 << 30); 5]);
        for text in ["", "0", "-1", "1e3", "inf", "m", "2x", "99999999999999999999"] {
            assert_eq!((millis(text), bytes(text)), (None, None), "{text}");
        }
    }
}
