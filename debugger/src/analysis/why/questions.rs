//! Turns a question into the first things that are wanted.

use super::chain::{Question, Symptom};
use super::contexts::slot_of;
use super::flows::{VECTORS, low_bytes};
use super::symptoms;
use super::walk::Walk;
use super::wants::{Held, Read, Visit, Want};
use crate::Error;
use crate::source::output::Transcript;
use crate::source::{Effort, Session, StackFrame, failed};
use crate::timeline::Moment;
use retake_symbols::Frame;
use retake_trace_format::{Gpr, Range};
use retake_values::Style;

/// Of a larger value, only this much is followed.
const MAX_BYTES: u64 = 64 << 10;
const MAX_OUTPUT: usize = 256;
/// Where the SSE registers lie in an `xsave` image.
const XMM: usize = 160;

impl Walk {
    /// The question itself is the read.
    pub fn ask_memory(&mut self, moment: Moment, range: Range, want: Want) {
        let visit = Visit { moment, age: 0, site: want.site };
        let read = Read { visit, range, is_in_frame: false, is_in_zone: false };
        if range.length > MAX_BYTES {
            self.findings.end(want, super::Origin::Limit(super::Limit::Breadth), None);
        }
        for offset in (0..range.length.min(MAX_BYTES)).step_by(64) {
            let bytes = low_bytes((range.length - offset).min(64) as usize);
            self.want_memory(range.start.wrapping_add(offset), bytes, want, read);
        }
    }
}

/// It may move the session to where the search is to begin. Also returns the symptom's moment.
pub fn pose(
    session: &mut Session,
    walk: &mut Walk,
    question: &Question,
) -> Result<(Symptom, Moment), Error> {
    let (task, moment, want) = (session.task(), session.moment(), walk.findings.root(None));
    let symptom = match question {
        Question::Symptom => return symptoms::pose(session, walk),
        Question::Expression(expression) => pose_expression(session, walk, expression)?,
        Question::Branch => symptoms::pose_branch(session, walk)?,
        Question::Register(register) => {
            walk.in_thread(task, |walk| walk.want_register(*register as u8, low_bytes(8), want));
            let expression = format!("${register:?}").to_lowercase();
            let text = format!("{:#x}", session.debugger.state(task)?.registers[*register]);
            Symptom::Value { expression, text }
        }
        Question::Memory(range) => {
            walk.ask_memory(moment, *range, want);
            Symptom::Memory(*range)
        }
        Question::Output(text) => {
            pose_output(session, walk, text)?;
            return Ok((Symptom::Output(text.clone()), session.moment()));
        }
    };
    Ok((symptom, moment))
}

fn pose_output(session: &mut Session, walk: &mut Walk, text: &[u8]) -> Result<(), Error> {
    let now = session.debugger.timeline.place();
    let transcript = Transcript::of(session.debugger.timeline.journal());
    let Some((place, offset)) = transcript.writes_of(text).filter(|it| it.0 <= now).last() else {
        return failed("This process has not written that text to its standard output or error.");
    };
    session.go_quietly_to(place)?;
    let want = walk.findings.root(None);
    for offset in offset..offset + text.len().min(MAX_OUTPUT) {
        if let Some(address) = session.source_of_write(offset as u64)? {
            walk.ask_memory(place.moment, Range::new(address, 1), want);
        }
    }
    Ok(())
}

/// `frame`, with some bytes of one register inverted.
fn disturbed(frame: &Frame, register: u8, bytes: u64) -> Option<Frame> {
    let mut frame = frame.clone();
    let chosen = (0..16).filter(|byte| bytes >> byte & 1 != 0);
    match register.checked_sub(VECTORS) {
        None => {
            let value = frame.gpr[usize::from(register)].as_mut()?;
            chosen.take_while(|byte| *byte < 8).for_each(|byte| *value ^= 0xff << (8 * byte));
        }
        Some(index) => {
            let mut image = frame.vectors.as_deref()?.to_vec();
            let own = image.get_mut(XMM + 16 * usize::from(index)..)?.first_chunk_mut::<16>()?;
            chosen.for_each(|byte| own[byte] ^= 0xff);
            frame.vectors = Some(image.into());
        }
    }
    Some(frame)
}

/// The bytes of registers without which `expression` reads differently. That needs no knowledge of
/// how the debug information puts a value together.
fn registers_of(
    session: &mut Session,
    frame: &StackFrame,
    expression: &str,
) -> Result<Vec<(u8, u64)>, Error> {
    let mut text_in = |registers: Frame| {
        let mut frame = frame.clone();
        frame.registers = registers;
        let shown = session.show(&frame, expression, Style::default(), Effort::None);
        shown.ok().map(|(_, shown)| shown.text)
    };
    let usual = text_in(frame.registers.clone());
    let mut matters = |register, bytes| {
        disturbed(&frame.registers, register, bytes).is_some_and(|it| text_in(it) != usual)
    };
    let mut found = Vec::new();
    for register in (0..VECTORS + 16).filter(|it| *it != Gpr::Rsp as u8) {
        if matters(register, u64::MAX) {
            let bytes = (0..16).map(|byte| 1 << byte).filter(|byte| matters(register, *byte));
            found.push((register, bytes.fold(0, |all, byte| all | byte)));
        }
    }
    Ok(found)
}

fn pose_expression(
    session: &mut Session,
    walk: &mut Walk,
    expression: &str,
) -> Result<Symptom, Error> {
    let mut frame = session.selected_frame()?;
    let (value, shown) = session.show(&frame, expression, Style::default(), Effort::Unlimited)?;
    if !value.is_available() {
        return failed(format!(
            "`{expression}` is optimized out here, so there is no value to follow."
        ));
    }
    let recovered = shown.recoveries.iter().find(|it| it.outdated.is_none()).map(|it| it.moment);
    if let Some(moment) =
        recovered.filter(|_| value.address().is_none()).or(frame.departure_moment())
    {
        session.go_quietly_to_moment(moment)?;
        let Some(then) = session.bare_frame(frame.task, 0, frame.scopes.clone())? else {
            return failed(format!("`{expression}` is optimized out here."));
        };
        frame = then;
    }
    let (moment, want) = (session.moment(), walk.findings.root(None));
    let ((), findings) = session.inspect_closely(&frame, Effort::None, |context| {
        // Showing a string or a container reads its elements, but a pointer's target is another matter.
        if let Ok(value) = context.evaluate(expression)
            && context.as_address(&value).is_err()
        {
            context.render(&value, Style::default());
        }
        Ok(())
    })?;
    let mut own = value.address();
    if let Some(array) = own.as_mut().filter(|it| shown.text.starts_with('"') && it.length > 8) {
        // What follows a string in its array is no part of it.
        let bytes = session.read(array.start, array.length.min(MAX_BYTES) as usize);
        let is_inline = shown.text.as_bytes().get(1) == bytes.first();
        let end = bytes.iter().position(|it| *it == 0).filter(|_| is_inline);
        array.length = end.map_or(array.length, |end| end as u64 + 1);
    }
    let is_cut = own != value.address();
    own.into_iter().for_each(|range| walk.ask_memory(moment, range, want));
    let is_scalar = own.is_some_and(|range| range.length <= 8);
    for range in findings.reads.into_iter().filter(|_| !is_scalar && !is_cut) {
        walk.ask_memory(moment, range, want);
    }
    if own.is_none() {
        let has_frame_pointer = walk.atlas.has_frame_pointer(frame.registers.lookup_pc());
        let slot = if frame.registers.is_exact { 0 } else { slot_of(&frame.registers) };
        let registers = registers_of(session, &frame, expression)?.into_iter();
        let registers = registers.filter(|it| it.0 != Gpr::Rbp as u8 || !has_frame_pointer);
        let held =
            registers.map(|(register, bytes)| (slot, Held { register, bytes, want, since: 0 }));
        walk.in_thread(frame.task, |walk| walk.thread.parked.extend(held));
    }
    // It may call a function, whose work is not followed.
    if walk.memory.is_empty() && walk.threads.is_empty() && !expression.contains('(') {
        walk.findings.end(want, super::Origin::Constant, None);
    }
    Ok(Symptom::Value { expression: expression.into(), text: shown.text })
}
