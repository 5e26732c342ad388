//! The `redrive` binary.

fn main() -> std::process::ExitCode {
    redrive::run()
}
