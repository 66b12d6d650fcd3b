//! Names, ports and authentication are read back from the patched documents.
