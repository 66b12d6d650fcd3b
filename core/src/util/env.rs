//! The user's environment.

/// One of the user's environment variables. An empty one is unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
