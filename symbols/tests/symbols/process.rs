//! A fixture that runs under ptrace, so that what really happens is the oracle.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use retake_symbols::{Memory, Program};
use retake_trace_format::Registers;

use crate::fixture::{Fixture, load};

pub struct Process {
    child: Child,
    pid: Pid,
    memory: File,
}

impl Memory for Process {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read_at(buffer, address).unwrap_or(0)
    }
}

impl Process {
    /// Runs the fixture up to its first `int3`.
    pub fn start(fixture: &Fixture, argument: &str) -> Self {
        let mut command = Command::new(fixture.path("program"));
        command.arg(argument).stdout(Stdio::null());
        // SAFETY: The closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
        let child = command.spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        waitpid(pid, None).unwrap();
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        let process = Self { child, pid, memory: memory.unwrap() };
        assert!(process.run_to_trap());
        process
    }

    /// False if it exits first.
    fn run_to_trap(&self) -> bool {
        let mut signal = None;
        loop {
            ptrace::cont(self.pid, signal).unwrap();
            match waitpid(self.pid, None).unwrap() {
                WaitStatus::Stopped(_, Signal::SIGTRAP) => return true,
                WaitStatus::Stopped(_, other) => signal = Some(other),
                status => {
                    assert_eq!(status, WaitStatus::Exited(self.pid, 0));
                    return false;
                }
            }
        }
    }

    pub fn step(&self) {
        ptrace::step(self.pid, None).unwrap();
        let status = waitpid(self.pid, None).unwrap();
        assert_eq!(status, WaitStatus::Stopped(self.pid, Signal::SIGTRAP));
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, address).unwrap();
    }

    pub fn registers(&self) -> Registers {
        let it = ptrace::getregs(self.pid).unwrap();
        #[rustfmt::skip]
        let gpr = [
            it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi,
            it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15,
        ];
        Registers { gpr, pc: it.rip, flags: it.eflags, fs_base: it.fs_base, gs_base: it.gs_base }
    }

    pub fn program(&self) -> Program {
        const FIXED_ADDRESS: u64 = 0x40_0000;
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        let modules = maps.lines().filter_map(|line| {
            let [range, _, "00000000", _, _, path] = *line.split_whitespace().collect::<Vec<_>>()
            else {
                return None;
            };
            let start = u64::from_str_radix(range.split_once('-')?.0, 16).ok()?;
            let bias = if start == FIXED_ADDRESS { 0 } else { start };
            path.starts_with('/').then(|| load(Path::new(path), bias, Default::default()))
        });
        let mut modules: Vec<_> = modules.collect();
        modules.dedup_by(|a, b| a.module.path() == b.module.path());
        Program { modules }
    }

    /// Runs to the end, and counts how often each address is executed.
    pub fn count(mut self, addresses: impl Iterator<Item = u64>) -> HashMap<u64, usize> {
        let mut originals = HashMap::new();
        for address in addresses {
            let mut original = [0];
            assert_eq!(self.read(address, &mut original), 1);
            originals.entry(address).or_insert(original);
            self.write(address, &[0xcc]);
        }
        let mut counts: HashMap<_, _> = originals.keys().map(|&address| (address, 0)).collect();
        while self.run_to_trap() {
            let mut registers = ptrace::getregs(self.pid).unwrap();
            registers.rip -= 1;
            ptrace::setregs(self.pid, registers).unwrap();
            *counts.get_mut(&registers.rip).unwrap() += 1;
            self.write(registers.rip, &originals[&registers.rip]);
            self.step();
            self.write(registers.rip, &[0xcc]);
        }
        counts
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // One that ran to its end was reaped, and its id may be another's by now.
        if ptrace::getregs(self.pid).is_ok() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
