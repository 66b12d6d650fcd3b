//! Image names, and loading images into nodes.
