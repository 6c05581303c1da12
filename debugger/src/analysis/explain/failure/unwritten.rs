//! A value that nobody had written yet, and the threads that might have been about to.

use super::assignments::MISSED;
use super::census::Census;
use super::diagnosis::Diagnosis;
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::allocator::{Allocator, Block};
use crate::analysis::explain::sites::Site;
use crate::analysis::explain::{Cause, Claim, Inquiry, Section};
use crate::analysis::why::{Chain, End, Origin, Unwritten};
use crate::timeline::{Direction, Moment, WatchKind};
use retake_trace_format::{Range, TaskId};

pub const MAX_OTHERS: usize = 6;
/// Of the other threads. Those of a pool mostly stand at one line.
const MAX_ASKED: usize = 256;
/// Garbage that is further from the symptom may be padding, or a value that the compiler ignores.
const MAX_DISTANCE: u32 = 35;

/// The threads that did not fail, as they stood at the symptom.
#[derive(Default)]
pub struct Others {
    pub claims: Vec<Claim>,
    pub sites: Vec<Site>,
}

/// A counter starts at zero too. Zeros are at fault only if they came to the symptom as they were.
fn is_at_fault(chain: &Chain, end: &End) -> bool {
    let way = std::iter::successors(end.link, |index| chain.links[*index].feeds);
    let mut way = way.take(chain.links.len()).map(|it| &chain.links[it]);
    let was_written =
        |range: Range| chain.hops.iter().any(|it| it.write.is_some() && it.range.overlaps(range));
    match end.origin {
        _ if end.link.is_none() => false,
        Origin::Unwritten(Unwritten::Stack | Unwritten::Heap) => {
            end.is_direct || end.distance <= MAX_DISTANCE
        }
        Origin::Unwritten(kind) => {
            // The line that allocated it is the last of the way.
            let mut way = way.by_ref().skip(usize::from(kind == Unwritten::Cleared));
            end.is_direct
                && !end.read.is_some_and(|(range, _)| was_written(range))
                && way.all(|it| {
                    it.is_copy || it.feeds.is_none() || it.values.iter().all(|it| is_zero(&it.text))
                })
        }
        _ => false,
    }
}

fn is_zero(text: &str) -> bool {
    matches!(text.rsplit(' ').next(), Some("0" | "0x0" | "false" | "None" | "nullptr"))
}

impl Inquiry<'_, '_> {
    /// Where each stood at the symptom, with the call that brought it there. One that was in none of
    /// the user's code is shown where it was started.
    pub(super) fn other_threads(&mut self, symptom: &Symptom) -> Result<Others, Error> {
        self.go_to_symptom(symptom)?;
        let (pid, own) = (self.session.debugger.process().pid, symptom.site.task());
        let threads = self.session.debugger.threads()?.into_iter().map(|it| it.task);
        let mut groups: Vec<(Site, usize)> = Vec::new();
        for thread in threads.filter(|it| it.pid == pid && it.id != own).take(MAX_ASKED) {
            let site = self.glance_at(thread.id)?;
            match groups.iter_mut().find(|(other, _)| other.line() == site.line()) {
                Some((_, twins)) => *twins += 1,
                None => groups.push((site, 0)),
            }
        }
        // One that only waits for others to end was not about to write anything.
        groups.sort_by_key(|(site, twins)| (site.is_within(&["join"]), *twins));
        let (mut claims, mut callers, mut sites) = (Vec::new(), Vec::new(), Vec::new());
        for (site, twins) in groups.into_iter().take(MAX_OTHERS) {
            let more = match twins {
                0 => String::new(),
                1 => ", like one more thread".into(),
                _ => format!(", like {twins} more threads"),
            };
            if site.line().is_some() {
                self.go_to_symptom(symptom)?;
                let site = self.last_site_of(site.task())?;
                let place = if site.library.is_empty() {
                    "stood here"
                } else {
                    "was in the call on this line"
                };
                claims.push(site.claim(format!("{place}{more}")));
                callers.extend(site.callers().into_iter().take(1));
                sites.push(site);
            } else if let Some(start) = self.creation_of(site.task())? {
                let start = self.site_at(start)?;
                let text = format!(
                    "starts {}, which was in none of your code at the failure{more}",
                    site.actor
                );
                claims.extend(start.line().map(|_| start.claim(text)));
            }
        }
        Ok(Others { claims: [claims, callers].concat(), sites })
    }

    /// The first line to have written to another part of `block`, which is usually its constructor.
    fn initialiser(&mut self, block: Block, read: Moment) -> Result<Option<Claim>, Error> {
        const WATCHED: u64 = 256;
        const MAX_WRITES: usize = 32;
        let allocator = Allocator::new(&self.session.programs_of_all_time()?);
        self.go_to(read)?;
        let end = self.place();
        self.go_to(block.allocated)?;
        for _ in 0..MAX_WRITES {
            let range = Range::new(block.range.start, block.range.length.min(WATCHED));
            let Some(write) = self.go_on_to_hit(range, WatchKind::Write)?.filter(|it| *it < end)
            else {
                break;
            };
            if !self.is_in_allocator(write.moment.task, &allocator)? {
                let site = self.site_at(write.moment)?;
                return Ok(site.line().map(|_| site.claim("begins to fill the block in")));
            }
        }
        Ok(None)
    }

    /// A thread's next moment can lie past the end, so this has one that it has passed.
    fn last_site_of(&mut self, task: TaskId) -> Result<Site, Error> {
        let (before, mut site) = (self.place(), self.site_of(task)?);
        if self.place() == before {
            self.session.step_quietly(task, Direction::Backward)?;
            site.moment = self.session.moment();
        }
        Ok(site)
    }

    /// The first write after the read at `moment`, even if that is after the failure.
    fn late_write(
        &mut self,
        moment: Moment,
        range: Range,
        name: &str,
    ) -> Result<Option<(Site, Claim)>, Error> {
        self.go_to(moment)?;
        let Some(change) = self.go_on_to_change(range)? else { return Ok(None) };
        let words = format!("writes {name} only afterwards");
        let (site, claim) = self.access(change.place.moment, range, true, words)?;
        Ok((site.line().is_some() && !site.is_within(&["free", "drop", "dealloc"]))
            .then_some((site, claim)))
    }

    pub(super) fn unwritten_value(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
        census: Option<&Census>,
    ) -> Result<Option<Diagnosis>, Error> {
        let end = chain.ends.iter().find(|it| is_at_fault(chain, it));
        let Some((end, (range, read))) =
            end.and_then(|it| Some((it, it.read?))).filter(|it| self.is_here(it.1.1.moment))
        else {
            return Ok(None);
        };
        self.go_to(read.moment)?;
        let name = end.name.as_ref().map(|it| format!("`{it}`")).or(self.name_of(range.start)?);
        let name = name.unwrap_or("a value".into());
        let (reader, reading) = self.access(
            read.moment,
            range,
            false,
            format!("reads {name}, which nobody has written"),
        )?;
        if reader.line().is_none() {
            return Ok(None);
        }
        let state = match end.origin {
            Origin::Unwritten(Unwritten::Stack) => {
                "it held what an earlier call had left on the stack"
            }
            Origin::Unwritten(Unwritten::Heap) => {
                "it held whatever was in its block when that was allocated"
            }
            _ => "it was still zero",
        };
        let summary = format!(
            "A value that nobody had written yet: {} used {name} while {state}.",
            reader.actor
        );
        let mut diagnosis = Diagnosis::new(Cause::UnwrittenValue, summary, Vec::new());

        let is_local = end.origin == Origin::Unwritten(Unwritten::Stack);
        let late = if is_local { None } else { self.late_write(read.moment, range, &name)? };
        let late = late.filter(|(it, _)| it.task() != reader.task() || it.line() != reader.line());
        if let Some((writer, writing)) = late.clone().filter(|(it, _)| it.task() != reader.task()) {
            diagnosis.summary += &format!(" The write by {} came too late.", writer.actor);
            diagnosis.sections =
                vec![Section::interleaving("How they interleaved", vec![reading, writing])];
            diagnosis.callers = writer.callers().into_iter().take(1).collect();
            return Ok(Some(diagnosis));
        }
        let declaration = end.link.map(|it| &chain.links[it]).filter(|it| it.is_declaration);
        let declaration = declaration.map(|it| {
            self.claim_of(it, format!("declares {name} with no value")).with_values(None)
        });
        let sighting = census.and_then(|it| it.sightings.iter().find(|it| it.read == read.moment));
        let block = sighting.and_then(|it| it.holder);
        let allocation = block.map(|it| self.allocation(it)).transpose()?;
        let garbage = block.filter(|_| end.origin == Origin::Unwritten(Unwritten::Heap));
        let start = garbage.map(|it| self.initialiser(it, read.moment)).transpose()?.flatten();
        let claims =
            [declaration, allocation, start, Some(reading), late.as_ref().map(|it| it.1.clone())];
        diagnosis.sections[0].claims = claims.into_iter().flatten().collect();
        if late.is_some() {
            return Ok(Some(diagnosis));
        }
        let others = self.other_threads(symptom)?;
        let mut ahead = self.assignments_ahead(symptom, &name, &others.sites)?;
        if ahead.is_empty() {
            let skipped = self.assignment_missed(None, read.moment, &name)?;
            diagnosis.sections.push(Section::new(MISSED, skipped));
        }
        if !others.claims.is_empty() {
            ahead.truncate(1);
            let mut stands = others.claims;
            stands.retain(|it| ahead.iter().all(|other| other.line != it.line));
            let claims = ahead.into_iter().chain(stands).take(MAX_OTHERS).collect();
            diagnosis.summary += " If another thread was to write it, that is one of those below.";
            diagnosis.sections.push(Section::new("Where the other threads stood", claims));
        }
        Ok(Some(diagnosis))
    }
}
