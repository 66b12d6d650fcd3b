//! A file that is mounted from the host is never written.

use rekind_tests::{NODE_IMAGE, Shell};

use crate::checks::{
    RESTORE, dev, dev_on, in_node, nothing_is_left, saved_and_deleted, try_create,
};

#[test]
fn a_node_works_beside_the_files_that_are_mounted_where_it_writes() {
    let cluster = dev().cluster("beside");
    let (files, shell) = (cluster.scratch(), cluster.shell().clone());
    let host = format!("{}/host", files.path());
    files.write("host/own.toml", "version = 2\n[metrics]\naddress = '127.0.0.1:1338'\n");
    files.write(
        "host/containerd/config.toml",
        "version = 3\n[metrics]\naddress = '127.0.0.1:1339'\n",
    );
    files.write("host/containerd/certs.d/depot.test/hosts.toml", "");
    files.write("host/hosts", "127.0.0.1 localhost\n192.0.2.77 own.test\n");
    files.write("host/resolv.conf", "nameserver 192.0.2.1\nsearch own.test\n");
    files.write("host/machine-id", "0123456789abcdef0123456789abcdef\n");
    files.write("host/net.d/notes", "");
    files.write("host/units/90-own.conf", "[Service]\nEnvironment=OWN=yes\n");
    files.write("host/ssl/ca-certificates.crt", "# the company's\n");
    shell.run(format!(
        "cd {host}; mkdir pki manifests authorities
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -keyout pki/ca.key -out pki/ca.crt"
    ));
    let mounts = |pairs: &[(&str, &str)], read_only| {
        let mount = |(name, target): &(&str, &str)| {
            format!("{{hostPath: {host}/{name}, containerPath: {target}, readOnly: {read_only}}}")
        };
        let common = [
            ("hosts", "/etc/hosts"),
            ("resolv.conf", "/etc/resolv.conf"),
            ("net.d", "/etc/cni/net.d"),
            ("units", "/etc/systemd/system/kubelet.service.d"),
            ("ssl", "/etc/ssl/certs"),
            ("authorities", "/usr/local/share/ca-certificates"),
        ];
        Vec::from_iter(pairs.iter().chain(&common).map(mount)).join(", ")
    };
    let first = [
        ("own.toml", "/etc/containerd/config.toml"),
        ("pki", "/etc/kubernetes/pki"),
        ("manifests", "/etc/kubernetes/manifests"),
        ("machine-id", "/etc/machine-id"),
    ];
    let config = format!(
        "networking: {{dnsSearch: [given.test]}}
nodes: [{{extraMounts: [{}]}}, {{role: worker, extraMounts: [{}]}}]",
        mounts(&first, false),
        mounts(&[("containerd", "/etc/containerd")], true),
    );
    let listing = format!("find {host} -printf '%p %s %C@\\n' | sort");
    let before = shell.run(&listing);

    let flags = format!("--ca-certificate {host}/pki/ca.crt --wait 2m");
    let cluster = cluster.create_with(&config, &flags);
    let has_its_settings = || {
        for (node, port) in [("control-plane", 1338), ("worker", 1339)] {
            let script = format!(
                "curl -sSf 127.0.0.1:{port}/v1/metrics >/dev/null
                getent hosts own.test; grep -q given.test /etc/resolv.conf
                systemctl show kubelet -p Environment | grep -q OWN=yes
                grep -q company /etc/ssl/certs/ca-certificates.crt; grep -q BEGIN /etc/ssl/certs/ca-certificates.crt"
            );
            in_node(&cluster, node, &script);
        }
        let authority = "config view --raw -o jsonpath={..certificate-authority-data}";
        cluster.kubectl(&format!("{authority} | base64 -d | cmp - {host}/pki/ca.crt"));
        assert_eq!(shell.run(&listing), before);
    };
    has_its_settings();
    let _snapshot = saved_and_deleted(&cluster);
    shell.run(format!("{RESTORE} --wait 2m"));
    has_its_settings();

    // What is not written stays a mount.
    cluster.scratch().write("host/containerd/certs.d/later", "");
    in_node(&cluster, "worker", "test -e /etc/containerd/certs.d/later");
}

#[test]
fn a_mount_whose_file_would_be_replaced_is_refused_before_anything_is_made() {
    let cluster = dev().cluster("replaced");
    let file = cluster.scratch().write("kubelet.yaml", "maxPods: 7");
    let mount = format!("{{hostPath: {file}, containerPath: /var/lib/kubelet/config.yaml}}");
    try_create(&cluster, &format!("nodes: [{{extraMounts: [{mount}]}}]"), "--retain")
        .failure()
        .says("KubeletConfiguration");
    nothing_is_left(&cluster);
    assert_eq!(cluster.shell().run(format!("cat {file}")), "maxPods: 7");
}

#[test]
fn a_missing_directory_is_made() {
    let cluster = dev().cluster("missing");
    let path = format!("{}/not/yet", cluster.scratch().path());
    let config = format!("nodes: [{{extraMounts: [{{hostPath: {path}, containerPath: /data}}]}}]");
    cluster.create_with(&config, "").shell().run(format!("test -d {path} -a -O {path}"));
}

/// A restart would not do: the node's containerd and kubelet are set up for what it had.
#[test]
fn a_cluster_is_told_to_be_made_anew_exactly_if_it_has_no_limits() {
    let cluster = dev().cluster("unlimited");
    let created = try_create(&cluster, "", "").success();
    let mark = in_node(&cluster, "control-plane", "find /kind/rekind -name no-limits");
    assert_eq!(created.stderr.contains("make it anew"), !mark.is_empty(), "{created}");
}

#[test]
fn a_patched_entrypoint_is_told_of() {
    let image = "localhost/rekind/patched:1";
    let _image = Shell::sandbox("dev").change(
        format!(
            "podman build -q --network none -t {image} -f - $(mktemp -d) <<'END'
FROM {NODE_IMAGE}
RUN cd /usr/local/bin && cp entrypoint own && echo '# patched' >>own && mv own entrypoint
END"
        ),
        format!("podman rmi {image}"),
    );
    let cluster = dev_on("podman").cluster("patched");
    let created = try_create(&cluster, "", &format!("--image {image}")).success();
    created.says("entrypoint of localhost/rekind/patched:1").says("will not run");
}
