//! Makes a tracee run system calls, right after an exec, when it has one thread and no handlers.

use crate::wait::cause;
use crate::{Cause, Error, Stopped};
use std::io;

/// A call's number, and its six arguments.
pub type Call = (i64, [u64; 6]);

/// `mov rax`, then `mov` to each register that takes an argument, all with a 64-bit constant.
const LOADS: [[u8; 2]; 7] = [
    [0x48, 0xb8],
    [0x48, 0xbf],
    [0x48, 0xbe],
    [0x48, 0xba],
    [0x49, 0xba],
    [0x49, 0xb8],
    [0x49, 0xb9],
];
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const INT3: u8 = 0xcc;

fn assemble(code: &mut Vec<u8>, (number, arguments): &Call) {
    for (load, value) in LOADS.iter().zip([*number as u64].iter().chain(arguments)) {
        code.extend(load);
        code.extend(value.to_le_bytes());
    }
    code.extend(SYSCALL);
}

impl Stopped {
    /// Runs up to four calls, all for one stop, and returns their results. The tracee's code and
    /// registers are then as they were, and every signal is blocked.
    pub fn run_calls<const N: usize>(&mut self, calls: &[Call; N]) -> Result<[i64; N], Error> {
        let saved = self.registers()?;
        let mut code = Vec::new();
        for (call, register) in calls.iter().zip(0xc4..=0xc7) {
            assemble(&mut code, call);
            code.extend([0x49, 0x89, register]); // mov r12 to r15, rax
        }
        code.push(INT3);
        let start = saved.rip & !0xfff;
        let end = start + code.len() as u64;
        code.resize(code.len().next_multiple_of(8), INT3);
        let mut original = vec![0; code.len()];
        self.read(start, &mut original)?;
        self.poke(start, &code)?;
        self.set_signal_mask(!(1 << (libc::SIGTRAP - 1)))?;
        self.set_registers(&libc::user_regs_struct { rip: start, ..saved })?;

        let mut held_back = Vec::new();
        let after = loop {
            match self.run_to_next_stop()? {
                Cause::Signal(libc::SIGTRAP) if self.registers()?.rip == end => {
                    break self.registers()?;
                }
                Cause::Signal(signal @ (libc::SIGSTOP | libc::SIGTRAP)) => held_back.push(signal),
                Cause::Signal(signal) => {
                    return Err(io::Error::other(format!("it got signal {signal}")).into());
                }
                _ => {}
            }
        };
        self.set_signal_mask(u64::MAX)?;
        for signal in held_back {
            // SAFETY: signalling touches no memory.
            unsafe { libc::kill(self.0.0, signal) };
        }
        self.poke(start, &original)?;
        self.set_registers(&libc::user_regs_struct { rax: 0, ..saved })?;
        let results = [after.r12, after.r13, after.r14, after.r15];
        Ok(std::array::from_fn(|index| results[index] as i64))
    }

    /// If it dies instead, that is left for the tracer's usual wait to find.
    fn run_to_next_stop(&mut self) -> Result<Cause, Error> {
        self.command(libc::PTRACE_CONT, 0, 0)?;
        // SAFETY: zeros are a valid `siginfo_t`, which `waitid` fills in for a child.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
            while libc::waitid(libc::P_PID, self.0.0 as u32, &mut info, flags) != 0 {
                if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                    return Err(Error::Gone);
                }
            }
            if info.si_code == libc::CLD_TRAPPED {
                Ok(cause(info.si_status()))
            } else {
                Err(Error::Gone)
            }
        }
    }

    /// Sets it up to exec `path` when it next runs, with `prefix` before the arguments that it has.
    /// Its environment stays, but for `variable`, which is `NAME=VALUE`.
    pub fn prepare_exec(
        &mut self,
        path: &[u8],
        prefix: &[Vec<u8>],
        variable: Option<&[u8]>,
    ) -> Result<(), Error> {
        let mut registers = self.registers()?;
        let mut count = [0; 8];
        self.read(registers.rsp, &mut count)?;
        let arguments = registers.rsp + 8 - 8 * prefix.len() as u64;
        let mut environment = registers.rsp + 16 + 8 * u64::from_le_bytes(count);
        // The kernel has left 128 KiB of stack below what it wrote.
        let mut top = arguments - 8;
        let mut push = |tracee: &mut Self, bytes: &[u8]| {
            top = (top - bytes.len() as u64 - 1) & !7;
            tracee.write(top, &[bytes, &[0]].concat()).map(|()| top)
        };
        if let Some(variable) = variable {
            let old = self.0.words("environ");
            let mut pointers = vec![0; 8 * (old.len() + 1)];
            self.read(environment, &mut pointers)?;
            let name = variable.split_inclusive(|byte| *byte == b'=').next().unwrap_or_default();
            let is_kept = |index: &usize| !old.get(*index).is_some_and(|it| it.starts_with(name));
            let kept =
                (0..=old.len()).filter(is_kept).flat_map(|index| &pointers[8 * index..][..8]);
            let new = push(self, variable)?.to_le_bytes();
            environment = push(self, &new.iter().chain(kept).copied().collect::<Vec<_>>())?;
        }
        let path = push(self, path)?;
        let words = prefix.iter().map(|word| push(self, word).map(u64::to_le_bytes));
        let pointers = words.collect::<Result<Vec<_>, _>>()?.concat();
        let mut code = Vec::new();
        assemble(&mut code, &(libc::SYS_execve, [path, arguments, environment, 0, 0, 0]));
        assemble(&mut code, &(libc::SYS_exit_group, [126, 0, 0, 0, 0, 0]));
        // Up to here it could still run as it was.
        self.write(arguments, &pointers)?;
        registers.rip &= !0xfff;
        self.poke(registers.rip, &code)?;
        self.set_registers(&registers)
    }
}
