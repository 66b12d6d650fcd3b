//! `build node-image`, against a real web server and a real registry.
//!
//! Most builds here have BusyBox as their base, on which they fail just after Kubernetes has been
//! found, checked and unpacked. One goes to the end.

use rekind_tests::{BUSYBOX_IMAGE, KUBERNETES, NODE_IMAGE, Output, Scratch, Server, Shell};

const TARBALL: &str = "kubernetes-server-linux-amd64.tar.gz";
const COMPONENTS: &str = "kube-apiserver kube-controller-manager kube-proxy kube-scheduler";
const CI_VERSION: &str = "v1.37.0-alpha.1.5+0123abc";

/// Builds on Podman, with a temporary directory of its own.
struct Builder {
    dev: Shell,
    temporary: Scratch,
}

impl Builder {
    fn new() -> Self {
        let dev = Shell::sandbox("dev").env("KIND_EXPERIMENTAL_PROVIDER", "podman");
        let temporary = dev.scratch();
        Self { dev: dev.env("TMPDIR", temporary.path()), temporary }
    }

    /// Runs a script in which `$build` is the command, and checks that nothing is left.
    #[track_caller]
    fn run(&self, script: &str) -> Output {
        let build = format!("rekind build node-image --base-image {BUSYBOX_IMAGE}");
        let output = self.dev.output(script.replace("$build", &build));
        let left = format!(
            "ls {}; podman ps --all --format '{{{{.Names}}}}'; podman images",
            self.temporary.path()
        );
        let left = self.dev.run(left);
        assert!(!left.contains("rekind-build"), "{left}\n{output}");
        output
    }

    #[track_caller]
    fn gets_kubernetes(&self, script: &str) -> Output {
        self.run(script).failure().says("✗ Installing Kubernetes").says("bash and tar")
    }

    /// Writes a server tarball whose files are mere words, at each of these paths below `directory`.
    fn publish_stand_ins(&self, directory: &str, paths: &str) {
        self.dev.run(format!(
            "mkdir -p {directory}/kubernetes/server/bin; cd {directory}
            for file in kubeadm kubectl kubelet $(printf '%s.tar ' {COMPONENTS}); do
              echo $file >kubernetes/server/bin/$file
            done
            for path in {paths}; do mkdir -p $path; tar -czf $path/{TARBALL} kubernetes; done"
        ));
    }
}

fn www(server: &Server) -> String {
    format!("{}/www", server.files().path())
}

#[test]
fn every_downloading_type_is_resolved_and_verified() {
    let builder = Builder::new();
    let server =
        builder.dev.web_server(true, "location /moved { rewrite ^/moved(.*) $1 redirect; }");
    let (www, url) = (www(&server), format!("https://127.0.0.1:{}", server.port()));
    builder.publish_stand_ins(&www, &format!("v1.36.3 v1.36.4 v1.36.5 ci/{CI_VERSION}"));
    builder.dev.run(format!(
        "cd {www}
        sha256sum v1.36.3/{TARBALL} >v1.36.3/{TARBALL}.sha256
        echo other | sha256sum | cut -c-64 >v1.36.4/{TARBALL}.sha256
        sha512sum ci/{CI_VERSION}/{TARBALL} | cut -c-128 >ci/{CI_VERSION}/{TARBALL}.sha512
        echo {CI_VERSION} >ci/latest.txt"
    ));
    builder.run(&format!("$build {url}/v1.36.3/{TARBALL}")).failure().says("certificate");

    let env = format!("SSL_CERT_FILE={www}/../server.crt REKIND_RELEASE_MIRROR={url}/moved/");
    for source in ["1.36.3", "--type ci", &format!("{url}/v1.36.3/{TARBALL}")] {
        let output = builder.gets_kubernetes(&format!("{env} $build {source}"));
        assert!(!output.stderr.contains("unverified"), "{output}");
    }
    builder.gets_kubernetes(&format!("{env} $build {url}/v1.36.5/{TARBALL}")).says("unverified");

    for (source, cause) in [
        ("v1.36.4", "does not match its checksum"),
        (&format!("{url}/v1.36.4/{TARBALL}"), "does not match its checksum"),
        ("v1.36.5", "no checksum"),
        ("ci/earliest", "names no version"),
        (&format!("{url}/absent.tar.gz"), "404"),
    ] {
        let output = builder.run(&format!("{env} $build {source}")).failure().says(cause);
        assert!(!output.stderr.contains("Unpacking"), "{output}");
    }
}

#[test]
fn a_download_that_is_interrupted_or_cut_off_leaves_nothing() {
    let builder = Builder::new();
    let server = builder.dev.web_server(false, "limit_rate 50k;");
    server.files().write("www/large.tar.gz", vec![0; 20 << 20]);
    let midway = |event: &str| {
        builder.run(&format!(
            "$build http://127.0.0.1:{}/large.tar.gz &
            until [[ $(find $TMPDIR -name '*.tar.gz' -size +0) ]]; do sleep 0.1; done
            {event}; wait $!",
            server.port()
        ))
    };
    midway("kill $!").failure().says("interrupted");
    midway(&format!("systemctl --user kill -s KILL {}", server.unit())).failure().says("broke off");
}

#[test]
fn downloads_go_through_the_proxy() {
    let builder = Builder::new();
    let proxy = builder.dev.web_server(false, "");
    let env = format!("HTTPS_PROXY=http://127.0.0.1:{}", proxy.port());
    builder
        .run(&format!("{env} $build https://mirror.test/{TARBALL}"))
        .failure()
        .says("HTTPS_PROXY");
    let log = builder.dev.run(format!("cat {}/access.log", proxy.files().path()));
    assert!(log.contains("CONNECT mirror.test:443"), "{log}");
}

#[test]
fn tarballs_and_checkouts_are_read_from_disk() {
    let builder = Builder::new();
    let checkout = builder.dev.scratch();
    let root = checkout.path();
    builder.publish_stand_ins(root, ".");
    builder.gets_kubernetes(&format!("$build {root}/{TARBALL}"));

    // The real build takes an hour and a registry. This stands in for it, and leaves what it would.
    checkout.write("go.mod", "module k8s.io/kubernetes\n");
    checkout.write(
        "tools/make",
        "#!/bin/sh -e
        echo \"make $*\"; cd \"$2\"; mkdir -p _output/dockerized/bin/linux _output/release-images
        cp -r kubernetes/server/bin _output/dockerized/bin/linux/amd64
        cp -r kubernetes/server/bin _output/release-images/amd64",
    );
    let in_checkout = format!("cd {root}; chmod +x tools/make; PATH={root}/tools:$PATH $build");
    builder.gets_kubernetes(&in_checkout).says("make -C . quick-release-images");

    for (source, cause) in [
        (format!("--type file {root}/go.mod"), "no tar archive"),
        (format!("--type file {root}/absent"), "No such file"),
        (format!("--type binaries {root}"), "no kubeadm"),
        (format!("{root}/kubernetes/server/bin --parts {root}/tools"), "not a part"),
    ] {
        builder.run(&format!("$build {source}")).failure().says(cause);
    }
}

#[test]
fn a_base_system_that_lacks_programs_is_refused_and_removed() {
    let builder = Builder::new();
    let scratch = builder.dev.scratch();
    let root = scratch.path();
    builder.publish_stand_ins(root, "");
    builder.dev.run(format!(
        "cd {root}; mkdir parts
        podman run --rm --pids-limit 0 --entrypoint tar docker.io/envoyproxy/envoy:v1.36.2 \
          -C / --exclude usr/local -c bin lib lib64 usr | gzip -1 >parts/rootfs.tar.gz"
    ));
    let build =
        format!("rekind build node-image {root}/kubernetes/server/bin --parts {root}/parts");
    builder.run(&build).failure().says("missing programs: systemd containerd");
}

#[test]
fn the_base_is_pulled_for_the_architecture_that_is_asked_for() {
    let builder = Builder::new();
    let (registry, scratch) = (builder.dev.registry(), builder.dev.scratch());
    let (root, base) = (scratch.path(), format!("localhost:{}/base", registry.port()));
    builder.publish_stand_ins(root, "");
    builder.dev.run(format!(
        "podman manifest create {base}
        for arch in amd64 arm64; do
          podman import --arch $arch <(tar -C {root} -c kubernetes) {base}:$arch
          podman manifest add {base} containers-storage:{base}:$arch
        done
        podman manifest push --rm {base}; podman rmi {base}:amd64 {base}:arm64"
    ));
    let build = format!("$build {root}/kubernetes/server/bin --base-image {base} --arch");
    builder.run(&format!("{build} arm64")).failure().says("able to run arm64 programs");
    let pulled = builder.dev.run(format!(
        "ids=$(podman images --quiet {base}); podman inspect --format '{{{{.Architecture}}}}' $ids
        podman rmi $ids >&2"
    ));
    assert_eq!(pulled, "arm64");

    let output = builder.run(&format!("{build} s390x"));
    builder.dev.run(format!("podman rmi {base}"));
    output.failure().says("is for amd64, not for s390x");
}

/// The base and Kubernetes' programs are taken out of the testbed's node image. The images that
/// are preloaded are BusyBox, under the names that the real ones have.
#[test]
fn a_release_is_built_from_a_mirror_and_a_registry() {
    let builder = Builder::new();
    let (server, registry) = (builder.dev.web_server(false, ""), builder.dev.registry());
    let (www, port) = (www(&server), registry.port());
    let (base, built) = (format!("localhost:{port}/kindest/base:1"), "localhost/rekind/built:1");
    let in_image = "podman run --rm --pids-limit 0 --entrypoint bash";
    let fetched = builder.dev.run(format!(
        "mkdir -p {www}/{{{KUBERNETES},kubernetes/server/bin}}; cd {www}/kubernetes/server/bin
        {in_image} {NODE_IMAGE} -c 'tar -C /usr/bin -c kubeadm kubectl kubelet' | tar -x
        for component in {COMPONENTS}; do
          name=registry.k8s.io/$component-amd64:{KUBERNETES}
          podman tag {BUSYBOX_IMAGE} $name; podman save -o $component.tar $name; podman untag $name $name
        done >&2
        for image in $(./kubeadm config images list --kubernetes-version {KUBERNETES} | grep -e etcd -e coredns) \
          registry.k8s.io/pause:3.10 docker.io/kindest/kindnetd:v20260820-69b56db7 \
          docker.io/kindest/local-path-{{provisioner:v20260820-69b56db7,helper:v20260131-7181c60a}}; do
          podman push {BUSYBOX_IMAGE} localhost:{port}/${{image#*/}} >&2; echo $image
        done
        cd {www}; tar -c kubernetes | gzip -1 | tee {KUBERNETES}/{TARBALL} | sha256sum >{KUBERNETES}/{TARBALL}.sha256

        {in_image} {NODE_IMAGE} -ec '
          mkdir -p /etc/containerd/certs.d/_default
          echo server = \\\"http://host.containers.internal:{port}\\\" >/etc/containerd/certs.d/_default/hosts.toml
          tar -C / --one-file-system --exclude={{./kind,./var/lib/containerd,./usr/bin/kube\\*}} -c .' |
          podman import - {base} >&2
        podman push --compression-format zstd --compression-level 1 {base}; podman rmi {base} >&2"
    ));

    let mirror = format!("REKIND_RELEASE_MIRROR=http://127.0.0.1:{}", server.port());
    builder
        .run(&format!("{mirror} $build {KUBERNETES} --base-image {base} --image {built}"))
        .success();
    let inside = builder.dev.run(format!(
        "podman inspect --format '{{{{.Config.Entrypoint}}}} {{{{.Config.Cmd}}}}' {built}
        {in_image} --privileged {built} -ec '
          stat -c \"%n %a\" /kind /usr/bin/kubelet; cat /kind/version; echo; ls /var/tmp
          grep -h \"^kind: D\" /kind/manifests/*
          containerd &>/dev/null & until ctr version &>/dev/null; do sleep 0.1; done
          ctr -n k8s.io snapshots list; ctr -n k8s.io images list'
        podman rmi {built} {base} >&2"
    ));
    let (facts, images) = inside.split_once("\nREF ").unwrap();
    let expected = format!(
        "[/usr/local/bin/entrypoint /sbin/init] [] /kind 755 /usr/bin/kubelet 755 {KUBERNETES} \
                    kind: DaemonSet kind: Deployment KEY PARENT KIND"
    );
    assert_eq!(facts.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    let listed = |name: &str| {
        let line = images.lines().find(|line| line.split_whitespace().next() == Some(name));
        line.unwrap_or_else(|| panic!("{name} is not among\n{images}"))
    };
    assert_eq!(fetched.lines().map(listed).count(), 6);
    for component in COMPONENTS.split(' ') {
        assert!(listed(&format!("registry.k8s.io/{component}:{KUBERNETES}")).contains("pinned"));
    }
}
