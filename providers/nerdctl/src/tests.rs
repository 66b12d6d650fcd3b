//! The provider against a fake program.
