//! Passes over a stretch in which nothing happens to what is wanted, without observing it.
//!
//! Memory has watchpoints. A register or a condition belongs to one call of a function, and has
//! breakpoints on those of its instructions that can matter, since callees keep the register.

use super::atlas::Zone;
use super::contexts::{Contexts, frames, slot_of};
use super::flows;
use super::walk::Walk;
use super::wants::{Awaited, Held, Thread};
use crate::Error;
use crate::source::Session;
use crate::source::activation::{Activation, instruction};
use crate::timeline::{Binary, Breakpoint, Direction, Op, Place, Traps, WatchKind, Watchpoint};
use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory};
use retake_symbols::Function;
use retake_symbols::flow::Transfer;
use retake_trace_format::{Gpr, Range, TaskId};
use std::collections::{BTreeMap, BTreeSet};

const CALLEE_SAVED: [Gpr; 6] = [Gpr::Rbx, Gpr::Rbp, Gpr::R12, Gpr::R13, Gpr::R14, Gpr::R15];
/// Beyond this many, the nearest are joined.
const MAX_WATCHPOINTS: usize = 256;
/// Of the places for which it is noticed that `malloc` hands them out.
const MAX_HEAP_PLACES: usize = 6;

fn is_callee_saved(register: u8) -> bool {
    CALLEE_SAVED.iter().any(|it| *it as u8 == register)
}

/// The instructions of `function` that can change one of `registers`, or that follow a call or
/// system call that can.
fn writers(function: &Function, registers: u64) -> Vec<u64> {
    let has_volatile = (0..64).any(|it| registers >> it & 1 != 0 && !is_callee_saved(it));
    let (mut factory, mut found) = (InstructionInfoFactory::new(), Vec::new());
    for (start, code) in function.code().filter(|_| registers != 0) {
        for it in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
            let is_call =
                matches!(it.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
            found.extend((is_call && has_volatile).then_some(it.next_ip()));
            found.extend(
                (flows::written_registers(&mut factory, &it) & registers != 0).then_some(it.ip()),
            );
        }
    }
    found
}

/// What one call of a function is watched for.
#[derive(Default)]
struct Interest {
    registers: u64,
    instructions: BTreeSet<u64>,
}

#[derive(Default)]
struct Plan {
    traps: Traps,
    /// The jump must not pass this.
    floor: Option<Place>,
    /// For each thread, the slots of the calls to which its registers belong, in their order.
    homes: Vec<(TaskId, Vec<u64>)>,
}

impl Plan {
    /// `None` if the thread's needs cannot be told in breakpoints. It has stayed within the call
    /// with the slot `outermost` for a while, and left its wanted registers alone.
    fn add_thread(
        &mut self,
        session: &mut Session,
        walk: &Walk,
        (task, thread): (TaskId, &Thread),
        outermost: u64,
    ) -> Result<Option<()>, Error> {
        let (frames, program) = (frames(session, task)?, &walk.atlas.program);
        let depth_of = |slot: u64| frames.iter().position(|frame| slot_of(frame) >= slot);
        let mut interests: BTreeMap<usize, Interest> = BTreeMap::new();
        let home = |held: &Held| if is_callee_saved(held.register) { outermost } else { 0 };
        let held = thread.held.iter().map(|held| (home(held), *held));
        let mut homes = Vec::new();
        for (slot, held) in held.chain(thread.parked.iter().copied()) {
            let Some(depth) = depth_of(slot) else { return Ok(None) };
            interests.entry(depth).or_default().registers |= 1 << held.register;
            homes.push(slot_of(&frames[depth]));
        }
        for condition in &thread.conditions {
            let Some(depth) = depth_of(condition.slot) else { return Ok(None) };
            let interest = interests.entry(depth).or_default();
            if let Awaited::Branch(deciders) = &condition.awaited {
                interest.instructions.extend(deciders.branches());
            }
        }
        if thread.target.is_some() || thread.interrupted.is_some() {
            return Ok(None);
        }
        for (depth, mut interest) in interests {
            let Some(call) = Activation::of(program, task, &frames[depth]) else { return Ok(None) };
            interest.instructions.extend(writers(&call.function, interest.registers));
            interest.instructions.insert(call.function.entry);
            // A breakpoint at which the thread stands is not behind it.
            if depth == 0 && interest.instructions.contains(&frames[0].pc) {
                let previous = session.excursion(|session| {
                    let has_moved = session.step_quietly(task, Direction::Backward)?;
                    Ok(has_moved.then(|| session.debugger.timeline.place()))
                })?;
                let Some(previous) = previous else { return Ok(None) };
                self.floor = self.floor.max(Some(previous));
            }
            let instructions = interest.instructions.into_iter().map(instruction);
            self.traps.breakpoints.extend(call.within(program, 0, instructions));
        }
        self.homes.push((task, homes));
        Ok(Some(()))
    }

    /// Memory is nobody's before its frame is made, or before `malloc` returns it.
    fn add_births(
        &mut self,
        session: &mut Session,
        walk: &mut Walk,
        ranges: &[Range],
    ) -> Result<(), Error> {
        let (on_stacks, others): (Vec<Range>, Vec<_>) =
            ranges.iter().partition(|it| walk.is_in_stack(it.start));
        let program = &walk.atlas.program;
        let mut calls = Vec::new();
        for task in session.debugger.timeline.view().tasks()?.into_iter().map(|it| it.task) {
            let top = session.debugger.state(task)?.registers[Gpr::Rsp];
            for range in on_stacks.iter().filter(|it| it.start.abs_diff(top) < 8 << 20) {
                calls.extend(
                    session.frame_holding(task, range.start)?.filter(|it| !calls.contains(it)),
                );
            }
        }
        for call in calls {
            self.traps.breakpoints.extend(call.within(
                program,
                0,
                [instruction(call.function.entry)],
            ));
        }
        let mut on_heap: Vec<_> = (walk.memory.pieces())
            .filter(|it| {
                others.iter().any(|range| range.contains(it.word))
                    && program.module_at(it.word).is_none()
            })
            .map(|it| (it.want.cost, it.word))
            .collect();
        on_heap.sort_unstable();
        let allocators = walk.atlas.zones.iter().filter(|it| it.1 == Zone::Malloc);
        for function in allocators.filter_map(|(range, _)| program.function_at(range.start)) {
            let steps = function.flow().steps().iter();
            for step in steps.filter(|step| step.transfer == Transfer::Return) {
                let (id, range, task) = (0, instruction(step.address), None);
                let breakpoint = |(_, word): &(_, u64)| Breakpoint {
                    id,
                    range,
                    task,
                    condition: returns_block_with(*word),
                };
                self.traps.breakpoints.extend(on_heap.iter().take(MAX_HEAP_PLACES).map(breakpoint));
            }
        }
        Ok(())
    }
}

/// glibc keeps a block's size before it. With another allocator, this only stops more or less often.
fn returns_block_with(address: u64) -> Vec<Op> {
    let (block, subtract) = (Op::Register(Gpr::Rax), Op::Binary(Binary::Subtract));
    let size = [block, Op::Constant(8), subtract, Op::Load(8)];
    [&[Op::Constant(address), block, subtract], &size[..], &[Op::Binary(Binary::Below)]].concat()
}

fn watched_ranges(walk: &Walk) -> Vec<Range> {
    let mut ranges: Vec<_> = walk.memory.pieces().map(|piece| piece.range()).collect();
    ranges.sort_by_key(|range| range.start);
    for gap in (0..64).map(|bits| (1 << bits) - 1) {
        ranges.dedup_by(|next, kept| {
            let is_near = next.start <= kept.end().saturating_add(gap);
            if is_near {
                *kept = Range::between(kept.start, kept.end().max(next.end()));
            }
            is_near
        });
        if ranges.len() <= MAX_WATCHPOINTS {
            break;
        }
    }
    ranges
}

/// Goes back to just after the latest step that can matter. False if it has not moved.
/// `passing` is told of the places that the search comes to.
pub fn back(
    session: &mut Session,
    walk: &mut Walk,
    contexts: &Contexts,
    passing: &dyn Fn(Place),
) -> Result<bool, Error> {
    let mut plan = Plan::default();
    for (task, thread) in &walk.threads {
        let outermost = contexts.outermost.get(task).copied().unwrap_or(0);
        if plan.add_thread(session, walk, (*task, thread), outermost)?.is_none() {
            return Ok(false);
        }
    }
    if !walk.unborn.is_empty() {
        return Ok(false);
    }
    let ranges = watched_ranges(walk);
    plan.add_births(session, walk, &ranges)?;
    let watchpoint = |range| Watchpoint { id: 0, range, kind: WatchKind::Write };
    plan.traps.watchpoints.extend(ranges.into_iter().map(watchpoint));

    let start = session.debugger.timeline.place();
    let is_in_reach = |place: Place| {
        passing(place);
        plan.floor.is_none_or(|floor| place.work >= floor.work)
    };
    session.debugger.timeline.set_traps(plan.traps);
    let stop = session.debugger.timeline.go_back_to_hit(&is_in_reach)?;
    stop.iter().for_each(|stop| session.arrive(stop));
    session.debugger.check_interrupt()?;
    let hit = stop.map(|_| session.debugger.timeline.place());
    session.debugger.timeline.set_traps(Traps::default());
    match hit.max(plan.floor) {
        Some(place) => {
            if Some(place) != hit {
                session.go_quietly_to(place)?;
            }
            session.advance_quietly()?;
        }
        None => session.go_quietly_to(session.debugger.timeline.beginning())?,
    }
    for (task, homes) in plan.homes {
        walk.in_thread(task, |walk| walk.thread.park(homes));
    }
    Ok(session.debugger.timeline.place() < start)
}
