//! Answers what a runtime asks.

use crate::supervisor::Supervisor;
use anyhow::anyhow;
use nix::unistd::{Whence, lseek};
use retake_record_runtime::library::Wanted;
use retake_record_runtime::protocol::{Request, UNANSWERED};
use retake_runtime::allocator::NO_MEMORY;
use retake_trace_format::Range;
use retake_trace_format::cpu::Features;
use retake_trace_format::index::Entry;
use retake_tracee::{Error, Stopped};
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;

const MAX_TEXT: u64 = 1024;

/// Guest code never runs its own `int3`, so one that the kernel reports is the runtime's. A crash
/// handler can send itself the same signal again, but only by a system call.
pub fn is_request(tracee: &Stopped) -> bool {
    tracee.signal_info().is_ok_and(|info| info.si_code == libc::SI_KERNEL)
        && tracee.registers().is_ok_and(|registers| registers.orig_rax == u64::MAX)
}

fn next_data(file: &File, offset: u64) -> Option<(u64, u64)> {
    match lseek(file, offset.try_into().ok()?, Whence::SeekData) {
        Ok(start) => Some((start as u64, lseek(file, start, Whence::SeekHole).ok()? as u64)),
        Err(error) => (error == nix::Error::ENXIO).then_some((offset, offset)),
    }
}

impl Supervisor<'_> {
    pub fn answer(&mut self, tracee: &mut Stopped, pid: u32) -> Result<(), Error> {
        let mut registers = tracee.registers()?;
        let (first, second, third) = (registers.rsi, registers.rdx, registers.rcx);
        let text = || {
            let mut bytes = vec![0; second.min(MAX_TEXT) as usize];
            tracee.read(first, &mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
        };
        registers.rax = 0;
        match Request::from_number(registers.rdi) {
            Some(Request::Snapshot) => {
                let link = tracee.tid().proc(&format!("fd/{}", first as u32));
                let path = fs::read_link(&link).unwrap_or_default().into_os_string().into_vec();
                // Without a snapshot, the runtime logs the contents as data.
                let taken = File::open(&link)
                    .and_then(|file| self.snapshots.take(&file, &path, Range::new(second, third)));
                (registers.rax, registers.rdx) = taken
                    .map_or((UNANSWERED, 0), |snapshot| (snapshot.id.0.into(), snapshot.start));
            }
            Some(Request::NextData) => {
                // Opened anew, so that the program's own offset stays where it is.
                let file = File::open(tracee.tid().proc(&format!("fd/{}", first as u32)));
                let found = file.ok().and_then(|file| next_data(&file, second));
                (registers.rax, registers.rdx) = found.unwrap_or((UNANSWERED, 0));
            }
            Some(Request::Shelf) => {
                let (wanted, writer) = (Wanted([first, second, third]), self.snapshots.writer);
                self.librarian.and_then(|librarian| librarian.open_shelf(wanted, writer));
            }
            Some(Request::Notice) => {
                let text = text()?;
                let (kind, message) = text.split_once(' ').unwrap_or(("other", &text));
                self.notice(kind, pid, message.into());
            }
            Some(Request::Uses) => {
                self.append(&Entry::Uses(Features(first).intersection(Features::ALL)))
            }
            Some(Request::TiedToProcessor) => self.append(&Entry::TiedToProcessor),
            Some(Request::LeaderExits) => {
                tracee.survive_tracer()?;
                self.leader_exits(tracee.tid());
            }
            Some(Request::Failed) if text()?.ends_with(NO_MEMORY) => {
                self.lose_process(anyhow!("process {pid} was ended: {NO_MEMORY}"))
            }
            Some(Request::Failed) => self.lose_process(anyhow!(
                "internal error in process {pid}, which was ended: {}",
                text()?
            )),
            Some(Request::Keyframe) => {
                let id = self.grant_keyframe(tracee, Range::new(first, second));
                registers.rax = id.map_or(UNANSWERED, |id| id.0);
            }
            Some(Request::NoTwin) => self.twin_failed(tracee.tid(), first as i32),
            None => registers.rax = UNANSWERED,
        }
        tracee.set_registers(&registers)
    }
}
