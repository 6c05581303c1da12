//! Tells the scheduler what a system call does to the tasks.

use crate::descriptors;
use crate::task::Task;
use retake_ordering::{LONG_PATIENCE, State};
use retake_runtime::memory;
use retake_runtime::signals::{FAULTS, bit};
use retake_syscalls::Lookup;
use retake_trace_format::Gpr;
use retake_trace_format::chaos::Trigger;

/// A call that may block, and does not, is back within this many nanoseconds.
const SHORT_PATIENCE: u64 = 300_000;
/// What a call counts as. Otherwise the turn of a thread that polls would be very long.
const TICKS_PER_CALL: u64 = 200;

/// Natively these are answered in the process, or tell it nothing that another could change.
pub(super) fn is_private(number: i64) -> bool {
    use libc::*;
    [SYS_clock_gettime, SYS_gettimeofday, SYS_time, SYS_getcpu, SYS_getpid, SYS_gettid]
        .contains(&number)
}

fn is_spawn(number: i64) -> bool {
    matches!(number, libc::SYS_clone | libc::SYS_fork | libc::SYS_vfork)
}

fn futex_command(number: i64, arguments: &[u64; 6]) -> Option<i32> {
    (number == libc::SYS_futex).then_some(arguments[1] as i32 & libc::FUTEX_CMD_MASK)
}

fn installs_handler(number: i64, [signal, action, ..]: [u64; 6]) -> bool {
    number == libc::SYS_rt_sigaction
        && (1..=64).contains(&signal)
        && bit(signal as i32) & FAULTS == 0
        && memory::read_u64(action).is_ok_and(|handler| handler > libc::SIG_IGN as u64)
}

/// What a task is while the kernel has its call.
fn state_during(number: i64, arguments: &[u64; 6]) -> State {
    let [futex, _, value, ..] = *arguments;
    match (number, futex_command(number, arguments)) {
        (_, Some(libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)) => match memory::read_u32(futex) {
            Ok(word) if word == value as u32 => State::Blocked(futex),
            _ => State::Expected(LONG_PATIENCE),
        },
        (libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_pause, _) => State::Blocked(0),
        (libc::SYS_rt_sigsuspend | libc::SYS_vfork, _) => State::Blocked(0),
        _ => State::Expected(SHORT_PATIENCE),
    }
}

impl Task {
    fn may_wait(&mut self, number: i64, arguments: &[u64; 6]) -> bool {
        let Lookup::Known(row) = retake_syscalls::lookup(number as u64, arguments) else {
            return false;
        };
        descriptors::may_block(row.blocking, || self.descriptors.borrow_mut().get(arguments[0]))
    }

    #[cold]
    pub fn call_chaotically(&mut self) {
        let registers = self.machine.registers();
        let (number, arguments) =
            (i64::from(registers[Gpr::Rax] as u32), registers.syscall_arguments());
        let (id, pc) = (self.id, registers.pc);
        if !is_private(number) && self.end_postponement() {
            return;
        }
        if is_spawn(number) || installs_handler(number, arguments) {
            self.begin_races();
            self.stage().creator = id;
        }
        let (tasks, may_wait) = (self.stage().scheduler.tasks(), self.may_wait(number, &arguments));
        self.count_ticks();
        self.actor().leaving = Some(state_during(number, &arguments));
        self.syscall();
        if self.id != id {
            return self.begin_as_forked();
        }
        self.actor().leaving = None;
        if self.machine.registers().pc == pc {
            return self.reschedule(|_, _| {});
        }

        match number {
            libc::SYS_rt_sigreturn => self.actor().handler_frame = None,
            libc::SYS_mmap | libc::SYS_mprotect if arguments[2] & libc::PROT_EXEC as u64 != 0 => {
                self.place_probes()
            }
            libc::SYS_clone if self.stage().scheduler.tasks() > tasks => self.survey_anew(),
            _ => {}
        }
        self.reschedule(|scheduler, id| {
            match futex_command(number, &arguments) {
                Some(
                    libc::FUTEX_WAKE
                    | libc::FUTEX_WAKE_BITSET
                    | libc::FUTEX_WAKE_OP
                    | libc::FUTEX_REQUEUE
                    | libc::FUTEX_CMP_REQUEUE,
                ) => scheduler.wake(arguments[0], arguments[2] as u32 as usize),
                _ if number == libc::SYS_sched_yield => scheduler.demote(id),
                _ => {}
            }
            // The time at which a call comes back varies, and must not move later decisions.
            if !may_wait {
                scheduler.advance(TICKS_PER_CALL);
            }
        });
        if self.stage().has_begun && (may_wait || is_spawn(number)) {
            self.occasion(Trigger::WakeUp);
        }
    }
}
