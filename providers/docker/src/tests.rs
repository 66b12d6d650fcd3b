//! The provider against a mock daemon.
