//! A wait that has ended well means that the cluster is ready.
