//! Decides what to keep of a mapped file, and keeps it once.

use crate::chaos::Director;
use retake_record_runtime::protocol::{FileStatus, Shared};
use retake_trace_format::{FileId, Range, SnapshotCache, TraceWriter};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Of a larger file that is not a program or library, only the mapped part is kept.
const SMALL: u64 = 256 << 10;

pub struct Snapshots<'a> {
    pub writer: &'a TraceWriter,
    pub shared: &'a Shared,
    pub cache: Option<SnapshotCache>,
    pub director: Option<Director<'a>>,
}

#[derive(Clone, Copy)]
pub struct Snapshot {
    pub id: FileId,
    /// Where in the file it starts.
    pub start: u64,
    pub identity: u64,
}

impl Snapshots<'_> {
    /// A snapshot that holds at least `mapped` of the file.
    pub fn take(&self, file: &File, path: &[u8], mapped: Range) -> io::Result<Snapshot> {
        let stat = nix::sys::stat::fstat(file)?;
        let (identity, version) = (FileStatus(&stat).identity(), FileStatus(&stat).version());
        self.shared.watch_file(identity);
        if let Some(director) = self.director.as_ref().filter(|_| is_elf(file)) {
            director.meet(file, path, identity, stat.st_size as u64);
        }
        if let Some(id) = self.shared.find_snapshot(version) {
            return Ok(Snapshot { id, start: 0, identity });
        }
        let whole = Range::new(0, stat.st_size as u64);
        let part = mapped.intersection(whole);
        if whole.length > SMALL && part != whole && !is_elf(file) {
            let id = self.writer.snapshot(file, path, Some(part), None)?;
            return Ok(Snapshot { id, start: mapped.start, identity });
        }
        let is_settled = is_settled(&stat);
        let id = self.writer.snapshot(file, path, None, self.cache.as_ref())?;
        if is_settled {
            self.shared.publish_snapshot(version, id);
        }
        Ok(Snapshot { id, start: 0, identity })
    }
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF"
}

/// Whether a further change would show in the file's times, which advance in steps. Writes
/// through a mapping need not show at all, so files in memory, which are made for that, never are.
fn is_settled(stat: &libc::stat) -> bool {
    let step = Duration::from_millis(if stat.st_ctime_nsec == 0 { 2500 } else { 50 });
    let changed =
        UNIX_EPOCH + Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32);
    stat.st_nlink != 0 && SystemTime::now().duration_since(changed).is_ok_and(|age| age > step)
}
