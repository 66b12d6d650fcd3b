//! Finding, loading and choosing providers.
