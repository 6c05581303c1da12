//! Who holds a lock, and where they took it.
//!
//! Most locks record no owner, and none records a place. So both come from the changes of the
//! lock's word, which works the same way for every library.

use super::{Scene, Wait, Weight};
use crate::Error;
use crate::analysis::explain::changes::Change;
use crate::analysis::explain::sites::{Site, capitalised, listed, short_name};
use crate::analysis::explain::{Cause, Claim, Inquiry};
use crate::source::StackFrame;
use crate::timeline::Place;
use retake_trace_format::index::Birth;
use retake_trace_format::{Range, TaskId};
use std::collections::HashSet;

const MAX_HOLDERS: usize = 4;
const SEARCHED_FRAMES: usize = 128;
const RWLOCK_CALLS: [&str; 6] = [
    "pthread_rwlock_rdlock",
    "pthread_rwlock_wrlock",
    "pthread_rwlock_timedrdlock",
    "pthread_rwlock_timedwrlock",
    "pthread_rwlock_clockrdlock",
    "pthread_rwlock_clockwrlock",
];
/// In glibc's `pthread_rwlock_t`: the writer's id, and where the count of readers begins.
const WRITER_OFFSET: u64 = 24;
const READER_SHIFT: u32 = 3;
/// In its `pthread_mutex_t`: the owner's id.
const OWNER_OFFSET: u64 = 8;
/// The bits of a Rust `RwLock` that count its readers. A writer sets them all.
const RUST_READERS: u64 = (1 << 30) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Mutex,
    /// One of the C library's own, such as that of `malloc` or of a stream.
    Internal,
    /// An initialisation that runs once.
    Once,
    Shared,
    RustShared,
}

pub fn word(address: u64) -> Range {
    Range::new(address, 4)
}

/// The changes that took a unit which has not been given back, and how many units were out before
/// the first change and still are.
pub fn outstanding(changes: &[Change], units: impl Fn(u64) -> i64) -> (Vec<Change>, i64) {
    let mut earlier = changes.first().map_or(0, |it| units(it.before));
    let mut taken: Vec<Change> = Vec::new();
    for change in changes {
        let step = units(change.after) - units(change.before);
        let own = taken.iter().rposition(|it| it.place.moment.task == change.place.moment.task);
        match (step, own) {
            (0, _) => {}
            (1, _) => taken.push(*change),
            (-1, Some(own)) => _ = taken.remove(own),
            (-1, None) if earlier > 0 || taken.is_empty() => earlier -= 1,
            (-1, None) => _ = taken.remove(0),
            // The memory was given a new use.
            _ => (taken, earlier) = (Vec::new(), 0),
        }
    }
    (taken, earlier)
}

impl<'a> Inquiry<'_, 'a> {
    /// Goes back to the change that made a word other than zero.
    fn acquisition(&mut self, range: Range) -> Result<Vec<Place>, Error> {
        // Waiters leave a mark or two, and a word that never was zero is no lock's.
        const MAX_MARKS: usize = 64;
        let mut first = None;
        for _ in 0..MAX_MARKS {
            let Some(change) = self.go_back_to_change(range)? else { break };
            first = (change.after != 0).then_some(change.place);
            if change.before == 0 || change.after == 0 {
                return Ok(first.into_iter().collect());
            }
        }
        // In a forked process, a waiter's mark can be all that there is.
        Ok(first.filter(|_| !self.is_forked()).into_iter().collect())
    }

    fn readers(&mut self, address: u64, units: fn(u64) -> i64) -> Result<Vec<Place>, Error> {
        let enough = |changes: &[Change]| outstanding(changes, units).1 <= 0;
        let (changes, _) = self.latest_changes(word(address), enough)?;
        Ok(outstanding(&changes, units).0.iter().map(|it| it.place).collect())
    }

    /// The lock's address, and where its holders took it.
    fn holders(
        &mut self,
        lock: Lock,
        (task, entry): (TaskId, Place),
        futex: u64,
        end: Place,
    ) -> Result<(u64, Vec<Place>), Error> {
        self.session.go_quietly_to(entry)?;
        let address = match lock {
            Lock::Shared => self.go_back_to_call(&RWLOCK_CALLS, Some(task), None)?.unwrap_or(futex),
            // Writers wait on the word after the state.
            Lock::RustShared if self.glance_at(task)?.is_within(&["write"]) => {
                futex.wrapping_sub(4)
            }
            _ => futex,
        };
        self.session.go_quietly_to(end)?;
        let writer = word(address.wrapping_add(WRITER_OFFSET));
        let places = match lock {
            Lock::Shared if self.number_in(writer) != 0 => self.acquisition(writer)?,
            Lock::Shared => self.readers(address, |it| (it >> READER_SHIFT) as i64)?,
            Lock::RustShared => self.readers(address, |it| match it & RUST_READERS {
                RUST_READERS => 1,
                count => count as i64,
            })?,
            // The states have other numbers in each library, but the first to set one runs it.
            Lock::Once => {
                let (changes, _) = self.latest_changes(word(address), |it| it.len() > 1)?;
                changes
                    .iter()
                    .rev()
                    .nth(1)
                    .or(changes.last())
                    .map(|it| it.place)
                    .into_iter()
                    .collect()
            }
            Lock::Mutex | Lock::Internal => self.acquisition(word(address))?,
        };
        Ok((address, places))
    }

    pub(super) fn lock_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        entry: Place,
        lock: Lock,
        futex: u64,
    ) -> Result<Wait, Error> {
        let (address, places) = self.holders(lock, (site.task(), entry), futex, scene.end)?;
        self.go_to(site.moment)?;
        let object = match lock {
            Lock::Mutex => self.object("mutex", address)?,
            Lock::Internal => self.object("C library's lock", address)?,
            Lock::Once => self.object("one-time initialisation", address)?,
            Lock::Shared | Lock::RustShared => self.object("read-write lock", address)?,
        };
        if places.is_empty() && self.starts_late() {
            let offset = match lock {
                Lock::Mutex if site.is_within(&["pthread_mutex"]) => Some(OWNER_OFFSET),
                Lock::Shared => Some(WRITER_OFFSET),
                _ => None,
            };
            let owner = offset.map(|it| word(address.wrapping_add(it)));
            return self.wait_for_early_holder(scene, site, &object, owner);
        } else if places.is_empty() {
            return self.wait_without_holder(scene, site, &object, address);
        }
        let mut holds: Vec<Site> = Vec::new();
        for place in places {
            if holds.len() < MAX_HOLDERS && holds.iter().all(|it| it.task() != place.moment.task) {
                holds.push(self.site_at(place.moment)?);
            }
        }
        self.wait_for_holders(scene, Wait::new(site, format!("waits for {object}")), &object, holds)
    }

    /// Adds the holders to `wait`, and blames one that has ended or has left it locked.
    pub(super) fn wait_for_holders(
        &mut self,
        scene: &Scene<'_, 'a>,
        mut wait: Wait,
        object: &str,
        mut holds: Vec<Site>,
    ) -> Result<Wait, Error> {
        let mut seen = HashSet::new();
        holds.retain(|it| seen.insert(it.task()));
        let (task, actors) = (wait.site.task(), holds.iter().map(|it| it.actor.clone()));
        let actors: Vec<_> = actors.collect();
        wait.text += &match &holds[..] {
            [only] if only.task() == task => ", which it holds itself".into(),
            [only] => format!(", which {} holds", only.actor),
            _ => format!(", which {} hold", listed(&actors)),
        };
        for hold in holds {
            let text = format!("takes {object}");
            let has_ended = !scene.alive.contains(&hold.task());
            let exit = self.exit_with_lock(scene, &hold)?;
            if wait.verdict.is_none() && (has_ended || !exit.is_empty()) {
                let summary = format!(
                    "A lock was never released: {} took {object}, and then {}.",
                    hold.actor,
                    if exit.is_empty() { "ended" } else { "skipped the code that releases it" },
                );
                let exit = match scene.waits.exit_of(hold.task()).filter(|_| exit.is_empty()) {
                    Some(end) => self.last_words(scene.process, end)?,
                    None => exit,
                };
                let exit = exit.into_iter().filter(|it| it.line.as_ref() != hold.line());
                let evidence =
                    [hold.claim(&text)].into_iter().chain(exit).chain([wait.claim()]).collect();
                wait = wait.judged(Cause::UnreleasedLock, Weight::Sure, summary, evidence);
            } else if !has_ended {
                wait.on.push(hold.task());
            }
            wait.holds.push((hold, text));
        }
        Ok(wait)
    }

    /// Whether its source says that it releases something. A function that only locks is meant to
    /// return with the lock.
    fn releases(&mut self, frame: &StackFrame) -> Result<bool, Error> {
        const WORDS: [&str; 5] = ["unlock", "release", "sem_post", "forget", "leave"];
        let function = self.session.program()?.function_at(frame.registers.lookup_pc());
        let Some((function, line)) = function.zip(frame.line.as_ref()) else { return Ok(false) };
        let own = function.statements().iter().filter(|it| it.scopes.starts_with(&frame.scopes));
        let lines = own.filter_map(|it| {
            crate::source::stack::line_at_depth(&it.scopes, Some(&it.line), frame.scopes.len())
        });
        let last = lines.filter(|it| it.file.path == line.file.path).map(|it| it.number).max();
        let mut offsets = 1..=last.unwrap_or(0).saturating_sub(line.number);
        Ok(offsets.any(|offset| {
            let text = self.source_text(line, offset).to_lowercase();
            WORDS.iter().any(|word| text.contains(word))
        }))
    }

    /// The line by which the holder left the function that should have released the lock, or went
    /// round its loop, and the line before. There are none if it is still in there.
    fn exit_with_lock(&mut self, scene: &Scene<'_, 'a>, hold: &Site) -> Result<Vec<Claim>, Error> {
        self.go_to(hold.moment)?;
        let mut index = 0;
        while index < hold.frames.len() && !self.releases(&hold.frames[index])? {
            index += 1;
        }
        let Some(frame) = hold.frames.get(index) else { return Ok(Vec::new()) };
        let trail = self.trail_ahead(hold.task())?;
        let passages = self.passages(&trail)?;
        let is_caller =
            |scopes: &[_]| hold.frames[index + 1..].iter().any(|it| *it.scopes == *scopes);
        let (mut inside, mut has_left) = (Vec::new(), false);
        for passage in passages {
            let is_own = passage.scopes == frame.scopes;
            let is_lock_line = is_own && Some(&passage.line) == frame.line.as_ref();
            let is_earlier =
                is_own && frame.line.as_ref().is_some_and(|it| passage.line.number < it.number);
            has_left =
                (!is_own && is_caller(&passage.scopes)) || (is_lock_line && !inside.is_empty());
            if has_left {
                break;
            } else if is_own && !is_lock_line && !is_earlier {
                inside.push(passage);
            }
        }
        if !has_left && scene.alive.contains(&hold.task()) {
            self.session.go_quietly_to(scene.end)?;
            for number in 0..SEARCHED_FRAMES {
                match self.session.frame(hold.task(), number)? {
                    Some(now) if now.is_same_call(frame) => return Ok(Vec::new()),
                    Some(_) => {}
                    None => break,
                }
            }
        }
        let Some((exit, before)) = self.way_out(&inside) else { return Ok(Vec::new()) };
        let function = short_name(frame.name.as_deref().unwrap_or("the function"));
        let exit =
            self.claim_at(&exit, format!("skips the rest of {function}, and keeps the lock"));
        let before = before.map(|it| self.claim_at(&it, "ran this just before"));
        Ok([exit].into_iter().chain(before).collect())
    }

    /// The lock was taken before the history. `owner` is where it has the id of its holder.
    fn wait_for_early_holder(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        object: &str,
        owner: Option<Range>,
    ) -> Result<Wait, Error> {
        self.session.go_quietly_to(scene.end)?;
        let (trace, tid) = (self.session.debugger.trace(), owner.map(|it| self.number_in(it)));
        let tid_of = |task: &TaskId| trace.task(*task).map(|it| u64::from(it.tid));
        let holder = scene.alive.iter().copied().find(|it| tid.is_some() && tid_of(it) == tid);
        let taker = holder.map_or("was taken".into(), |it| format!("{} took", self.actor(it)));
        let text = format!("waits for {object}, which {taker} before the history starts");
        Ok(Wait { on: holder.into_iter().collect(), ..Wait::new(site, text) })
    }

    /// Nothing in this process took the lock. It may have been held when the process was forked.
    fn wait_without_holder(
        &mut self,
        scene: &Scene<'_, 'a>,
        site: Site,
        object: &str,
        address: u64,
    ) -> Result<Wait, Error> {
        let trace = self.session.debugger.trace();
        let space = trace.space(self.session.debugger.timeline.space());
        let first = space.and_then(|it| trace.task(it.first_task));
        let wait = Wait::new(site, format!("waits for {object}, which no thread here has taken"));
        let Some((first, Birth::Process { creator })) = first.map(|it| (it.id, it.birth)) else {
            return Ok(wait);
        };
        let Some((parent, space)) =
            trace.process_of(creator).zip(trace.task(creator).map(|it| it.space))
        else {
            return Ok(wait);
        };
        let Some(fork) = self.creation_of(first)? else { return Ok(wait) };
        let evidence = self.visit(parent, space, |inquiry| {
            let forking =
                inquiry.site_at(fork)?.claim("forks, which copies the lock but not its holder");
            inquiry.go_to(fork)?;
            let Some(place) = inquiry.acquisition(word(address))?.pop() else { return Ok(None) };
            Ok(Some(vec![inquiry.site_at(place.moment)?.claim(format!("takes {object}")), forking]))
        })?;
        let Some(mut evidence) = evidence else { return Ok(wait) };
        evidence.push(wait.claim());
        let summary = format!(
            "{} was held when process {} was forked, so nothing in there will release it.",
            capitalised(object),
            scene.process.pid
        );
        Ok(wait.judged(Cause::UnreleasedLock, Weight::Sure, summary, evidence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::Moment;

    #[test]
    fn a_thread_gives_back_what_it_took_last() {
        let steps = [(1, 1, 2), (2, 2, 3), (1, 3, 4), (1, 4, 3), (3, 3, 2)];
        let changes = steps.iter().zip(0..).map(|(&(task, before, after), records)| {
            let moment = Moment { task: TaskId(task), ..Moment::default() };
            Change { place: Place { moment, records, work: 0 }, before, after }
        });
        let (taken, earlier) = outstanding(&changes.collect::<Vec<_>>(), |it| it as i64);
        assert_eq!(taken.iter().map(|it| it.place.records).collect::<Vec<_>>(), [0, 1]);
        assert_eq!(earlier, 0);
    }
}
