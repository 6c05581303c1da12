//! The points at which paths through a function meet, and the statement that each path comes from.

use super::flow::{Flow, Instruction, Transfer};
use retake_symbols::{Function, Statement};

/// How far back from an instruction its join, or a path's statement, is looked for.
const MAX_INSTRUCTIONS: usize = 96;

/// One way into a join.
pub struct Edge {
    pub from: Instruction,
    /// The last to begin on this way, unless that depends on an earlier join.
    pub statement: Option<Statement>,
}

pub struct Join {
    pub address: u64,
    pub edges: Vec<Edge>,
    /// Those that begin from here up to the instruction that was asked about, in order.
    pub statements: Vec<Statement>,
}

#[derive(Clone, Copy)]
pub struct Graph<'g> {
    pub function: &'g Function,
    pub flow: &'g Flow,
}

impl<'g> Graph<'g> {
    pub fn statements_at(self, address: u64) -> &'g [Statement] {
        let all = self.function.statements();
        let rest = &all[all.partition_point(|it| it.address < address)..];
        &rest[..rest.partition_point(|it| it.address == address)]
    }

    fn predecessors(self, address: u64) -> Vec<Instruction> {
        let mut found = self.flow.jumps_to(address).to_vec();
        let previous = self.flow.ending_at(address).filter(Instruction::falls_through);
        found.extend(previous.filter(|it| {
            !self.is_dead_padding(*it) && !found.iter().any(|jump| jump.address == it.address)
        }));
        found
    }

    fn is_dead_padding(self, mut instruction: Instruction) -> bool {
        while instruction.transfer == Transfer::Padding
            && self.flow.jumps_to(instruction.address).is_empty()
        {
            match self.flow.ending_at(instruction.address) {
                Some(previous) if previous.falls_through() => instruction = previous,
                previous => return previous.is_some(),
            }
        }
        false
    }

    /// `address`, and the instructions that must have run before it, latest first.
    pub fn certain_path(self, address: u64) -> impl Iterator<Item = u64> {
        let previous = move |address: &u64| match self.predecessors(*address)[..] {
            [only] if *address != self.function.entry => Some(only.address),
            _ => None,
        };
        std::iter::successors(Some(address), previous).take(MAX_INSTRUCTIONS)
    }

    /// The nearest one at or before the instruction at `address`.
    pub fn join_before(self, address: u64) -> Option<Join> {
        let path: Vec<_> = self.certain_path(address).collect();
        let address = *path.last()?;
        let edge = |from: Instruction| {
            let statement =
                self.certain_path(from.address).find_map(|at| self.statements_at(at).last());
            Edge { from, statement: statement.cloned() }
        };
        let edges: Vec<_> = self.predecessors(address).into_iter().map(edge).collect();
        let statements =
            path.iter().rev().flat_map(|at| self.statements_at(*at)).cloned().collect();
        (edges.len() > 1).then_some(Join { address, edges, statements })
    }

    /// Whether control can get from `start` to `goal`. A computed jump can go anywhere.
    pub fn reaches(self, start: u64, goal: u64) -> bool {
        let (mut seen, mut pending) = (std::collections::HashSet::new(), vec![start]);
        while let Some(address) = pending.pop() {
            let Some(instruction) = self.flow.at(address).filter(|_| seen.insert(address)) else {
                continue;
            };
            match instruction.jump_target() {
                _ if address == goal => return true,
                Some(super::flow::Target::Direct(target)) => pending.push(target),
                Some(super::flow::Target::Computed) => return true,
                _ => {}
            }
            pending.extend(instruction.falls_through().then_some(instruction.next));
        }
        false
    }
}
