//! Adding up what containers have on disk. All engines report it in the fields that Docker does.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::message::Sizes;
use crate::{ErrorKind, Result};

/// Containers whose volumes are yet to be measured.
#[derive(Default)]
pub struct Tally {
    sizes: Sizes,
    /// The container of each volume.
    owners: BTreeMap<String, String>,
}

impl Tally {
    /// Takes what inspecting a container with its size has given. One that is gone is left out.
    pub fn add(&mut self, container: &str, inspected: Result<Value>) -> Result<()> {
        let report = match inspected {
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(()),
            report => report?,
        };
        self.sizes.bytes.insert(container.into(), report["SizeRw"].as_u64().unwrap_or(0));
        let mounts = report["Mounts"].as_array().into_iter().flatten();
        let own = mounts.filter_map(|it| it["Name"].as_str()).filter(|it| is_anonymous(it));
        self.owners.extend(own.map(|volume| (volume.into(), container.into())));
        Ok(())
    }

    /// The volumes that the containers have to themselves.
    pub fn volumes(&self) -> impl Iterator<Item = &str> {
        self.owners.keys().map(String::as_str)
    }

    /// Takes a list of volumes, which may have others too, and where in each its name and size are.
    pub fn finish(mut self, volumes: &Value, name: &str, size: &str) -> Sizes {
        for volume in volumes.as_array().into_iter().flatten() {
            let owner = volume[name].as_str().and_then(|name| self.owners.get(name));
            if let Some(bytes) = owner.and_then(|owner| self.sizes.bytes.get_mut(owner)) {
                *bytes =
                    bytes.saturating_add(volume.pointer(size).and_then(Value::as_u64).unwrap_or(0));
            }
        }
        self.sizes
    }
}

fn is_anonymous(volume: &str) -> bool {
    volume.len() == 64 && volume.bytes().all(|it| it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Error;

    #[test]
    fn a_container_has_its_layer_and_its_anonymous_volumes() {
        let (own, others) = ("a".repeat(64), "b".repeat(64));
        let mounts = json!([{ "Name": own }, { "Name": "shared" }, { "Source": "/host" }]);
        let mut tally = Tally::default();
        tally.add("node", Ok(json!({ "SizeRw": 1, "Mounts": mounts }))).unwrap();
        tally.add("bare", Ok(json!({ "SizeRw": -1, "Mounts": null }))).unwrap();
        tally.add("gone", Err(Error::new(ErrorKind::NotFound, ""))).unwrap();
        assert!(tally.add("broken", Err(Error::other(""))).is_err());

        let volumes = [(&*own, 20), ("shared", 300), (&*others, 4000)];
        let volumes = json!(volumes.map(|(name, size)| json!({ "Name": name, "Size": size })));
        let expected = [("bare".into(), 0), ("node".into(), 21)];
        assert_eq!(tally.finish(&volumes, "Name", "/Size").bytes, expected.into());
    }
}
