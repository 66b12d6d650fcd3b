//! Gives the tests the testbed's release of Kubernetes as a constant.

fn main() {
    let default = include_str!("kubernetes-version").trim();
    let chosen = std::env::var("TESTBED_KUBERNETES").ok().filter(|version| !version.is_empty());
    println!("cargo::rerun-if-env-changed=TESTBED_KUBERNETES");
    println!("cargo::rustc-env=KUBERNETES={}", chosen.as_deref().unwrap_or(default));
}
