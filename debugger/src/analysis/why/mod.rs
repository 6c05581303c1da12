//! Follows a value back to where it came from: a dynamic backward slice, ranked by distance.
//!
//! The execution is observed in windows that go backwards, and each is walked from its end. Where
//! nothing that is wanted changes, the search jumps by watchpoints and breakpoints instead.

mod atlas;
mod blocks;
mod branches;
mod chain;
mod contexts;
mod control;
mod defaults;
mod describe;
mod events;
mod findings;
#[cfg(test)]
mod flow_tests;
mod flows;
mod jump;
mod naming;
mod questions;
mod search;
mod symptoms;
mod vector_flows;
mod walk;
mod wants;
mod window;

use crate::Error;
use crate::source::Session;

pub use chain::{
    Bounds, Chain, End, Hop, Input, Limit, Link, NamedValue, Origin, Question, Role, Symptom,
    Touch, Unwritten,
};

impl Session<'_> {
    /// Those that follow from the search limit.
    pub fn bounds_of_why(&self) -> Bounds {
        Bounds { instructions: self.search_limit, ..Bounds::default() }
    }

    /// Nothing moves. `progress` is told how much of the earlier execution has been passed, and
    /// how much there is; most searches end early.
    pub fn why(
        &mut self,
        question: &Question,
        bounds: Bounds,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Chain, Error> {
        self.excursion(|session| {
            let mut search = search::Search::new(session, bounds, progress)?;
            let (symptom, moment) = questions::pose(session, &mut search.walk, question)?;
            search.run(session)?;
            describe::chain(session, search.walk, symptom, moment, bounds.links)
        })
    }
}
