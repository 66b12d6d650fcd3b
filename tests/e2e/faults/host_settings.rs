//! The settings of the host and of its engine do not get in the way.
