//! Checks a provider against the protocol, on its live engine.
