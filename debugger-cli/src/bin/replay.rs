//! Replays and inspects traces.

use retake::allocator::Allocator;
use retake::status::Status;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator {
    complaint: "replay: error: it ran out of memory",
    status: Status::Unsupported as u8,
};

fn main() -> std::process::ExitCode {
    retake::replay::main()
}
