//! A node's containerd configuration.
