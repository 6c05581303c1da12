//! Signal frames, laid out as the kernel's: a return address, the context, the `siginfo_t`, and
//! above them the vector state.

use super::faults::PAGE_TRAP;
use super::{AlternateStack, UNBLOCKABLE};
use crate::mailbox::Fault;
use crate::supervisor::shared;
use crate::syscalls::Invocation;
use crate::task::Task;
use core::mem::offset_of;
use retake_runtime::memory;
use retake_runtime::signals::{Action, FAULTS, Info, SA_RESTORER, UserContext};
use retake_runtime::vectors::{self, Vectors};
use retake_trace_format::Gpr::{self, *};
use retake_trace_format::record::Effect;
use retake_trace_format::{Range, Registers};

const RED_ZONE: u64 = 128;
const CONTEXT_ORDER: [Gpr; 16] =
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp];
/// Extended vector state is present, and so is ss, which is restored strictly.
const CONTEXT_FLAGS: u64 = 7;
/// cs, gs, fs and ss.
const SEGMENTS: u64 = 0x002b_0000_0000_0033;

/// Where in the vector image the kernel describes it, and the words that mark its two ends.
const DESCRIPTION: usize = 464;
const FIRST_MAGIC: u32 = 0x4650_5853;
const LAST_MAGIC: u32 = 0x4650_5845;

#[derive(Default)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UserContext,
    info: Info,
}

impl Frame {
    fn bytes(&mut self) -> &mut [u8; size_of::<Frame>()] {
        // SAFETY: it is all integers, with no gaps.
        unsafe { &mut *core::ptr::from_mut(self).cast() }
    }
}

impl Task {
    /// The components that the program may be using, whatever it was shown.
    pub fn live_components(&mut self) -> u64 {
        self.space()
            .engine
            .policy()
            .features
            .intersection(shared().settings.host_features)
            .xsave_components()
    }

    /// Writes a frame and returns its extent, unless there is no room for one.
    pub(super) fn push_frame(
        &mut self,
        fault: &Fault,
        action: &Action,
        skipped: u8,
    ) -> Option<Range> {
        let registers = *self.machine.registers();
        let stack = self.signals.stack;
        let mut top = registers[Rsp].wrapping_sub(RED_ZONE);
        let switches = action.flags & libc::SA_ONSTACK as u64 != 0
            && !stack.range.is_empty()
            && !stack.is_in_use(top);
        if switches {
            top = stack.range.end();
        }
        let components = self.live_components();
        let size = vectors::size(components);
        let image_at = top.checked_sub(size as u64 + 4)? & !63;
        let start = (image_at.checked_sub(size_of::<Frame>() as u64)? & !15).checked_sub(8)?;
        let overflows = (switches || stack.is_in_use(registers[Rsp])) && !stack.holds(start);
        if overflows || action.flags & SA_RESTORER == 0 {
            return None;
        }

        let mut image = Vectors::capture(self.machine).image(components);
        let description =
            [FIRST_MAGIC, size as u32 + 4, components as u32, 0, size as u32].map(u32::to_le_bytes);
        image[DESCRIPTION..][..20].copy_from_slice(description.as_flattened());
        let context = UserContext {
            flags: CONTEXT_FLAGS,
            stack: stack.describe(false),
            gpr: CONTEXT_ORDER.map(|register| registers[register]),
            rip: registers.pc + u64::from(skipped),
            rflags: registers.flags,
            segments: SEGMENTS,
            error: fault.error,
            trap: fault.trap,
            old_mask: self.signals.mask,
            cr2: if fault.trap == PAGE_TRAP { fault.info.address } else { 0 },
            vectors: image_at,
            mask: self.signals.mask,
            ..UserContext::default()
        };
        let mut frame = Frame { return_address: action.restorer, context, info: fault.info };
        let extent = Range::between(start, image_at + size as u64 + 4);
        let written = memory::write(image_at + size as u64, &LAST_MAGIC.to_le_bytes())
            .and_then(|()| memory::write(image_at, &image[..size]))
            .and_then(|()| memory::write(start, frame.bytes()));
        if written.is_err() {
            self.signals.spoiled.push(extent);
            return None;
        } else if stack.disarms {
            self.signals.stack = AlternateStack::default();
        }
        Some(extent)
    }

    pub(super) fn enter_handler(&mut self, frame: Range, signal: i32, handler: u64) {
        let registers = self.machine.registers_mut();
        registers.pc = handler;
        registers.flags &= !Registers::DIRECTION_FLAG;
        registers[Rsp] = frame.start;
        registers[Rax] = 0;
        registers[Rdi] = signal as u64;
        registers[Rsi] = frame.start + offset_of!(Frame, info) as u64;
        registers[Rdx] = frame.start + offset_of!(Frame, context) as u64;
        self.log.effect(Effect::Registers { registers: *registers });
        self.log.memory(frame);
        Vectors::initial().restore(self.machine);
        self.log.effect(Effect::ResetVectors);
    }

    pub fn sigreturn(&mut self, invocation: &Invocation) {
        let mut frame = Frame::default();
        let start = self.machine.registers()[Rsp].wrapping_sub(8);
        let loaded = memory::read(start, &mut frame.bytes()[..offset_of!(Frame, info)])
            .ok()
            .and_then(|()| self.saved_vectors(frame.context.vectors));
        let context = frame.context;
        let Some((state, effect)) = loaded else {
            if self.hold_signals() {
                self.complete(invocation, 0);
                self.force_segv();
            }
            return;
        };
        // A signal that this lets in is queued, and delivered in the restored context.
        if !self.try_mask(context.mask & !FAULTS) {
            return;
        }
        self.complete(invocation, context.gpr[13] as i64);
        let registers = self.machine.registers_mut();
        for (register, value) in CONTEXT_ORDER.into_iter().zip(context.gpr) {
            registers[register] = value;
        }
        registers.pc = context.rip;
        registers.set_flags(context.rflags);
        self.log.effect(Effect::Registers { registers: *registers });
        state.restore(self.machine);
        self.log.effect(effect);
        let _ = self.set_alternate_stack(context.stack);
        self.mask_changed(context.mask & !UNBLOCKABLE);
    }

    /// The state in a frame's vector image, and the effect that loads it.
    fn saved_vectors(&mut self, address: u64) -> Option<(Vectors, Effect<'static>)> {
        let mut state = Vectors::initial();
        if address == 0 {
            return Some((state, Effect::ResetVectors));
        }
        let [magic, components] =
            memory::read_words(address.wrapping_add(DESCRIPTION as u64)).ok()?;
        let components = match magic as u32 {
            FIRST_MAGIC => components & self.live_components() | vectors::X87 | vectors::SSE,
            _ => vectors::X87 | vectors::SSE,
        };
        state.load(address, components, vectors::has_header(components)).ok()?;
        Some((state, Effect::LoadVectors { address, components }))
    }
}
