//! The instances within one function, and which of them owns each statement.
//!
//! LLVM's rows describe instructions, so the instance that covers an address owns its row. gcc
//! also marks where statements begin, and those marks stay put while instructions move. Several
//! of caller and callee can share an address that neither covers, so their lines must decide.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Included};
use std::path::Path;
use std::rc::Rc;

use crate::dwarf::{Language, Line, RANGE_LIMIT};
use crate::function::{Row, Statement};
use crate::scope::Scope;

const DEPTH_LIMIT: usize = 256;

pub struct Instances {
    /// For each instance, the scopes down to it. A caller's chain precedes its callees'.
    pub chains: Vec<Rc<[Scope]>>,
    /// Each address at which the deepest instance changes.
    boundaries: BTreeMap<u64, usize>,
}

impl Instances {
    pub fn new(function: Option<&Scope>) -> Self {
        let mut chains: Vec<Rc<[Scope]>> = vec![function.cloned().into_iter().collect()];
        let mut pending: Vec<_> = function.iter().map(|it| (it.die(), it.bias(), 0)).collect();
        let mut range_count = 0;
        while let Some((die, bias, mut owner)) = pending.pop() {
            if die.tag() == gimli::DW_TAG_inlined_subroutine
                && chains[owner].len() < DEPTH_LIMIT
                && range_count < RANGE_LIMIT
                && let Some(scope) = Scope::new(die.clone(), bias)
            {
                range_count += scope.code().len();
                chains.push(chains[owner].iter().cloned().chain([scope]).collect());
                owner = chains.len() - 1;
            }
            let blocks = die.children().into_iter().rev().filter(|child| {
                matches!(
                    child.tag(),
                    gimli::DW_TAG_inlined_subroutine
                        | gimli::DW_TAG_lexical_block
                        | gimli::DW_TAG_try_block
                        | gimli::DW_TAG_catch_block
                )
            });
            pending.extend(blocks.map(|block| (block, bias, owner)));
        }
        let mut boundaries = BTreeMap::new();
        for (index, chain) in chains.iter().enumerate().skip(1) {
            for range in chain.last().into_iter().flat_map(Scope::code) {
                let resumes = owner_at(&boundaries, range.end());
                boundaries.extract_if(range.start..range.end(), |_, _| true).for_each(drop);
                boundaries.extend([(range.start, index), (range.end(), resumes)]);
            }
        }
        Self { chains, boundaries }
    }

    /// The deepest instance whose code holds `address`.
    pub fn covering(&self, address: u64) -> usize {
        owner_at(&self.boundaries, address)
    }
}

fn owner_at(boundaries: &BTreeMap<u64, usize>, address: u64) -> usize {
    boundaries.range(..=address).next_back().map_or(0, |(_, &index)| index)
}

/// A function in the source, with its instances in one physical function.
struct Definition {
    declared: Line,
    instances: Vec<Instance>,
    /// The lines that are known to be its own: of its instructions, and of its inlined calls.
    lines: BTreeSet<u32>,
    /// A lambda ends somewhere within another function, and nothing says where.
    is_local: bool,
}

struct Instance {
    index: usize,
    scope: Scope,
    entry_view: u32,
}

impl Instance {
    /// How well the instance fits a row. Greater is better, and the first part is 0 for a guess.
    fn fit(&self, row: &Row) -> (u8, u64) {
        let (address, entry) = (row.range.start, self.scope.entry());
        let code = self.scope.code();
        if self.index != 0 && entry == address {
            return if self.entry_view <= row.view { (3, self.entry_view.into()) } else { (0, 0) };
        }
        if self.scope.contains(address) {
            (2, 0)
        } else if code.iter().any(|range| range.end() == address) {
            (1, 0)
        } else {
            // Marks tend to follow the entry, so the last entry before is the best guess.
            let edges = code.iter().flat_map(|range| [range.start, range.end()]).chain([entry]);
            let distance = edges.map(|edge| edge.abs_diff(address)).min().unwrap_or(0);
            (0, u64::MAX - distance.saturating_mul(if entry < address { 1 } else { 4 }))
        }
    }
}

/// Attributes gcc's statement marks.
pub struct Owners<'a> {
    instances: &'a Instances,
    /// For each file, its definitions in order.
    files: HashMap<Rc<Path>, Vec<Definition>>,
}

impl<'a> Owners<'a> {
    pub fn new(instances: &'a Instances, rows: &[Row]) -> Self {
        let mut own_lines: HashMap<&Scope, Vec<Line>> = HashMap::new();
        for row in rows.iter().filter(|row| !row.range.is_empty()) {
            if let Some(scope) = instances.chains[instances.covering(row.range.start)].last() {
                own_lines.entry(scope).or_default().push(row.line.clone());
            }
        }
        for chain in &instances.chains {
            if let [.., caller, callee] = &chain[..] {
                own_lines.entry(caller).or_default().extend(callee.call_line());
            }
        }
        let mut files: HashMap<Rc<Path>, Vec<Definition>> = HashMap::new();
        for (index, chain) in instances.chains.iter().enumerate() {
            let Some((scope, declared)) = chain.last().and_then(|it| Some((it, it.declared()?)))
            else {
                continue;
            };
            let definitions = files.entry(declared.file.path.as_path().into()).or_default();
            let place = |line: &Line| (line.number, line.column);
            let found =
                definitions.binary_search_by_key(&place(&declared), |it| place(&it.declared));
            let position = found.unwrap_or_else(|position| {
                let (instances, lines) = Default::default();
                let (declared, is_local) = (declared.clone(), scope.die().is_local());
                definitions.insert(position, Definition { declared, instances, lines, is_local });
                position
            });
            let definition = &mut definitions[position];
            let entry_view = scope.entry_view().unwrap_or(0);
            definition.instances.push(Instance { index, scope: scope.clone(), entry_view });
            let lines = own_lines.get(scope).into_iter().flatten();
            let in_file = lines.filter(|line| line.is_in_file_of(&declared));
            definition.lines.extend(in_file.map(|line| line.number));
        }
        Self { instances, files }
    }

    /// The index of the chain that owns a row's line.
    pub fn of(&self, row: &Row) -> usize {
        self.by_line(row).unwrap_or_else(|| self.instances.covering(row.range.start))
    }

    fn by_line(&self, row: &Row) -> Option<usize> {
        let definitions = self.files.get(row.line.file.path.as_path())?;
        let number = row.line.number;
        let mut before =
            &definitions[..definitions.partition_point(|it| it.declared.number <= number)];
        while let Some((nearest, earlier)) = before.split_last() {
            before = earlier;
            let fits = nearest.instances.iter().map(|it| (it.fit(row), it.index));
            let ((closeness, _), index) = fits.max()?;
            let start = &nearest.declared;
            let shares_line = start.number == number
                && (nearest.is_local || earlier.last().is_some_and(|it| it.declared == *start));
            let is_elsewhere = if shares_line {
                closeness == 0 || !earlier.is_empty() && row.line.column < start.column
            } else if nearest.is_local && !earlier.is_empty() {
                let is_past_known_lines = nearest.lines.last().is_none_or(|&last| last < number);
                let outer_has_resumed = earlier.iter().any(|outer| {
                    outer.lines.range((Excluded(start.number), Included(number))).next().is_some()
                });
                is_past_known_lines && (closeness == 0 || outer_has_resumed)
            } else {
                false
            };
            if !is_elsewhere {
                return Some(index);
            }
        }
        None
    }
}

/// g++ 12 marks only the heading and the loops of a template, and other instances can lose their
/// marks. There a statement is taken to begin wherever the instructions come to an unmarked line.
pub fn unmarked_statements(
    instances: &Instances,
    rows: &[Row],
    marks: &[Statement],
) -> Vec<Statement> {
    let mut marked_lines: HashMap<&Scope, BTreeSet<u32>> = HashMap::new();
    for mark in marks {
        if let Some(owner) = mark.scopes.last() {
            marked_lines.entry(owner).or_default().insert(mark.line.number);
        }
    }
    let mut own_rows = vec![Vec::new(); instances.chains.len()];
    for row in rows.iter().filter(|row| !row.range.is_empty()) {
        own_rows[instances.covering(row.range.start)].push(row);
    }
    let mut statements = Vec::new();
    for (chain, mut rows) in instances.chains.iter().zip(own_rows) {
        let Some(scope) = chain.last().filter(|_| !rows.is_empty()) else { continue };
        let Some(heading) = scope.declared() else { continue };
        let marked = marked_lines.remove(scope).unwrap_or_default();
        rows.dedup_by(|row, before| row.line == before.line);
        rows.retain(|row| {
            let is_in_body = row.line.is_in_file_of(&heading) && row.line.number > heading.number;
            is_in_body && !marked.contains(&row.line.number)
        });
        let unmarked: BTreeSet<_> = rows.iter().map(|row| row.line.number).collect();
        let is_template = || scope.language() == Language::Cpp && scope.name().contains('<');
        let has_lost_all = marked.iter().all(|&number| number == heading.number);
        if has_lost_all || unmarked.len() >= marked.len() && is_template() {
            statements.extend(rows.iter().map(|row| Statement {
                address: row.range.start,
                view: row.view,
                line: row.line.clone(),
                scopes: chain.clone(),
            }));
        }
    }
    statements
}
