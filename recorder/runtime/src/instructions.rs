//! Carries out the instructions whose results vary, and logs them.

use crate::cpuid;
use crate::protocol::Request;
use crate::supervisor::{self, shared};
use crate::task::Task;
use core::arch::asm;
use retake_runtime::emulate::{self, Fault};
use retake_runtime::signals::Info;
use retake_runtime::special::{Destination, Source, Special};
use retake_runtime::vectors::{self, Vectors};
use retake_runtime::{Policy, memory};
use retake_trace_format::Gpr::{self, Rax, Rbx, Rcx, Rdx, Rsp};
use retake_trace_format::Range;
use retake_trace_format::cpu::{Feature, Features};
use retake_trace_format::record::{Effect, EventKind, Instruction};

/// Logging an estimate keeps the trace portable, but makes the instruction a hundred times
/// slower. After this many, an address space runs them as they are.
const MAX_LOGGED_ESTIMATES: u32 = 100_000;

const CARRY: u64 = 0x01;
const ZERO: u64 = 0x40;
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const TRAP: u64 = 0x100;
const ALIGNMENT_CHECK: u64 = 0x4_0000;

const ILL_ILLOPN: i32 = 2;

impl Task {
    pub fn special_instruction(&mut self) {
        let (special, length) = emulate::decode(self.machine);
        let settings = &shared().settings;
        let needs = match special {
            Special::Rdtscp => Features::of(Feature::Rdtscp),
            Special::Rdpid(_) => Features::of(Feature::Rdpid),
            Special::Rdrand(_) => Features::of(Feature::Rdrand),
            Special::Rdseed(_) => Features::of(Feature::Rdseed),
            _ => Features::default(),
        };
        let pc = self.machine.registers().pc;
        let operand = self.unlogged_operand(special);
        // What a replay has there must be what the instruction finds, or leaves as it is.
        self.catch_up_with_sharers(operand);
        let outcome = match special {
            Special::Breakpoint => return self.trap(libc::SI_KERNEL, 0, length),
            Special::DebugTrap => {
                return self.trap(libc::TRAP_BRKPT, pc + u64::from(length), length);
            }
            _ if special == Special::Unsupported
                || !needs.without(settings.host_features).is_empty() =>
            {
                if special == Special::Unsupported {
                    self.notice(
                        "unsupported-instruction",
                        format_args!(
                            "the instruction at {pc:#x} cannot be recorded, so it raised SIGILL"
                        ),
                    );
                }
                return self.raise_fault(Info::fault(libc::SIGILL, ILL_ILLOPN, pc), 6, 0);
            }
            _ => {
                if special == (Special::Popf { size: 8 }) {
                    self.note_popped_flags();
                }
                emulate::run(self.machine, special, settings.shown_features.xsave_components())
                    .unwrap_or_else(|| self.log_instruction(special, length))
            }
        };
        match outcome {
            Ok(()) => {
                self.machine.registers_mut().pc += u64::from(length);
                self.wrote_past_shadow(operand);
            }
            Err(fault) => self.emulated_fault(fault),
        }
    }

    /// The memory that an emulated instruction uses without logging it.
    fn unlogged_operand(&self, special: Special) -> Range {
        let size = vectors::size(shared().settings.shown_features.xsave_components()) as u64;
        match special {
            Special::SaveVectors { address, .. } | Special::LoadVectors { address } => {
                Range::new(address, size)
            }
            Special::Popf { size } => Range::new(self.machine.registers()[Rsp], size.into()),
            _ => Range::default(),
        }
    }

    /// The alignment-check flag would make the runtime fault, so it is kept aside. Programs still
    /// toggle it, to tell a 386 from later processors.
    fn note_popped_flags(&mut self) {
        let flags = memory::read_u32(self.machine.registers()[Rsp]).map_or(0, u64::from);
        self.idle_flags = flags & ALIGNMENT_CHECK;
        if flags & TRAP != 0 {
            self.notice("ignored-flags", format_args!("the trap flag has no effect"));
        }
    }

    fn log_instruction(&mut self, special: Special, length: u8) -> Result<(), Fault> {
        let registers = *self.machine.registers();
        let features = shared().settings.shown_features;
        let (forbids_tsc, all_flags) = (self.forbids_tsc, registers.flags | self.idle_flags);
        let mut results = |name, values: &[(Gpr, u64)], flags| {
            self.instruction_results(name, length, values, flags)
        };
        let into = |destination: Destination, value| {
            [(destination.register, destination.merge(&registers, value))]
        };
        let succeeded = Some(registers.flags & !ARITHMETIC_FLAGS | CARRY);
        match special {
            Special::Cpuid => {
                let [a, b, c, d] =
                    cpuid::answer(features, registers[Rax] as u32, registers[Rcx] as u32)
                        .map(u64::from);
                results(Instruction::Cpuid, &[(Rax, a), (Rbx, b), (Rcx, c), (Rdx, d)], None);
            }
            Special::Xgetbv if registers[Rcx] as u32 > 1 => return Err(Fault::GeneralProtection),
            Special::Xgetbv => {
                results(Instruction::Xgetbv, &[(Rax, features.xsave_components()), (Rdx, 0)], None)
            }
            Special::Rdtsc | Special::Rdtscp if forbids_tsc => {
                return Err(Fault::GeneralProtection);
            }
            Special::Rdtsc => {
                // SAFETY: every x86-64 processor has it.
                let time = unsafe { core::arch::x86_64::_rdtsc() };
                results(Instruction::Rdtsc, &[(Rax, time & 0xffff_ffff), (Rdx, time >> 32)], None);
            }
            Special::Rdtscp => {
                let (low, high, processor): (u64, u64, u64);
                // SAFETY: the caller checked that the processor has it.
                unsafe { asm!("rdtscp", out("rax") low, out("rdx") high, out("rcx") processor) };
                results(Instruction::Rdtscp, &[(Rax, low), (Rdx, high), (Rcx, processor)], None);
            }
            Special::Rdpid(destination) => {
                let processor;
                // SAFETY: the caller checked that the processor has it.
                unsafe { asm!("rdpid {}", out(reg) processor) };
                results(Instruction::Rdpid, &into(destination, processor), None);
            }
            Special::Rdrand(destination) | Special::Rdseed(destination) => {
                let is_seed = matches!(special, Special::Rdseed(_));
                let name = if is_seed { Instruction::Rdseed } else { Instruction::Rdrand };
                match hardware_random(is_seed) {
                    Some(value) => results(name, &into(destination, value), succeeded),
                    None => results(
                        name,
                        &into(destination, 0),
                        Some(registers.flags & !ARITHMETIC_FLAGS),
                    ),
                }
            }
            Special::Lsl(destination, source) => match segment_limit(source)? {
                Some(limit) => results(
                    Instruction::Lsl,
                    &into(destination, limit),
                    Some(registers.flags | ZERO),
                ),
                None => results(Instruction::Lsl, &[], Some(registers.flags & !ZERO)),
            },
            Special::Lahf => {
                let value = registers[Rax] & !0xff00 | (registers.flags & 0xff) << 8;
                results(Instruction::Lahf, &[(Rax, value)], None);
            }
            Special::Pushf { size } => {
                let range = Range::new(registers[Rsp].wrapping_sub(size.into()), size.into());
                memory::write(range.start, &all_flags.to_le_bytes()[..size.into()])
                    .map_err(|_| Fault::Access { range, write: true })?;
                results(Instruction::Pushf, &[(Rsp, range.start)], None);
                self.log.memory(range);
            }
            Special::Int80 => {
                results(Instruction::Int80, &[(Rax, -i64::from(libc::ENOSYS) as u64)], None);
                self.notice(
                    "32-bit-syscall",
                    format_args!("a 32-bit system call (int 0x80) was answered with ENOSYS"),
                );
            }
            _ => unreachable!("{special:?} is handled elsewhere"),
        }
        Ok(())
    }

    fn instruction_results(
        &mut self,
        name: Instruction,
        length: u8,
        values: &[(Gpr, u64)],
        flags: Option<u64>,
    ) {
        self.event(EventKind::Instruction { name, length });
        for &(register, value) in values {
            self.machine.registers_mut()[register] = value;
            self.log.effect(Effect::Register { register, value });
        }
        if let Some(value) = flags {
            self.machine.registers_mut().set_flags(value);
            self.log.effect(Effect::Flags { value });
        }
    }

    /// Steps over an instruction that has run, which makes the task's position whole again.
    pub fn finish_instruction(&mut self) {
        let (special, length) = emulate::decode(self.machine);
        emulate::run(self.machine, special, 0);
        self.machine.registers_mut().pc += u64::from(length);
        self.finished = Some(special);
    }

    pub fn correct_instruction(&mut self) {
        if self.finished.is_none() {
            self.finish_instruction();
        }
        let (index, size) = match self.finished.take() {
            Some(Special::Estimate { register, size }) => (register, size),
            Some(Special::StoredPointers { address, length }) => {
                return self.wrote_past_shadow(Range::new(address, length.into()));
            }
            _ => return,
        };
        self.event(EventKind::Instruction { name: Instruction::Estimate, length: 0 });
        let value = Vectors::capture(self.machine).register(index);
        self.log.data(&value[..size.into()], |bytes| Effect::Vector { index, bytes });
        self.space().logged_estimates += 1;
        if self.space().logged_estimates == MAX_LOGGED_ESTIMATES {
            self.log.effect(Effect::NativeEstimates);
            self.relax(|policy| policy.estimates = true);
            supervisor::ask(Request::TiedToProcessor, [0; 3]);
        }
    }

    fn relax(&mut self, change: impl FnOnce(&mut Policy)) {
        self.stop_the_others();
        let engine = &mut self.space().engine;
        let mut policy = engine.policy();
        change(&mut policy);
        engine.set_policy(policy);
    }

    /// The program is about to use a feature that it was not shown.
    pub fn allow_feature(&mut self, feature: Feature) {
        let feature = Features::of(feature);
        self.relax(|policy| policy.features = policy.features.union(feature));
        // Without the feature, the instruction faults, here and in the replay.
        supervisor::ask(
            Request::Uses,
            [feature.intersection(shared().settings.host_features).0, 0, 0],
        );
    }

    pub fn tie_to_processor(&mut self) {
        self.relax(|policy| policy.this_processor = true);
        supervisor::ask(Request::TiedToProcessor, [0; 3]);
    }
}

fn hardware_random(is_seed: bool) -> Option<u64> {
    let (value, succeeded): (u64, u8);
    // SAFETY: the caller checked that the processor has the one that runs.
    unsafe {
        if is_seed {
            asm!("rdseed {}; setc {}", out(reg) value, out(reg_byte) succeeded);
        } else {
            asm!("rdrand {}; setc {}", out(reg) value, out(reg_byte) succeeded);
        }
    }
    (succeeded != 0).then_some(value)
}

fn segment_limit(source: Source) -> Result<Option<u64>, Fault> {
    let mut selector = [0; 2];
    match source {
        Source::Value(value) => selector = (value as u16).to_le_bytes(),
        Source::Memory(address) => memory::read(address, &mut selector)
            .map_err(|_| Fault::Access { range: Range::new(address, 2), write: false })?,
    }
    let (limit, is_valid): (u32, u8);
    // SAFETY: `lsl` faults for no selector.
    unsafe {
        asm!("lsl {:e}, {:e}; setz {}", out(reg) limit, in(reg) u32::from(u16::from_le_bytes(selector)),
             out(reg_byte) is_valid);
    }
    Ok((is_valid != 0).then_some(limit.into()))
}
