//! A system call, and the data that its effects add to its line.

use retake_syscalls::Printed;
use retake_trace_format::Position;
use retake_trace_format::record::{Call, Effect};

/// More than is ever shown of a buffer, and enough for any path.
const KEPT: usize = 4096;

pub struct GatheredCall {
    call: Call,
    pub at: Position,
    pub result: Option<i64>,
    arguments: [Option<Vec<u8>>; 6],
    /// What was first written where each argument points.
    written: [Option<Vec<u8>>; 6],
}

impl GatheredCall {
    pub fn new(call: Call, at: Position) -> Self {
        Self { call, at, result: None, arguments: Default::default(), written: Default::default() }
    }

    pub fn add(&mut self, effect: &Effect<'_>) {
        let (place, bytes) = match *effect {
            Effect::Argument { index, bytes } => {
                (self.arguments.get_mut(usize::from(index)), bytes)
            }
            Effect::Write { address, bytes } => {
                (self.pointing_to(address).map(|index| &mut self.written[index]), bytes)
            }
            _ => return,
        };
        if let Some(place) = place {
            place.get_or_insert_with(|| bytes[..bytes.len().min(KEPT)].into());
        }
    }

    pub fn line(&self) -> String {
        Printed {
            number: self.call.number.into(),
            arguments: self.call.arguments,
            result: self.result,
            argument_bytes: &|index| self.arguments.get(index)?.as_deref(),
            written_at: &|address| self.written[self.pointing_to(address)?].as_deref(),
        }
        .to_string()
    }

    fn pointing_to(&self, address: u64) -> Option<usize> {
        self.call.arguments.iter().position(|argument| *argument == address)
    }
}
