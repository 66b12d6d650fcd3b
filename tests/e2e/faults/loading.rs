//! What `load` reports as present, a pod can use, and a load that fails leaves nothing.

use rekind_tests::{BUSYBOX_IMAGE, Shell};

const NODE: &str = "podman exec -i loading-control-plane";
const REGISTRY: &str = "localhost:5117";
const PRESENT: &str = "found to be already present on all nodes";
const RESTARTED: &str = "is restarted";

#[test]
fn damaged_and_cut_images_end_up_usable() {
    on_a_cluster(|shell| {
        a_damaged_archive_changes_no_name(shell);
        a_name_that_ctr_left_on_a_damaged_image_is_no_image(shell);
        a_full_disk_or_an_interruption_leaves_nothing(shell);
    });
}

#[test]
fn an_image_that_was_also_pulled_stays_usable() {
    on_a_cluster(a_pull_record_does_not_keep_pods_from_a_loaded_name);
}

fn on_a_cluster(check: impl FnOnce(&Shell)) {
    let cluster = Shell::sandbox("dev").cluster("loading").create("--registry 5117");
    let shell = &cluster.shell().clone().env("SCRATCH", cluster.scratch().path());
    let _images = shell.change(
        "true",
        "podman images -q --filter label=rekind-test=loading | sort -u | xargs -r podman rmi -f",
    );
    check(shell);
}

/// Builds `localhost/<name>`, whose file `/mark` holds `mark`. Saves it as `<mark>.tar`, and with one
/// byte of that layer changed as `<mark>-damaged.tar`.
fn make(shell: &Shell, name: &str, mark: &str, format: &str) {
    shell.run(format!(
        "cd $(mktemp -d -p $SCRATCH)
        echo {mark} >mark; head -c 8M /dev/urandom >data
        printf 'FROM {BUSYBOX_IMAGE}\\nCOPY mark data /\\n' >Containerfile
        podman build --quiet --layers=false --label rekind-test=loading --tag {name} .
        cd $SCRATCH
        podman save -q --format {format} -o {mark}.tar {name}
        cp {mark}.tar {mark}-damaged.tar
        offset=$(tar -Rtvf {mark}.tar | awk 'int($5 / 2^20) == 8 {{ print ($2 + 2000) * 512 }}')
        dd if={mark}.tar bs=1 skip=$offset count=1 status=none | tr '\\0-\\377' '\\1-\\377\\0' |
            dd of={mark}-damaged.tar bs=1 seek=$offset conv=notrunc status=none"
    ));
}

/// Every name in the node, with what it stands for.
fn names(shell: &Shell) -> String {
    shell.run(format!("{NODE} ctr -n k8s.io images list | awk '{{ print $1, $3 }}'"))
}

#[track_caller]
fn mark_in_pod(shell: &Shell, image: &str, policy: &str) -> String {
    shell.run(format!(
        "pod=mark-$RANDOM$RANDOM
        kubectl run $pod --image {image} --image-pull-policy {policy} --restart Never --command -- cat /mark >&2
        kubectl wait pod/$pod --for jsonpath={{.status.phase}}=Succeeded --timeout 90s >&2 ||
            kubectl describe pod/$pod >&2
        kubectl logs $pod"
    ))
}

fn a_damaged_archive_changes_no_name(shell: &Shell) {
    // The second is a rebuild, whose damaged archive must leave the name to the first.
    for (mark, format) in [("first", "docker-archive"), ("second", "oci-archive")] {
        make(shell, "loading-app:1", mark, format);
        let before = names(shell);
        shell.output(format!("rekind load image-archive $SCRATCH/{mark}-damaged.tar")).failure();
        assert_eq!(names(shell), before);
        shell.run(format!("rekind load image-archive $SCRATCH/{mark}.tar"));
        assert_eq!(mark_in_pod(shell, "localhost/loading-app:1", "Never"), mark);
    }
    assert!(!names(shell).contains("rekind-loading"));
}

/// That is how kind loads.
fn a_name_that_ctr_left_on_a_damaged_image_is_no_image(shell: &Shell) {
    make(shell, "loading-left:1", "left", "docker-archive");
    shell
        .output(format!("{NODE} ctr -n k8s.io images import --local - <$SCRATCH/left-damaged.tar"))
        .failure();
    assert!(names(shell).contains("loading-left"));
    shell.output("rekind load image-archive $SCRATCH/left.tar").success().says("Loaded image");
    assert_eq!(mark_in_pod(shell, "localhost/loading-left:1", "Never"), "left");
}

fn a_full_disk_or_an_interruption_leaves_nothing(shell: &Shell) {
    let ingest = "/var/lib/containerd/io.containerd.content.v1.content/ingest";
    make(shell, "loading-app:1", "third", "docker-archive");
    let before = names(shell);
    shell.run(format!("{NODE} mount -t tmpfs -o size=1M full {ingest}"));
    shell.output("rekind load image-archive $SCRATCH/third.tar").failure().says("no space left");
    assert_eq!(shell.run(format!("{NODE} ls {ingest}; {NODE} umount {ingest}")), "");

    // The part that arrives has the damage, and must not be taken for the start of the good layer.
    shell.run(format!(
        "cd $SCRATCH; mkfifo pipe
        rekind load image-archive - <pipe &
        exec 3>pipe; head -c -1M third-damaged.tar >&3
        until {NODE} find {ingest} -name data -size +5M </dev/null | grep .; do kill -0 $!; sleep 0.2; done
        kill -TERM $!; ! wait $!"
    ));
    shell.eventually(format!("left=$({NODE} ls {ingest}); test -z \"$left\""));
    assert_eq!(names(shell), before);
    shell.run("rekind load image-archive $SCRATCH/third.tar");
    assert_eq!(mark_in_pod(shell, "localhost/loading-app:1", "Never"), "third");
}

fn a_pull_record_does_not_keep_pods_from_a_loaded_name(shell: &Shell) {
    make(shell, "loading-web:v4", "web", "docker-archive");
    let load = || shell.output("rekind load image loading-web:v4").success();
    assert!(!load().stderr.contains(RESTARTED));
    shell.run(format!("podman push -q --tls-verify=false loading-web:v4 {REGISTRY}/web:v4"));
    let pull = || assert_eq!(mark_in_pod(shell, &format!("{REGISTRY}/web:v4"), "Always"), "web");
    pull();
    assert_eq!(mark_in_pod(shell, "loading-web:v4", "Never"), "web");

    // From here the node is as kind makes it, or as with the gate in the config.
    shell.run(format!(
        "{NODE} sed -i s/SecretPulledImages=false/SecretPulledImages=true/ /var/lib/kubelet/kubeadm-flags.env
        {NODE} systemctl restart kubelet
        {NODE} crictl rmi {REGISTRY}/web:v4"
    ));
    load();
    pull();
    let again = load().says(PRESENT);
    assert_eq!(mark_in_pod(shell, "loading-web:v4", "Never"), "web");
    again.says(RESTARTED);

    // It holds through later pulls, and in every spelling.
    pull();
    assert!(!load().stderr.contains(RESTARTED));
    assert_eq!(mark_in_pod(shell, "docker.io/library/loading-web:v4", "Never"), "web");

    // An archive in a pipe is loaded without a look at what the node has.
    shell.run("podman tag loading-web:v4 loading-piped:1; podman save -q loading-piped:1 | rekind load image-archive -");
    assert_eq!(mark_in_pod(shell, "localhost/loading-piped:1", "Never"), "web");
}
