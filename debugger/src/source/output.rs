//! Finds the call that printed some text.

use super::history::Horizon;
use super::{Mark, Report, Session, Stand, failed};
use crate::Error;
use crate::timeline::{Journal, Place, Traps, WatchKind, Watchpoint};
use retake_trace_format::record::{Record, Stream};
use retake_trace_format::{Gpr, Range};

const MAX_IOVECS: u64 = 1024;
/// A growing buffer is copied each time that it doubles.
const MAX_COPIES: usize = 40;
/// Parts of the names of functions that put text into a stream's buffer, and of those that look
/// like them but fill a string.
const PRINTERS: [&str; 9] = [
    "std::panicking::default_hook",
    "printf",
    "puts",
    "putc",
    "fwrite",
    "ostream",
    "bufwriter",
    "BufWriter",
    "io::stdio",
];
const FORMATTERS: [&str; 3] = ["sprintf", "snprintf", "stringbuf"];

#[derive(Default)]
struct Written {
    bytes: Vec<u8>,
    /// Where each system call's bytes begin.
    calls: Vec<(usize, Place)>,
}

impl Written {
    /// The call that wrote a byte, and how many came before it in that call.
    fn call_of(&self, offset: usize) -> (Place, usize) {
        let (start, place) = self.calls[self.calls.partition_point(|it| it.0 <= offset) - 1];
        (place, offset - start)
    }
}

/// What one address space has written to each standard stream.
pub struct Transcript([Written; 2]);

impl Transcript {
    pub fn of(journal: &Journal) -> Self {
        let mut streams: [Written; 2] = Default::default();
        for printed in journal.output() {
            let written = &mut streams[usize::from(printed.stream == Stream::Stderr)];
            if written.calls.last().is_none_or(|(_, place)| *place != printed.place) {
                written.calls.push((written.bytes.len(), printed.place));
            }
            written.bytes.extend_from_slice(&printed.bytes);
        }
        Self(streams)
    }

    /// In the order of time.
    fn find(&self, text: &[u8]) -> impl Iterator<Item = (&Written, usize)> + use<'_> {
        let mut found = Vec::new();
        for written in &self.0 {
            found.extend(memchr::memmem::find_iter(&written.bytes, text).map(|at| (written, at)));
        }
        found.sort_by_key(|(written, at)| written.call_of(*at));
        found.into_iter()
    }

    /// For each time, the call that began to write `text`, and how many bytes it wrote before.
    pub fn writes_of(&self, text: &[u8]) -> impl Iterator<Item = (Place, usize)> + use<'_> {
        self.find(text).map(|(written, at)| written.call_of(at))
    }

    /// Where `text` was written, each time, and all that follows it.
    pub fn occurrences(&self, text: &[u8]) -> impl Iterator<Item = (Place, &[u8])> + use<'_> {
        let length = text.len();
        self.find(text)
            .map(move |(written, at)| (written.call_of(at).0, &written.bytes[at + length..]))
    }

    /// The same, with what precedes it on its line.
    pub fn lines_with(&self, text: &[u8]) -> impl Iterator<Item = (Place, &[u8])> + use<'_> {
        self.find(text).map(|(written, at)| {
            let before = written.bytes[..at].rsplit(|byte| *byte == b'\n').next();
            (written.call_of(at).0, before.unwrap_or_default())
        })
    }
}

impl Session<'_> {
    /// Looks in this process first, and then in the others. `number` counts from 1. Also
    /// returns how often it was printed, up to and including that process.
    pub fn go_to_output(&mut self, text: &[u8], number: usize) -> Result<(Report, usize), Error> {
        let (trace, own) = (self.debugger.trace(), self.debugger.timeline.space());
        let others = trace.spaces().iter().map(|space| space.id).filter(|space| *space != own);
        let mut count = 0;
        for space in [own].into_iter().chain(others) {
            let process = trace.space(space).and_then(|it| trace.process_of(it.first_task));
            let Some(process) = process else { continue };
            let is_output =
                |_, record: Record| matches!(record, Record::Output { .. }).then_some(());
            if space != own && trace.find_record(space, is_output)?.is_none() {
                continue;
            }
            let wanted = number.wrapping_sub(count);
            let (mark, own_count) =
                self.visit(process, space, |it| it.find_output(text, wanted))?;
            count += own_count;
            if let Some(mark) = mark {
                return Ok((self.go_to_mark(&mark)?, count));
            }
        }
        if count > 0 {
            return failed(format!(
                "Give -n from 1 to {count}, which is how often that text was printed."
            ));
        }
        let since = if trace.begins_late() { " since the start of the history" } else { "" };
        failed(format!(
            "No process wrote that text to the recording's standard output or error{since}; `replay run` shows what they did.",
        ))
    }

    fn find_output(&mut self, text: &[u8], number: usize) -> Result<(Option<Mark>, usize), Error> {
        let stop = self.debugger.timeline.go_through_everything()?;
        self.arrive(&stop);
        self.debugger.check_interrupt()?;
        let transcript = Transcript::of(self.debugger.timeline.journal());
        let found: Vec<_> = transcript.writes_of(text).collect();
        let Some(&(place, offset)) = found.get(number.wrapping_sub(1)) else {
            return Ok((None, found.len()));
        };
        self.go_quietly_to(place)?;
        if let Some(address) = self.source_of_write(offset as u64)?
            && let Some(buffered) = self.excursion(|it| it.find_buffering(address))?
        {
            self.go_quietly_to(buffered)?;
        }
        self.go_back_to_own_call()?;
        Ok((Some(self.mark()), found.len()))
    }

    /// The address of one of the bytes that the system call here writes.
    pub(crate) fn source_of_write(&mut self, mut offset: u64) -> Result<Option<u64>, Error> {
        let registers = self.debugger.state(self.stand.task)?.registers;
        let (buffer, count) = (registers[Gpr::Rsi], registers[Gpr::Rdx]);
        match registers[Gpr::Rax] as i64 {
            libc::SYS_write => return Ok(buffer.checked_add(offset)),
            libc::SYS_writev => {}
            _ => return Ok(None),
        }
        for at in (0..count.min(MAX_IOVECS)).map(|index| buffer.wrapping_add(16 * index)) {
            let Some((start, length)) = self.read_word(at).zip(self.read_word(at.wrapping_add(8)))
            else {
                break;
            };
            match offset.checked_sub(length) {
                Some(rest) => offset = rest,
                None => return Ok(start.checked_add(offset)),
            }
        }
        Ok(None)
    }

    /// A stream is flushed long after the call that printed into its buffer. This is where that
    /// call stored the byte at `address`, if it is in such a buffer.
    fn find_buffering(&mut self, mut address: u64) -> Result<Option<Place>, Error> {
        let (mut found, mut is_repeated) = (None, self.is_in_harness()?);
        for _ in 0..MAX_COPIES {
            let Some(names) = self.go_back_to_store(address)? else { break };
            let has_any = |parts: &[&str]| {
                names.iter().any(|name| parts.iter().any(|part| name.contains(part)))
            };
            let (is_print, is_move) =
                (has_any(&PRINTERS) && !has_any(&FORMATTERS), has_any(&["realloc"]));
            if is_print && !is_move {
                found = Some(self.debugger.timeline.place());
                is_repeated = self.is_in_harness()?;
            }
            match is_repeated.then(|| self.source_of_copy(address)).transpose()?.flatten() {
                Some(source) => address = source,
                None => break,
            }
        }
        Ok(found)
    }

    /// Rust's test harness keeps what a test prints, and copies it out when all tests have ended.
    fn is_in_harness(&mut self) -> Result<bool, Error> {
        Ok(self.library_frames()?.iter().any(|name| name.starts_with("test::console::")))
    }

    /// The names of the frames within the user's innermost one.
    fn library_frames(&mut self) -> Result<Vec<String>, Error> {
        let functions = self.functions_on_stack(self.stand.task)?.into_iter();
        Ok(functions.take_while(|(_, is_own)| !is_own).filter_map(|(name, _)| name).collect())
    }

    /// Returns the library's frames there.
    fn go_back_to_store(&mut self, address: u64) -> Result<Option<Vec<String>>, Error> {
        let watchpoints =
            vec![Watchpoint { id: 0, range: Range::new(address, 1), kind: WatchKind::Write }];
        let stop =
            self.go_back_to_trap(Traps { watchpoints, ..Traps::default() }, Horizon::NONE)?;
        stop.map(|_| self.library_frames()).transpose()
    }

    /// Where the byte for `address` comes from, if the innermost function was called as `memcpy` is.
    fn source_of_copy(&mut self, address: u64) -> Result<Option<u64>, Error> {
        let outside = self.outside(self.stand.task, 0, 0)?;
        self.go_back_to(outside, Horizon::NONE)?;
        let registers = self.debugger.state(self.stand.task)?.registers;
        let offset = address.wrapping_sub(registers[Gpr::Rdi]);
        Ok((offset < registers[Gpr::Rdx]).then(|| registers[Gpr::Rsi].wrapping_add(offset)))
    }

    /// Goes back to the call by which the thread left the user's own code, and selects that frame.
    pub(crate) fn go_back_to_own_call(&mut self) -> Result<(), Error> {
        let task = self.stand.task;
        let number = self.own_frame(task)?;
        let own = self.select_frame(number)?;
        if let Some(departure) = own.departure {
            self.go_quietly_to(departure)?;
        } else if let Some(callee) = own.depth.checked_sub(1) {
            let outside = self.outside(task, callee, 0)?;
            self.go_back_to(outside, Horizon::NONE)?;
        }
        self.stand_at(Stand::in_task(task));
        self.stand.frame = self.own_frame(task)?;
        Ok(())
    }
}
