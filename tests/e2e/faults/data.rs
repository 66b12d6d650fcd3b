//! What a cluster holds survives every command that promises to keep it.
