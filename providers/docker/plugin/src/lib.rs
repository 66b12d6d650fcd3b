//! The docker provider as a library that rekind loads.
