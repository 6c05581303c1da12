//! The values in memory on which a thread's latest branches depended, and who wrote them.
//!
//! The question is what the thread hopes that another will change. So unlike `why`, this looks only
//! at a short trail, and also at the writes that came after the test.

use crate::Error;
use crate::analysis::explain::sites::Site;
use crate::analysis::explain::trail::Stretch;
use crate::analysis::explain::variables::number;
use crate::analysis::explain::{Claim, Inquiry};
use crate::timeline::observation::OperandKind;
use crate::timeline::{Moment, Place, WatchKind};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register};
use retake_trace_format::Range;
use std::collections::HashSet;

const MAX_LOADS: usize = 12;
/// Parts of the names of functions whose tests are those of a lock, and not of the program.
const MACHINERY: [&str; 8] =
    ["mutex", "Mutex", "unique_lock", "poison::Flag", "panic", "futex", "gthread", "thread_local"];

#[derive(Clone, Copy)]
pub struct Load {
    pub moment: Moment,
    pub range: Range,
    /// The same instruction wrote it back, as one that tries to take a lock does.
    pub is_exchange: bool,
}

pub struct Test {
    pub load: Load,
    pub place: Place,
    pub site: Site,
    /// Such as `` `done` ``.
    pub name: String,
    pub value: u64,
    /// The last change before the hang, which can be after the test.
    pub change: Option<Write>,
}

pub struct Write {
    pub place: Place,
    pub site: Site,
    pub value: u64,
}

/// What a branch that has been passed on the way back still depends on.
#[derive(Default)]
struct Needs {
    registers: HashSet<Register>,
    flags: bool,
}

fn writes(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

fn reads(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

impl Needs {
    /// Whether `instruction` makes any of it. If so, its operands are needed instead.
    fn pass(
        &mut self,
        instruction: &Instruction,
        stores_needed: bool,
        factory: &mut InstructionInfoFactory,
    ) -> bool {
        let used = factory.info(instruction).used_registers();
        let mut is_needed = stores_needed;
        for written in used.iter().filter(|it| writes(it.access())) {
            is_needed |= self.registers.remove(&written.register().full_register());
        }
        if instruction.rflags_modified() != 0 {
            is_needed |= std::mem::take(&mut self.flags);
        }
        if is_needed {
            let is_operand = |register: Register| {
                let operands = (0..instruction.op_count())
                    .filter(|it| instruction.op_kind(*it) == OpKind::Register);
                operands
                    .map(|it| instruction.op_register(it))
                    .any(|it| it.full_register() == register)
                    || instruction.mnemonic() == iced_x86::Mnemonic::Lea
            };
            let read =
                used.iter().filter(|it| reads(it.access())).map(|it| it.register().full_register());
            self.registers.extend(read.filter(|it| *it != Register::RSP && is_operand(*it)));
            self.flags |= instruction.rflags_read() != 0;
        }
        is_needed
    }
}

/// The loads that fed the branches which `counts`, latest first. Those of what the thread itself
/// stored within `trail` are left out.
pub fn loads_tested(trail: &[Stretch], mut counts: impl FnMut(u64) -> bool) -> Vec<Load> {
    let (mut needs, mut factory) = (Needs::default(), InstructionInfoFactory::new());
    let mut loads: Vec<Load> = Vec::new();
    for run in trail.iter().rev().map(Stretch::run) {
        for (index, instruction) in
            run.code.instructions[..run.instructions].iter().enumerate().rev()
        {
            let operands = run.code.operands.iter().zip(run.words);
            let accesses = operands.filter_map(|(operand, word)| match operand.kind {
                OperandKind::Memory { size, reads, writes }
                    if usize::from(operand.instruction) == index =>
                {
                    Some((Range::new(*word, size.into()), reads, writes))
                }
                _ => None,
            });
            let is_exchange =
                instruction.has_lock_prefix() || instruction.mnemonic() == iced_x86::Mnemonic::Xchg;
            let count = loads.len();
            for (range, ..) in accesses.clone().filter(|(_, _, writes)| *writes && !is_exchange) {
                loads.retain(|load| !load.range.overlaps(range));
            }
            if needs.pass(instruction, loads.len() < count, &mut factory) {
                for (range, ..) in accesses.filter(|(_, reads, _)| *reads) {
                    if loads.iter().all(|load| load.range != range) {
                        loads.push(Load { moment: run.moment(index), range, is_exchange });
                    }
                }
            }
            needs.flags |= instruction.flow_control() == FlowControl::ConditionalBranch
                && counts(instruction.ip());
        }
    }
    loads
}

impl Test {
    pub fn is_outdated(&self) -> bool {
        self.change.as_ref().is_some_and(|it| it.place > self.place)
    }

    pub fn claim(&self, remark: &str) -> Claim {
        let claim = self.site.claim(format!("tests {}{remark}", self.name));
        claim.with_values(Some(number(self.value, self.load.range)))
    }

    pub fn claim_of_change(&self, remark: &str) -> Option<Claim> {
        let change = self.change.as_ref()?;
        let text = match self.is_outdated() {
            true => format!("changes {} after that test{remark}", self.name),
            false => format!("is the last to change {}{remark}", self.name),
        };
        Some(change.site.claim(text).with_values(Some(number(change.value, self.load.range))))
    }
}

impl Inquiry<'_, '_> {
    /// Whether the code at an address is in a file that has any of the user's code on `site`'s stack.
    pub(super) fn own_code(&mut self, site: &Site) -> Result<impl Fn(u64) -> bool + use<>, Error> {
        let program = self.session.program()?;
        let own: Vec<_> = site.frames.iter().map(|it| it.registers.lookup_pc()).collect();
        let bias = move |pc| program.module_at(pc).map(|it| it.bias);
        let own: Vec<_> = own.into_iter().map(&bias).collect();
        Ok(move |pc| own.contains(&bias(pc)))
    }

    /// Those that were changed after the test come first, and then the latest. `end` is the hang.
    pub(super) fn tests_of(
        &mut self,
        loads: &[Load],
        end: Place,
        heeds_locks: bool,
    ) -> Result<Vec<Test>, Error> {
        let mut tests = Vec::new();
        for load in loads.iter().take(MAX_LOADS) {
            self.go_to(load.moment)?;
            if !self.session.is_writable(load.range.start)? {
                continue;
            }
            let (place, value) = (self.place(), self.number_in(load.range));
            let name = self.name_of(load.range.start)?;
            let name = name.unwrap_or(format!("the value at {:#x}", load.range.start));
            let site = self.site_of(load.moment.task)?;
            if heeds_locks || !(load.is_exchange || site.is_within(&MACHINERY)) {
                tests.push(Test { load: *load, place, site, name, value, change: None });
            }
        }
        self.session.go_quietly_to(end)?;
        let ranges: Vec<_> = tests.iter().map(|it| it.load.range).collect();
        let values: Vec<_> = ranges.iter().map(|it| self.number_in(*it)).collect();
        let places = self.last_writes(&ranges, WatchKind::Change)?;
        for ((test, place), value) in tests.iter_mut().zip(places).zip(values) {
            if let Some(place) = place {
                test.change = Some(Write { place, site: self.site_at(place.moment)?, value });
            }
        }
        // What only the loader or the start of a thread has written is not the program's.
        tests.retain(|test| {
            test.change.as_ref().is_none_or(|it| it.site.line().is_some())
                || test.site.line().is_none()
        });
        tests.sort_by_key(|test| !test.is_outdated());
        Ok(tests)
    }
}
