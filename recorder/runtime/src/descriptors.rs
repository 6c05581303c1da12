//! What the guest's descriptors lead to, learnt on first use and forgotten when they close.

use crate::protocol::FileStatus;
use crate::supervisor::shared;
use alloc::vec::Vec;
use retake_runtime::sys;
use retake_syscalls::Blocking;
use retake_trace_format::record::Stream;

pub const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With its [`FileStatus::identity`].
    File(u64),
    /// Perhaps `/proc/self/mem`.
    ProcessMemory,
    /// Anything else that never waits, such as a folder or `/dev/zero`.
    Prompt,
    /// A pipe, socket, terminal or the like.
    MayWait,
}

#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub kind: Kind,
    /// The recorded command's standard stream that it leads to.
    pub output: Option<Stream>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    kind: Option<Kind>,
    output: Option<Stream>,
}

#[derive(Clone, Default)]
pub struct Descriptors(Vec<Entry>);

/// Whether a call can wait for another thread. `first` looks up its first argument.
#[inline]
pub fn may_block(blocking: Blocking, first: impl FnOnce() -> Option<Descriptor>) -> bool {
    match blocking {
        Blocking::Never => false,
        Blocking::Maybe => true,
        Blocking::OnStream => first().is_some_and(|descriptor| descriptor.kind == Kind::MayWait),
    }
}

/// `fstat` or `stat`.
pub fn status(number: i64, file: u64) -> Option<libc::stat> {
    // SAFETY: zeros are a valid `stat`, which is all that the kernel writes.
    unsafe {
        let mut stat: libc::stat = core::mem::zeroed();
        (sys::call(number, [file, sys::output(&mut stat)]) == 0).then_some(stat)
    }
}

pub fn is_regular(stat: &libc::stat) -> bool {
    stat.st_mode & libc::S_IFMT == libc::S_IFREG
}

/// Which of the memory devices it is, if any: 3 is `/dev/null` and 5 is `/dev/zero`.
pub fn memory_device(stat: &libc::stat) -> Option<u32> {
    (stat.st_mode & libc::S_IFMT == libc::S_IFCHR && libc::major(stat.st_rdev) == 1)
        .then_some(libc::minor(stat.st_rdev))
}

/// `fcntl` with a command that only asks.
pub fn query(fd: u64, command: i32) -> i64 {
    // SAFETY: such commands take no argument.
    unsafe { sys::call(libc::SYS_fcntl, [fd, command as u64]) }
}

pub fn offset(fd: u64) -> Option<u64> {
    // SAFETY: this moves nothing.
    u64::try_from(unsafe { sys::call(libc::SYS_lseek, [fd, 0, libc::SEEK_CUR as u64]) }).ok()
}

fn classify(fd: u32, stat: &libc::stat) -> Kind {
    let is_in_proc = || {
        let mut system = [0i64; 15];
        // SAFETY: that is the size of a `statfs`, which begins with the type.
        unsafe { sys::call(libc::SYS_fstatfs, [fd.into(), sys::output(&mut system)]) };
        system[0] == libc::PROC_SUPER_MAGIC
    };
    match stat.st_mode & libc::S_IFMT {
        libc::S_IFREG if stat.st_mode & 0o777 == 0o600 && stat.st_size == 0 && is_in_proc() => {
            Kind::ProcessMemory
        }
        libc::S_IFREG => Kind::File(FileStatus(stat).identity()),
        libc::S_IFDIR | libc::S_IFBLK => Kind::Prompt,
        _ if matches!(memory_device(stat), Some(3 | 5 | 7 | 8 | 9)) => Kind::Prompt,
        _ => Kind::MayWait,
    }
}

impl Descriptors {
    pub fn inherit(outputs: &[[u32; 16]; 2]) -> Self {
        let mut table = Self::default();
        for (stream, list) in STREAMS.into_iter().zip(outputs) {
            for fd in list.iter().filter_map(|entry| entry.checked_sub(1)) {
                table.entry(fd).output = Some(stream);
            }
        }
        table
    }

    /// The descriptors of each standard stream that will survive an exec.
    pub fn bequeath(&self) -> [[u32; 16]; 2] {
        STREAMS.map(|stream| {
            let mut survivors = (0..).zip(&self.0).filter(|(fd, entry): &(u32, _)| {
                entry.output == Some(stream) && query((*fd).into(), libc::F_GETFD) == 0
            });
            core::array::from_fn(|_| survivors.next().map_or(0, |(fd, _)| fd + 1))
        })
    }

    fn entry(&mut self, fd: u32) -> &mut Entry {
        if fd as usize >= self.0.len() {
            self.0.resize(fd as usize + 1, Entry::default());
        }
        &mut self.0[fd as usize]
    }

    /// `None` if it is not open.
    #[inline]
    pub fn get(&mut self, fd: u64) -> Option<Descriptor> {
        match self.0.get(fd as u32 as usize) {
            Some(&Entry { kind: Some(kind), output }) => Some(Descriptor { kind, output }),
            _ => self.learn(fd as u32),
        }
    }

    fn learn(&mut self, fd: u32) -> Option<Descriptor> {
        let stat = status(libc::SYS_fstat, fd.into())?;
        let (kind, identity) = (classify(fd, &stat), FileStatus(&stat).identity());
        // It may have been opened as /dev/stdout, or received from another process.
        let mut streams = STREAMS.into_iter().zip(shared().settings.streams);
        let entry = self.entry(fd);
        entry.kind = Some(kind);
        entry.output =
            entry.output.or(streams.find(|(_, file)| *file == identity).map(|(stream, _)| stream));
        Some(Descriptor { kind, output: entry.output })
    }

    pub fn close(&mut self, first: u32, last: u32) {
        let end = self.0.len().min(last as usize + 1);
        self.0[end.min(first as usize)..end].fill(Entry::default());
    }

    pub fn duplicate(&mut self, old: u32, new: u32) {
        *self.entry(new) = self.0.get(old as usize).copied().unwrap_or_default();
    }
}
