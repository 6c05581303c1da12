//! `PR_SET_SYSCALL_USER_DISPATCH`, by which an emulator has a thread's calls raise SIGSYS. The real
//! one would catch the runtime's calls too.

use super::Errno;
use super::seccomp::{identity, is_answered_by_vdso};
use crate::task::Task;
use retake_runtime::memory;
use retake_runtime::signals::Info;
use retake_trace_format::Range;
use retake_trace_format::record::Call;

const OFF: u64 = 0;
const EXCLUSIVE: u64 = 1;
const INCLUSIVE: u64 = 2;
const ALLOW: u8 = 0;
const BLOCK: u8 = 1;
const SYS_USER_DISPATCH: i32 = 2;

#[derive(Clone, Copy)]
pub struct Dispatch {
    code: Range,
    /// Whether it catches the calls that return into `code`, or all the others.
    is_inclusive: bool,
    /// The address of a byte that turns it on and off, or 0.
    selector: u64,
}

impl Task {
    pub fn set_dispatch(
        &mut self,
        [_, mode, start, length, selector, _]: [u64; 6],
    ) -> Result<i64, Errno> {
        let is_range = start.wrapping_add(length) > start;
        let is_valid = match mode {
            OFF => start | length | selector == 0,
            EXCLUSIVE => start == 0 || is_range,
            INCLUSIVE => is_range,
            _ => false,
        };
        if !is_valid {
            return Err(Errno(libc::EINVAL));
        }
        let (code, is_inclusive) = (Range::new(start, length), mode == INCLUSIVE);
        self.dispatch = (mode != OFF).then_some(Dispatch { code, is_inclusive, selector });
        Ok(0)
    }

    /// Whether a signal has dealt with the call.
    #[cold]
    pub fn is_dispatched(&mut self, dispatch: Dispatch, call: &Call) -> bool {
        let after = self.machine.registers().pc + 2;
        if dispatch.code.contains(after) != dispatch.is_inclusive || is_answered_by_vdso(call) {
            return false;
        }
        let mut state = [BLOCK];
        if dispatch.selector != 0 && memory::read(dispatch.selector, &mut state).is_err() {
            self.die(&Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0));
        }
        match state {
            [ALLOW] => return false,
            [BLOCK] => self
                .trap_call(call, Info::filtered_call(SYS_USER_DISPATCH, 0, after, identity(call))),
            _ => self.die(&Info::fault(libc::SIGSYS, libc::SI_KERNEL, 0)),
        }
        true
    }
}
