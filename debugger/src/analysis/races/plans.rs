//! Works out once, for each piece of code, whose it is and what its accesses mean.

use super::atomics::{Atomics, Hints, is_atomic_header};
use super::functions::{self, Primitive};
use super::recent::{self, SPAN};
use super::shadow::{Cell, Kind};
use crate::source::stack::line_at_depth;
use crate::source::{is_of_library, is_of_system};
use crate::timeline::observation::{Code, OperandKind};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use retake_symbols::{Language, Line, Loaded, Program, Scope, Sources};
use retake_trace_format::Gpr;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A function of the program's own, with debug information.
    User,
    /// One of a system header, of Rust's standard library or of a dependency, with debug information.
    Header,
    /// Code without debug information.
    Undescribed,
    /// The C library and its like.
    Runtime,
    /// The loader and the stubs, whose accesses mean nothing to the program.
    Linkage,
}

/// One access of a run.
#[derive(Clone, Copy)]
pub struct Step {
    /// As in a cell: its kind, site and direction.
    pub traits: u32,
    /// Stands for its line, or else its instruction.
    pub site: u32,
    pub size: u16,
    /// A bit for each of its bytes, unless it is wider than a span.
    pub bytes: u64,
    /// Of its address among the words of the run.
    pub word: u16,
    pub instruction: u8,
    /// An atomic operation that writes can read too. Other such instructions are two steps.
    pub reads: bool,
    /// The word after its address says whether it moved or swapped.
    pub is_conditional: bool,
    pub is_in_frame: bool,
}

impl Step {
    pub fn cell(&self) -> Cell {
        Cell(self.traits.into())
    }

    #[inline]
    pub fn is_narrow(&self) -> bool {
        u64::from(self.size) <= SPAN
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// With the word that has the place of the return address, and the call's site.
    Call {
        word: u16,
        site: u32,
    },
    Return,
    Other,
}

pub struct Plan {
    pub steps: Box<[Step]>,
    pub instructions: usize,
    pub ending: Ending,
    pub owner: Owner,
    /// It is the owner, unless something here needs a closer look.
    pub routine: Option<Owner>,
    pub acts_for_caller: bool,
    /// It begins a function with [private locks](functions::has_private_locks).
    pub turns_private: bool,
    pub primitive: Option<Primitive>,
}

/// What the debug information says of one instruction.
struct Meaning {
    site: u32,
    hints: Hints,
    /// Nothing atomic can hide in it.
    is_certain: bool,
    /// Its whole function implements an atomic operation, so its frame has only temporaries.
    is_in_wrapper: bool,
}

pub struct Planner {
    programs: Rc<[Program]>,
    pub primitives: HashMap<u64, Primitive>,
    atomics: Atomics,
    lines: HashMap<(PathBuf, u32), u32>,
    /// The line of each site. The first stands for none.
    sites: Vec<Option<Line>>,
    pub lacks_sources: bool,
    /// The instructions that are known to be atomic. Verification adds to them.
    pub atomic: HashSet<u64>,
}

pub fn file_name(loaded: &Loaded) -> String {
    loaded.module.path().file_name().unwrap_or_default().to_string_lossy().into()
}

fn is_locked(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg
}

fn operand_of(instruction: &Instruction) -> Option<(Register, Register, u32, u64)> {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory).then(|| {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        (base, index, instruction.memory_index_scale(), instruction.memory_displacement64())
    })
}

/// The next instruction that writes what the first one reads.
fn update_of(code: &Code, index: usize) -> Option<&Instruction> {
    let operand = operand_of(&code.instructions[index])?;
    let writers = code.operands.iter().filter(|it| {
        usize::from(it.instruction) > index
            && matches!(it.kind, OperandKind::Memory { writes: true, .. })
    });
    let mut writers = writers.map(|it| &code.instructions[usize::from(it.instruction)]);
    writers.find(|it| operand_of(it) == Some(operand))
}

impl Planner {
    pub fn new(programs: Rc<[Program]>) -> Self {
        let primitives = functions::primitives(&programs);
        let (atomics, lines, atomic) = Default::default();
        Self {
            programs,
            primitives,
            atomics,
            lines,
            sites: vec![None],
            lacks_sources: false,
            atomic,
        }
    }

    fn program_at(&self, pc: u64) -> Option<(&Program, &Loaded)> {
        self.programs.iter().find_map(|program| Some((program, program.module_at(pc)?)))
    }

    pub fn owner_of(&self, pc: u64) -> Owner {
        let Some((program, loaded)) = self.program_at(pc) else { return Owner::Undescribed };
        match file_name(loaded) {
            file if functions::is_loader(&file) => return Owner::Linkage,
            file if functions::is_runtime(&file) => return Owner::Runtime,
            _ if loaded.module.has_system_debug_file() => return Owner::Undescribed,
            _ => {}
        }
        let function = program.function_at(pc);
        let scope = function.as_ref().and_then(|it| it.scope.as_ref());
        match scope.filter(|scope| scope.language() != Language::Other) {
            Some(scope) => {
                let line = scope.declared().or_else(|| Some(program.row_at(scope.entry())?.line));
                if line.is_some_and(|it| is_of_library(&it)) { Owner::Header } else { Owner::User }
            }
            None if function.as_ref().is_some_and(|it| it.is_stub) => Owner::Linkage,
            // It is linked statically.
            None if !program.modules.iter().any(|it| functions::is_runtime(&file_name(it)))
                && scope.is_none()
                && loaded.module.has_debug_information() =>
            {
                Owner::Runtime
            }
            None => Owner::Undescribed,
        }
    }

    pub fn plan(&mut self, code: &Code, sources: &Sources, is_tapped: bool) -> Plan {
        let (pc, last) = (code.instructions[0].ip(), code.instructions.len() - 1);
        let owner = self.owner_of(pc);
        let symbol = self.program_at(pc).and_then(|(program, _)| program.symbol_at(pc));
        let turns_private = owner != Owner::User
            && symbol
                .as_ref()
                .is_some_and(|it| it.range.start == pc && functions::has_private_locks(&it.name));
        // The implementations behind `memcpy` and its kin have no symbols in a stripped library.
        let acts_for_caller = symbol.is_none_or(|it| functions::acts_for_caller(&it.name));
        let (mut steps, mut ending) = (Vec::new(), Ending::Other);
        for (word, operand) in (0..).zip(&code.operands) {
            let OperandKind::Memory { size, reads, writes } = operand.kind else { continue };
            let index = usize::from(operand.instruction);
            let instruction = &code.instructions[index];
            let pushes = instruction.stack_pointer_increment() < 0 && writes;
            let pops = instruction.is_stack_instruction() && operand_of(instruction).is_none();
            match instruction.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall if pushes && index == last => {
                    ending = Ending::Call { word, site: self.site_of(instruction.ip(), owner) };
                }
                FlowControl::Return => ending = Ending::Return,
                _ if pushes || pops || owner == Owner::Linkage || size == 0 => {}
                _ => {
                    let next = code.operands.get(usize::from(word) + 1);
                    let is_conditional = next.is_some_and(|it| {
                        (it.instruction, it.kind) == (operand.instruction, OperandKind::Outcome)
                    });
                    let instruction = operand.instruction;
                    let step = Step {
                        traits: 0,
                        site: 0,
                        size,
                        bytes: recent::bits(SPAN.min(size.into())),
                        word,
                        instruction,
                        reads,
                        is_conditional,
                        is_in_frame: false,
                    };
                    self.add_steps(code, sources, owner, (step, writes), &mut steps);
                }
            }
        }
        let is_simple = |step: &Step| {
            !step.is_conditional && step.cell().kind() != Kind::Atomic && step.is_narrow()
        };
        let is_routine =
            !is_tapped && !turns_private && owner != Owner::Linkage && steps.iter().all(is_simple);
        let primitive = self.primitives.get(&pc).copied().filter(|_| owner != Owner::User);
        let routine = is_routine.then_some(owner);
        Plan {
            steps: steps.into(),
            instructions: last + 1,
            ending,
            owner,
            routine,
            acts_for_caller,
            turns_private,
            primitive,
        }
    }

    fn add_steps(
        &mut self,
        code: &Code,
        sources: &Sources,
        owner: Owner,
        (mut step, writes): (Step, bool),
        steps: &mut Vec<Step>,
    ) {
        let index = usize::from(step.instruction);
        let (instruction, reads) = (&code.instructions[index], step.reads);
        let (pc, base) = (instruction.ip(), instruction.memory_base());
        let is_described = matches!(owner, Owner::User | Owner::Header);
        let has_frame_pointer = || {
            let rule = self.program_at(pc).and_then(|(program, _)| program.cfa_rule(pc));
            rule.is_some_and(|rule| rule.register == Gpr::Rbp)
        };
        step.is_in_frame = base == Register::RSP || base == Register::RBP && has_frame_pointer();
        let is_fence = base == Register::RSP
            && is_locked(instruction)
            && instruction.try_immediate(1).is_ok_and(|it| it == 0);
        if is_fence {
            return;
        }
        let update = update_of(code, index).filter(|_| !writes);
        let meaning = is_described.then(|| self.meaning(pc, sources)).flatten();
        let is_hinted = meaning.as_ref().is_some_and(|it| {
            let is_named = (it.hints.loads || !reads) && (it.hints.stores || !writes);
            is_named && step.size <= 16 && !(it.is_in_wrapper && step.is_in_frame)
        });
        // Unoptimised code keeps an atomic operation's temporaries there.
        let is_temporary = is_hinted && step.is_in_frame && base == Register::RBP;
        let is_fenced = writes
            && code.instructions.get(index + 1).is_some_and(|it| it.mnemonic() == Mnemonic::Mfence)
            && meaning.as_ref().is_some_and(|it| it.hints.loads);
        let begins_swap =
            update.is_some_and(|it| is_locked(it) && it.mnemonic() == Mnemonic::Cmpxchg);
        step.site = meaning.as_ref().map_or_else(|| self.site_of(pc, owner), |it| it.site);
        let mut add = |kind, writes: bool| {
            let direction = if writes { Cell::WRITE } else { 0 };
            let traits = Cell::kind_bits(kind) | Cell::site_bits(step.site) | direction;
            steps.push(Step { traits: traits as u32, ..step });
        };
        if is_locked(instruction)
            || is_hinted && !is_temporary
            || is_fenced
            || begins_swap
            || self.atomic.contains(&pc)
        {
            self.atomic.insert(pc);
            return add(Kind::Atomic, writes);
        }
        let is_vector =
            (0..instruction.op_count()).any(|it| instruction.op_register(it).is_vector_register());
        let is_move = step.size <= 8 && !(reads && writes);
        for writes in [false, true].into_iter().filter(|it| if *it { writes } else { reads }) {
            let kind = match owner {
                Owner::Runtime | Owner::Linkage => Kind::Runtime,
                Owner::Undescribed if is_vector || step.size > 8 => Kind::Data,
                // The one writer of an atomic counter may update it so, while others read it.
                Owner::Undescribed if writes || is_move && update.is_none() => Kind::Unknown,
                Owner::Undescribed => Kind::Data,
                _ if is_temporary => Kind::LikelyPlain,
                _ if !is_move || step.is_in_frame && writes => Kind::Plain,
                _ if meaning.as_ref().is_some_and(|it| it.is_certain) => Kind::Plain,
                _ => Kind::LikelyPlain,
            };
            add(kind, writes);
        }
    }

    fn meaning(&mut self, pc: u64, sources: &Sources) -> Option<Meaning> {
        let (program, _) = self.program_at(pc)?;
        let (scopes, line) = (program.scopes_at(pc), program.row_at(pc).map(|row| row.line));
        let is_atomic = |scope: &Scope| scope.declared().is_some_and(|it| is_atomic_header(&it));
        let (outermost, innermost) = (scopes.first()?, scopes.last()?);
        let hints = match (&line, innermost.language()) {
            _ if is_atomic(innermost) || line.as_ref().is_some_and(is_atomic_header) => {
                Some(Hints::ALL)
            }
            (Some(line), Language::C | Language::Cpp) => {
                self.atomics.hints(sources, innermost, line)
            }
            _ => None,
        };
        self.lacks_sources |= hints.is_none()
            && innermost.language() == Language::C
            && line.as_ref().is_some_and(|it| it.number != 0 && !is_of_system(it));
        Some(Meaning {
            site: self.site_in(&scopes, line.as_ref()),
            hints: hints.unwrap_or_default(),
            // Elsewhere an atomic operation is a function, whose move may be folded into its caller.
            is_certain: hints.is_some() && innermost.language() == Language::C,
            is_in_wrapper: is_atomic(outermost),
        })
    }

    pub fn site_of(&mut self, pc: u64, owner: Owner) -> u32 {
        match self.program_at(pc).filter(|_| matches!(owner, Owner::User | Owner::Header)) {
            Some((program, _)) => {
                let (scopes, row) = (program.scopes_at(pc), program.row_at(pc));
                self.site_in(&scopes, row.as_ref().map(|row| &row.line))
            }
            None => self.site_in(&[], None),
        }
    }

    /// The same for all the code of one of the user's lines, with what is inlined there.
    fn site_in(&mut self, scopes: &[Scope], line: Option<&Line>) -> u32 {
        let mut lines = (1..=scopes.len()).rev().filter_map(|it| line_at_depth(scopes, line, it));
        let line = lines.find(|line| !is_of_library(line));
        let mut new = || {
            self.sites.push(line.clone());
            self.sites.len() as u32 - 1
        };
        match &line {
            Some(line) => {
                *self.lines.entry((line.file.path.clone(), line.number)).or_insert_with(new)
            }
            None => new(),
        }
    }

    pub fn line_of(&self, site: u32) -> Option<&Line> {
        self.sites.get(site as usize)?.as_ref()
    }
}
