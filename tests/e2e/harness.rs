//! What every other test takes on trust.

use std::time::Duration;

use rekind_tests::{Shell, quote};

#[test]
fn streams_status_and_environment_reach_the_test_unchanged() {
    let awkward = "it's $HOME; `id` \\ \"%h\"\n";
    let script = format!("cat /dev/stdin; printf %s \"$VALUE\" {} >&2; exit 3", quote(awkward));
    let dev = Shell::sandbox("dev").env("VALUE", awkward);
    let output = dev.command(script).stdin("input").output();
    assert_eq!((output.status, &*output.stdout), (3, "input"));
    assert_eq!(output.stderr, awkward.repeat(2));
    assert_eq!(dev.run("id -un"), "dev");
}

#[test]
#[should_panic(expected = "no end in")]
fn a_command_that_hangs_fails_its_test() {
    Shell::sandbox("dev").limit(Duration::from_millis(100)).output("sleep 600");
}
