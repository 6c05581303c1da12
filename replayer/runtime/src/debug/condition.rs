//! Interprets breakpoint conditions. This decides; a probe's filter only spares it the false ones.

use alloc::vec::Vec;
use retake_runtime::memory;
use retake_runtime::probes::extend;
pub use retake_runtime::probes::{Binary, Op};
use retake_trace_format::Registers;

const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 4096;

/// One that cannot be evaluated holds. `stack` is only room to work in.
#[inline]
pub fn holds(condition: &[Op], registers: &Registers, stack: &mut Vec<u64>) -> bool {
    evaluate(condition, registers, stack) != Some(0)
}

fn evaluate(condition: &[Op], registers: &Registers, stack: &mut Vec<u64>) -> Option<u64> {
    stack.clear();
    let mut next = 0;
    for _ in 0..MAX_STEPS {
        let Some(op) = condition.get(next) else { return stack.pop() };
        next += 1;
        let value = match *op {
            Op::Constant(value) => value,
            Op::Register(register) => registers[register],
            Op::Pc => registers.pc,
            Op::Flags => registers.flags,
            Op::FsBase => registers.fs_base,
            Op::Load(size) => {
                let mut bytes = [0; 8];
                memory::read(stack.pop()?, bytes.get_mut(..size.into())?).ok()?;
                u64::from_le_bytes(bytes)
            }
            Op::SignExtend(bits) => extend(stack.pop()?, bits, true),
            Op::ZeroExtend(bits) => extend(stack.pop()?, bits, false),
            Op::Not => (stack.pop()? == 0).into(),
            Op::Binary(binary) => {
                let right = stack.pop()?;
                binary.apply(stack.pop()?, right)?
            }
            Op::Pick(depth) => stack[stack.len().checked_sub(usize::from(depth) + 1)?],
            Op::Pop => {
                stack.pop()?;
                continue;
            }
            Op::Sink(depth) => {
                let start = stack.len().checked_sub(usize::from(depth) + 1)?;
                stack[start..].rotate_right(1);
                continue;
            }
            Op::Jump(target) | Op::JumpIf(target) => {
                if matches!(op, Op::Jump(_)) || stack.pop()? != 0 {
                    next = target.into();
                }
                continue;
            }
        };
        if stack.len() == MAX_DEPTH {
            return None;
        }
        stack.push(value);
    }
    None
}
