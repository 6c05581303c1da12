//! Where a value came from: its last write, and all of its changes.

use super::history::{Found, Horizon};
use super::running::{Cause, Goal, Halt};
use super::watches::{UNAVAILABLE, Watch};
use super::{Effort, Mark, Point, PointKind, Report, Session, failed};
use crate::timeline::{Direction, Moment, Place, WatchKind};
use crate::{Error, Start};
use retake_symbols::Line;

/// One value that something had.
pub struct Change {
    /// Just before the write.
    pub moment: Moment,
    pub function: Option<String>,
    pub line: Option<Line>,
    pub text: String,
    /// It is the value at the start, which no instruction wrote.
    pub is_initial: bool,
    /// It comes after the current moment.
    pub is_future: bool,
}

impl Session<'_> {
    /// Watches the memory of `expression`, or else the expression itself.
    fn watch_origin(&mut self, expression: &str, kind: WatchKind) -> Result<Watch, Error> {
        let frame = self.selected_frame()?;
        let is_in_memory = self.inspect(&frame, Effort::Unlimited, |context| {
            Ok(context.evaluate(expression)?.at_same_place().is_some())
        })?;
        self.new_watch(
            expression,
            if is_in_memory { kind } else { WatchKind::Change },
            is_in_memory,
        )
    }

    /// On an excursion, which has no other.
    fn set_only_watch(&mut self, watch: Watch, direction: Direction) -> Result<String, Error> {
        self.add_point(Point::new(PointKind::Watch(watch)))?;
        self.refresh_watches(direction)?;
        Ok(match self.points.list.first().map(|point| &point.kind) {
            Some(PointKind::Watch(watch)) => watch.text.clone(),
            _ => String::new(),
        })
    }

    /// Runs to the only watchpoint's next hit. Returns its values from before and after the motion,
    /// and the place of the write.
    fn next_change(
        &mut self,
        direction: Direction,
    ) -> Result<Option<(String, String, Place)>, Error> {
        let halt = self.seek(direction, &Goal::default())?;
        self.debugger.check_interrupt()?;
        let Halt::Stopped(causes) = halt else { return Ok(None) };
        Ok(causes.into_iter().find_map(|cause| match cause {
            Cause::Watch { old, new, watch, .. } => Some((old, new, watch.place)),
            _ => None,
        }))
    }

    /// Goes to just before the write that gave `expression` its value. Also returns the value that
    /// it has there, and the one that it is given.
    pub fn go_to_last_write(&mut self, expression: &str) -> Result<(Report, [String; 2]), Error> {
        let watch = self.watch_origin(expression, WatchKind::Write)?;
        let found = self.excursion(|session| {
            session.set_only_watch(watch, Direction::Backward)?;
            let mut found: Option<(Mark, (String, String))> = None;
            // A variable in registers can be without a location for a while, and keep its value.
            while let Some((later, earlier, _)) = session.next_change(Direction::Backward)? {
                if later != UNAVAILABLE {
                    let is_gap = earlier == UNAVAILABLE;
                    found = Some((session.mark(), (later, earlier)));
                    if !is_gap {
                        break;
                    }
                } else if found.as_ref().is_some_and(|(_, (value, _))| *value != earlier) {
                    break;
                }
            }
            Ok(found)
        })?;
        let Some((mark, (written, before))) = found else {
            let is_forked =
                self.debugger.trace().lineage(self.debugger.timeline.space()).count() > 1;
            return failed(match is_forked {
                _ if self.debugger.timeline.begins_late() => format!(
                    "`{expression}` got its value before the start of the history, which is at {}.",
                    self.debugger.timeline.beginning().moment
                ),
                true => format!(
                    "Nothing in this process wrote `{expression}` before this moment. It is from before the fork; `process` leads to the parent."
                ),
                false => format!(
                    "Nothing wrote `{expression}` before this moment; it has had its value since it came to be."
                ),
            });
        };
        Ok((self.go_to_mark(&mark)?, [before, written]))
    }

    /// Tells of every value that `expression` has, oldest first, until `tell` returns false. Those
    /// of a local variable are from this call of its function.
    pub fn history(
        &mut self,
        expression: &str,
        tell: &mut dyn FnMut(&Self, Change) -> bool,
    ) -> Result<(), Error> {
        let mut watch = self.watch_origin(expression, WatchKind::Change)?;
        let (frame, now) = (self.selected_frame()?, self.debugger.timeline.place());
        let owner = match watch.memory() {
            Some(range) => self.frame_holding(frame.task, range.start)?,
            None => watch.activation.clone(),
        };
        self.excursion(|session| {
            let is_in_call = owner.as_ref().map(|it| session.go_back_to_entry(it, Horizon::NONE));
            if is_in_call.transpose()? != Some(Found::Here) {
                session.jump(Start::Beginning)?;
            }
            // A frame's memory starts with what earlier calls have left there.
            let is_leftover = owner.is_some() && watch.is_of_location();
            watch.activation = owner;
            watch.kind = if is_leftover { WatchKind::Write } else { watch.kind };
            let initial = session.set_only_watch(watch, Direction::Forward)?;
            let has_start =
                !(is_leftover || initial.starts_with('<') || initial.contains("<error: "));
            let start = has_start.then(|| (initial, session.debugger.timeline.place(), true));
            let (mut next, mut told) = (start, None);
            loop {
                let (text, place, is_initial) = match next.take() {
                    Some(initial) => initial,
                    None => match session.next_change(Direction::Forward)? {
                        Some((_, new, _)) if is_leftover && told.as_ref() == Some(&new) => continue,
                        Some((_, new, place)) => (new, place, false),
                        None => return Ok(()),
                    },
                };
                told = Some(text.clone());
                let (function, line) = session.writer(place.moment.position.pc)?;
                let (moment, is_future) = (place.moment, !is_initial && place >= now);
                if !tell(session, Change { moment, function, line, text, is_initial, is_future }) {
                    return Ok(());
                }
            }
        })
    }

    /// The function and line of the instruction that has just run or, if that is a library's, of
    /// the call that led to it.
    fn writer(&mut self, pc: u64) -> Result<(Option<String>, Option<Line>), Error> {
        let program = self.program()?;
        let (scopes, line) = (program.scopes_at(pc), program.row_at(pc).map(|row| row.line));
        let levels = (1..=scopes.len()).rev();
        let mut levels = levels.map(|depth| {
            (&scopes[depth - 1], super::stack::line_at_depth(&scopes, line.as_ref(), depth))
        });
        if let Some((scope, line)) =
            levels.find(|(_, line)| line.as_ref().is_some_and(|it| self.is_own_source(it)))
        {
            return Ok((Some(scope.name()), line));
        }
        let number = self.own_frame(self.stand.task)?;
        Ok(self
            .frame(self.stand.task, number)?
            .map_or((None, None), |frame| (frame.name, frame.line)))
    }
}
