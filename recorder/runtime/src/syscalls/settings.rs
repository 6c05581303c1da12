//! Calls whose real effect would hinder the runtime, or which it can answer faster.

use super::{Errno, Invocation, for_guest, put_words};
use crate::clock;
use crate::protocol::VIRTUAL_LIMITS;
use crate::supervisor::shared;
use crate::task::Task;
use retake_runtime::{layout, memory, sys};
use retake_trace_format::record::Effect;

const ARCH_GET_FS: u64 = 0x1003;
const ARCH_GET_GS: u64 = 0x1004;
const ARCH_GET_CPUID: u64 = 0x1011;
const ARCH_SET_CPUID: u64 = 0x1012;
const ARCH_GET_XCOMP_SUPP: u64 = 0x1021;
const ARCH_GET_XCOMP_PERM: u64 = 0x1022;
const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;

/// Answers a call for the time, unless only the kernel can.
#[inline]
pub fn read_clock(number: i64, first: u64, second: u64) -> Option<i64> {
    let read = |clock| clock::read(clock).map_err(|result| Errno(-result as i32));
    let answer = match number {
        libc::SYS_clock_gettime if second != 0 => {
            read(first as i32).and_then(|time| put_words(second, time))
        }
        libc::SYS_gettimeofday if second == 0 => read(libc::CLOCK_REALTIME)
            .and_then(|[seconds, nanoseconds]| put_words(first, [seconds, nanoseconds / 1000])),
        libc::SYS_time => read(libc::CLOCK_REALTIME_COARSE)
            .and_then(|[seconds, _]| put_words(first, [seconds]).map(|_| seconds as i64)),
        _ => return None,
    };
    Some(answer.unwrap_or_else(|Errno(errno)| -i64::from(errno)))
}

impl Task {
    pub fn arch_prctl(&mut self, invocation: &Invocation) {
        let [code, value, ..] = invocation.arguments;
        let code = code as u32 as u64;
        if matches!(code, sys::ARCH_SET_FS | sys::ARCH_SET_GS) && value < layout::USER_END {
            self.complete(invocation, 0);
            let registers = self.machine.registers_mut();
            if code == sys::ARCH_SET_FS {
                registers.fs_base = value;
                sys::set_fs_base(value);
            } else {
                registers.gs_base = value;
            }
            return self.log.effect(Effect::Registers { registers: *registers });
        }
        let registers = *self.machine.registers();
        let answer = |word: u64| Ok(memory::write(value, &word.to_le_bytes()).map(|()| 0)?);
        self.emulate(invocation, |_, _| match code {
            sys::ARCH_SET_FS | sys::ARCH_SET_GS => Err(Errno(libc::EPERM)),
            ARCH_GET_FS => answer(registers.fs_base),
            ARCH_GET_GS => answer(registers.gs_base),
            ARCH_GET_CPUID => Ok(1),
            ARCH_SET_CPUID => Err(Errno(libc::ENODEV)),
            ARCH_GET_XCOMP_SUPP | ARCH_GET_XCOMP_PERM => {
                answer(shared().settings.shown_features.xsave_components())
            }
            ARCH_REQ_XCOMP_PERM => Err(Errno(libc::EOPNOTSUPP)),
            _ => Err(Errno(libc::EINVAL)),
        });
    }

    pub fn clock(&mut self, invocation: &Invocation) {
        let [first, second, ..] = invocation.arguments;
        match read_clock(invocation.number, first, second) {
            Some(result) => self.emulate(invocation, |_, _| Ok(result)),
            None => _ = self.forward(invocation),
        }
    }

    pub fn rlimit(&mut self, invocation: &Invocation) {
        let [a, b, c, d, ..] = invocation.arguments;
        let (pid, resource, new, old) = match invocation.number {
            libc::SYS_getrlimit => (0, a, 0, b),
            libc::SYS_setrlimit => (0, a, b, 0),
            _ => (a as i32, b, c, d),
        };
        let is_own = || pid == 0 || i64::from(pid) == for_guest(libc::SYS_getpid, [0; 6]);
        let Some(index) =
            VIRTUAL_LIMITS.iter().position(|limit| *limit == resource as u32).filter(|_| is_own())
        else {
            self.forward(invocation);
            return;
        };
        self.emulate(invocation, |task, _| {
            let mut limits = task.process.limits.get();
            let before = limits[index];
            if new != 0 {
                let [soft, hard] = memory::read_words(new)?;
                if soft > hard {
                    return Err(Errno(libc::EINVAL));
                } else if hard > before[1] && for_guest(libc::SYS_geteuid, [0; 6]) != 0 {
                    return Err(Errno(libc::EPERM));
                }
                limits[index] = [soft, hard];
                task.process.limits.set(limits);
            }
            put_words(old, before)
        });
    }

    /// The supervisor could not read the files of a process that is really not dumpable.
    pub fn dumpable(&mut self, [option, value, ..]: [u64; 6]) -> Result<i64, Errno> {
        match option as i32 {
            libc::PR_GET_DUMPABLE => return Ok(self.process.dumpable.get() as i64),
            _ if value > 1 => return Err(Errno(libc::EINVAL)),
            _ => self.process.dumpable.set(value),
        }
        Ok(0)
    }

    /// The vDSO, which the runtime uses, needs the real counter.
    pub fn time_stamp_counter(&mut self, [option, value, ..]: [u64; 6]) -> Result<i64, Errno> {
        match (option as i32, value as i32) {
            (libc::PR_GET_TSC, _) => {
                let mode =
                    if self.forbids_tsc { libc::PR_TSC_SIGSEGV } else { libc::PR_TSC_ENABLE };
                memory::write(value, &mode.to_le_bytes())?;
            }
            (_, mode @ (libc::PR_TSC_ENABLE | libc::PR_TSC_SIGSEGV)) => {
                self.forbids_tsc = mode == libc::PR_TSC_SIGSEGV
            }
            _ => return Err(Errno(libc::EINVAL)),
        }
        Ok(0)
    }
}
