//! The daemon.

fn main() -> std::process::ExitCode {
    ccbridge::daemon_main()
}
