use serde_json::{Value, json};

use super::{THREE_CONTROL_PLANES, config};
use crate::Result;
use crate::model::Survey;
use crate::plan::kubeadm::args;
use crate::plan::{Facts, NodePlan, Plan};
use crate::util::yaml;

const ORDINARY: &str = "/kind/kubeadm.conf";
const BRING_UP: &str = "/kind/rekind/bring-up.conf";
const TWO_NODES: &str = "nodes: [{}, {role: worker}]";
const TOKEN: &str = "random.randomrandomrand";

/// The nodes have the addresses 1, 2 and so on of each family, and what `change` gives them.
fn plan_with(body: &str, change: impl Fn(&mut Survey)) -> Result<Plan> {
    let config = config(body);
    let survey = |n| {
        let mut survey = Survey {
            version: "v1.36.3".parse().unwrap(),
            addresses: [format!("10.89.0.{n}"), format!("fc00::{n}")]
                .map(|ip| ip.parse().unwrap())
                .into(),
            booted: Default::default(),
            mtu: 1400,
            missing_controllers: Vec::new(),
            limited: Vec::new(),
            cpus: 8,
            memory_bytes: 16 << 30,
            oom_score_adj: Some(200),
            user_namespace: false,
            cgroup_v1: false,
            containerd_config: String::new(),
            mounted_containerd_config: None,
            has_patched_entrypoint: false,
            cni_manifest: None,
            storage_manifest: None,
            quirks: Vec::new(),
        };
        change(&mut survey);
        survey
    };
    let surveys = &Vec::from_iter((1..=config.nodes.len()).map(survey));
    let facts = Facts {
        provider: "acme",
        surveys,
        load_balancer_addresses: &[],
        fixed_addresses: true,
        token: TOKEN,
    };
    Plan::new(&config, &facts)
}

#[track_caller]
fn plan(body: &str) -> Plan {
    plan_with(body, |_| {}).unwrap()
}

fn patch(kind: &str, fields: &str) -> String {
    format!("kubeadmConfigPatches: ['{{kind: {kind}, {fields}}}']\n")
}

fn controller_flag(flag: &str) -> String {
    patch("ClusterConfiguration", &format!("controllerManager: {{extraArgs: {{{flag}}}}}"))
}

fn file<'a>(node: &'a NodePlan, path: &str) -> Option<&'a str> {
    let file = node.files.iter().find(|file| file.path == path)?;
    str::from_utf8(&file.contents).ok()
}

#[track_caller]
fn document(node: &NodePlan, path: &str, kind: &str) -> Value {
    let documents = yaml::parse_all(file(node, path).unwrap()).unwrap();
    documents.into_iter().find(|document| document["kind"] == kind).unwrap()
}

fn pod_subnets(plan: &Plan) -> Value {
    plan.nodes().map(|node| node.object["spec"]["podCIDRs"].clone()).collect()
}

#[test]
fn each_node_has_a_pod_subnet_of_each_family_and_routes_to_the_others() {
    let plan = plan(&format!("networking: {{ipFamily: dual}}\n{TWO_NODES}"));
    assert_eq!(
        pod_subnets(&plan),
        json!([["10.244.0.0/24", "fd00:10:244::/64"], ["10.244.1.0/24", "fd00:10:244:1::/64"]])
    );
    assert_eq!(
        file(&plan.first, "/kind/rekind/routes").unwrap(),
        "route replace 10.244.1.0/24 via 10.89.0.2\nroute replace fd00:10:244:1::/64 via fc00::2\n"
    );
    let cni = file(&plan.others[0], "/etc/cni/net.d/10-kindnet.conflist").unwrap();
    let link = &serde_json::from_str::<Value>(cni).unwrap()["plugins"][0];
    assert_eq!(link["mtu"], 1400);
    assert_eq!(link["ipam"]["ranges"][0], json!([{ "subnet": "10.244.1.0/24" }]));
}

#[test]
fn pod_subnets_are_those_that_the_controller_manager_would_give() {
    for (settings, expected) in [
        (
            controller_flag("node-cidr-mask-size: 26"),
            json!([["10.244.0.0/26"], ["10.244.0.64/26"]]),
        ),
        (
            "networking: {serviceSubnet: 10.244.0.0/23}\n".into(),
            json!([["10.244.2.0/24"], ["10.244.3.0/24"]]),
        ),
        (controller_flag("allocate-node-cidrs: false"), json!([null, null])),
        (
            patch("ClusterConfiguration", "networking: {podSubnet: 10.7.0.0/16}"),
            json!([["10.7.0.0/24"], ["10.7.1.0/24"]]),
        ),
        (
            "networking: {ipFamily: dual, podSubnet: 10.7.0.0/16}\n".into(),
            json!([["10.7.0.0/24"], ["10.7.1.0/24"]]),
        ),
    ] {
        assert_eq!(pod_subnets(&plan(&format!("{settings}{TWO_NODES}"))), expected, "{settings}");
    }
}

#[test]
fn a_small_pod_subnet_is_refused_only_with_the_default_cni() {
    let small = patch("ClusterConfiguration", "networking: {podSubnet: 10.7.0.0/24}");
    let error = plan_with(&format!("{small}{TWO_NODES}"), |_| {}).err().unwrap();
    assert!(error.to_string().ends_with("has room for 1 node(s), not 2"), "{error}");

    let plan = plan(&format!(
        "networking: {{podSubnet: 10.7.0.0/24, disableDefaultCNI: true}}\n{TWO_NODES}"
    ));
    assert_eq!(pod_subnets(&plan), json!([["10.7.0.0/24"], null]));
    assert!(plan.first.files.iter().all(|file| !file.path.starts_with("/etc/cni")));
}

#[test]
fn a_control_plane_repels_workloads_only_if_there_is_a_worker() {
    let role = "node-role.kubernetes.io/control-plane";
    let alone = plan("").first.object;
    assert_eq!(alone["metadata"]["labels"], json!({ role: "" }));
    assert_eq!(alone["spec"]["taints"], json!([]));
    assert!(plan("nodes: [{}, {}]").nodes().all(|node| node.object["spec"]["taints"] == json!([])));
    let first = plan("nodes: [{role: worker}, {}]").first.object;
    assert_eq!(first["spec"]["taints"], json!([{ "key": role, "effect": "NoSchedule" }]));
    assert_eq!(first["spec"]["providerID"], "kind://acme/c/c-control-plane");
}

#[test]
fn a_node_is_registered_as_its_labels_and_patches_say() {
    let patches = patch(
        "JoinConfiguration",
        r#"nodeRegistration: {name: edge, kubeletExtraArgs: {register-with-taints: "gpu=yes:NoExecute"}}"#,
    );
    let plan = plan(&format!(
        "{patches}nodes: [{{}}, {{role: worker, labels: {{tier: web, node-role.kubernetes.io/edge: ''}}}}]"
    ));
    let worker = &plan.others[0].object;
    assert_eq!(worker["metadata"]["name"], "edge");
    assert_eq!(
        worker["metadata"]["labels"],
        json!({ "tier": "web", "node-role.kubernetes.io/edge": "" })
    );
    assert_eq!(
        worker["spec"]["taints"],
        json!([{ "key": "gpu", "value": "yes", "effect": "NoExecute" }])
    );
}

#[test]
fn a_kubelet_is_certified_under_the_name_that_it_calls_itself() {
    let rename =
        |kind| patch(kind, "nodeRegistration: {kubeletExtraArgs: {hostname-override: Deck}}");
    let first = plan(&rename("InitConfiguration")).first;
    assert_eq!(first.name, "deck");
    assert_eq!(document(&first, BRING_UP, "InitConfiguration")["nodeRegistration"]["name"], "deck");

    let twins = rename("JoinConfiguration") + "nodes: [{}, {role: worker}, {role: worker}]";
    let error = plan_with(&twins, |_| {}).err().unwrap().to_string();
    assert_eq!(error, r#"a patch names c-worker2 "deck", which is the name of c-worker"#);
}

#[test]
fn tuning_yields_to_patches() {
    let leader_elect = |body: &str| {
        let cluster = document(&plan(body).first, BRING_UP, "ClusterConfiguration");
        args::get(&cluster["controllerManager"], "extraArgs", "leader-elect").map(str::to_owned)
    };
    assert_eq!(leader_elect("").unwrap(), "false");
    assert_eq!(leader_elect(&controller_flag("leader-elect: true")).unwrap(), "true");
    assert_eq!(leader_elect(THREE_CONTROL_PLANES), None);

    let token = |body: &str| {
        document(&plan(body).first, ORDINARY, "InitConfiguration")["bootstrapTokens"][0]["token"]
            .take()
    };
    assert_eq!(token(""), TOKEN);
    let mine = "chosen.0123456789abcdef";
    assert_eq!(
        token(&patch("InitConfiguration", &format!("bootstrapTokens: [{{token: {mine}}}]"))),
        mine
    );

    let rsa = plan(&patch("ClusterConfiguration", "encryptionAlgorithm: RSA-4096"));
    assert_eq!(
        document(&rsa.first, BRING_UP, "ClusterConfiguration")["encryptionAlgorithm"],
        "RSA-4096"
    );
}

#[test]
fn what_is_beyond_a_nodes_limits_is_reserved() {
    let plan =
        plan("---\n{apiVersion: rekind.dev/v1alpha1, kind: Settings, cpus: 1.5, memory: 15Gi}");
    let config = file(&plan.first, "/kind/rekind/bring-up.conf").unwrap();
    assert!(config.contains("cpu=6500m,memory=1073741824"), "{config}");
}

#[test]
fn only_a_node_that_lacks_controllers_does_without_limits() {
    let kubelet = |plan: Plan| document(&plan.others[0], BRING_UP, "KubeletConfiguration");
    let whole = kubelet(plan(TWO_NODES));
    assert_eq!(
        (&whole["cgroupDriver"], &whole["cgroupsPerQOS"]),
        (&json!("systemd"), &Value::Null)
    );

    let body = patch("KubeletConfiguration", "cgroupsPerQOS: true") + TWO_NODES;
    let lacking =
        kubelet(plan_with(&body, |it| it.missing_controllers.push("cpu".into())).unwrap());
    assert_eq!(
        (&lacking["cgroupDriver"], &lacking["cgroupsPerQOS"]),
        (&json!("cgroupfs"), &json!(false))
    );
}

#[test]
fn only_on_a_rootless_node_do_the_kubelet_and_kube_proxy_keep_their_oom_score() {
    for kind in ["KubeletConfiguration", "KubeProxyConfiguration"] {
        let score = |body: &str, rootless| {
            let plan = plan_with(body, |it| it.user_namespace = rootless).unwrap();
            document(&plan.first, ORDINARY, kind)["oomScoreAdj"].take()
        };
        assert_eq!((score("", true), score("", false)), (json!(200), Value::Null));
        assert_eq!(score(&patch(kind, "oomScoreAdj: 500"), true), 500);
    }
}

#[test]
fn etcds_first_members_are_named_only_in_the_config_that_is_never_uploaded() {
    let members = |node: &NodePlan, path| {
        let cluster = document(node, path, "ClusterConfiguration");
        args::get(&cluster["etcd"]["local"], "extraArgs", "initial-cluster").map(str::to_owned)
    };
    for node in plan(THREE_CONTROL_PLANES).nodes().take(3) {
        assert_eq!(
            members(node, BRING_UP).unwrap(),
            "c-control-plane=https://10.89.0.1:2380,c-control-plane2=https://10.89.0.2:2380,\
             c-control-plane3=https://10.89.0.3:2380"
        );
        assert_eq!(members(node, ORDINARY), None);
    }
    assert_eq!(members(&plan(TWO_NODES).first, BRING_UP), None);
}

#[test]
fn a_workers_authority_is_shown_to_its_kubelet_but_not_to_kubeadm() {
    let worker = &plan(TWO_NODES).others[0];
    let directory = &document(worker, BRING_UP, "ClusterConfiguration")["certificatesDir"];
    assert!(!directory.as_str().unwrap().starts_with("/etc"));
    let kubelet = document(worker, BRING_UP, "KubeletConfiguration");
    assert_eq!(kubelet["authentication"]["x509"]["clientCAFile"], "/etc/kubernetes/pki/ca.crt");
}

#[test]
fn add_ons_that_are_not_wanted_are_not_installed() {
    assert!(plan("").runs_phase("addon/kube-proxy"));
    assert!(!plan("networking: {kubeProxyMode: none}").runs_phase("addon/kube-proxy"));
    let skipping = plan(&patch("InitConfiguration", "skipPhases: [addon]"));
    assert_eq!(skipping.late_phases, ["upload-config/all", "bootstrap-token"]);
}

#[test]
fn the_cni_manifest_is_filled_in_only_as_its_markers_ask() {
    let variables = |body: &str, markers: &str, value: &str| {
        let manifest = format!(
            "# {markers}\n---\nkind: DaemonSet\n\
             spec: {{template: {{spec: {{containers: [{{env: [{{name: A, value: '{value}'}}]}}]}} }} }}"
        );
        let plan = plan_with(body, |survey| survey.cni_manifest = Some(manifest.clone()))?;
        let variables =
            |object: &Value| object.pointer("/spec/template/spec/containers/0/env").cloned();
        Ok::<_, crate::Error>(plan.cni_objects.first().and_then(variables))
    };
    let (both, subnet) = (
        "would you kindly template this file, would you kindly patch this file",
        "{{ .PodSubnet }}",
    );
    assert_eq!(
        variables("", both, subnet).unwrap().unwrap(),
        json!([
            { "name": "A", "value": "10.244.0.0/16" },
            { "name": "CONTROL_PLANE_ENDPOINT", "value": "c-control-plane:6443" },
        ])
    );
    assert_eq!(
        variables("", "", subnet).unwrap().unwrap(),
        json!([{ "name": "A", "value": subnet }])
    );
    assert_eq!(variables("networking: {disableDefaultCNI: true}", both, subnet).unwrap(), None);
    assert!(variables("", both, "{{ .Other }}").unwrap_err().hint().is_some());
}
