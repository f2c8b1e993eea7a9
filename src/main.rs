//! The `memcreep` command.

fn main() -> std::process::ExitCode {
    memcreep::commands::main()
}
