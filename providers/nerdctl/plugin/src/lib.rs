//! The nerdctl provider as a library that rekind loads.
