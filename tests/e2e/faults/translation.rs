//! Patches that were written for another kubeadm, or beside the config's own fields, apply.
