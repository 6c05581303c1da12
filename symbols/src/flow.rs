//! The control flow of one function, to tell copies of a statement from pieces of it.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

use crate::bytes::Reader;

/// No compiler's function is larger, and a damaged range may claim to be.
const SIZE_LIMIT: usize = 4 << 20;

struct Step {
    address: u64,
    falls_through: bool,
    is_call: bool,
    is_padding: bool,
    jumps_indirectly: bool,
    target: Option<u64>,
}

pub struct Flow {
    /// By address.
    steps: Vec<Step>,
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
    pub fn new<'a>(
        parts: impl Iterator<Item = (u64, &'a Reader)>,
        entry: u64,
        is_rust: bool,
    ) -> Self {
        let (mut steps, mut budget) = (Vec::new(), SIZE_LIMIT);
        for (start, code) in parts {
            let code = &code.bytes()[..code.len().min(budget)];
            budget -= code.len();
            let decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
            steps.extend(decoder.into_iter().map(|instruction| {
                use FlowControl::*;
                let flow = instruction.flow_control();
                let ends =
                    matches!(flow, UnconditionalBranch | IndirectBranch | Return | Exception);
                let branches = matches!(flow, UnconditionalBranch | ConditionalBranch);
                Step {
                    address: instruction.ip(),
                    falls_through: !ends,
                    is_call: matches!(flow, Call | IndirectCall),
                    is_padding: instruction.mnemonic() == Mnemonic::Nop,
                    jumps_indirectly: flow == IndirectBranch
                        && !instruction.is_ip_rel_memory_operand(),
                    target: branches.then(|| instruction.near_branch_target()),
                }
            }));
            if let Some(last) = steps.last_mut() {
                last.falls_through = false;
            }
        }
        steps.sort_by_key(|step| step.address);
        let mut flow = Self { steps, entry, orphans: Vec::new() };
        let mut is_label = vec![false; flow.steps.len()];
        for target in flow.steps.iter().filter_map(|step| step.target).chain([entry]) {
            if let Some(index) = flow.index_of(target) {
                is_label[index] = true;
            }
        }
        for (index, is_label) in is_label.into_iter().enumerate().skip(1) {
            let is_padding = flow.steps[index].is_padding;
            let before = &mut flow.steps[index - 1];
            if is_label {
                before.falls_through &= !(is_rust && before.is_call);
            } else if !before.falls_through && is_padding {
                flow.steps[index].falls_through = false;
            } else if !before.falls_through {
                flow.orphans.push(index);
            }
        }
        flow
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&address, |step| step.address).ok()
    }

    /// Visits what can run from the entry on, and after each of `resumptions`, once each.
    pub fn walk_from_entry(&self, resumptions: &[u64], visit: impl FnMut(u64) -> Passage) {
        self.walk(self.index_of(self.entry), resumptions, visit);
    }

    /// Visits what can run after the instructions at `addresses`.
    pub fn walk_after(&self, addresses: &[u64], visit: impl FnMut(u64) -> Passage) {
        self.walk(None, addresses, visit);
    }

    fn walk(&self, start: Option<usize>, after: &[u64], mut visit: impl FnMut(u64) -> Passage) {
        let mut is_seen = vec![false; self.steps.len()];
        let mut orphans = &self.orphans[..];
        let mut leave = |index: usize, pending: &mut Vec<usize>| {
            let step = &self.steps[index];
            pending
                .extend(Some(index + 1).filter(|&it| step.falls_through && it < self.steps.len()));
            pending.extend(step.target.and_then(|target| self.index_of(target)));
            if step.jumps_indirectly {
                pending.extend(std::mem::take(&mut orphans));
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
    pub fn orphans(&self) -> impl Iterator<Item = u64> {
        self.orphans.iter().map(|&index| self.steps[index].address)
    }
}
