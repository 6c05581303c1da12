//! The walk's way through system calls, signals, the birth of threads and irregular instructions.

use super::atlas::Zone;
use super::chain::{Input, Origin, Role, Unwritten};
use super::findings::{self, Product};
use super::flows::{Home, Operands, Part, VECTORS, low_bytes};
use super::walk::{Here, Walk};
use super::wants::{Piece, Read, Want};
use super::window::Event;
use crate::timeline::observation::Access;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic};
use retake_trace_format::{Gpr, Range, TaskId};

const ARGUMENTS: [Gpr; 3] = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx];
/// Where the low and the high halves of the first 16 vector registers lie in an `xsave` image.
const HALVES: [u64; 2] = [160, 576];

impl Walk {
    fn take(&mut self, range: Range) -> Vec<Piece> {
        let mut pieces = Vec::new();
        self.memory.take(range, &mut pieces);
        self.hits += pieces.len() as u64;
        pieces
    }

    fn take_register(&mut self, register: u8, bytes: u64) -> Vec<(u64, Want)> {
        let mut taken = Vec::new();
        self.thread.take(register, bytes, |held| taken.push((held.bytes, held.want)));
        self.hits += taken.len() as u64;
        taken
    }

    fn want_addresses(&mut self, registers: &[Gpr], want: Want) {
        let want = self.findings.turn(want, Role::Address, findings::INDEX);
        registers.iter().for_each(|it| self.want_register(*it as u8, low_bytes(8), want));
    }

    fn move_piece(&mut self, piece: &Piece, offset: u64, want: Want, read: Read) {
        self.want_memory(piece.word.wrapping_add(offset), piece.bytes.into(), want, read);
    }

    pub fn event(&mut self, here: Here, event: &Event) {
        match *event {
            Event::Irregular(ref instruction, ref accesses) => {
                self.irregular(here, instruction, accesses)
            }
            Event::GaveRegister(register, input, arguments) => {
                for (_, want) in self.take_register(register, u64::MAX) {
                    let product = Product::Register(Part::gpr(Gpr::ALL[usize::from(register)], 8));
                    let want = self.findings.arrive(want, here.visit, product, false, false);
                    if here.zone.is_some() {
                        continue;
                    }
                    self.findings.end(want, Origin::Input(input), None);
                    self.want_addresses(&ARGUMENTS[..arguments], want);
                }
            }
            Event::GaveMemory(range, input, arguments) => {
                for piece in self.take(range) {
                    let here = Here { zone: None, ..here };
                    if let Some(want) =
                        self.written(here, &piece, Product::Stored(piece.range()), false, false)
                    {
                        self.findings.end(want, Origin::Input(input), Some(piece.read));
                        self.want_addresses(&ARGUMENTS[..arguments], want);
                    }
                }
            }
            Event::Mapped { range, is_file } => {
                for piece in self.take(range) {
                    self.mapped(here, piece, is_file);
                }
            }
            Event::Moved { range, to } => {
                for piece in self.take(Range::new(to, range.length)) {
                    self.move_piece(&piece, range.start.wrapping_sub(to), piece.want, piece.read);
                }
            }
            Event::SignalReturn => {
                let after = std::mem::take(&mut self.thread);
                self.thread.interrupted = Some(Box::new(after));
            }
            Event::Signal { slot } => {
                for register in ARGUMENTS {
                    for (_, want) in self.take_register(register as u8, u64::MAX) {
                        self.findings.end(want, Origin::Input(Input::Signal), None);
                    }
                }
                self.thread.conditions.retain(|condition| condition.slot > slot);
                if let Some(after) = self.thread.interrupted.take() {
                    self.thread.absorb(*after);
                }
            }
            Event::Start => self.start(here.visit.moment.task),
            Event::Spawn(task) => {
                let child = self.unborn.remove(&task).unwrap_or_default();
                let interrupted = self.thread.interrupted.take();
                self.thread.absorb(child);
                self.thread.interrupted = interrupted;
            }
        }
    }

    /// A new thread has its creator's registers, but for the result of `clone`.
    pub fn start(&mut self, task: TaskId) {
        for (_, want) in self.take_register(Gpr::Rax as u8, u64::MAX) {
            self.findings.end(want, Origin::Input(Input::Syscall(libc::SYS_clone as u32)), None);
        }
        let mut thread = std::mem::take(&mut self.thread);
        thread.conditions.clear();
        self.unborn.extend((!thread.is_empty()).then_some((task, thread)));
    }

    /// What the allocator or a lock returns is an origin. So is a block's first contents.
    pub fn leave_zone(&mut self, here: Here, block: Option<Range>) {
        let (mut results, mut pieces) = (Vec::new(), Vec::new());
        self.thread.take(Gpr::Rax as u8, u64::MAX, |held| results.push(held.want));
        let origin = match here.zone {
            Some(zone @ Zone::Lock(_)) => Origin::Library(zone.name()),
            _ => Origin::Allocation,
        };
        for want in results {
            let product = Product::Register(Part::gpr(Gpr::Rax, 8));
            let want = self.findings.arrive(want, here.visit, product, false, false);
            self.findings.end(want, origin, None);
        }
        block.into_iter().for_each(|block| self.memory.take(block, &mut pieces));
        let kind =
            if here.zone == Some(Zone::Calloc) { Unwritten::Cleared } else { Unwritten::Heap };
        for piece in pieces.iter().filter(|it| !it.want.is_loose && !it.read.is_in_zone) {
            let want = self.findings.arrive(piece.want, here.visit, Product::Nothing, false, false);
            self.findings.hop(piece, None);
            self.findings.end(want, Origin::Unwritten(kind), Some(piece.read));
        }
    }

    fn mapped(&mut self, here: Here, piece: Piece, is_file: bool) {
        if self.atlas.program.module_at(piece.word).is_some() {
            self.statics.push(piece);
        } else if is_file {
            let want = self.findings.arrive(piece.want, here.visit, Product::Nothing, false, false);
            self.findings.end(want, Origin::Input(Input::MappedFile), Some(piece.read));
        } else {
            self.findings.end_unwritten(&piece, Origin::Unwritten(Unwritten::Mapped));
        }
    }

    fn irregular(&mut self, here: Here, instruction: &Instruction, accesses: &[Access]) {
        use Mnemonic::*;
        let written = accesses.iter().find(|it| it.writes).map(|it| it.range);
        let source = accesses.iter().find(|it| it.reads && !it.writes).map(|it| it.range);
        let read = |range| Read {
            visit: here.visit,
            range,
            is_in_frame: false,
            is_in_zone: here.zone.is_some(),
        };
        let halves = |image: Range| {
            let half = move |index: u8, half: usize| {
                let range =
                    Range::new(image.start.wrapping_add(HALVES[half] + 16 * u64::from(index)), 16);
                (VECTORS + index, 16 * half, range)
            };
            (0..16)
                .flat_map(move |index| [half(index, 0), half(index, 1)])
                .filter(move |it| it.2.end() <= image.end())
        };
        match (instruction.mnemonic(), written, source) {
            (
                Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Fxsave | Fxsave64,
                Some(image),
                _,
            ) => {
                for (register, offset, range) in halves(image) {
                    for piece in self.take(range) {
                        self.want_register(
                            register,
                            piece.bytes_from(range.start) << offset,
                            piece.want,
                        );
                    }
                }
            }
            (Xrstor | Xrstor64 | Fxrstor | Fxrstor64, _, Some(image)) => {
                for (register, offset, range) in halves(image) {
                    for (bytes, want) in self.take_register(register, low_bytes(16) << offset) {
                        let read = Read { is_in_zone: true, ..read(range) };
                        self.want_memory(range.start, bytes >> offset, want, read);
                    }
                }
            }
            (_, Some(target), _) if instruction.is_string_instruction() => {
                for piece in self.take(target) {
                    let product = Product::Stored(piece.range());
                    let Some(want) = self.written(here, &piece, product, false, true) else {
                        continue;
                    };
                    match source.map(|it| it.start.wrapping_sub(target.start)) {
                        Some(offset) => {
                            let range = Range::new(
                                piece.range().start.wrapping_add(offset),
                                piece.range().length,
                            );
                            self.move_piece(&piece, offset, want, read(range));
                        }
                        None => self.want_register(
                            Gpr::Rax as u8,
                            low_bytes(instruction.memory_size().size()),
                            want,
                        ),
                    }
                    self.want_addresses(&[Gpr::Rdi, Gpr::Rcx], want);
                    self.want_own_call(here, want);
                }
            }
            _ => self.mix(here, instruction, accesses),
        }
    }

    /// All that it writes depends on all that it reads.
    fn mix(&mut self, here: Here, instruction: &Instruction, accesses: &[Access]) {
        let mut factory = InstructionInfoFactory::new();
        let has_frame_pointer = self.atlas.has_frame_pointer(instruction.ip());
        let operands = Operands::new(instruction, factory.info(instruction), has_frame_pointer);
        let registers = |parts: Vec<Part>| {
            parts.into_iter().filter_map(|part| match part.home {
                Home::Register(number) => Some((number, part.bytes)),
                Home::Memory(_) => None,
            })
        };
        let mut wants = Vec::new();
        for (register, bytes) in registers(operands.outputs()) {
            for (_, want) in self.take_register(register, bytes) {
                wants.push(self.findings.arrive(want, here.visit, Product::Nothing, false, false));
            }
        }
        for access in accesses.iter().filter(|it| it.writes) {
            for piece in self.take(access.range) {
                wants.extend(self.written(
                    here,
                    &piece,
                    Product::Stored(piece.range()),
                    false,
                    false,
                ));
            }
        }
        let Some(want) = wants.into_iter().min_by_key(|it| it.cost) else { return };
        let want = Want { is_verbatim: false, ..want };
        registers(operands.inputs())
            .for_each(|(register, bytes)| self.want_register(register, bytes, want));
        for Access { range, .. } in accesses.iter().filter(|it| it.reads) {
            // A scan ends at what it looked for.
            let range =
                Range::between(range.end().saturating_sub(64).max(range.start), range.end());
            let read = Read {
                visit: here.visit,
                range,
                is_in_frame: false,
                is_in_zone: here.zone.is_some(),
            };
            self.want_memory(range.start, low_bytes(range.length as usize), want, read);
        }
    }
}
