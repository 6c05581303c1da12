//! What a replay runtime that has been taken over can say to its supervisor.

use super::mutate::{self, pick};
use super::{campaign, status, survives};
use crate::faults::takeover::Intruder;
use fastrand::Rng;
use retake_replay_runtime::debug::messages::{Hit, Moment, News, Place, Reason, Stopped, Trap};
use retake_replay_runtime::protocol::{Cause, Report};
use retake_trace_format::record::Stream;
use retake_trace_format::{FileId, Position, SpaceId, Stamp, TaskId};

fn place(dice: &mut Rng) -> Place {
    let [tick, pc, records, work] = [0; 4].map(|_| mutate::number(dice, 0));
    let (task, position) = (TaskId(dice.u32(..3)), Position { tick, pc });
    Place { moment: Moment { task, position, events: dice.u32(..3) }, records, work }
}

fn stop(dice: &mut Rng) -> Vec<u8> {
    let address = mutate::number(dice, 0);
    let traps =
        [Trap::Breakpoint(1), Trap::Watchpoint { id: 2, address }, Trap::Signal(address as i32)];
    let reasons =
        [Reason::Paused, Reason::Arrived, Reason::Hit, Reason::Missed, Reason::Dying, Reason::End];
    let stopped = Stopped {
        place: place(dice),
        reason: pick(dice, &reasons),
        hits: (0..dice.u8(..3))
            .map(|_| Hit { trap: pick(dice, &traps), place: place(dice) })
            .collect(),
        signal: dice.bool().then_some(address as i32),
        is_dying: dice.bool(),
        is_last: dice.bool(),
        trail: (0..dice.u8(..3)).map(|_| place(dice)).collect(),
    };
    postcard::to_allocvec(&stopped).unwrap()
}

/// No report blames the runtime, which is a symptom, or names a process, which could be anyone's.
fn reports(dice: &mut Rng) -> Vec<u8> {
    let (value, id) = (mutate::number(dice, 0), dice.u32(..3));
    let (stamp, task, stream, bytes) = (Stamp(value), TaskId(id), Stream::Stdout, &b"text\n"[..]);
    let mut answer = if dice.bool() { stop(dice) } else { vec![dice.u8(..3); dice.usize(..40)] };
    (dice.u8(..4) == 0).then(|| mutate::varint(dice, &mut answer));
    // In answer to a fork, this byte is a process id, and is now 0 or -1.
    answer.iter_mut().take(1).for_each(|byte| *byte &= 1);
    let news = [
        News::Spawned(task),
        News::Named { tid: dice.bool().then_some(id), name: bytes },
        News::Printed { stream, offset: value, bytes },
    ];
    let at = place(dice).moment.position;
    let reports: &[_] = match dice.u8(..16) {
        0 => &[Report::More { reached: stamp }],
        1 => &[Report::Reached(stamp)],
        2 => &[Report::Output { stamp, task, stream, bytes }],
        3 => &[Report::File(FileId(id))],
        4 => &[Report::Fork { stamp, space: SpaceId(id) }],
        5 => &[Report::Finished],
        6 => &[Report::Diverged { offset: value as u32, at, cause: Cause::Passed }],
        7..=9 => &[Report::News(place(dice), pick(dice, &news))],
        _ => &[Report::Part(&answer), Report::Answered],
    };
    crate::faults::takeover::encode(reports)
}

#[test]
fn reports_of_a_runtime() {
    let intruder = Intruder::new();
    let front_ends = [
        "run",
        "report",
        "--batch -ex continue -ex bt -ex reverse-stepi",
        "--batch -ex b\tmain -ex c -ex c -ex rc -ex i\tthreads",
        "--batch -ex goto-output\ttext -ex failures",
    ];
    let tally = campaign(&intruder.sandbox, 30, |dice| {
        let said: Vec<_> = (0..dice.usize(1..12)).flat_map(|_| reports(dice)).collect();
        intruder.forge("say", &said);
        let words: Vec<_> = pick(dice, &front_ends).split(' ').collect();
        Ok(status(&survives(intruder.sandbox.replay(&words).arg("./trace"))?))
    });
    super::assert_reached(&tally, &[1]);
}
