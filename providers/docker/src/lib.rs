//! rekind's provider for docker.
