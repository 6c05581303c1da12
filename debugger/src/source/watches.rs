//! Watchpoints on memory, and on expressions, which are watched through all that they read.

use super::activation::{Activation, RED_ZONE, instruction};
use super::running::Cause;
use super::{Effort, PointKind, Session, StackFrame, failed};
use crate::Error;
use crate::timeline::{Breakpoint, Direction, Place, Stop, Trap, Traps, WatchKind, Watchpoint};
use retake_symbols::Scope;
use retake_trace_format::{Gpr, Range, SpaceId};
use retake_values::{Style, Value};
use std::rc::Rc;

/// Added to a watchpoint's number, for the breakpoints that catch the end of its frame.
const SCOPE_END: u32 = 1 << 30;
/// Of a larger value, a change need not show in its text.
const SCALAR_SIZE: u64 = 16;
pub const UNAVAILABLE: &str = "<optimized out>";

#[derive(Clone)]
enum Subject {
    Memory(Value),
    /// The scopes say how to read its names.
    Expression(Rc<[Scope]>),
}

#[derive(Clone)]
pub struct Watch {
    pub expression: String,
    pub kind: WatchKind,
    space: SpaceId,
    subject: Subject,
    /// The call in which it is evaluated, and with which it ends.
    pub(super) activation: Option<Activation>,
    /// Its value when it was last looked at.
    pub(super) text: String,
    /// When that was. At a hit, it is just before the instruction or statement that wrote it.
    pub(super) place: Place,
    ranges: Vec<Range>,
    /// At statements, if it lives in registers, and at the end of its frame.
    breakpoints: Vec<Breakpoint>,
}

impl Watch {
    pub fn is_of_location(&self) -> bool {
        matches!(self.subject, Subject::Memory(_))
    }

    pub(super) fn memory(&self) -> Option<Range> {
        if let Subject::Memory(value) = &self.subject { value.address() } else { None }
    }
}

fn coalesced(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end();
        if touches {
            *kept = Range::between(kept.start, kept.end().max(next.end()));
        }
        touches
    });
    ranges
}

impl Session<'_> {
    /// For `expression` in the selected frame or, if it is `of_location`, for the memory that it
    /// names now.
    pub fn new_watch(
        &mut self,
        expression: &str,
        kind: WatchKind,
        of_location: bool,
    ) -> Result<Watch, Error> {
        let frame = self.selected_frame()?;
        let ((memory, is_local), findings) =
            self.inspect_closely(&frame, Effort::Unlimited, |context| {
                let value = context.evaluate(expression)?;
                context.detach(&value);
                Ok((value.at_same_place(), context.uses_frame(expression)))
            })?;
        let activation =
            frame.activation(&*self.program()?).filter(|_| !frame.has_left_by_tail_call());
        let needs_memory = of_location || kind != WatchKind::Change;
        let (subject, activation) = match memory {
            Some(memory) if needs_memory => (Subject::Memory(memory), None),
            _ if needs_memory => {
                return failed(format!("`{expression}` is not in memory here; use plain `watch`."));
            }
            _ if is_local && activation.is_none() => {
                return failed("That frame is not on the stack; use `watch -l`.");
            }
            _ if !is_local && findings.reads.is_empty() => {
                return failed(format!("Cannot watch constant value `{expression}'."));
            }
            _ => (Subject::Expression(frame.scopes), activation.filter(|_| is_local)),
        };
        let (space, expression) = (self.debugger.timeline.space(), expression.into());
        let (text, place, ranges, breakpoints) = Default::default();
        Ok(Watch { expression, kind, space, subject, activation, text, place, ranges, breakpoints })
    }

    fn active_watches(&self) -> impl Iterator<Item = (u32, &Watch)> {
        self.points.list.iter().filter(|point| point.is_enabled).filter_map(|point| {
            match &point.kind {
                PointKind::Watch(watch) if watch.space == self.debugger.timeline.space() => {
                    Some((point.number, watch))
                }
                _ => None,
            }
        })
    }

    pub(super) fn add_watch_traps(&self, traps: &mut Traps) {
        for (id, watch) in self.active_watches() {
            let watchpoint = |range: &Range| Watchpoint { id, range: *range, kind: watch.kind };
            traps.watchpoints.extend(watch.ranges.iter().map(watchpoint));
            traps.breakpoints.extend_from_slice(&watch.breakpoints);
        }
    }

    /// Before a motion. Deletes the watchpoints whose frames are gone, and says so.
    pub(super) fn refresh_watches(&mut self, direction: Direction) -> Result<Vec<Cause>, Error> {
        let numbers: Vec<_> = self.active_watches().map(|(number, _)| number).collect();
        let mut causes = Vec::new();
        for number in numbers {
            if self.refresh_watch(number, direction)?.is_none() {
                causes.push(Cause::WatchEnded { number });
            }
        }
        Ok(causes)
    }

    fn frame_of_watch(&mut self, watch: &Watch) -> Result<Option<StackFrame>, Error> {
        let (task, depth) = match &watch.activation {
            Some(activation) => (activation.task, self.depth_of(activation)?),
            None => (self.stand.task, Some(0)),
        };
        let scopes = match &watch.subject {
            Subject::Expression(scopes) => Rc::clone(scopes),
            Subject::Memory(_) => self.program()?.scopes_at(self.pc()?).into(),
        };
        depth.map_or(Ok(None), |depth| self.bare_frame(task, depth, scopes))
    }

    /// Returns it as it was and as it is, with its frame. If that is gone, it is deleted.
    fn refresh_watch(
        &mut self,
        number: u32,
        direction: Direction,
    ) -> Result<Option<(Watch, Watch, StackFrame)>, Error> {
        let PointKind::Watch(old) = self.point_mut(number)?.kind.clone() else { return Ok(None) };
        let Some(frame) = self.frame_of_watch(&old)? else {
            self.delete_point(number);
            return Ok(None);
        };
        let (text, findings) = self.inspect_closely(&frame, Effort::None, |context| {
            let value = match &old.subject {
                Subject::Memory(value) => Ok(value.clone()),
                _ => context.evaluate(&old.expression),
            };
            // A variable of an inner block is out of sight in the rest of its function.
            let is_hidden = value.is_err()
                && old.activation.is_some()
                && context.compile_condition(&old.expression).is_err();
            let render = |value: Value| {
                value.is_available().then(|| context.render(&value, Style::default()))
            };
            Ok(value.map_or_else(|error| (!is_hidden).then(|| format!("<{}>", error.0)), render))
        })?;
        // A variable that loses its location has not changed. Backwards, it is about to get one.
        let keeps_text = direction == Direction::Forward && !old.text.is_empty();
        let text =
            text.unwrap_or_else(|| if keeps_text { old.text.clone() } else { UNAVAILABLE.into() });
        let mut new = Watch { text, place: self.debugger.timeline.place(), ..old.clone() };
        new.ranges = old.memory().map_or_else(|| coalesced(findings.reads), |range| vec![range]);
        if let Some(activation) = &old.activation {
            new.breakpoints =
                self.watch_in_frame(number, &old, activation, &frame, &new.ranges, direction)?;
        }
        self.point_mut(number)?.kind = PointKind::Watch(new.clone());
        Ok(Some((old, new, frame)))
    }

    fn watch_in_frame(
        &mut self,
        number: u32,
        watch: &Watch,
        activation: &Activation,
        frame: &StackFrame,
        reads: &[Range],
        direction: Direction,
    ) -> Result<Vec<Breakpoint>, Error> {
        let (program, function) = (self.program()?, &activation.function);
        let mut breakpoints = self.outside(activation.task, frame.depth, number | SCOPE_END)?;
        let top = frame.registers.gpr[Gpr::Rsp as usize].unwrap_or(0).saturating_sub(RED_ZONE);
        let own_stack = Range::between(top, activation.cfa);
        if !reads.iter().any(|range| range.overlaps(own_stack)) {
            let mut ranges: Vec<_> =
                function.statements().iter().map(|it| instruction(it.address)).collect();
            ranges.dedup();
            // Backwards, the stop is to be just before the instruction that changes it.
            if direction == Direction::Backward
                || ranges.is_empty()
                || watch.expression.contains('$')
            {
                ranges.clone_from(&function.ranges);
            }
            breakpoints.extend(activation.within(&program, number, ranges));
        }
        Ok(breakpoints)
    }

    pub(super) fn stop_for_watches(
        &mut self,
        stop: &Stop,
        direction: Direction,
    ) -> Result<Vec<Cause>, Error> {
        let is_hit = |number: &u32| {
            stop.traps.iter().any(|trap| match trap {
                Trap::Watchpoint { id, .. } | Trap::Breakpoint(id) => id & !SCOPE_END == *number,
                Trap::Signal(_) => false,
            })
        };
        let numbers: Vec<_> =
            self.active_watches().map(|(number, _)| number).filter(is_hit).collect();
        let mut causes = Vec::new();
        for number in numbers {
            let Some((old, new, frame)) = self.refresh_watch(number, direction)? else {
                causes.push(Cause::WatchEnded { number });
                continue;
            };
            let is_large = |range: &Range| range.length > SCALAR_SIZE;
            let is_touched = stop
                .traps
                .iter()
                .any(|it| matches!(it, Trap::Watchpoint { id, .. } if *id == number));
            let counts = old.text != new.text
                || old.kind != WatchKind::Change
                || (is_touched && old.ranges == new.ranges && old.ranges.iter().any(is_large));
            let only = self.point_mut(number)?.task;
            if !counts || only.is_some_and(|task| task != self.stand.task) {
                continue;
            }
            let place = stop.trapped_at.filter(|_| is_touched).unwrap_or(old.place);
            causes.extend(self.count_hit(number, &frame)?.into_iter().map(|cause| match cause {
                Cause::Breakpoint { .. } => Cause::Watch {
                    number,
                    watch: Box::new(Watch { place, ..new.clone() }),
                    old: old.text.clone(),
                    new: new.text.clone(),
                },
                other => other,
            }));
        }
        Ok(causes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_touch_become_one() {
        let ranges =
            [(30, 4), (8, 8), (0, 8), (2, 2), (17, 1)].map(|(at, length)| Range::new(at, length));
        assert_eq!(
            coalesced(ranges.into()),
            [Range::new(0, 16), Range::new(17, 1), Range::new(30, 4)]
        );
    }
}
