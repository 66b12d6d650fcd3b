//! The packages for other systems, under emulation, with the sandbox's own engines.

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, NODE_IMAGE, Scratch, Shell, testbed};

use crate::checks::{HEADER, dev_on, nothing_is_left};

#[test]
fn arm64_under_qemu() {
    testbed(&["packages", "aarch64-unknown-linux-gnu"]);
    testbed(&["part", "qemu-user", "trixie"]);
    assert_eq!(
        Shell::sandbox("dev").run("dpkg-deb --field /share/packages/*.deb Architecture"),
        "arm64"
    );
    for engine in ["podman", "docker"] {
        let cluster = dev_on(engine).cluster("foreign");
        let home = cluster.scratch().path();
        cluster
            .shell()
            .run(format!("tar -C {home} --strip-components 1 -xf /share/packages/*.tar.gz"));
        let rekind = format!("/share/qemu-user/qemu-aarch64 -L /share/qemu-user {home}/bin/rekind");
        works(&cluster, &rekind, "linux/arm64", "librekind_provider_podman.so");
    }
}

#[test]
fn windows_under_wine() {
    testbed(&["packages", "x86_64-pc-windows-gnu"]);
    testbed(&["part", "wine", "trixie"]);
    let prefix = Shell::sandbox("dev").scratch();
    let _wine = wine(&prefix);
    for (engine, variable) in [("docker", "DOCKER_HOST"), ("podman", "CONTAINER_HOST")] {
        let cluster = dev_on(engine).cluster("foreign");
        let home = cluster.scratch().path();
        // A program in wine cannot reach a Unix socket.
        let serve = match engine {
            "podman" => "podman system service --time 0 tcp://127.0.0.1:18500",
            _ => {
                "systemd-socket-activate -a --inetd -l 127.0.0.1:18500 docker -H $DOCKER_HOST system dial-stdio"
            }
        };
        let _port = cluster.shell().change(
            format!("systemd-run --user --collect --unit port-$ENGINE {serve}; busybox unzip -q -d {home} /share/packages/*.zip"),
            "systemctl --user stop port-$ENGINE",
        );
        let rekind = format!(
            "podman exec -i -w {home} -e {variable}=tcp://127.0.0.1:18500 -e KIND_EXPERIMENTAL_PROVIDER -e KIND_CLUSTER_NAME \
             -e KUBECONFIG='Z:'${{KUBECONFIG//\\//\\\\}} wine wine {home}/rekind-*/bin/rekind.exe"
        );
        works(&cluster, &rekind, "windows/amd64", "rekind_provider_podman.dll");
    }
}

/// The container `wine`, which shares the sandbox's network and its scratch directories.
fn wine(prefix: &Scratch) -> Change {
    Shell::sandbox("dev").change(
        format!(
            "podman import -q /share/wine/rootfs.tar localhost/wine
            podman run -d --name wine --network host --pids-limit 0 -v /var/tmp:/var/tmp -e WINEPREFIX={}/prefix \
              -e WINEDEBUG=-all -e LANG=C.UTF-8 localhost/wine sh -c 'wine wineboot --init; wineserver -w; wineserver -p; wine wineboot; touch /ready; sleep infinity'
            until podman exec wine test -e /ready; do sleep 1; done",
            prefix.path()
        ),
        "podman rm -f -t 0 wine; podman rmi localhost/wine",
    )
}

/// `rekind` is the command that runs the program.
#[track_caller]
fn works(cluster: &Cluster, rekind: &str, platform: &str, library: &str) {
    let (shell, files) = (cluster.shell(), cluster.scratch());
    let run = |arguments: &str| shell.run(format!("cd {}; {rekind} {arguments}", files.path()));
    assert!(run("version").ends_with(platform));
    assert!(run("get providers").contains(library));

    // As Notepad saves it.
    files.write(
        "kind.yaml",
        format!("\u{feff}{HEADER}nodes: [{{}}, {{role: worker}}]\n").replace('\n', "\r\n"),
    );
    assert!(run("export config --config kind.yaml").contains("foreign-worker"));
    shell.run("kubectl config set-context bystander");
    run(&format!("create cluster --config kind.yaml --image {NODE_IMAGE} --wait 3m"));
    cluster.kubectl("get node foreign-worker");
    assert_eq!(run("get kubeconfig"), shell.run("rekind get kubeconfig"));
    run(&format!("load docker-image {BUSYBOX_IMAGE}"));
    cluster.run_pod("web", "httpd -f");
    run("export logs logs");
    shell.run(format!("test -s {}/logs/foreign-worker/kubelet.log", files.path()));

    run("stop cluster");
    run("start cluster --wait 3m");
    run("create snapshot");
    run("delete cluster");
    run("create cluster --from-snapshot foreign --wait 3m");
    run("delete snapshot foreign");
    shell.eventually("kubectl exec web -- true");
    run("delete cluster");
    nothing_is_left(cluster);
    assert_eq!(cluster.kubectl("config get-contexts -o name"), "bystander");
}
