//! Replays and inspects traces.

fn main() -> std::process::ExitCode {
    retake::replay::main()
}
