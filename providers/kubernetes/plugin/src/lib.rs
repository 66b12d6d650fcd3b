//! The Kubernetes provider as a library that rekind loads.

rekind_plugin_api::export_provider!(rekind_kubernetes::DEFINITION);
