//! A file that is mounted from the host is never written.
