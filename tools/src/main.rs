//! The `uenic` command.

fn main() {}
