//! Pods with `hostUsers: false`, in a rootless cluster.

use rekind_tests::{BUSYBOX_IMAGE, Shell, testbed};
use serde_json::json;

#[test]
fn a_pod_has_its_own_ids_and_owns_its_files() {
    testbed(&["load", "wide", "podman"]);
    let cluster = Shell::sandbox("wide")
        .env("REKIND_PROVIDER", "podman")
        .cluster("wide")
        .create("--user-namespaces");
    cluster.load_busybox();
    cluster.kubectl("create configmap note --from-literal text=private");
    let mount = |name| json!({ "name": name, "mountPath": format!("/{name}") });
    let spec = json!({
        "hostUsers": false,
        "containers": [{
            "name": "own",
            "image": BUSYBOX_IMAGE,
            "command": ["sleep", "9999"],
            "volumeMounts": [mount("note"), mount("scratch")],
        }],
        "volumes": [
            { "name": "note", "configMap": { "name": "note", "defaultMode": 0o600 } },
            { "name": "scratch", "emptyDir": {} },
        ],
    });
    let pod =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "own" }, "spec": spec });
    cluster.apply(&pod.to_string());
    let shell = cluster.shell();
    shell.run("kubectl wait --for condition=Ready pod/own --timeout 60s || { kubectl describe pod own; false; }");

    let map = cluster.kubectl("exec own -- cat /proc/self/uid_map");
    let map: Vec<_> = map.split_whitespace().collect();
    assert!(matches!(map[..], ["0", outside, "65536"] if outside != "0"), "{map:?}");
    assert_eq!(cluster.kubectl("exec own -- cat /note/text"), "private");
    let files = "/bin/busybox /etc/hosts /etc/resolv.conf /scratch /var/run/secrets/kubernetes.io/serviceaccount/token";
    assert_eq!(cluster.kubectl(&format!("exec own -- stat -Lc %u {files} | sort -u")), "0");
}
