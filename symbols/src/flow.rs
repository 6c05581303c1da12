//! Where control can go from each instruction of a function.

use std::collections::HashMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};

use crate::bytes::Reader;

/// No compiler's function is larger, and a damaged range may claim to be.
const SIZE_LIMIT: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The word at this address.
    Slot(u64),
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    None,
    Padding,
    Call(Target),
    Jump(Target),
    Branch(u64),
    Return,
    Trap,
}

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub address: u64,
    pub next: u64,
    pub transfer: Transfer,
}

impl Step {
    pub fn falls_through(&self) -> bool {
        !matches!(self.transfer, Transfer::Jump(_) | Transfer::Return | Transfer::Trap)
    }

    pub fn jump_target(&self) -> Option<Target> {
        match self.transfer {
            Transfer::Jump(target) => Some(target),
            Transfer::Branch(address) => Some(Target::Direct(address)),
            _ => None,
        }
    }
}

pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Step> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(|it| {
        let target = match it.op0_kind() {
            OpKind::NearBranch64 => Target::Direct(it.near_branch_target()),
            _ if it.is_ip_rel_memory_operand() => Target::Slot(it.ip_rel_memory_address()),
            _ => Target::Computed,
        };
        let transfer = match it.flow_control() {
            _ if it.mnemonic() == Mnemonic::Syscall => Transfer::None,
            _ if it.mnemonic() == Mnemonic::Nop => Transfer::Padding,
            FlowControl::Call | FlowControl::IndirectCall => Transfer::Call(target),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                Transfer::Jump(target)
            }
            FlowControl::ConditionalBranch => Transfer::Branch(it.near_branch_target()),
            FlowControl::Return => Transfer::Return,
            FlowControl::Exception => Transfer::Trap,
            _ => Transfer::None,
        };
        Step { address: it.ip(), next: it.next_ip(), transfer }
    })
}

pub struct Flow {
    /// By address.
    steps: Vec<Step>,
    /// For each, whether the next one is thought to run after it.
    goes_on: Vec<bool>,
    /// For each address, the function's own jumps to it.
    jumps: HashMap<u64, Vec<Step>>,
    entry: u64,
    /// What nothing is seen to lead to: the cases of jump tables, and landing pads.
    orphans: Vec<usize>,
}

/// What a walk does on reaching an instruction.
pub enum Passage {
    Through,
    Blocked,
}

impl Flow {
    /// rustc lines up its calls of panics, so there a call before a label is taken not to return.
    pub(crate) fn new<'a>(
        parts: impl Iterator<Item = (u64, &'a Reader)>,
        entry: u64,
        is_rust: bool,
    ) -> Self {
        let (mut steps, mut budget) = (Vec::new(), SIZE_LIMIT);
        for (start, code) in parts {
            let code = &code.bytes()[..code.len().min(budget)];
            budget -= code.len();
            steps.extend(decode(code, start));
        }
        steps.sort_by_key(|step| step.address);
        let mut jumps: HashMap<_, Vec<_>> = HashMap::new();
        for step in &steps {
            if let Some(Target::Direct(address)) = step.jump_target() {
                jumps.entry(address).or_default().push(*step);
            }
        }
        let (mut goes_on, mut orphans) = (vec![false; steps.len()], Vec::new());
        let mut is_dead_padding = false;
        for (index, pair) in steps.windows(2).enumerate() {
            let (before, step) = (pair[0], pair[1]);
            let is_label = step.address == entry || jumps.contains_key(&step.address);
            let never_returns = is_rust && is_label && matches!(before.transfer, Transfer::Call(_));
            goes_on[index] = before.falls_through()
                && before.next == step.address
                && !is_dead_padding
                && !never_returns;
            let is_unreached = !is_label && !goes_on[index];
            is_dead_padding = is_unreached && step.transfer == Transfer::Padding;
            orphans.extend((is_unreached && !is_dead_padding).then_some(index + 1));
        }
        Self { steps, goes_on, jumps, entry, orphans }
    }

    /// By address.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The instruction that holds this byte.
    pub fn at(&self, address: u64) -> Option<Step> {
        let index = self.steps.partition_point(|step| step.next <= address);
        self.steps.get(index).copied().filter(|step| step.address <= address)
    }

    pub fn ending_at(&self, address: u64) -> Option<Step> {
        self.at(address.checked_sub(1)?).filter(|step| step.next == address)
    }

    pub fn jumps_to(&self, address: u64) -> &[Step] {
        self.jumps.get(&address).map_or(&[], Vec::as_slice)
    }

    /// The instructions that are seen to lead to `address`.
    pub fn predecessors(&self, address: u64) -> Vec<Step> {
        let before = self.index_of(address).and_then(|index| index.checked_sub(1));
        let before = before.filter(|index| self.goes_on[*index]).map(|index| self.steps[index]);
        let before = before.filter(|step| step.jump_target() != Some(Target::Direct(address)));
        self.jumps_to(address).iter().copied().chain(before).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = (Step, Target)> {
        self.steps.iter().filter_map(|step| match step.transfer {
            Transfer::Call(target) => Some((*step, target)),
            _ => None,
        })
    }

    /// Whether the instruction at `goal` can run after the one at `start`.
    pub fn reaches(&self, start: u64, goal: u64) -> bool {
        let mut is_reached = start == goal;
        self.walk_after(&[start], |address| {
            is_reached |= address == goal;
            Passage::Through
        });
        is_reached
    }

    /// Whether every path from the entry to `later` passes `address`.
    pub fn dominates(&self, address: u64, later: u64) -> bool {
        let mut is_reached = false;
        self.walk_from_entry(&[], |at| {
            is_reached |= at == later && at != address;
            if at == address { Passage::Blocked } else { Passage::Through }
        });
        !is_reached
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&address, |step| step.address).ok()
    }

    /// Visits what can run from the entry on, and after each of `resumptions`, once each.
    pub(crate) fn walk_from_entry(&self, resumptions: &[u64], visit: impl FnMut(u64) -> Passage) {
        self.walk(self.index_of(self.entry), resumptions, visit);
    }

    /// Visits what can run after the instructions at `addresses`.
    pub(crate) fn walk_after(&self, addresses: &[u64], visit: impl FnMut(u64) -> Passage) {
        self.walk(None, addresses, visit);
    }

    fn walk(&self, start: Option<usize>, after: &[u64], mut visit: impl FnMut(u64) -> Passage) {
        let mut is_seen = vec![false; self.steps.len()];
        let mut orphans = &self.orphans[..];
        let mut leave = |index: usize, pending: &mut Vec<usize>| {
            let step = &self.steps[index];
            pending.extend(self.goes_on[index].then_some(index + 1));
            match step.jump_target() {
                Some(Target::Direct(target)) => pending.extend(self.index_of(target)),
                Some(Target::Computed) => pending.extend(std::mem::take(&mut orphans)),
                _ => {}
            }
        };
        let mut pending = Vec::from_iter(start);
        after.iter().filter_map(|&it| self.index_of(it)).for_each(|it| leave(it, &mut pending));
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut is_seen[index], true)
                && let Passage::Through = visit(self.steps[index].address)
            {
                leave(index, &mut pending);
            }
        }
    }

    /// The places that only an exception, or a jump table, leads to.
    pub(crate) fn orphans(&self) -> impl Iterator<Item = u64> {
        self.orphans.iter().map(|&index| self.steps[index].address)
    }
}
