//! Where a function's calls and jumps lead, as far as the code tells.

use super::Session;
use crate::Error;
use retake_symbols::Function;
use retake_symbols::flow::{Step, Target, decode};
use retake_trace_format::Gpr;

impl Session<'_> {
    /// The jumps by which `function` may make a tail call.
    pub(crate) fn exits(&mut self, function: &Function) -> Result<Vec<(Step, Target)>, Error> {
        let (flow, program) = (function.flow(), self.program()?);
        let leaves = |(jump, target): &(Step, Target)| match *target {
            Target::Direct(address) => flow.at(address).is_none(),
            Target::Slot(_) => true,
            // A jump while the frame is still there belongs to a `switch`.
            Target::Computed => program
                .cfa_rule(jump.address)
                .is_none_or(|rule| (rule.register, rule.offset) == (Gpr::Rsp, 8)),
        };
        let jumps = flow.steps().iter().filter_map(|it| Some((*it, it.jump_target()?)));
        Ok(jumps.filter(leaves).collect())
    }

    /// The function to which a call leads, past any stub, if that does not depend on the moment.
    pub(crate) fn callee(&mut self, target: Target) -> Result<Option<u64>, Error> {
        let program = self.program()?;
        let is_stub = |address| program.function_at(address).is_some_and(|it| it.is_stub);
        let slot = match target {
            Target::Direct(address) if is_stub(address) => {
                let code = self.read(address, 16);
                match decode(&code, address).find_map(|it| it.jump_target()) {
                    Some(Target::Slot(slot)) => slot,
                    _ => return Ok(None),
                }
            }
            Target::Direct(address) => return Ok(Some(address)),
            Target::Slot(slot) if !self.is_writable(slot)? => slot,
            _ => return Ok(None),
        };
        Ok(self.read_word(slot).filter(|address| !is_stub(*address)))
    }
}
