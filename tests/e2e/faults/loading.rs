//! What `load` reports as present, a pod can use.
