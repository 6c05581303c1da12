//! The motions that a user asks for.

use super::running::{Cause, Goal, Halt};
use super::stepping::Stride;
use super::{Location, Mark, Point, PointKind, Session, Spot, Stand, failed};
use crate::timeline::{Direction, Stop};
use crate::{Error, Start};
use retake_trace_format::Process;

#[derive(Clone, Debug)]
pub enum Command {
    Continue,
    Step,
    Next,
    StepInstruction,
    NextInstruction,
    Finish,
    /// With no location it is `Next`, but leaves a loop.
    Until(Option<Location>),
    Advance(Location),
}

/// How a motion ended.
#[derive(Default)]
pub struct Report {
    /// Empty if it simply did what was asked.
    pub causes: Vec<Cause>,
    pub is_new_frame: bool,
    pub is_new_thread: bool,
    pub is_new_process: bool,
}

impl<'a> Session<'a> {
    /// Does `motion`, which [`Session::undo`] can then take back.
    pub(super) fn reporting(
        &mut self,
        motion: impl FnOnce(&mut Self) -> Result<Vec<Cause>, Error>,
    ) -> Result<Report, Error> {
        let (before, process) = (self.frame(self.stand.task, 0)?, self.debugger.process());
        let outcome = self.undoably(motion);
        // An error can leave the timeline elsewhere, and a thread that has ended cannot be shown.
        if outcome.is_err() {
            self.present = Default::default();
            let (task, pc) = (self.stand.task, self.pc().ok());
            let spot = self.stand.spot.take().filter(|spot| Some(spot.statement.address) == pc);
            self.stand = Stand {
                spot,
                ..Stand::in_task(if pc.is_some() { task } else { self.moment().task })
            };
        }
        let causes = match outcome {
            Err(Error::Interrupted) => vec![Cause::Interrupted],
            outcome => outcome?,
        };
        self.debugger.clear_interrupt();
        let after = self.frame(self.stand.task, 0)?;
        Ok(Report {
            causes,
            is_new_frame: !before
                .as_ref()
                .zip(after)
                .is_some_and(|(old, new)| old.is_same_call(&new)),
            is_new_thread: before.is_none_or(|old| old.task != self.stand.task),
            is_new_process: !std::ptr::eq(process, self.debugger.process()),
        })
    }

    /// Does `command` `count` times, unless something stops it.
    pub fn run(
        &mut self,
        command: &Command,
        direction: Direction,
        count: u64,
    ) -> Result<Report, Error> {
        self.points()?;
        self.reporting(|session| {
            let mut causes = session.refresh_watches(direction)?;
            for left in (0..count).rev() {
                session.debugger.check_interrupt()?;
                let Halt::Stopped(mut latest) = session.run_once(command, direction)? else {
                    continue;
                };
                let is_expected = |cause: &Cause| match command {
                    Command::Continue => {
                        matches!(cause, Cause::Breakpoint { .. } | Cause::Watch { .. })
                    }
                    _ => matches!(cause, Cause::Returned { .. }),
                };
                if left == 0 || !latest.iter().all(is_expected) {
                    causes.append(&mut latest);
                    break;
                }
            }
            session.stand.frame = 0;
            Ok(causes)
        })
    }

    fn run_once(&mut self, command: &Command, direction: Direction) -> Result<Halt, Error> {
        let is_forward = direction == Direction::Forward;
        let stride = match command {
            Command::Continue => return self.seek(direction, &Goal::default()),
            Command::StepInstruction => return self.step_instruction(direction),
            Command::NextInstruction if is_forward => return self.next_instruction(),
            Command::NextInstruction => return self.next_instruction_back(),
            Command::Finish => return self.finish(direction),
            Command::Until(Some(location)) => return self.run_to(location, false, direction),
            Command::Advance(location) => return self.run_to(location, true, direction),
            Command::Until(None) => Stride::Onward,
            Command::Step => Stride::Into,
            Command::Next => Stride::Over,
        };
        if is_forward { self.step_line(stride) } else { self.step_line_back(stride) }
    }

    /// In any process of the trace.
    pub(crate) fn jump(&mut self, goal: Start) -> Result<Stop, Error> {
        let stop = match goal {
            Start::Beginning => self.debugger.restart()?,
            Start::LastKeyframe => self.debugger.go_to_keyframe(0)?,
            Start::End => self.debugger.timeline.go_to_end()?,
            Start::Moment(moment) if self.debugger.has_moment(moment) => {
                self.debugger.timeline.go_to(moment)?
            }
            Start::Moment(_) => return self.reopen(self.debugger.process(), goal),
        };
        self.arrive(&stop);
        Ok(stop)
    }

    pub(super) fn jump_to_mark(&mut self, mark: &Mark) -> Result<Vec<Cause>, Error> {
        let causes = Cause::of(&self.jump(Start::Moment(mark.moment))?);
        if causes.is_empty() {
            self.stand_at(mark.stand.clone());
        }
        Ok(causes)
    }

    pub fn go_to(&mut self, goal: Start) -> Result<Report, Error> {
        self.reporting(|session| Ok(Cause::of(&session.jump(goal)?)))
    }

    /// Past any breakpoint.
    pub fn go_to_main(&mut self) -> Result<Report, Error> {
        let site = self.main_site()?;
        let mark = self.excursion(|session| {
            session.jump(Start::Beginning)?;
            session.add_point(Point::new(PointKind::Break {
                location: Location::Address(site.address),
                sites: None,
            }))?;
            session.seek(Direction::Forward, &Goal::default())?;
            session.debugger.check_interrupt()?;
            if session.pc()? != site.address {
                return failed(match session.debugger.timeline.begins_late() {
                    true => "`main` began before the start of the history; `goto start` goes to that.",
                    false => "This process never begins `main`; `goto start` goes to its first instruction.",
                });
            }
            session.look_at(site.statement.map(Spot::innermost));
            Ok(session.mark())
        })?;
        self.go_to_mark(&mark)
    }

    pub fn go_to_mark(&mut self, mark: &Mark) -> Result<Report, Error> {
        self.reporting(|session| session.jump_to_mark(mark))
    }

    /// Goes to the start of its last program.
    pub fn change_process(&mut self, process: &'a Process) -> Result<Report, Error> {
        self.reporting(|session| Ok(Cause::of(&session.reopen(process, Start::Beginning)?)))
    }

    pub fn undo(&mut self) -> Result<Report, Error> {
        let Some(mark) = self.earlier_marks.last().cloned() else {
            return failed("There is no motion to take back.");
        };
        let kept = self.earlier_marks.len() - 1;
        let report = self.go_to_mark(&mark)?;
        self.earlier_marks.truncate(kept + usize::from(!report.causes.is_empty()));
        Ok(report)
    }
}
