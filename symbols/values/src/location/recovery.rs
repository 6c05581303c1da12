//! Asks the target for what is optimised out here, from where it last had a location.

use super::{Locations, Piece, split};
use crate::value::{Contents, Held, bit_of};
use crate::{Context, Value, Variable};
use retake_symbols::{Syntax, disassemble};
use retake_trace_format::Range;

/// Each recovery is a search of the recording, and each piece of a variable can need its own.
const MAX_RECOVERIES: usize = 4;
/// Of the bytes of a function that is searched for its branches.
const MAX_FUNCTION: u64 = 32 * 1024;

impl Context<'_> {
    /// What is optimised out here, the target is asked to recover.
    pub fn value_of(&mut self, variable: &Variable) -> Value {
        let mut value = self.value_here(variable);
        let recalled = Variable { is_recalled: true, ..variable.clone() };
        for _ in 0..if variable.is_recalled { 0 } else { MAX_RECOVERIES } {
            let Some(known) = known_bits(&value) else { break };
            let ranges = self.ranges_that_add(variable, &known);
            if ranges.is_empty() {
                break;
            }
            let Some(earlier) = self.target.recover(&recalled, &ranges) else { break };
            value = filled_in(&value, &earlier);
            if known_bits(&value) == Some(known) {
                break;
            }
        }
        value
    }

    /// The code in which the variable has a location for a bit that is not `known`.
    fn ranges_that_add(&mut self, variable: &Variable, known: &[u8]) -> Vec<Range> {
        let Ok(Some(locations)) = Locations::of(variable) else { return Vec::new() };
        let adds = |piece: &Piece| {
            let end = piece
                .start
                .saturating_add(piece.width.unwrap_or(u64::MAX))
                .min(known.len() as u64 * 8);
            !piece.expression.0.is_empty()
                && (known.is_empty() || (piece.start..end).any(|bit| !bit_of(known, bit)))
        };
        let (mut ranges, mut fleeting) = (Vec::new(), Vec::new());
        for entry in &locations.entries {
            match entry.range {
                _ if !split(&entry.expression, &locations.die)
                    .is_ok_and(|pieces| pieces.iter().any(adds)) => {}
                Some(range) if entry.is_fleeting() => fleeting.push(Range::new(range.start, 1)),
                Some(range) => ranges.extend(Some(range).filter(|range| !range.is_empty())),
                None => ranges.extend(variable.block_ranges()),
            }
        }
        // Where paths join, a location that spans no instruction may hold for only one of them.
        if let Some(joins) = fleeting.first().and_then(|first| self.branch_targets(first.start)) {
            ranges.extend(fleeting.into_iter().filter(|range| !joins.contains(&range.start)));
        }
        ranges
    }

    /// Of the function around `pc`. `None` if they are not all known.
    fn branch_targets(&mut self, pc: u64) -> Option<Vec<u64>> {
        let mut targets = Vec::new();
        for range in &self.program.function_at(pc)?.ranges {
            let code = self
                .read(range.start, Some(range.length).filter(|length| *length <= MAX_FUNCTION)?)
                .ok()?;
            for instruction in disassemble(&code, range.start, Syntax::Att, code.len()) {
                if instruction.text.contains("jmp") && instruction.text.contains('*') {
                    return None;
                }
                targets
                    .extend(instruction.target.filter(|_| !instruction.text.starts_with("call")));
            }
        }
        Some(targets)
    }
}

/// For each byte, the bits that have a value. `None` if there is nothing to recover.
fn known_bits(value: &Value) -> Option<Vec<u8>> {
    match &value.contents {
        Contents::OptimizedOut => Some(Vec::new()),
        Contents::Held { whole, .. } if !value.is_whole() => {
            let mut known = whole.known.clone();
            for pointer in &whole.implicit_pointers {
                known
                    .iter_mut()
                    .skip(pointer.position as usize)
                    .take(8)
                    .for_each(|bits| *bits = 0xff);
            }
            known.iter().any(|bits| *bits != 0xff).then_some(known)
        }
        _ => None,
    }
}

/// Takes from `earlier` only what `value` lacks. The result has no address, as any that `earlier`
/// had may hold something else by now.
fn filled_in(value: &Value, earlier: &Value) -> Value {
    let Some((bytes, known)) = earlier.held() else { return value.clone() };
    let Contents::Held { whole, .. } = &value.contents else {
        let held = Held { bytes: bytes.into(), known: known.into(), implicit_pointers: Vec::new() };
        return if held.known.iter().any(|bits| *bits != 0) {
            Value::from_held(earlier.ty.clone(), held)
        } else {
            value.clone()
        };
    };
    let mut held = Held::clone(whole);
    for index in 0..held.bytes.len().min(bytes.len()) {
        held.bytes[index] |= bytes[index] & known[index] & !held.known[index];
        held.known[index] |= known[index];
    }
    Value::from_held(value.ty.clone(), held)
}
