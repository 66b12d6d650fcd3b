//! The podman provider as a library that rekind loads.
