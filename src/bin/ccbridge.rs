//! The command line.

fn main() -> std::process::ExitCode {
    ccbridge::cli_main()
}
