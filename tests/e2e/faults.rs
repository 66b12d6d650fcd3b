//! Inputs that users bring, by the rule that each could break.

mod data;
mod exposure;
mod host_files;
mod host_settings;
mod interruptions;
mod loading;
mod outcomes;
mod ownership;
mod patches;
mod sharing;
mod translation;
mod waiting;
