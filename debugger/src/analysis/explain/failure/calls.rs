//! A system call that failed, where the symptom follows from its result.

use super::diagnosis::Diagnosis;
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::descriptors::Descriptors;
use crate::analysis::explain::{Cause, Inquiry};
use crate::analysis::why::{Chain, Input, Origin, Question};
use crate::source::FailureKind;
use crate::timeline::Moment;
use crate::waits::name_of_call;
use retake_trace_format::record::{Call, EventKind, Record};
use retake_trace_format::{Range, TaskId};

/// One that lies further from the symptom has usually been dealt with.
const MAX_DISTANCE: u32 = 30;
const MAX_PATH: usize = 200;
/// Loops expect these, and try again.
const PASSING: [i32; 2] = [libc::EAGAIN, libc::EINTR];

#[derive(Clone, Copy)]
struct Logged {
    moment: Moment,
    call: Call,
    result: i64,
}

fn path_argument(call: Call) -> Option<u64> {
    use libc::*;
    #[expect(non_upper_case_globals, reason = "these are the kernel's names")]
    match i64::from(call.number) {
        SYS_open | SYS_stat | SYS_lstat | SYS_access | SYS_execve | SYS_chdir | SYS_mkdir
        | SYS_rmdir | SYS_unlink | SYS_rename | SYS_readlink => Some(call.arguments[0]),
        SYS_openat | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_mkdirat | SYS_unlinkat
        | SYS_renameat => Some(call.arguments[1]),
        _ => None,
    }
}

impl Inquiry<'_, '_> {
    /// The latest call that `is_wanted` up to `until`, from the log alone.
    fn last_call(
        &self,
        until: Moment,
        is_wanted: impl Fn(TaskId, Call, i64) -> bool,
    ) -> Result<Option<Logged>, Error> {
        let (trace, mut latest) = (self.session.debugger.trace(), None);
        trace.find_record(self.session.debugger.timeline.space(), |task, record| {
            let Record::Event(event) = record else { return None };
            if task == until.task && event.at > until.position {
                return Some(());
            } else if let EventKind::Syscall { call, result } = event.kind
                && is_wanted(task, call, result)
            {
                latest = Some(Logged {
                    moment: Moment { task, position: event.at, events: 0 },
                    call,
                    result,
                });
            }
            (task == until.task && event.at == until.position).then_some(())
        })?;
        Ok(latest)
    }

    pub(super) fn failed_call(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
    ) -> Result<Option<Diagnosis>, Error> {
        let mut suspects = Vec::new();
        if symptom.kind == Some(FailureKind::Signal(libc::SIGPIPE)) {
            let (task, broken) = (symptom.site.task(), -i64::from(libc::EPIPE));
            suspects.extend(
                self.last_call(symptom.place.moment, |it, _, result| {
                    (it, result) == (task, broken)
                })?,
            );
        }
        for end in chain.ends.iter().filter(|it| it.read.is_none() && it.distance <= MAX_DISTANCE) {
            let (Origin::Input(Input::Syscall(number)), Some(link)) = (end.origin, end.link) else {
                continue;
            };
            let at = chain.links[link].place.moment;
            if self.is_here(at) {
                suspects.extend(
                    self.last_call(at, |task, call, _| (task, call.number) == (at.task, number))?,
                );
            }
        }
        let error = |it: &Logged| {
            i32::try_from(it.result.checked_neg()?).ok().filter(|it| !PASSING.contains(it))
        };
        let failed = suspects.iter().find_map(|it| {
            Some((*it, retake_syscalls::errno_name(error(it).filter(|it| *it > 0)?)?))
        });
        let Some((Logged { moment, call, result }, error)) = failed else { return Ok(None) };
        let (site, name) = (self.site_at(moment)?, name_of_call(call));
        let mut claims =
            vec![site.claim(format!("makes the system call {name}, which fails with {error}"))];
        let mut leads = Vec::new();
        let mut summary = format!(
            "The system call {name} failed with {error}, and the failure follows from that."
        );
        if let Some(address) = path_argument(call) {
            self.go_to(moment)?;
            let mut path = self.session.read(address, MAX_PATH);
            path.truncate(path.iter().position(|it| *it == 0).unwrap_or(path.len()));
            claims[0].values = Some(format!("\"{}\"", String::from_utf8_lossy(&path)));
            leads.push(self.lead(
                moment,
                &Question::Memory(Range::new(address, path.len() as u64 + 1)),
                site.moment,
            )?);
        } else if result == -i64::from(libc::EPIPE) {
            summary += " The other end of its pipe or socket had been closed.";
            if let Some(close) = self.close_of_other_end(moment, call.arguments[0] as i32)? {
                let closer = self.site_at(close)?;
                claims.push(closer.claim("closed the other end before that"));
            }
        } else if result == -i64::from(libc::EBADF) {
            let closes = |_, other: Call, result| {
                i64::from(other.number) == libc::SYS_close
                    && result == 0
                    && other.arguments[0] as i32 == call.arguments[0] as i32
            };
            if let Some(close) = self.last_call(moment, closes)? {
                let closer = self.site_at(close.moment)?;
                summary += " Its descriptor had been closed.";
                claims.push(closer.claim("closed that descriptor before"));
                claims.extend(closer.callers().into_iter().take(1));
            }
        }
        Ok(Some(Diagnosis { leads, ..Diagnosis::new(Cause::FailedCall, summary, claims) }))
    }

    /// The `close` that left no reader of the pipe that `descriptor` writes to at `moment`.
    fn close_of_other_end(&self, moment: Moment, descriptor: i32) -> Result<Option<Moment>, Error> {
        let trace = self.session.debugger.trace();
        let descriptors = Descriptors::of(trace)?;
        Ok(trace
            .process_of(moment.task)
            .and_then(|process| descriptors.last_close_opposite(process, descriptor)))
    }
}
