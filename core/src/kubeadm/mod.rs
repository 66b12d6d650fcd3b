//! kubeadm's configuration for each node.
