//! Nothing is open, privileged or shown that need not be.
