//! Which branches of a function decide whether one of its instructions runs.

use super::atlas::Atlas;
use super::defaults;
use retake_symbols::Function;
use retake_symbols::flow::{Step, Target, Transfer};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

/// These are reached through stubs, or have a way out that is never taken.
const NEVER_RETURNING: [&str; 21] = [
    "abort",
    "exit",
    "_exit",
    "_Exit",
    "quick_exit",
    "err",
    "errx",
    "longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "__assert_fail",
    "__assert_perror_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
    "std::terminate",
    "std::rethrow_exception",
    "std::__glibcxx_assert_fail",
    "__libc_message",
];

struct Graph {
    function: Rc<Function>,
    predecessors: Vec<Vec<usize>>,
    returns: Vec<usize>,
    /// Calls that never return, and traps.
    dead_ends: Vec<usize>,
    back_edges: Vec<usize>,
    defaults: OnceCell<HashMap<u64, u64>>,
}

/// The instructions of one function from which it can end without running a certain one.
pub struct Deciders {
    pub function: Rc<Function>,
    can_avoid: Vec<bool>,
}

fn index_of(function: &Function, address: u64) -> Option<usize> {
    let steps = function.flow().steps();
    let index = steps.partition_point(|step| step.next <= address);
    steps.get(index).filter(|step| step.address <= address).map(|_| index)
}

fn is_choice(step: &Step) -> bool {
    matches!(step.transfer, Transfer::Branch(_) | Transfer::Jump(Target::Computed))
}

impl Deciders {
    /// `None` if the branch is in another function.
    pub fn includes(&self, branch: u64) -> Option<bool> {
        index_of(&self.function, branch).map(|index| self.can_avoid[index])
    }

    pub fn branches(&self) -> impl Iterator<Item = u64> {
        let steps = self.function.flow().steps().iter().zip(&self.can_avoid);
        steps.filter(|(step, can)| **can && is_choice(step)).map(|(step, _)| step.address)
    }
}

#[derive(Default)]
pub struct Graphs {
    /// These two are by a function's entry.
    graphs: HashMap<u64, Rc<Graph>>,
    never_returns: HashMap<u64, bool>,
    deciders: HashMap<(u64, bool), Option<Rc<Deciders>>>,
}

impl Graphs {
    /// `pc` is anywhere in the function.
    pub fn never_returns(&mut self, atlas: &Atlas, pc: u64) -> bool {
        *self.never_returns.entry(pc).or_insert_with(|| {
            let name = atlas.program.symbol_at(pc).map(|it| it.name).unwrap_or_default();
            let name = name.split(['@', '(']).next().unwrap_or_default();
            if NEVER_RETURNING.contains(&name) || name.starts_with("std::__throw_") {
                return true;
            }
            let Some(function) = atlas.program.function_at(pc) else { return false };
            let leaves = |step: &Step| match step.jump_target() {
                Some(Target::Direct(target)) => !function.contains(target),
                Some(target) => matches!(target, Target::Slot(_)) || !name.contains("panic"),
                None => step.transfer == Transfer::Return,
            };
            let steps = function.flow().steps();
            !steps.is_empty() && !steps.iter().any(leaves)
        })
    }

    fn goes_on(&mut self, atlas: &Atlas, step: &Step) -> bool {
        let callee = match step.transfer {
            Transfer::Call(Target::Direct(address)) => Some(address),
            Transfer::Call(Target::Slot(slot)) => atlas.slot(slot),
            _ => None,
        };
        step.falls_through() && !callee.is_some_and(|it| self.never_returns(atlas, it))
    }

    fn graph(&mut self, atlas: &Atlas, function: Rc<Function>) -> Rc<Graph> {
        if let Some(graph) = self.graphs.get(&function.entry) {
            return Rc::clone(graph);
        }
        let steps = function.flow().steps();
        let mut predecessors = vec![Vec::new(); steps.len()];
        let (mut returns, mut dead_ends, mut back_edges, mut tables) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut is_padding = false;
        for (index, step) in steps.iter().enumerate() {
            is_padding = step.transfer == Transfer::Padding
                && (is_padding || predecessors[index].is_empty())
                && function.flow().jumps_to(step.address).is_empty()
                && step.address != function.entry;
            let has_next = steps.get(index + 1).is_some_and(|next| next.address == step.next);
            match (has_next && !is_padding && self.goes_on(atlas, step), step.transfer) {
                (true, _) => predecessors[index + 1].push(index),
                (_, Transfer::Call(_) | Transfer::Trap) => dead_ends.push(index),
                (_, Transfer::Return) => returns.push(index),
                _ => {}
            }
            match step.jump_target() {
                Some(Target::Direct(target)) => match index_of(&function, target) {
                    Some(next) => {
                        predecessors[next].push(index);
                        back_edges.extend((next <= index).then_some(index));
                    }
                    None if self.never_returns(atlas, target) => dead_ends.push(index),
                    None => returns.push(index),
                },
                Some(Target::Slot(_)) => returns.push(index),
                Some(Target::Computed) => tables.push(index),
                None => {}
            }
        }
        // A jump table may lead to whatever nothing else does. With no cases, it is a tail call.
        let is_case = |index: &usize| {
            predecessors[*index].is_empty()
                && steps[*index].address != function.entry
                && steps[*index].transfer != Transfer::Padding
        };
        let cases: Vec<_> = (0..steps.len()).filter(is_case).collect();
        returns.extend(tables.iter().filter(|_| cases.is_empty()));
        cases.into_iter().for_each(|case| predecessors[case].extend(&tables));
        let graph = Graph {
            function: Rc::clone(&function),
            predecessors,
            returns,
            dead_ends,
            back_edges,
            defaults: OnceCell::new(),
        };
        Rc::clone(self.graphs.entry(function.entry).or_insert(Rc::new(graph)))
    }

    /// The registers in which the branch at `pc` can leave a constant.
    pub fn defaults(&mut self, atlas: &Atlas, pc: u64) -> u64 {
        let Some(function) = atlas.program.function_at(pc) else { return 0 };
        let graph = self.graph(atlas, function);
        let all = graph.defaults.get_or_init(|| defaults::of(&graph.function, &graph.predecessors));
        all.get(&pc).copied().unwrap_or(0)
    }

    /// A way that ends in an abort or a panic does not count as another way, or each line would
    /// depend on all the checks before it. It does if `pc` itself `is_doomed`.
    pub fn deciders(&mut self, atlas: &Atlas, pc: u64, is_doomed: bool) -> Option<Rc<Deciders>> {
        if let Some(known) = self.deciders.get(&(pc, is_doomed)) {
            return known.clone();
        }
        let found = atlas.program.function_at(pc).and_then(|function| {
            let (own, graph) = (index_of(&function, pc)?, self.graph(atlas, function));
            let mut pending = graph.returns.clone();
            if is_doomed || graph.returns.is_empty() {
                pending.extend(&graph.dead_ends);
            }
            if graph.returns.is_empty() && graph.dead_ends.iter().all(|it| *it == own) {
                pending.extend(&graph.back_edges);
            }
            let mut can_avoid = vec![false; graph.predecessors.len()];
            while let Some(index) = pending.pop() {
                if index != own && !std::mem::replace(&mut can_avoid[index], true) {
                    pending.extend(&graph.predecessors[index]);
                }
            }
            Some(Rc::new(Deciders { function: Rc::clone(&graph.function), can_avoid }))
        });
        self.deciders.entry((pc, is_doomed)).or_insert(found).clone()
    }
}
