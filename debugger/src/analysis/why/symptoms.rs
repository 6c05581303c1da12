//! Works out what is going wrong at a stop, and so what to follow back.

use super::atlas::{Owner, SiteId};
use super::chain::{Role, Symptom};
use super::contexts::{Calls, frames, slot_of};
use super::findings::{self, Candidate, Product};
use super::flows::{Operands, low_bytes};
use super::walk::{Executed, Here, Walk};
use super::wants::{Awaited, Condition, Visit, Want};
use crate::Error;
use crate::source::activation::instruction;
use crate::source::{FailureKind, Relevance, Session};
use crate::timeline::{Breakpoint, Moment, TaskState};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    Register,
};
use retake_trace_format::index::Ending;
use retake_trace_format::{Gpr, Range, Registers};

/// A call of the user's that fails comes to one of these.
const FAILING: [&str; 9] = [
    "__assert_fail",
    "__assert_perror_fail",
    "std::__glibcxx_assert_fail",
    "std::panicking::panic_with_hook",
    "std::panicking::rust_panic_with_hook",
    "__cxa_throw",
    "__cxa_rethrow",
    "std::rethrow_exception",
    "std::terminate",
];
/// `_start` and the two of libc that call `main` never return either.
const STARTING_FRAMES: usize = 3;
const FAULTS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
/// A fault this near the stack pointer is taken for the end of the stack.
const STACK_REACH: u64 = 64 << 10;

/// The fields of a `siginfo_t`, if the kernel raised it for an instruction.
fn fault_of(state: &TaskState) -> Option<(i32, u64)> {
    let info = state.signal.as_deref()?;
    let number =
        |offset: usize| info.get(offset..)?.first_chunk().map(|it| i32::from_le_bytes(*it));
    let address = u64::from_le_bytes(*info.get(16..)?.first_chunk()?);
    (FAULTS.contains(&number(0)?) && number(8)? > 0).then_some((number(0)?, address))
}

/// The user's line at this moment.
fn own_site(session: &mut Session, walk: &mut Walk) -> Result<Option<SiteId>, Error> {
    let task = session.task();
    // A function that has left by a tail call is on no stack.
    let number = session.own_frame(task)?;
    if let Some(frame) = session.frame(task, number)?.filter(|it| it.departure_moment().is_some())
        && let Owner::Site(own) = walk.atlas.owner(frame.registers.lookup_pc())
    {
        return Ok(Some(own));
    }
    Ok(Calls::of(session, &mut walk.atlas, task)?.current.site)
}

/// Lists `site` as the first link.
fn begin_at(walk: &mut Walk, site: Option<SiteId>, moment: Moment) -> (Want, Visit) {
    let visit = Visit { moment, age: 0, site };
    let (want, product) =
        (Want { role: Role::Symptom, ..walk.findings.root(None) }, Product::Operands);
    if let Some(site) = site {
        walk.findings.offer(Candidate { site, rank: 0, want, visit, product, is_copy: false });
    }
    (walk.findings.root(site), visit)
}

fn begin_here(session: &mut Session, walk: &mut Walk) -> Result<(Want, Visit), Error> {
    let site = own_site(session, walk)?;
    Ok(begin_at(walk, site, session.moment()))
}

pub fn pose(session: &mut Session, walk: &mut Walk) -> Result<(Symptom, Moment), Error> {
    let mut failure = session.known_failure_here().map(|it| it.kind);
    let is_at_end = session.debugger.timeline.is_at_end();
    let signal = session.debugger.timeline.pending_signal();
    let has_failed = session.debugger.process().ending != Some(Ending::Exited { status: 0 });
    if is_at_end && has_failed && signal.is_none_or(|it| it == libc::SIGABRT) {
        // An abort or a status only reports what went wrong before.
        let failures = session.failures_of(session.debugger.process())?;
        let is_cause = |kind| !matches!(kind, FailureKind::Signal(_) | FailureKind::Timeout);
        if let Some(first) =
            failures.first().filter(|it| it.relevance != Relevance::Harmless && is_cause(it.kind))
        {
            session.go_quietly_to_moment(first.mark.moment)?;
            session.select_task(first.task)?;
            failure = Some(first.kind);
        }
    }
    let (task, moment) = (session.task(), session.moment());
    let state = session.debugger.state(task)?;
    let signal = session.debugger.timeline.pending_signal().filter(|_| moment.task == task);
    let is_exit = session.read(state.registers.pc, 2) == [0x0f, 0x05]
        && matches!(state.registers[Gpr::Rax] as i64, libc::SYS_exit_group | libc::SYS_exit);
    let symptom = match (failure, fault_of(&state).filter(|_| signal.is_some())) {
        (_, Some(fault)) => pose_fault(session, walk, &state.registers, fault)?,
        (
            Some(
                FailureKind::Assertion
                | FailureKind::Panic
                | FailureKind::Exception
                | FailureKind::Terminate,
            ),
            _,
        ) => {
            let site = own_site(session, walk)?;
            // The branch that decides can lie in the library that the line calls, as for an `unwrap`.
            go_on_to_any(session, walk, &FAILING)?;
            pose_doom(session, walk, (site, moment))?
        }
        (Some(FailureKind::ReturnedError), _) => {
            let want = walk.findings.root(None);
            pose_result(session, walk, want)?
        }
        _ if signal == Some(libc::SIGABRT) => {
            let site = own_site(session, walk)?;
            pose_doom(session, walk, (site, moment))?
        }
        _ if is_exit => {
            let (want, _) = begin_here(session, walk)?;
            walk.in_thread(task, |walk| walk.want_register(Gpr::Rdi as u8, 1, want));
            Symptom::ExitStatus(state.registers[Gpr::Rdi] as u8)
        }
        _ => pose_branch(session, walk)?,
    };
    Ok((symptom, moment))
}

/// A `Result` has just been returned, and the library's test of it is still to come.
fn pose_result(session: &mut Session, walk: &mut Walk, want: Want) -> Result<Symptom, Error> {
    let task = session.task();
    go_on_to_any(session, walk, &["std::io::stdio::attempt_print_to_stderr"])?;
    if let Some(frame) = session.physical_frame(task, 0)? {
        let (slot, awaited) = (slot_of(&frame), Awaited::Entry(frame.pc));
        let condition = Condition { slot, awaited, is_doomed: true, want, toll: 0, since: 0 };
        walk.in_thread(task, |walk| walk.thread.add_condition(condition));
    }
    Ok(Symptom::Condition)
}

/// To the selected thread's next call of one of `functions`, if there is one.
fn go_on_to_any(session: &mut Session, walk: &Walk, functions: &[&str]) -> Result<(), Error> {
    let (task, start) = (session.task(), session.debugger.timeline.place());
    let symbols = functions.iter().flat_map(|name| walk.atlas.program.symbols_named(name));
    let breakpoint = |range| Breakpoint { id: 0, range, task: Some(task), condition: Vec::new() };
    let entries: Vec<_> = symbols.map(|it| breakpoint(instruction(it.range.start))).collect();
    if entries.iter().any(|it| it.range.contains(start.moment.position.pc)) {
        return Ok(());
    } else if session.go_on_to(entries)?.is_none() {
        session.go_quietly_to(start)?;
    }
    session.select_task(task)
}

/// Wants the way into the outermost of the library's functions that never returns.
fn pose_doom(
    session: &mut Session,
    walk: &mut Walk,
    (mut site, moment): (Option<SiteId>, Moment),
) -> Result<Symptom, Error> {
    let (task, mut found) = (session.task(), None);
    let frames = frames(session, task)?;
    // Without lines, a library that is linked in looks like the user's own code.
    let is_bare = site.is_some_and(|it| walk.atlas.site(it).line.is_none())
        && frames
            .iter()
            .rev()
            .skip(STARTING_FRAMES)
            .any(|it| walk.graphs.never_returns(&walk.atlas, it.lookup_pc()));
    for frame in frames {
        let (pc, slot) = (frame.lookup_pc(), slot_of(&frame));
        let (owner, is_final) = (walk.atlas.owner(pc), walk.graphs.never_returns(&walk.atlas, pc));
        if let (true, Owner::Site(own)) = (is_bare, owner) {
            site = Some(own);
        }
        if owner != Owner::Library && !(is_bare && (is_final || found.is_none())) {
            let own = walk.graphs.deciders(&walk.atlas, pc, true).map(Awaited::Branch);
            found = found.or(own.map(|awaited| (slot, awaited)));
            break;
        } else if is_final {
            found = Some((slot, Awaited::Entry(pc)));
        } else if found.is_some() && (site.is_none() || is_bare) {
            break;
        }
    }
    let (want, _) = begin_at(walk, site, moment);
    if let Some((slot, awaited)) = found {
        let condition = Condition { slot, awaited, is_doomed: true, want, toll: 0, since: 0 };
        walk.in_thread(task, |walk| walk.thread.add_condition(condition));
    }
    Ok(Symptom::Condition)
}

pub fn pose_branch(session: &mut Session, walk: &mut Walk) -> Result<Symptom, Error> {
    let task = session.task();
    let number = session.frame_number().max(session.own_frame(task)?);
    let frame = session.select_frame(number)?;
    if let Some(departure) = frame.departure_moment() {
        session.go_quietly_to_moment(departure)?;
    }
    let (pc, slot) = (frame.registers.lookup_pc(), slot_of(&frame.registers));
    let awaited =
        walk.graphs.deciders(&walk.atlas, pc, false).map_or(Awaited::Entry(pc), Awaited::Branch);
    let want = walk.findings.root(None);
    let condition = Condition { slot, awaited, is_doomed: false, want, toll: 0, since: 0 };
    walk.in_thread(task, |walk| walk.thread.add_condition(condition));
    Ok(Symptom::Branch)
}

fn value_of(registers: &Registers, register: Register) -> Option<u64> {
    Some(match register {
        Register::FS => registers.fs_base,
        Register::GS => registers.gs_base,
        _ if register.is_gpr() => {
            let unused = 64 - 8 * register.size() as u32;
            registers.gpr[register.full_register().number()] << unused >> unused
        }
        _ => 0,
    })
}

fn is_accessible(session: &mut Session, range: Range, is_write: bool) -> Result<bool, Error> {
    let is_readable = session.read(range.start, range.length as usize).len() as u64 == range.length;
    Ok(is_readable && (!is_write || session.is_writable(range.start)?))
}

fn pose_fault(
    session: &mut Session,
    walk: &mut Walk,
    registers: &Registers,
    (signal, address): (i32, u64),
) -> Result<Symptom, Error> {
    let (task, pc) = (session.task(), registers.pc);
    // The kernel gives no address for one that is not canonical.
    if signal == libc::SIGSEGV && (address == pc || session.read(pc, 1).is_empty()) {
        let want = walk.findings.root(None);
        walk.in_thread(task, |walk| walk.thread.target = Some(want));
        return Ok(Symptom::BadJump { target: pc });
    }
    let (want, visit) = begin_here(session, walk)?;
    let faulting: Instruction =
        Decoder::with_ip(64, &session.read(pc, 15), pc, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&faulting);
    let operands = Operands::new(&faulting, info, walk.atlas.has_frame_pointer(pc));
    let (divisor, inputs, semantics) =
        (operands.source(0), operands.inputs(), operands.semantics());
    let used = info
        .used_memory()
        .iter()
        .filter(|it| !matches!(it.access(), OpAccess::None | OpAccess::NoMemAccess));
    let (mut addresses, mut bad) = (Vec::new(), None);
    for (index, used) in used.enumerate() {
        let start =
            used.virtual_address(0, |register, _, _| value_of(registers, register)).unwrap_or(0);
        let range = Range::new(
            start,
            used.memory_size().size().max(faulting.memory_size().size()).max(1) as u64,
        );
        let is_write = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
        if range.contains(address) || (bad.is_none() && !is_accessible(session, range, is_write)?) {
            bad = Some((index, start, is_write, used.base()));
        }
        addresses.push(start);
    }
    let context = Calls::of(session, &mut walk.atlas, task)?.current;
    let is_of_library = walk.atlas.owner(pc) == Owner::Library;
    let here = Here { visit, slot: context.slot, zone: context.zone, is_of_library };
    let executed = Executed { here, semantics: &semantics, addresses: &addresses };
    let is_transfer = matches!(
        faulting.flow_control(),
        FlowControl::Return | FlowControl::IndirectCall | FlowControl::IndirectBranch
    );
    // An operand that is there, and yet faults, is misaligned.
    let misaligned = addresses.first().filter(|_| !is_transfer && signal != libc::SIGFPE);
    let bad = bad.or(misaligned.map(|start| (0, *start, false, Register::None)));
    let (symptom, parts) = match bad {
        _ if signal == libc::SIGFPE => {
            let is_division = matches!(faulting.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
            let dividend = walk.findings.turn(want, Role::Value, findings::BASE);
            walk.in_thread(task, |walk| {
                inputs.iter().for_each(|it| walk.want_part(&executed, *it, dividend))
            });
            (Symptom::Division, if is_division { divisor.into_iter().collect() } else { inputs })
        }
        Some((_, start, ..))
            if start.abs_diff(registers[Gpr::Rsp]) < STACK_REACH
                && !is_accessible(
                    session,
                    Range::new(registers[Gpr::Rsp].wrapping_sub(256), 1),
                    true,
                )? =>
        {
            (Symptom::StackOverflow, Vec::new())
        }
        Some((index, start, is_write, base)) => {
            let operand = &semantics.memory[index];
            let frame_pointer =
                super::flows::Part::register(base).filter(|_| base == Register::RBP);
            let parts = operand
                .base
                .or(frame_pointer.filter(|_| operand.index.is_none()))
                .into_iter()
                .chain(operand.index);
            let address = if Range::new(start, 64).contains(address) { address } else { start };
            (Symptom::BadAddress { address, is_write }, parts.collect())
        }
        None if is_transfer => {
            let register = Some(faulting.op0_register()).filter(|it| it.is_gpr());
            let target = match (register, addresses.first()) {
                (Some(register), _) => value_of(registers, register),
                (_, address) => address.and_then(|it| session.read_word(*it)),
            };
            (Symptom::BadJump { target: target.unwrap_or(0) }, semantics.deciders.clone())
        }
        None => (Symptom::Condition, Vec::new()),
    };
    walk.in_thread(task, |walk| {
        parts.iter().for_each(|part| walk.want_part(&executed, *part, want));
        if faulting.is_string_instruction() {
            walk.want_register(Gpr::Rcx as u8, low_bytes(8), want);
        }
        let toll = if parts.is_empty() { 0 } else { findings::CONTROL };
        let awaited = match is_of_library {
            true => Some(Awaited::OwnCall),
            false => walk.graphs.deciders(&walk.atlas, pc, toll == 0).map(Awaited::Branch),
        };
        let (slot, is_doomed) = (here.slot, toll == 0 && symptom != Symptom::StackOverflow);
        let condition =
            awaited.map(|awaited| Condition { slot, awaited, is_doomed, want, toll, since: 0 });
        condition.into_iter().for_each(|it| walk.thread.add_condition(it));
    });
    Ok(symptom)
}
