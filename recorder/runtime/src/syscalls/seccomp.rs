//! The guest's seccomp filters. Installed for real they would judge the runtime's calls too, so
//! they are interpreted.

use super::{Errno, Invocation, for_guest};
use crate::mailbox::Fault;
use crate::protocol::MAX_FILTER_WORDS;
use crate::task::Task;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
use retake_runtime::signals::Info;
use retake_runtime::{memory, sys};
use retake_trace_format::record::Call;

const MAX_INSTRUCTIONS: u64 = 4096;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const SYS_SECCOMP: i32 = 1;
/// `seccomp_data` as 32-bit words.
type Data = [u32; 16];

/// Programs, oldest first, each as its length and then its instructions.
#[derive(Clone, Default)]
pub struct Filters(Option<Rc<[u64]>>);

impl Filters {
    pub fn inherit(words: &[u64]) -> Self {
        Self((!words.is_empty()).then(|| words.into()))
    }

    pub fn words(&self) -> &[u64] {
        self.0.as_deref().unwrap_or_default()
    }

    fn programs(&self) -> impl Iterator<Item = &[u64]> {
        let mut rest = self.words();
        core::iter::from_fn(move || {
            let (length, after) = rest.split_first()?;
            let program;
            (program, rest) = after.split_at(*length as usize);
            Some(program)
        })
    }

    /// Before an exec that no runtime will follow.
    pub fn hand_to_kernel(&mut self) {
        for program in self.programs() {
            let description = [program.len() as u64, sys::input(program)];
            for_guest(
                libc::SYS_seccomp,
                [libc::SECCOMP_SET_MODE_FILTER.into(), 0, sys::input(&description), 0, 0, 0],
            );
        }
        self.0 = None;
    }

    /// The most severe verdict wins, and of equals the newest.
    fn judge(&self, data: &Data) -> u32 {
        let severity = |verdict: u32| (verdict & libc::SECCOMP_RET_ACTION_FULL) as i32;
        let verdicts = self
            .programs()
            .map(|program| interpret(program, data).unwrap_or(libc::SECCOMP_RET_KILL_THREAD));
        verdicts.fold(libc::SECCOMP_RET_ALLOW, |worst, verdict| {
            if severity(verdict) <= severity(worst) { verdict } else { worst }
        })
    }
}

fn instruction(code: u32, if_true: u8, if_false: u8, constant: u32) -> u64 {
    u64::from(code)
        | u64::from(if_true) << 16
        | u64::from(if_false) << 24
        | u64::from(constant) << 32
}

/// Classic BPF. `None` for a program that the kernel would not have accepted.
fn interpret(program: &[u64], data: &Data) -> Option<u32> {
    let (mut a, mut x, mut scratch, mut next) = (0u32, 0u32, [0u32; 16], 0usize);
    loop {
        let word = *program.get(next)?;
        next += 1;
        let (code, constant) = (word as u16 as u32, (word >> 32) as u32);
        let operand = if code & libc::BPF_X != 0 { x } else { constant };
        let load = |scratch: &[u32; 16]| match code & 0xf8 {
            libc::BPF_IMM => Some(constant),
            BPF_ABS if constant % 4 == 0 => data.get(constant as usize / 4).copied(),
            libc::BPF_MEM => scratch.get(constant as usize).copied(),
            libc::BPF_LEN => Some(size_of::<Data>() as u32),
            _ => None,
        };
        match code & 7 {
            BPF_LD => a = load(&scratch)?,
            libc::BPF_LDX => x = load(&scratch)?,
            libc::BPF_ST => *scratch.get_mut(constant as usize)? = a,
            libc::BPF_STX => *scratch.get_mut(constant as usize)? = x,
            libc::BPF_ALU => {
                a = match code & 0xf0 {
                    libc::BPF_ADD => a.wrapping_add(operand),
                    libc::BPF_SUB => a.wrapping_sub(operand),
                    libc::BPF_MUL => a.wrapping_mul(operand),
                    libc::BPF_DIV => a.checked_div(operand)?,
                    libc::BPF_OR => a | operand,
                    libc::BPF_AND => a & operand,
                    libc::BPF_XOR => a ^ operand,
                    libc::BPF_LSH => a.wrapping_shl(operand),
                    libc::BPF_RSH => a.wrapping_shr(operand),
                    libc::BPF_NEG => a.wrapping_neg(),
                    _ => return None,
                }
            }
            BPF_JMP if code & 0xf0 == libc::BPF_JA => next += constant as usize,
            BPF_JMP => {
                let holds = match code & 0xf0 {
                    BPF_JEQ => a == operand,
                    libc::BPF_JGT => a > operand,
                    libc::BPF_JGE => a >= operand,
                    libc::BPF_JSET => a & operand != 0,
                    _ => return None,
                };
                next += usize::from((word >> if holds { 16 } else { 24 }) as u8);
            }
            BPF_RET => return Some(if code & 0x10 != 0 { a } else { constant }),
            _ if code & 0x80 != 0 => a = x,
            _ => x = a,
        }
    }
}

/// What strict mode allows, as a filter.
fn strict_program() -> Vec<u64> {
    let allowed = [libc::SYS_read, libc::SYS_write, libc::SYS_exit, libc::SYS_rt_sigreturn];
    let tests = allowed
        .iter()
        .zip((1..=4).rev())
        .map(|(number, skip)| instruction(BPF_JMP | BPF_JEQ, skip, 0, *number as u32));
    let verdicts = [libc::SECCOMP_RET_KILL_THREAD, libc::SECCOMP_RET_ALLOW]
        .map(|verdict| instruction(BPF_RET, 0, 0, verdict));
    [instruction(BPF_LD | BPF_ABS, 0, 0, 0)].into_iter().chain(tests).chain(verdicts).collect()
}

fn read_program(description: u64) -> Result<Vec<u64>, Errno> {
    let [length, start] = memory::read_words(description)?;
    let length = length & 0xffff;
    if !(1..=MAX_INSTRUCTIONS).contains(&length) || start == 0 {
        return Err(Errno(libc::EINVAL));
    }
    let program: Vec<u64> =
        (0..length).map(|index| memory::read_u64(start + 8 * index)).collect::<Result<_, _>>()?;
    let ends_in_return = program.last().is_some_and(|word| *word as u32 & 7 == BPF_RET);
    if ends_in_return { Ok(program) } else { Err(Errno(libc::EINVAL)) }
}

/// Natively, no filter would see it.
pub fn is_answered_by_vdso(call: &Call) -> bool {
    use libc::{SYS_clock_getres, SYS_clock_gettime, SYS_getcpu, SYS_gettimeofday, SYS_time};
    [SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_time, SYS_getcpu]
        .contains(&call.number.into())
}

/// The call's number and architecture, as a filter and a handler see them.
pub fn identity(call: &Call) -> u64 {
    u64::from(call.number) | u64::from(AUDIT_ARCH_X86_64) << 32
}

impl Task {
    /// Whether a filter has dealt with the call.
    #[inline]
    pub fn is_filtered(&mut self, call: &Call) -> bool {
        if self.filter_generation != self.process.filter_generation.get() {
            self.filter_generation = self.process.filter_generation.get();
            self.filters = self.process.synchronised_filters.borrow().clone();
        }
        self.filters.0.is_some() && self.apply_filters(call)
    }

    #[inline]
    pub fn is_unfiltered(&self) -> bool {
        self.filters.0.is_none() && self.filter_generation == self.process.filter_generation.get()
    }

    #[cold]
    fn apply_filters(&mut self, call: &Call) -> bool {
        if is_answered_by_vdso(call) {
            return false;
        }
        let after = self.machine.registers().pc + 2;
        let identity = identity(call);
        let [a, b, c, d, e, f] = call.arguments;
        let words = [identity, after, a, b, c, d, e, f];
        let verdict = self
            .filters
            .judge(&core::array::from_fn(|index| (words[index / 2] >> (index % 2 * 32)) as u32));
        let detail = (verdict & libc::SECCOMP_RET_DATA) as i32;
        let info = Info::filtered_call(SYS_SECCOMP, detail, after, identity);
        match verdict & libc::SECCOMP_RET_ACTION_FULL {
            libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG => return false,
            libc::SECCOMP_RET_ERRNO => self.finish(*call, sys::error(detail.min(4095))),
            // There is no tracer or listener to ask.
            libc::SECCOMP_RET_TRACE | libc::SECCOMP_RET_USER_NOTIF => {
                self.finish(*call, sys::error(libc::ENOSYS))
            }
            libc::SECCOMP_RET_TRAP => self.trap_call(call, info),
            libc::SECCOMP_RET_KILL_THREAD if self.has_other_threads() => {
                if self.hold_signals() {
                    self.leave(128 + libc::SIGSYS, false)
                }
            }
            _ if self.filters.programs().next() == Some(&strict_program()) => {
                self.die(&Info::fault(libc::SIGKILL, libc::SI_KERNEL, 0))
            }
            _ => self.die(&info),
        }
        true
    }

    /// Raises a signal instead of making the call. One that is already queued comes first.
    pub fn trap_call(&mut self, call: &Call, info: Info) {
        if self.hold_signals() {
            self.finish(*call, call.number.into());
            self.force(&Fault { info, ..Fault::default() }, 0);
        }
    }

    fn has_other_threads(&mut self) -> bool {
        self.reap();
        let (process, mailbox) = (Rc::as_ptr(&self.process), self.mailbox);
        self.space().members.iter().any(|member| {
            member.process.as_ptr() == process
                && !core::ptr::eq(member.mailbox, mailbox)
                && !member.mailbox.retired.load(Ordering::Relaxed)
        })
    }

    pub fn seccomp(&mut self, invocation: &Invocation) {
        let [first, second, description, ..] = invocation.arguments;
        let (operation, flags) = match (invocation.number, first as i32) {
            (libc::SYS_seccomp, _) => (first as u32, second as u32 as u64),
            (_, libc::PR_GET_SECCOMP) => {
                return self.emulate(invocation, |task, _| {
                    Ok(if task.filters.0.is_some() { 2 } else { 0 })
                });
            }
            _ if !matches!(second, 1 | 2) => {
                return self.complete(invocation, sys::error(libc::EINVAL));
            }
            _ => (second as u32 - 1, 0),
        };
        match operation {
            libc::SECCOMP_SET_MODE_STRICT if flags == 0 => {
                self.emulate(invocation, |task, _| task.add_filter(&strict_program(), 0))
            }
            libc::SECCOMP_SET_MODE_FILTER => self.emulate(invocation, |task, _| {
                let known = libc::SECCOMP_FILTER_FLAG_TSYNC
                    | libc::SECCOMP_FILTER_FLAG_LOG
                    | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW
                    | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
                if flags & !known != 0 {
                    return Err(Errno(libc::EINVAL));
                }
                let program = read_program(description)?;
                let no_new_privileges =
                    for_guest(libc::SYS_prctl, [libc::PR_GET_NO_NEW_PRIVS as u64, 0, 0, 0, 0, 0])
                        == 1;
                if !no_new_privileges && for_guest(libc::SYS_geteuid, [0; 6]) != 0 {
                    return Err(Errno(libc::EACCES));
                }
                task.add_filter(&program, flags)
            }),
            // The rest only ask, or fail.
            _ => _ = self.forward(invocation),
        }
    }

    fn add_filter(&mut self, program: &[u64], flags: u64) -> Result<i64, Errno> {
        let words = [self.filters.words(), &[program.len() as u64], program].concat();
        if words.len() > MAX_FILTER_WORDS {
            return Err(Errno(libc::ENOMEM));
        }
        self.filters = Filters::inherit(&words);
        if flags & libc::SECCOMP_FILTER_FLAG_TSYNC != 0 {
            self.process.synchronised_filters.replace(self.filters.clone());
            self.process.filter_generation.update(|generation| generation + 1);
        }
        Ok(0)
    }
}
