//! Calls a function of the program, in a copy that the next motion throws away.

use super::activation::RED_ZONE;
use super::{Session, failed};
use crate::{CallEnd, Error};
use retake_symbols::Frame;
use retake_trace_format::record::Stream;
use retake_trace_format::{Gpr, Registers, TaskId};

/// In an `xsave` image.
const XMM_OFFSET: usize = 160;

impl Session<'_> {
    /// Returns the innermost frame as the function left it.
    pub(super) fn call(
        &mut self,
        task: TaskId,
        function: u64,
        integers: &[u64],
        floats: &[u128],
    ) -> Result<Frame, Error> {
        const ARGUMENTS: [Gpr; 6] = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::Rcx, Gpr::R8, Gpr::R9];
        let before = self.debugger.state(task)?;
        let mut state = before.clone();
        let (in_registers, on_stack) = integers.split_at(integers.len().min(ARGUMENTS.len()));
        ARGUMENTS.iter().zip(in_registers).for_each(|(to, value)| state.registers[*to] = *value);
        let xmm = state.vectors[XMM_OFFSET..].as_chunks_mut().0.iter_mut().take(8);
        xmm.zip(floats).for_each(|(to, value)| *to = value.to_le_bytes());
        state.registers[Gpr::Rax] = floats.len() as u64;

        // Nothing returns to the program's entry.
        let return_address = self.debugger.auxiliary_value(libc::AT_ENTRY).unwrap_or(0);
        let words = [return_address].into_iter().chain(on_stack.iter().copied());
        let pushed: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
        let free = before.registers[Gpr::Rsp].saturating_sub(RED_ZONE + pushed.len() as u64);
        state.registers[Gpr::Rsp] = (free & !15).saturating_sub(8);
        state.registers.pc = function;
        state.registers.flags &= !Registers::DIRECTION_FLAG;

        let scratch = self.debugger.timeline.scratch()?;
        if !scratch.write(state.registers[Gpr::Rsp], &pushed)? || !scratch.set_state(task, state)? {
            return failed("This thread's stack has no room for a call.");
        }
        let printer = self.printer.clone();
        let print = &mut |bytes: &[u8]| printer.iter().for_each(|it| it(Stream::Stdout, bytes));
        let end = self.debugger.finish_call(task, return_address, print)?;
        self.present.pages.clear();
        let after = self.innermost_frame(task)?;
        self.debugger.timeline.scratch()?.set_state(task, before)?;
        let problem = match end {
            CallEnd::Returned => return Ok(after),
            CallEnd::Interrupted => return Err(Error::Interrupted),
            CallEnd::Signal(signal) => format!("got signal {signal}"),
            CallEnd::Blocked => "waits for another thread, and none runs during a call".into(),
            CallEnd::Exited => "tried to exit".into(),
        };
        failed(format!("The function {problem}. The recording is unchanged."))
    }
}
