//! `run cluster` leaves nothing, however its command ends.

use rekind_tests::{BUSYBOX_IMAGE, NODE_IMAGE, Shell};

use crate::checks::dev;

/// Notes the cluster's name in the file `name`, and stays.
const LINGER: &str = "sh -c 'echo $$ >pid; echo $KIND_CLUSTER_NAME >name; exec sleep 600'";
const STARTED: &str = "until [[ -s name ]]; do kill -0 $!; sleep 0.1; done";

#[track_caller]
fn nothing_is_left(shell: &Shell) {
    assert_eq!(shell.run("$ENGINE ps -aq --filter name=run-"), "");
    assert_eq!(shell.run("find ~/.local/state/rekind -name 'run-*'"), "");
}

#[test]
fn two_run_at_once_and_exit_as_their_commands_do() {
    let files = dev().scratch();
    let dev = dev().env("KUBECONFIG", &files.write("kubeconfig", "")).env("KIND_CLUSTER_NAME", "a");
    let output = dev.run(format!(
        "cd {}; run='rekind run cluster --image {NODE_IMAGE} --logs-dir'
        $run failed -- sh -c 'kubectl get nodes >/dev/null && exit 7' &
        echo typed | $run passed -- sh -ec 'cat; stat -c %a $KUBECONFIG; rekind load image {BUSYBOX_IMAGE}
          kubectl run -q hello --image {BUSYBOX_IMAGE} --restart Never -- true >/dev/null
          kubectl wait --for jsonpath={{.status.phase}}=Succeeded pod/hello'
        wait $! || echo $?
        test -s failed/run-*-control-plane/kubelet.log; ls; cat kubeconfig",
        files.path()
    ));
    assert_eq!(output, "typed\n600\npod/hello condition met\n7\nfailed\nkubeconfig");
    nothing_is_left(&dev);
}

#[test]
fn the_cluster_goes_on_a_signal_and_after_a_kill() {
    let (dev, files) = (dev(), dev().scratch());
    let start = format!(
        "cd {}; rm -f name; rekind run cluster --image {NODE_IMAGE} --wait 0 -- {LINGER} &>log & {STARTED}",
        files.path()
    );
    assert_eq!(dev.run(format!("{start}; kill $!; wait $! || echo $?")), "143");
    nothing_is_left(&dev);

    dev.run(format!(
        "{start}; rekind get clusters | grep -xf name; kill -KILL $! $(<pid); wait $! || true"
    ));
    dev.output("rekind get clusters").success().says("Cleaning up after the `run cluster`");
    nothing_is_left(&dev);
}
