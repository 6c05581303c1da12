//! Judges a log by brute force. Each step keeps the set of all steps that happen before it, so
//! this shares neither clocks nor ownership with the ledger. The end-to-end oracle uses it too.

use std::collections::HashMap;

/// A task, and the number of one of its releases.
pub type ReleaseId = (u32, u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Spawn(u32),
    Release(u64),
    /// Edges that were logged for one purpose, so that none may follow from the rest.
    Acquire(Vec<ReleaseId>),
    Read(u64),
    Write(u64),
    /// Counts as a write to every unit.
    WriteEverything,
}

impl Step {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        use Step::*;
        match (self, other) {
            (Write(a), Read(b) | Write(b)) | (Read(a), Write(b)) => a == b,
            (WriteEverything, Read(_) | Write(_) | WriteEverything) => true,
            (Read(_) | Write(_), WriteEverything) => true,
            _ => false,
        }
    }
}

/// Indices of steps.
#[derive(Clone)]
struct Set(Vec<u64>);

impl Set {
    fn has(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 != 0
    }

    fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }
}

#[derive(Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "the fields are for the message of a failure")]
pub enum Flaw {
    /// Two accesses conflict, and no path of edges leads from the first to the second.
    Unordered([(u32, Step); 2]),
    /// The task's edge from this release follows from other edges.
    Redundant(u32, ReleaseId),
}

/// `steps` has each task's steps, in the order in which they really took place.
pub fn judge(steps: &[(u32, Step)]) -> Result<(), Flaw> {
    // For each step, itself and all that happen before it.
    let mut pasts: Vec<Set> = Vec::new();
    let (mut latest, mut releases) = (HashMap::new(), HashMap::new());
    let nothing = Set(vec![0; steps.len().div_ceil(64)]);
    for (index, (task, step)) in steps.iter().enumerate() {
        let previous: Option<usize> = latest.insert(*task, index);
        let mut past = previous.map_or(&nothing, |previous| &pasts[previous]).clone();
        match step {
            Step::Spawn(child) => _ = latest.insert(*child, index),
            Step::Release(number) => _ = releases.insert((*task, *number), index),
            Step::Acquire(edges) => {
                let sources: Vec<usize> = edges.iter().map(|edge| releases[edge]).collect();
                for (which, source) in sources.iter().enumerate() {
                    let mut others = sources.iter().enumerate().filter(|(it, _)| *it != which);
                    if past.has(*source) || others.any(|(_, other)| pasts[*other].has(*source)) {
                        return Err(Flaw::Redundant(*task, edges[which]));
                    }
                }
                sources.iter().for_each(|source| past.add_all(&pasts[*source]));
            }
            _ => {
                let mut concurrent = (0..index).filter(|earlier| !past.has(*earlier));
                if let Some(rival) = concurrent.find(|it| steps[*it].1.conflicts_with(step)) {
                    return Err(Flaw::Unordered([steps[rival].clone(), steps[index].clone()]));
                }
            }
        }
        past.0[index / 64] |= 1 << (index % 64);
        pasts.push(past);
    }
    Ok(())
}
