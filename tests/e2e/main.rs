//! Tests of the real program on real engines. `tests/run` prepares the testbed and runs them.
//!
//! Those in the module `vm` need the virtual machine, and all others the sandbox. `stock` and
//! `upgrade` also need what the stages of those names put there.

#![cfg(test)]

mod build;
mod chaos;
mod checks;
mod cloud;
mod differential;
mod doctor;
mod failures;
mod faults;
mod harness;
mod load;
mod manual;
mod members;
mod packages;
mod providers;
mod pull;
mod recovery;
mod registries;
mod restart;
mod snapshots;
mod stock;
mod three_nodes;
mod topologies;
mod upgrade;
mod user_namespaces;
mod vm;
mod with_kind;
