//! The points at which paths through a function meet, and the statement that each path comes from.

use retake_symbols::flow::{Step, Target, Transfer};
use retake_symbols::{Function, Statement};

/// How far back from an instruction its join, or a path's statement, is looked for.
const MAX_INSTRUCTIONS: usize = 96;
const MAX_NESTING: usize = 2;

/// One way into a join.
pub struct Edge {
    pub from: Step,
    /// The last to begin on this way, unless that depends on an earlier join.
    pub statement: Option<Statement>,
    /// That statement has made a call.
    pub has_call: bool,
}

pub struct Join {
    pub address: u64,
    pub edges: Vec<Edge>,
    /// Those that begin from here up to the instruction that was asked about, in order.
    pub statements: Vec<Statement>,
}

/// `address`, and the instructions that must have run before it, latest first.
pub fn certain_path(function: &Function, address: u64) -> impl Iterator<Item = u64> {
    let previous = |address: &u64| match function.flow().predecessors(*address)[..] {
        [only] if *address != function.entry => Some(only.address),
        _ => None,
    };
    std::iter::successors(Some(address), previous).take(MAX_INSTRUCTIONS)
}

/// The last that is certain to begin up to `step`, with whether a call comes after it.
fn last_statement(function: &Function, step: Step) -> Option<(&Statement, bool)> {
    let mut has_call = false;
    certain_path(function, step.address).find_map(|at| {
        has_call |=
            function.flow().at(at).is_some_and(|it| matches!(it.transfer, Transfer::Call(_)));
        Some((function.statements_at(at).last()?, has_call))
    })
}

/// Each statement that can be the one before `statement`, with whether a call comes between. `None`
/// if that cannot be told.
pub fn statements_before<'f>(
    function: &'f Function,
    statement: &Statement,
) -> Option<Vec<(&'f Statement, bool)>> {
    let (flow, address) = (function.flow(), statement.address);
    if let Some(earlier) =
        function.statements_at(address).iter().rfind(|it| it.view < statement.view)
    {
        return flow.jumps_to(address).is_empty().then(|| vec![(earlier, false)]);
    }
    let found: Option<Vec<_>> =
        flow.predecessors(address).into_iter().map(|from| last_statement(function, from)).collect();
    found.filter(|it| !it.is_empty() && address != function.entry)
}

/// If paths meet before `from` with no statement in between, it stands for each of them.
fn edges_through(function: &Function, from: Step, nesting: usize) -> Vec<Edge> {
    let (statement, has_call) = last_statement(function, from).unzip();
    let start =
        certain_path(function, from.address).last().filter(|_| statement.is_none() && nesting > 0);
    match start.map(|address| function.flow().predecessors(address)).filter(|ways| ways.len() > 1) {
        Some(ways) => {
            ways.into_iter().flat_map(|from| edges_through(function, from, nesting - 1)).collect()
        }
        None => {
            vec![Edge { from, statement: statement.cloned(), has_call: has_call.unwrap_or(true) }]
        }
    }
}

impl Join {
    /// The nearest one at or before the instruction at `address`.
    pub fn before(function: &Function, address: u64) -> Option<Self> {
        let path: Vec<_> = certain_path(function, address).collect();
        let address = *path.last()?;
        let (flow, mut ways) = (function.flow(), function.flow().predecessors(address));
        // Any of the function's jump tables can lead here too.
        let is_join = ways.len() > 1 || (ways.is_empty() && address != function.entry);
        ways.extend(
            flow.steps()
                .iter()
                .filter(|it| is_join && it.transfer == Transfer::Jump(Target::Computed)),
        );
        let edges: Vec<_> =
            ways.into_iter().flat_map(|from| edges_through(function, from, MAX_NESTING)).collect();
        let statements =
            path.iter().rev().flat_map(|at| function.statements_at(*at)).cloned().collect();
        (is_join && !edges.is_empty()).then_some(Self { address, edges, statements })
    }
}
