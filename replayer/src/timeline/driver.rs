//! Runs replicas in slices, and between them leaves checkpoints and looks for an interrupt.

use super::checkpoints::Checkpoints;
use super::replica::SLICE_CYCLES;
use super::{Echo, Hit, Journal, Replica, Traps};
use crate::Error;
use retake_replay_runtime::debug::messages::{News, Reason, Run, Stopped};
use retake_trace_format::{SpaceId, Trace};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// What a replica is run for.
#[derive(Clone, Copy, Default)]
pub struct Errand {
    pub run: Run,
    /// About where it will end, in work, so that checkpoints can be left close by.
    pub aim: Option<u64>,
    pub is_armed: bool,
    pub echoes: bool,
}

/// All that running a replica needs, apart from the replica.
pub struct Driver<'a> {
    pub trace: &'a Trace,
    pub space: SpaceId,
    /// The process whose end is the space's. A vfork child is only a guest.
    pub pid: u32,
    pub checkpoints: Checkpoints<'a>,
    pub journal: Journal,
    pub traps: Rc<Traps>,
    pub interrupt: Arc<AtomicBool>,
    pub echo: Option<Echo<'a>>,
    pub has_checked_end: bool,
    pub trails: bool,
}

impl<'a> Driver<'a> {
    pub fn is_at_end(&self, stopped: &Stopped) -> bool {
        let pid = self.trace.task(stopped.place.moment.task).map(|task| task.pid);
        stopped.is_last || (stopped.is_dying && pid == Some(self.pid))
    }

    /// Runs slice after slice. [`Reason::Paused`] means that it was interrupted.
    pub fn drive(
        &mut self,
        replica: &mut Replica<'a>,
        waiting: &mut [&mut Replica<'a>],
        errand: Errand,
    ) -> Result<Stopped, Error> {
        replica.arm(&if errand.is_armed { Rc::clone(&self.traps) } else { Rc::default() })?;
        let (mut run, mut hits, mut trail) = (errand.run, Vec::new(), Vec::new());
        run.cycles = Some(SLICE_CYCLES);
        loop {
            if self.is_at_end(&replica.stopped) && run.until != Some(replica.place().moment) {
                return Ok(Stopped { reason: Reason::End, hits, trail, ..replica.stopped });
            }
            let (from, started) = (replica.place(), Instant::now());
            let goal = run.until.filter(|_| !run.collects);
            let aim = errand.aim.or_else(|| self.checkpoints.guess_aim(from, goal?));
            run.work_limit = aim.and_then(|aim| self.checkpoints.next_pause(from, aim));
            let mut stopped = replica.run(run, &mut |place, news| {
                if let (Some(echo), News::Printed { stream, bytes, .. }, true) =
                    (&mut self.echo, news, errand.echoes)
                {
                    echo(stream, bytes);
                }
                self.journal.note(self.trace, self.space, place, news);
            })?;
            self.checkpoints.note_pace(from, stopped.place, started.elapsed().as_secs_f64());
            run.includes_start = false;
            trail.append(&mut stopped.trail);
            if let Some(latest) = stopped.hits.first() {
                // A slice can end between a step's breakpoints and its watchpoints.
                hits.retain(|hit: &Hit| hit.place == latest.place);
                hits.append(&mut stopped.hits);
            }
            if self.is_at_end(&stopped) {
                self.check_end(replica)?;
            }
            if stopped.reason == Reason::Paused || aim.is_none() {
                self.checkpoints.shed(replica);
                self.checkpoints.offer(replica, aim, errand.echoes && self.trails)?;
                self.checkpoints.fit_budget(replica, waiting, &self.interrupt);
            }
            if !matches!(stopped.reason, Reason::Paused | Reason::Dying) {
                return Ok(Stopped { hits, trail, ..stopped });
            } else if self.interrupt.load(Ordering::Relaxed) {
                return Ok(Stopped { reason: Reason::Paused, hits, trail, ..stopped });
            }
        }
    }

    /// The timeline ends before the last step, whose record has the digest of all memory. A copy
    /// takes that step, so that a divergence cannot go unnoticed here either.
    fn check_end(&mut self, replica: &mut Replica<'a>) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_checked_end, true) {
            let mut copy = self.checkpoints.copy(replica)?;
            copy.arm(&Rc::default())?;
            while !copy.stopped.is_last {
                copy.run(Run::default(), &mut |_, _| {})?;
            }
        }
        Ok(())
    }
}
