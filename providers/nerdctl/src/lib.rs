//! rekind's provider for nerdctl.
