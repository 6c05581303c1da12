//! What can be done to a thread that is in a ptrace stop.

use crate::Tid;
use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;

pub type Registers = libc::user_regs_struct;

pub(crate) const OPTIONS: i32 = libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It was killed. Its end is still to be waited for.
    #[error("the process was killed")]
    Gone,
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error() == Some(libc::ESRCH) { Self::Gone } else { Self::Other(error) }
    }
}

/// # Safety
/// `address` and `data` must be what `request` takes.
pub(crate) unsafe fn ptrace(request: u32, tid: Tid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller answers for the arguments.
    let result = unsafe {
        libc::syscall(libc::SYS_ptrace, u64::from(request), i64::from(tid.0), address, data)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Resuming consumes it. A thread that has been killed meanwhile needs no resuming, so that
/// cannot fail.
#[derive(Debug)]
#[must_use]
pub struct Stopped(pub(crate) Tid);

impl Stopped {
    pub fn tid(&self) -> Tid {
        self.0
    }

    /// # Safety
    /// `request` must fill in a whole `T`.
    unsafe fn get<T>(&self, request: u32, address: usize) -> Result<T, Error> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the caller says that it is filled in.
        unsafe {
            ptrace(request, self.0, address, value.as_mut_ptr() as usize)?;
            Ok(value.assume_init())
        }
    }

    /// For requests that write none of our memory.
    pub(crate) fn command(&self, request: u32, address: usize, data: usize) -> Result<(), Error> {
        // SAFETY: at most, the kernel reads from `data`.
        Ok(unsafe { ptrace(request, self.0, address, data) }?)
    }

    pub fn registers(&self) -> Result<Registers, Error> {
        // SAFETY: that is what this request writes.
        unsafe { self.get(libc::PTRACE_GETREGS, 0) }
    }

    pub fn set_registers(&mut self, registers: &Registers) -> Result<(), Error> {
        self.command(libc::PTRACE_SETREGS, 0, std::ptr::from_ref(registers) as usize)
    }

    pub fn signal_info(&self) -> Result<libc::siginfo_t, Error> {
        // SAFETY: that is what this request writes.
        unsafe { self.get(libc::PTRACE_GETSIGINFO, 0) }
    }

    /// The new thread after a clone, or the caller's former id after an exec.
    pub fn other_thread(&self) -> Result<Tid, Error> {
        // SAFETY: that is what this request writes.
        unsafe { self.get::<u64>(libc::PTRACE_GETEVENTMSG, 0) }.map(|tid| Tid(tid as i32))
    }

    pub fn signal_mask(&self) -> Result<u64, Error> {
        // SAFETY: the request writes as many bytes as it is told.
        unsafe { self.get(libc::PTRACE_GETSIGMASK, 8) }
    }

    pub fn set_signal_mask(&mut self, mask: u64) -> Result<(), Error> {
        self.command(libc::PTRACE_SETSIGMASK, 8, &raw const mask as usize)
    }

    /// This thread's being traced will no longer kill its process when the tracer exits.
    pub fn survive_tracer(&mut self) -> Result<(), Error> {
        self.command(libc::PTRACE_SETOPTIONS, 0, OPTIONS as usize)
    }

    fn transfer(
        &self,
        number: i64,
        local: *const u8,
        address: u64,
        length: usize,
    ) -> Result<(), Error> {
        let [local, remote] = [local as u64, address]
            .map(|start| libc::iovec { iov_base: start as *mut c_void, iov_len: length });
        // SAFETY: the two callers lend `length` bytes at `local`, for what their call does.
        match unsafe {
            libc::syscall(number, i64::from(self.0.0), &local, 1u64, &remote, 1u64, 0u64)
        } {
            ..0 => Err(io::Error::last_os_error().into()),
            done if done as usize == length => Ok(()),
            _ => Err(io::Error::from_raw_os_error(libc::EFAULT).into()),
        }
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.transfer(libc::SYS_process_vm_readv, buffer.as_mut_ptr(), address, buffer.len())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.transfer(libc::SYS_process_vm_writev, bytes.as_ptr(), address, bytes.len())
    }

    /// Writes whole words, whatever the memory's protection.
    pub fn poke(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let (words, rest) = bytes.as_chunks();
        assert!(rest.is_empty());
        (address..).step_by(8).zip(words).try_for_each(|(address, word)| {
            self.command(libc::PTRACE_POKETEXT, address as usize, usize::from_le_bytes(*word))
        })
    }

    /// `signal` is the one to deliver, or 0.
    pub fn resume(self, signal: i32) {
        let _ = self.command(libc::PTRACE_CONT, 0, signal as usize);
    }

    pub fn kill(self) {
        self.0.kill();
    }

    /// Leaves it stopped for job control, until it is sent SIGCONT.
    pub fn listen(self) {
        let _ = self.command(libc::PTRACE_LISTEN, 0, 0);
    }

    /// Returns whether it has left. If not, it was killed, and its end is still to be waited for.
    pub fn detach(self, signal: i32) -> bool {
        self.command(libc::PTRACE_DETACH, 0, signal as usize).is_ok()
    }
}
