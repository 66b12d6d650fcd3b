//! Kubernetes clusters made of containers.
