//! The `uenic` command.

fn main() -> std::process::ExitCode {
    uenic_tools::main()
}
