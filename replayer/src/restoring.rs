//! Gives a new replay process the pages of a keyframe, once it has mapped the regions.
//!
//! Most of the time goes to the kernel's finding memory, so several threads write a large keyframe
//! straight into the process. Whatever they leave goes through the socket, which needs no permission.

use crate::process::Process;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::{PAGE, Pages, SpaceId, Trace, TraceError};
use std::io::IoSlice;
use std::thread;

/// The most bytes in one message or write.
const MAX_RUN: usize = 128 << 10;
/// The bytes of memory from which a keyframe counts as large.
const LARGE: u64 = 32 << 20;
const MAX_THREADS: u64 = 4;
/// Threads take turns by so many bytes, and so share no page table.
const STRIPE: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Restoration<'a> {
    pub trace: &'a Trace,
    pub space: SpaceId,
    pub keyframe: &'a Keyframe,
}

/// Hands runs of `wanted` pages to `take`, each after its address, for as long as that says so.
/// Returns whether it took them all.
fn for_each_run(
    mut pages: Pages,
    wanted: impl Fn(u64) -> bool,
    mut take: impl FnMut(&[u8]) -> bool,
) -> Result<bool, TraceError> {
    let (mut page, mut run, mut end) = ([0; PAGE as usize], Vec::new(), 0);
    loop {
        let next = pages.read_if(&wanted, &mut page)?;
        if !run.is_empty() && (next != Some(end) || run.len() > MAX_RUN) {
            if !take(&run) {
                return Ok(false);
            }
            run.clear();
        }
        let Some(address) = next else { return Ok(true) };
        if run.is_empty() {
            run.extend(address.to_le_bytes());
        }
        run.extend_from_slice(&page);
        end = address + PAGE;
    }
}

impl Restoration<'_> {
    pub fn is_large(self) -> bool {
        self.trace.keyframe(self.space, self.keyframe.id).is_ok_and(|it| it.memory() >= LARGE)
    }

    pub fn give_pages(self, process: &mut Process) -> Result<(), TraceError> {
        let is_written = self.is_large() && self.write_on_threads(Pid::from_raw(process.pid()));
        let is_left = |address| !(is_written && self.is_writable(address));
        // If it takes no more, it has left a last report that says why.
        if for_each_run(self.pages()?, is_left, |run| process.send(run).is_ok())? {
            let _ = process.send(&[]);
        }
        Ok(())
    }

    fn pages(self) -> Result<Pages, TraceError> {
        self.trace.pages(self.space, self.keyframe.id)
    }

    fn is_writable(self, address: u64) -> bool {
        let regions = &self.keyframe.state.regions;
        let region = regions.get(regions.partition_point(|(range, _)| range.end() <= address));
        region.is_some_and(|(range, it)| range.contains(address) && it.protection.writable())
    }

    /// Returns whether all the writable pages are there. Damage is left for the other way to report.
    fn write_on_threads(self, pid: Pid) -> bool {
        let count =
            thread::available_parallelism().map_or(1, |it| MAX_THREADS.min(it.get() as u64));
        let write = |run: &[u8]| {
            let (address, bytes) = run.split_first_chunk().expect("a run has its address");
            let place = RemoteIoVec { base: usize::from_le_bytes(*address), len: bytes.len() };
            process_vm_writev(pid, &[IoSlice::new(bytes)], &[place]) == Ok(bytes.len())
        };
        let write_share = move |number| {
            let is_own = |address| address / STRIPE % count == number && self.is_writable(address);
            self.pages().and_then(|pages| for_each_run(pages, is_own, write)).unwrap_or(false)
        };
        thread::scope(|scope| {
            let spawn = |it| thread::Builder::new().spawn_scoped(scope, move || write_share(it));
            let others: Vec<_> = (1..count).map(spawn).collect();
            write_share(0)
                && others.into_iter().all(|it| it.is_ok_and(|it| it.join().unwrap_or(false)))
        })
    }
}
