//! Building node images.
