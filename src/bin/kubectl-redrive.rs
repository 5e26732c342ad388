//! The same command under the name by which kubectl finds it, for `kubectl redrive`.

fn main() -> std::process::ExitCode {
    redrive::run()
}
