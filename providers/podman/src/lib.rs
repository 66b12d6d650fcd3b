//! rekind's provider for podman.
