//! The order that passes through the kernel: pipes, sockets, files, signals and children.

use super::clocks::Clock;
use super::memory::Memory;
use retake_trace_format::record::Call;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// Files share this many channels, by a hash of their names.
const FILES: usize = 64;

type Channel = Rc<RefCell<Clock>>;

#[derive(Default)]
pub struct Channels {
    descriptors: HashMap<u32, Channel>,
    /// Which socket leads to which is not followed, so all share one, as unknown descriptors do.
    network: Channel,
    files: HashMap<usize, Channel>,
    /// All that was released into any descriptor but a standard stream. A wait for many acquires it.
    any: Clock,
    signals: Clock,
    /// Names in folders, file locks and System V objects.
    system: Clock,
    /// A child may pass on what it reads from one descriptor to another.
    pub has_children: bool,
}

fn descriptor(call: &Call, index: usize) -> u32 {
    call.arguments[index] as u32
}

/// Whether it fills the program's buffers with data.
pub fn is_input(call: &Call) -> bool {
    use libc::*;
    [SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg]
        .contains(&call.number.into())
}

#[allow(non_upper_case_globals)]
impl Channels {
    /// It may be told of one call several times.
    pub fn before(&mut self, call: &Call, memory: &mut Memory) {
        use libc::*;
        let index = match call.number.into() {
            SYS_write | SYS_pwrite64 | SYS_writev | SYS_pwritev | SYS_pwritev2 | SYS_sendto
            | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile | SYS_vmsplice | SYS_connect
            | SYS_listen | SYS_shutdown | SYS_close | SYS_epoll_ctl | SYS_timerfd_settime
            | SYS_mq_timedsend => 0,
            SYS_splice | SYS_copy_file_range => 2,
            SYS_tee | SYS_dup2 | SYS_dup3 => 1,
            SYS_kill
            | SYS_tkill
            | SYS_tgkill
            | SYS_rt_sigqueueinfo
            | SYS_rt_tgsigqueueinfo
            | SYS_pidfd_send_signal
            | SYS_rt_sigaction
            | SYS_timer_settime
            | SYS_setitimer
            | SYS_alarm => return memory.release_into(&mut self.signals),
            SYS_rename | SYS_renameat | SYS_renameat2 | SYS_link | SYS_linkat | SYS_symlink
            | SYS_unlink | SYS_unlinkat | SYS_mkdir | SYS_mkdirat | SYS_rmdir | SYS_flock
            | SYS_semop | SYS_semtimedop | SYS_msgsnd => {
                return memory.release_into(&mut self.system);
            }
            SYS_fcntl if is_file_lock(call) => return memory.release_into(&mut self.system),
            _ => return,
        };
        let number = descriptor(call, index);
        let channel = self.descriptors.get(&number);
        if channel.is_none() && number <= 2 {
            return;
        }
        let channel = channel.unwrap_or(&self.network);
        memory.release_into(&mut channel.borrow_mut());
        if !self.files.values().any(|file| Rc::ptr_eq(file, channel)) {
            self.any.join(&channel.borrow());
        }
    }

    pub fn after(&mut self, call: &Call, result: i64, memory: &mut Memory) {
        use libc::*;
        let (first, new) = (descriptor(call, 0), result as u32);
        match call.number.into() {
            _ if result < 0 => {}
            SYS_recvmmsg | SYS_accept | SYS_accept4 | SYS_connect | SYS_splice | SYS_tee
            | SYS_mq_timedreceive => self.receive(first, memory),
            _ if is_input(call) => self.receive(first, memory),
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait
            | SYS_epoll_pwait2
                if result == 0 => {}
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait
            | SYS_epoll_pwait2 | SYS_wait4 | SYS_waitid => {
                memory.acquire_from(&self.any);
                memory.acquire_from(&self.signals);
            }
            SYS_rt_sigtimedwait => self.signalled(memory),
            SYS_open | SYS_openat | SYS_openat2 | SYS_access | SYS_faccessat | SYS_faccessat2
            | SYS_stat | SYS_newfstatat | SYS_statx | SYS_flock | SYS_semop | SYS_semtimedop
            | SYS_msgrcv => memory.acquire_from(&self.system),
            SYS_fcntl if is_file_lock(call) => memory.acquire_from(&self.system),
            SYS_fcntl if [F_DUPFD, F_DUPFD_CLOEXEC].contains(&(call.arguments[1] as i32)) => {
                self.duplicate(first, new);
            }
            SYS_dup | SYS_dup2 | SYS_dup3 => self.duplicate(first, new),
            SYS_eventfd | SYS_eventfd2 | SYS_timerfd_create | SYS_memfd_create => {
                self.pair([new; 2])
            }
            SYS_close => drop(self.descriptors.remove(&first)),
            _ => {}
        }
    }

    /// What a call that has just returned wrote to memory.
    pub fn wrote(&mut self, call: &Call, bytes: &[u8]) {
        let makes_pair = [libc::SYS_pipe, libc::SYS_pipe2, libc::SYS_socketpair];
        if let (&[first, second], []) = bytes.as_chunks()
            && makes_pair.contains(&call.number.into())
        {
            self.pair([first, second].map(u32::from_le_bytes));
        }
    }

    /// The path that such a call was given.
    pub fn named(&mut self, call: &Call, result: i64, path: &[u8]) {
        let opens = [libc::SYS_open, libc::SYS_openat, libc::SYS_openat2, libc::SYS_creat];
        if opens.contains(&call.number.into()) && result >= 0 {
            let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
            let hash = name.iter().fold(0usize, |sum, it| sum.wrapping_mul(31) ^ usize::from(*it));
            let channel = self.files.entry(hash % FILES).or_default();
            self.descriptors.insert(result as u32, Rc::clone(channel));
        }
    }

    pub fn signalled(&self, memory: &mut Memory) {
        memory.acquire_from(&self.signals);
    }

    /// For [`Memory::restart`].
    pub fn restart(&mut self) {
        let channels = self.descriptors.values().chain(self.files.values()).chain([&self.network]);
        channels.for_each(|channel| drop(channel.take()));
        (self.any, self.signals, self.system) = Default::default();
    }

    fn receive(&self, number: u32, memory: &mut Memory) {
        match self.descriptors.get(&number) {
            Some(channel) => memory.acquire_from(&channel.borrow()),
            None if number <= 2 => return,
            // It may be a signalfd.
            None => [&self.network.borrow(), &self.signals]
                .iter()
                .for_each(|it| memory.acquire_from(it)),
        }
        if self.has_children {
            memory.acquire_from(&self.any);
        }
    }

    fn pair(&mut self, numbers: [u32; 2]) {
        let channel = Channel::default();
        self.descriptors.extend(numbers.map(|number| (number, Rc::clone(&channel))));
    }

    fn duplicate(&mut self, old: u32, new: u32) {
        let channel = self.descriptors.get(&old).unwrap_or(&self.network);
        self.descriptors.insert(new, Rc::clone(channel));
    }
}

fn is_file_lock(call: &Call) -> bool {
    [libc::F_OFD_SETLK, libc::F_OFD_SETLKW].contains(&(call.arguments[1] as i32))
}
