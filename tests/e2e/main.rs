//! Tests of the real program on real engines. `tests/run` prepares the testbed and runs them.
//!
//! Those in the module `vm` need the virtual machine, and all others the sandbox. A module that has
//! the name of a stage also needs what that stage puts there.

#![cfg(test)]

mod action;
mod addresses;
mod build;
mod chaos;
mod checks;
mod clients;
mod clones;
mod cloud;
mod connections;
mod differential;
mod doctor;
mod engine_images;
mod engines;
mod ephemeral;
mod failures;
mod faults;
mod harness;
mod host_services;
mod housekeeping;
mod inner_loop;
mod kubelet_certificates;
mod layers;
mod life;
mod load;
mod logins;
mod machine;
mod manifests;
mod manual;
mod members;
mod packages;
mod partitions;
mod pods;
mod providers;
mod pull;
mod recovery;
mod registries;
mod restart;
mod snapshots;
mod stock;
mod systems;
mod three_nodes;
mod topologies;
mod updates;
mod upgrade;
mod user_namespaces;
mod versions;
mod vm;
mod with_kind;
