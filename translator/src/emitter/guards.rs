//! The comparison with which a block begins if its bytes can change at any time.

use super::Emitter;
use crate::assembler::Condition;
use crate::checks::{self, Check};
use crate::scratch::Scratch;
use crate::{ExitKind, Repair};
use retake_trace_format::Gpr::{R10, R11, Rax};
use retake_trace_format::PAGE;

impl Emitter<'_, '_> {
    /// Leaves unless the guest's bytes are still `code`.
    pub fn guard(&mut self, code: &[u8]) {
        let pc = self.request.pc;
        if self.request.flavour.is_checked() {
            checks::emit(self.out, &mut self.lost, &[Check::of_code(pc, code.len())], true, false);
            self.out.cold_exit(ExitKind::Miss, pc);
        }
        self.span(self.out.hot.here(), pc, Repair::Spilled(None, Some(Rax)));
        self.out.hot.save_flags();
        self.compare_code(pc, code, ExitKind::Stale);
        // A replay runs what the shadow holds, so the runtime must first bring that up to date.
        if let Some(distance_of) = self.request.detours.distance_of {
            let (first, rest) = code.split_at(code.len().min((PAGE - pc % PAGE) as usize));
            for (start, part) in [(pc, first), (pc + first.len() as u64, rest)] {
                let distance = distance_of(start);
                if distance != 0 && !part.is_empty() {
                    self.compare_code(start.wrapping_add(distance), part, ExitKind::Miss);
                }
            }
        }
        self.out.hot.restore_flags();
    }

    /// The part of a guard that leaves with `kind` unless the bytes at `address` are `code`.
    fn compare_code(&mut self, address: u64, code: &[u8], kind: ExitKind) {
        let differs = self.out.cold.here();
        self.out.cold.restore_flags();
        self.out.cold_exit(kind, self.request.pc);

        let hot = &mut self.out.hot;
        self.lost = Scratch::BOTH;
        hot.load_constant(R11, address);
        let width = [8, 4].into_iter().find(|width| code.len() >= *width).unwrap_or(1);
        for start in (0..code.len()).step_by(width) {
            let start = start.min(code.len() - width);
            if let Some(word) = code[start..].first_chunk() {
                hot.load_constant(R10, u64::from_le_bytes(*word));
                hot.on_memory(&[0x3b], true, R10, R11, start as i32); // cmp
            } else {
                // cmp [r11 + start], bytes
                hot.put(&[0x41, if width == 1 { 0x80 } else { 0x81 }, 0x7b, start as u8]);
                hot.put(&code[start..start + width]);
            }
            hot.jump_if(Condition::NOT_EQUAL, differs);
        }
    }
}
