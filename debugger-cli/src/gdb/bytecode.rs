//! Turns gdb's agent expressions into the replay runtime's conditions.

use super::registers::Layout;
use retake_debugger::timeline::Binary::*;
use retake_debugger::timeline::Op;

const MAX_LENGTH: usize = 4096;

/// `None` for what the runtime cannot do, such as floating point. gdb then decides at each hit.
pub fn translate(code: &[u8], layout: &Layout) -> Option<Vec<Op>> {
    let (mut ops, mut starts, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(&opcode) = code.get(at).filter(|_| code.len() <= MAX_LENGTH) {
        starts.push((at, ops.len()));
        at += 1;
        let is_last = at == code.len();
        let mut operand = |size: usize| {
            at += size;
            Some(
                code.get(at - size..at)?
                    .iter()
                    .fold(0, |value, byte| value << 8 | u64::from(*byte)),
            )
        };
        let op = match opcode {
            0x02..=0x0b => Op::Binary(
                [
                    Add,
                    Subtract,
                    Multiply,
                    DivideSigned,
                    Divide,
                    RemainderSigned,
                    Remainder,
                    ShiftLeft,
                    ShiftRightSigned,
                    ShiftRight,
                ][usize::from(opcode - 0x02)],
            ),
            0x0e => Op::Not,
            0x0f..=0x11 => Op::Binary([And, Or, Xor][usize::from(opcode - 0x0f)]),
            0x12 => {
                ops.push(Op::Constant(u64::MAX));
                Op::Binary(Xor)
            }
            0x13..=0x15 => Op::Binary([Equal, Less, Below][usize::from(opcode - 0x13)]),
            0x16 => Op::SignExtend(operand(1)? as u8),
            0x17..=0x1a => Op::Load(1 << (opcode - 0x17)),
            0x20 => Op::JumpIf(operand(2)? as u16),
            0x21 => Op::Jump(operand(2)? as u16),
            0x22..=0x25 => Op::Constant(operand(1 << (opcode - 0x22))?),
            0x26 => layout.operation(operand(2)? as usize)?,
            0x27 if is_last => break,
            0x27 => Op::Jump(code.len() as u16),
            0x28 => Op::Pick(0),
            0x29 => Op::Pop,
            0x2a => Op::ZeroExtend(operand(1)? as u8),
            0x2b => Op::Sink(1),
            0x32 => Op::Pick(operand(1)? as u8),
            0x33 => Op::Sink(2),
            _ => return None,
        };
        ops.push(op);
    }
    starts.push((code.len(), ops.len()));
    for op in &mut ops {
        if let Op::Jump(target) | Op::JumpIf(target) = op {
            let found = starts.binary_search_by_key(&usize::from(*target), |(offset, _)| *offset);
            *target = starts[found.ok()?].1 as u16;
        }
    }
    Some(ops)
}
