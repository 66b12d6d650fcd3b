use proptest::prelude::*;
use serde_json::json;

use super::*;

fn values(keys: &'static str) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (0..9).prop_map(Value::from),
        "[ab0: #\"\n]{0,3}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((keys, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn changes() -> impl Strategy<Value = Vec<(String, Option<String>)>> {
    prop::collection::vec(
        ("[a-c]|enable-hostpath-provisioner", prop::option::of("[0-9a-z.]{0,3}")),
        0..5,
    )
}

fn with_patches(patches: impl IntoIterator<Item = Value>) -> Config {
    let mut config = config("");
    for mut patch in patches {
        patch["kind"] = "ClusterConfiguration".into();
        config.kubeadm_patches.merge.push(patch.to_string());
    }
    config
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(128))]

    #[test]
    fn ordinary_fields_merge_as_rfc_7386_says(target in values("[abc]"), patch in values("[abc]")) {
        let (mut ours, patch) = (json!({"a": target}), json!({"a": patch}));
        let mut expected = ours.clone();
        json_patch::merge(&mut expected, &patch);
        merge::merge(&mut ours, patch.as_object().unwrap(), ApiVersion::V1beta4);
        prop_assert_eq!(ours, expected);
    }

    #[test]
    fn maps_of_flags_mean_the_same_in_every_api(patches in prop::collection::vec(changes(), 0..4)) {
        let config = with_patches(patches.into_iter().map(|changes| {
            json!({"controllerManager": {"extraArgs": Value::from_iter(changes)}})
        }));
        let on = |version| flags(&of_node(&config, 0, version).cluster["controllerManager"]["extraArgs"]);
        let mut listed = on(V1BETA4);
        listed.sort();
        prop_assert_eq!(listed, on(V1BETA3));
    }

    #[test]
    fn operations_for_v1beta3_give_the_same_flags_in_v1beta4(changes in changes()) {
        let mut config = config("");
        for (name, value) in changes {
            let path = format!("/controllerManager/extraArgs/{name}");
            let add = json!({"op": "add", "path": path, "value": value.as_deref().unwrap_or("")});
            let list = match value {
                Some(_) => json!([add]),
                None => json!([add, {"op": "remove", "path": path}]),
            };
            config.kubeadm_patches.json.push(crate::model::TargetedPatch {
                group: "kubeadm.k8s.io".into(),
                version: "v1beta3".into(),
                kind: "ClusterConfiguration".into(),
                patch: list.to_string(),
            });
        }
        let on = |version| flags(&of_node(&config, 0, version).cluster["controllerManager"]["extraArgs"]);
        let mut listed = on(V1BETA4);
        listed.sort();
        prop_assert_eq!(listed, on(V1BETA3));
    }

    #[test]
    fn a_list_sets_all_its_values_however_often_it_is_applied(changes in changes()) {
        let set = || changes.iter().filter(|(_, value)| value.is_some());
        let list: Value = set().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let patch = json!({"controllerManager": {"extraArgs": list}});
        let once = of_node(&with_patches([patch.clone()]), 0, V1BETA4);
        for (name, _) in set() {
            let given: Vec<_> = set().filter(|c| c.0 == *name).filter_map(|c| c.1.as_deref()).collect();
            prop_assert_eq!(args::all(&once.cluster["controllerManager"], "extraArgs", name), given);
        }
        prop_assert_eq!(of_node(&with_patches([patch.clone(), patch]), 0, V1BETA4), once);
    }

    #[test]
    fn any_shape_of_patch_is_refused_or_survives_yaml(
        patch in values("apiServer|extraArgs|certSANs|name|value|metadata|timeoutForControlPlane"),
        pin in prop::option::of(Just("kubeadm.k8s.io/v1beta3")),
        version in prop::sample::select(&[V1BETA3, V1BETA4][..]),
    ) {
        let config = with_patches([
            json!({"apiVersion": pin, "apiServer": patch, "metadata": patch, "featureGates": patch}),
        ]);
        let versions = [version.parse().unwrap()];
        let verdict = review(&config, &versions, true, &Reporter::default());
        let documents = preview(&config, 0, &versions[0]);
        prop_assert_eq!(verdict.is_ok(), documents.is_ok());
        if let Ok(documents) = documents {
            let read = yaml::parse_all(&documents.to_yaml().unwrap()).unwrap();
            prop_assert!(read.iter().eq(documents.iter()));
        }
    }

    #[test]
    fn patches_are_read_like_any_other_yaml(value in values("[abc]")) {
        let value = json!({"a": value});
        let documents = read::documents(&yaml::to_string(&value).unwrap()).unwrap();
        prop_assert_eq!(&documents[0].value, &value);
    }
}
