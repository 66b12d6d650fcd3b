//! Drives the testbed from end-to-end tests.
