//! A config that the user mounts in place of the image's.
//!
//! It stands as it is, but for what the node cannot run without. The boot script has put that in
//! the image's config, from where it is carried over.

use serde_json::{Value, json};

use super::names::{CRI, CRI_IMAGES, CRI_RUNTIME};
use super::{from_toml, to_toml, version_of};
use crate::Result;
use crate::util::error::Context;
use crate::util::json::child;

const RUNC: &str = "io.containerd.runc.v2";

/// A setting's place below `plugins`: in version 2, and from version 3.
type Setting = [&'static [&'static str]; 2];

const SNAPSHOTTER: Setting = [&[CRI, "containerd", "snapshotter"], &[CRI_IMAGES, "snapshotter"]];
const PAUSE_IMAGE: Setting = [&[CRI, "sandbox_image"], &[CRI_IMAGES, "pinned_images", "sandbox"]];
const KEEPS_OOM_SCORE: Setting =
    [&[CRI, "restrict_oom_score_adj"], &[CRI_RUNTIME, "restrict_oom_score_adj"]];
const RUNTIMES: Setting =
    [&[CRI, "containerd", "runtimes"], &[CRI_RUNTIME, "containerd", "runtimes"]];

/// The text of the config that a node with the `mounted` one runs on.
pub(crate) fn adopt(mounted: &str, of_image: &str) -> Result<String> {
    let read = |text| {
        let mut config = from_toml(text)?;
        config["version"] = version_of(&config)?.unwrap_or(2).into();
        Ok::<_, crate::Error>(config)
    };
    let mut config = read(mounted).context("the containerd config that is mounted")?;
    let mut node = read(of_image).context("the image's containerd config")?;
    let mut needed = |setting| place(&mut node, setting).take();

    fill(place(&mut config, PAUSE_IMAGE), needed(PAUSE_IMAGE));
    // containerd's defaults are spelt out in most configs, and so are nobody's choice.
    for (setting, default) in [(SNAPSHOTTER, json!("overlayfs")), (KEEPS_OOM_SCORE, json!(false))] {
        let own = place(&mut config, setting);
        if own.is_null() || *own == default {
            *own = needed(setting);
        }
    }
    let runc = needed(RUNTIMES)["runc"].clone();
    let runtimes = place(&mut config, RUNTIMES);
    for key in ["runtime_type", "base_runtime_spec"] {
        fill(child(child(runtimes, "runc"), key), runc[key].clone());
    }
    let all = runtimes.as_object_mut().into_iter().flat_map(|all| all.values_mut());
    for runtime in all.filter(|runtime| runtime["runtime_type"] == RUNC) {
        for (key, value) in runc["options"].as_object().into_iter().flatten() {
            let own = child(child(runtime, "options"), key);
            // The cgroup driver must be the kubelet's, but a runtime may be another program.
            if key == "BinaryName" { fill(own, value.clone()) } else { own.clone_from(value) }
        }
    }
    for (name, plugin) in node["proxy_plugins"].as_object().into_iter().flatten() {
        fill(child(child(&mut config, "proxy_plugins"), name), plugin.clone());
    }
    to_toml(config)
}

fn place(config: &mut Value, setting: Setting) -> &mut Value {
    let path = setting[usize::from(config["version"].as_u64() > Some(2))];
    path.iter().fold(child(config, "plugins"), |table, key| child(table, key))
}

fn fill(own: &mut Value, default: Value) {
    if own.is_null() || *own == "" {
        *own = default;
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};

    use super::*;

    /// As the boot script leaves it in a rootless node that has no cgroup controllers.
    const OF_IMAGE: &str = r#"
        version = 2
        proxy_plugins.fuse-overlayfs.type = "snapshot"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "pause:1"
        restrict_oom_score_adj = true
        containerd.snapshotter = "fuse-overlayfs"
        containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
        containerd.runtimes.runc.options = { SystemdCgroup = false, BinaryName = "/wrapper" }
    "#;

    fn adopted(mounted: &str) -> Value {
        from_toml(&adopt(mounted, OF_IMAGE).unwrap()).unwrap()
    }

    #[test]
    fn a_config_of_a_few_lines_gets_all_that_the_node_needs() {
        let mut expected = from_toml(OF_IMAGE).unwrap();
        expected["debug"] = json!({ "level": "warn" });
        assert_eq!(adopted("debug.level = 'warn'"), expected);
    }

    #[test]
    fn a_dump_of_defaults_keeps_its_version_and_its_choices() {
        let config = adopted(
            "version = 3
            [plugins.'io.containerd.cri.v1.images']
            snapshotter = 'overlayfs'
            pinned_images.sandbox = 'mine:1'
            [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes]
            runc.options = { SystemdCgroup = true, BinaryName = '' }
            crun = { runtime_type = 'io.containerd.runc.v2', options.BinaryName = 'crun' }
            kata.runtime_type = 'io.containerd.kata.v2'",
        );
        let plugins = &config["plugins"];
        assert_eq!(
            plugins[CRI_IMAGES],
            json!({ "snapshotter": "fuse-overlayfs", "pinned_images": { "sandbox": "mine:1" } })
        );
        let options = |name| &plugins[CRI_RUNTIME]["containerd"]["runtimes"][name]["options"];
        assert_eq!(*options("runc"), json!({ "SystemdCgroup": false, "BinaryName": "/wrapper" }));
        assert_eq!(*options("crun"), json!({ "SystemdCgroup": false, "BinaryName": "crun" }));
        assert_eq!((options("kata"), &plugins[CRI]), (&Value::Null, &Value::Null));
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn adopting_twice_changes_nothing_more(config in damaged(from_toml(OF_IMAGE).unwrap())) {
            let once = to_toml(config).and_then(|text| adopt(&text, OF_IMAGE));
            proptest::prop_assume!(once.is_ok());
            let once = once.unwrap();
            assert_eq!(adopted(&once), from_toml(&once).unwrap());
        }
    }
}
