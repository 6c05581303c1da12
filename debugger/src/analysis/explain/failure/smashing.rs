//! A write that ran out of a local array, over the stack protector's guard or a return address.

use super::diagnosis::Diagnosis;
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::trail::Stretch;
use crate::analysis::explain::{Cause, Inquiry};
use crate::analysis::why::{self, Chain, Question, Role};
use crate::source::history::Horizon;
use crate::timeline::observation::OperandKind;
use iced_x86::{FlowControl, Register};
use retake_trace_format::{Gpr, Range};

/// Between the protector's test and the call by which it fails.
const LAST_STRETCHES: usize = 3;

/// The slot that was last compared with the thread's own copy of the guard, which fs leads to.
fn guard_tested(trail: &[Stretch]) -> Option<Range> {
    trail.iter().rev().map(Stretch::run).find_map(|run| {
        let instructions = &run.code.instructions[..run.instructions];
        let test = instructions.iter().rposition(|it| it.segment_prefix() == Register::FS)?;
        let reads = run.code.operands.iter().zip(run.words).filter(|(operand, _)| {
            matches!(operand.kind, OperandKind::Memory { size: 8, reads: true, .. })
                && usize::from(operand.instruction) != test
        });
        let nearest = reads.min_by_key(|(it, _)| usize::from(it.instruction).abs_diff(test));
        nearest.map(|(_, address)| Range::new(*address, 8))
    })
}

impl Inquiry<'_, '_> {
    /// What was overwritten, and its name. The session is left where that came to light.
    fn smashed_slot(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
    ) -> Result<Option<(Range, &'static str)>, Error> {
        let task = symptom.site.task();
        if symptom.site.is_within(&["__stack_chk_fail"]) {
            self.go_to_symptom(symptom)?;
            self.go_back_to_call(&["__stack_chk_fail"], Some(task), None)?;
            // The first call of a function leads through the loader.
            let outside = self.session.outside(task, 0, 0)?;
            self.session.go_back_to(outside, Horizon::NONE)?;
            let guard = guard_tested(&self.trail_behind(task, LAST_STRETCHES)?);
            return Ok(guard.map(|it| (it, "the guard that the stack protector checks")));
        }
        let jump = chain.links.iter().find(|it| it.role == Role::Symptom);
        let Some(jump) = jump.filter(|_| matches!(chain.symptom, why::Symptom::BadJump { .. }))
        else {
            return Ok(None);
        };
        self.go_to(jump.place.moment)?;
        let is_return = self.instruction_at(jump.place.moment.position.pc).flow_control()
            == FlowControl::Return;
        let top = self.session.debugger.state(task)?.registers[Gpr::Rsp];
        Ok(is_return
            .then_some((Range::new(top, 8), "the address to which a function is to return")))
    }

    pub(super) fn smashed_stack(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
    ) -> Result<Option<Diagnosis>, Error> {
        let Some((slot, what)) = self.smashed_slot(symptom, chain)? else { return Ok(None) };
        let Some(change) = self.go_back_to_change(slot)? else { return Ok(None) };
        let moment = change.place.moment;
        let instruction = self.instruction_at(moment.position.pc);
        // Then it is the stack pointer that is wrong.
        if instruction.is_stack_instruction() {
            return Ok(None);
        }
        let site = self.site_of(moment.task)?;
        let mut leads = self.leads_of_address(moment, true, site.moment)?;
        leads.push(self.lead(site.moment, &Question::Branch, site.moment)?);
        let summary =
            format!("Stack smashing: a write went outside its variable, and over {what}.");
        let claims = vec![site.claim(format!("overwrites {what}"))];
        Ok(Some(Diagnosis { leads, ..Diagnosis::new(Cause::Overrun, summary, claims) }))
    }
}
