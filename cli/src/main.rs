//! The `rekind` command.

fn main() {}
