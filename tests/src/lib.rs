//! Drives the testbed for the end-to-end tests.
//!
//! ```no_run
//! use rekind_tests::Shell;
//!
//! let dev = Shell::sandbox("dev");
//! assert!(dev.run("rekind version").contains("rekind"));
//! dev.command("rekind create cluster --config -").stdin("nonsense").output().failure();
//!
//! let cluster = dev.cluster("example").create("--wait 2m");
//! cluster.load_busybox();
//! cluster.run_pod("web", "httpd -f");
//! assert_eq!(cluster.kubectl("exec web -- hostname"), "web");
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::print_stderr, reason = "this is test code")]

mod change;
mod cluster;
pub mod fuzz;
mod retry;
mod scratch;
mod server;
mod shell;

pub use change::Change;
pub use cluster::Cluster;
pub use retry::retry;
pub use scratch::Scratch;
pub use server::Server;
pub use shell::{Command, Output, Shell, quote, testbed};

/// The release of Kubernetes in [`NODE_IMAGE`], with its `v`. `TESTBED_KUBERNETES` chooses another.
pub const KUBERNETES: &str = env!("KUBERNETES");
/// The node image that `testbed ready` puts in `dev`'s Podman store.
pub const NODE_IMAGE: &str = concat!("localhost/rekind/node:", env!("KUBERNETES"));
/// A node image of the minor version after that of the default, from `testbed node-image`.
pub const NEXT_IMAGE: &str = "localhost/rekind/node:v1.37.3";
/// The name under which `testbed stock-image` puts a node image from outside in that store.
pub const STOCK_IMAGE: &str = "localhost/rekind/stock:1";
/// A small image with `sh`, `httpd`, `wget` and `nslookup`, in the same store.
pub const BUSYBOX_IMAGE: &str = "localhost/rekind/busybox:1";
