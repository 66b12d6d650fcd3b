//! Tests of the real program on real engines. `tests/run` prepares the testbed and runs them.
//!
//! Those in the module `vm` need the virtual machine, and all others the sandbox.

mod build;
mod differential;
mod harness;
mod load;
mod providers;
