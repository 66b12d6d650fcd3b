//! What a stranger installs.

use rekind_tests::{Shell, testbed};

use crate::checks::dev_on;

/// `prefix` is where the package's `bin` and `share` are.
fn runs_a_pod(prefix: &str) {
    let cluster = dev_on("podman")
        .env("PATH", &format!("{prefix}/bin:/usr/bin:/share/bin"))
        .cluster("packaged");
    let shell = cluster.shell();
    let origins = shell.run("rekind get providers -o json | jq -r '.[].origin'");
    let libraries = format!("{prefix}/lib/rekind/plugins/");
    assert_eq!(
        origins.lines().filter(|origin| origin.starts_with(&libraries)).count(),
        3,
        "{origins}"
    );
    shell.run(format!(
        "cd {prefix}; zgrep -q snapshot share/man/man1/rekind-create-cluster.1.gz
        test -s include/rekind_provider.h -a -s share/bash-completion/completions/rekind"
    ));
    let cluster = cluster.create("");
    cluster.load_busybox();
    cluster.run_pod("hello", "sleep 999");
}

#[test]
fn the_archive_and_the_deb_load_their_libraries_and_run_a_pod() {
    testbed(&["packages"]);
    let dev = Shell::sandbox("dev");
    let prefix = dev.run("echo ~/unpacked");
    let _archive = dev.change(
        format!(
            "mkdir {prefix}; tar -C {prefix} --strip-components 1 -xf /share/packages/*.tar.gz"
        ),
        format!("rm -rf {prefix}"),
    );
    runs_a_pod(&prefix);
    let _deb =
        Shell::sandbox("root").change("dpkg -i /share/packages/*.deb", "dpkg --purge rekind");
    runs_a_pod("/usr");
}
