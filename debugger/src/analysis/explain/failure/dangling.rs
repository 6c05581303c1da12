//! A pointer to a local variable that is used after its function has returned.

use super::chain::own_links;
use super::diagnosis::Diagnosis;
use crate::Error;
use crate::analysis::explain::sites::short_name;
use crate::analysis::explain::{Cause, Inquiry};
use crate::analysis::why::{Chain, Link, Question};
use retake_symbols::Function;
use retake_trace_format::{Gpr, Range, TaskId};
use std::rc::Rc;

/// Of the nearest hops through a stack. Each takes another search.
const MAX_SUSPECTS: usize = 3;
const SEARCHED_FRAMES: usize = 64;
/// A function that calls nothing may keep variables this far below the stack pointer.
const RED_ZONE: u64 = 128;
/// Memory this near to a stack pointer is taken for part of that stack.
pub const STACK_REACH: u64 = 64 << 10;

/// One call of a function.
struct Owner {
    frame: Range,
    entry: u64,
    name: Option<String>,
}

fn addresses_in(link: &Link) -> impl Iterator<Item = u64> {
    let words = link.values.iter().flat_map(|it| it.text.split(|it: char| !it.is_alphanumeric()));
    words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
}

impl Inquiry<'_, '_> {
    pub(super) fn stack_pointers(&mut self) -> Result<Vec<u64>, Error> {
        let tasks = self.session.debugger.timeline.view().tasks()?;
        tasks
            .iter()
            .map(|it| Ok(self.session.debugger.state(it.task)?.registers[Gpr::Rsp]))
            .collect()
    }

    /// The call of `task` whose frame holds `address` now.
    fn owner_of(&mut self, task: TaskId, address: u64) -> Result<Option<Owner>, Error> {
        let lowest =
            self.session.debugger.state(task)?.registers[Gpr::Rsp].saturating_sub(RED_ZONE);
        let (program, mut bottom) = (self.session.program()?, lowest);
        for depth in 0..SEARCHED_FRAMES {
            let Some(frame) = self.session.physical_frame(task, depth)? else { break };
            let Some(top) = frame.cfa.filter(|it| *it > bottom) else { break };
            if (bottom..top).contains(&address) {
                let owner = |it: Rc<Function>| Owner {
                    frame: Range::between(bottom, top),
                    entry: it.entry,
                    name: it.name.clone(),
                };
                return Ok(program.function_at(frame.lookup_pc()).map(owner));
            }
            bottom = top;
        }
        Ok(None)
    }

    /// Whether the stack of `task` has risen past that call, or has another in its place.
    fn has_returned(&mut self, task: TaskId, owner: &Owner, address: u64) -> Result<bool, Error> {
        if !self.is_alive(task)? {
            return Ok(true);
        }
        let top = self.session.debugger.state(task)?.registers[Gpr::Rsp];
        let is_other =
            |now: Owner| now.frame.end() != owner.frame.end() || now.entry != owner.entry;
        let has_risen =
            (owner.frame.end()..owner.frame.end().saturating_add(STACK_REACH)).contains(&top);
        Ok(has_risen || self.owner_of(task, address)?.is_some_and(is_other))
    }

    /// The session stands at the symptom.
    pub(super) fn dangling_local(&mut self, chain: &Chain) -> Result<Option<Diagnosis>, Error> {
        let stacks = self.stack_pointers()?;
        let is_on_stack =
            |range: Range| stacks.iter().any(|top| top.abs_diff(range.start) <= STACK_REACH);
        let hops = chain
            .hops
            .iter()
            .filter(|it| it.is_direct && is_on_stack(it.range) && self.is_here(it.read.moment));
        for hop in hops.take(MAX_SUSPECTS).collect::<Vec<_>>() {
            let (read, address) = (hop.read.moment, hop.range.start);
            let Some(&base) = self.address_registers(read, false)?.first() else { continue };
            let mut lead = self.lead(read, &Question::Register(base), read)?;
            let links =
                own_links(&lead.chain).filter(|it| it.is_direct && self.is_here(it.place.moment));
            let links =
                links.filter(|it| addresses_in(it).any(|it| it.abs_diff(address) <= STACK_REACH));
            for link in links.cloned().collect::<Vec<_>>() {
                let task = link.place.moment.task;
                self.session.go_quietly_to(link.place)?;
                let owner = self.owner_of(task, address)?;
                let Some(owner) =
                    owner.filter(|owner| addresses_in(&link).any(|it| owner.frame.contains(it)))
                else {
                    continue;
                };
                let name = self.name_of(address)?;
                self.go_to(read)?;
                if !self.has_returned(task, &owner, address)? {
                    continue;
                }
                let (user, function) = (
                    self.site_of(read.task)?,
                    short_name(owner.name.as_deref().unwrap_or("its function")),
                );
                let variable = name.unwrap_or("a local variable".into());
                let claims = vec![
                    self.claim_of(&link, format!("hands out a pointer to {variable}")),
                    user.claim(format!("reads through it after {function} has returned")),
                ];
                let summary = format!(
                    "A use after return: {} used a pointer to a local variable of {function}, which had returned.",
                    user.actor
                );
                lead.to = user.moment;
                return Ok(Some(Diagnosis {
                    leads: vec![lead],
                    ..Diagnosis::new(Cause::UseAfterReturn, summary, claims)
                }));
            }
        }
        Ok(None)
    }
}
