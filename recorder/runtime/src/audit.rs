//! A test mode that proves the system call table.
//!
//! It copies the guest's memory before a call, applies to the copy what the call logs, as a replay
//! would, and compares. Shared memory is left out, since whatever is read from it is logged.

use crate::protocol::{AUDIT_NOTICE, Audit};
use crate::supervisor::shared;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::fmt::Arguments;
use core::sync::atomic::Ordering::Relaxed;
use retake_runtime::layout::page_down;
use retake_runtime::{memory, sys};
use retake_syscalls::{Argument, Lookup, Printed};
use retake_trace_format::record::{Call, Effect};
use retake_trace_format::{Gpr, PAGE, Range};
use xxhash_rust::xxh3::xxh3_64;

/// Larger regions are reservations, such as a sanitizer's shadow, and take too long to search.
const MAX_REGION: u64 = 16 << 30;
/// A sample has this many of each kind of call, and about as many again as their number triples.
const SAMPLE: u32 = 4;

type Page = [u64; PAGE as usize / 8];

/// What memory should hold.
struct Expected {
    /// By address. An anonymous page that is not here had never been touched.
    pages: BTreeMap<u64, Box<Page>>,
    anonymous: Vec<Range>,
    /// The call has given these new contents by other means than a write.
    replaced: Vec<Range>,
}

struct State {
    expected: Option<Expected>,
    /// How many calls of each [`kind`] there have been.
    counts: BTreeMap<u64, u32>,
}

struct Global(UnsafeCell<State>);

// SAFETY: only the task that has the turn uses it.
unsafe impl Sync for Global {}

static STATE: Global = Global(UnsafeCell::new(State { expected: None, counts: BTreeMap::new() }));

fn with<T>(action: impl FnOnce(&mut State) -> T) -> T {
    // SAFETY: the caller has the turn, and no action in this module comes back here.
    action(unsafe { &mut *STATE.0.get() })
}

#[inline]
pub fn is_on() -> bool {
    shared().settings.audit != Audit::Off
}

/// A write has been logged.
#[cold]
pub fn note_write(address: u64, bytes: &[u8]) {
    with(|state| {
        let Some(expected) = &mut state.expected else { return };
        for part in memory::pages(Range::new(address, bytes.len() as u64)) {
            let start = page_down(part.start);
            if !expected.pages.contains_key(&start)
                && !expected.anonymous.iter().any(|range| range.contains(start))
            {
                continue;
            }
            let page = expected.pages.entry(start).or_insert_with(|| Box::new([0; _]));
            let length = part.length as usize;
            bytes_of(page)[(part.start - start) as usize..][..length]
                .copy_from_slice(&bytes[(part.start - address) as usize..][..length]);
        }
    })
}

/// Another effect has been logged. Those that matter here need the turn.
#[cold]
pub fn note_effect(effect: &Effect) {
    let range = match *effect {
        Effect::Map { range, .. } | Effect::Discard { range } => range,
        Effect::Move { range, to } => Range::new(to, range.length),
        _ => return,
    };
    with(|state| state.expected.iter_mut().for_each(|expected| expected.replaced.push(range)));
}

fn bytes_of(page: &mut Page) -> &mut [u8; PAGE as usize] {
    // SAFETY: the sizes are equal, and any bytes are valid for both.
    unsafe { &mut *core::ptr::from_mut(page).cast() }
}

/// Visits the anonymous pages that have been touched, and are not swapped out.
fn each_resident(range: Range, mut visit: impl FnMut(u64)) {
    let mut states = [0u8; 4096];
    let stride = states.len() as u64 * PAGE;
    for start in (range.start..range.end()).step_by(stride as usize) {
        let part = Range::new(start, stride).intersection(range);
        let arguments = [start, part.length, sys::output(&mut states)];
        // SAFETY: `states` has a byte for each page.
        if unsafe { sys::call(libc::SYS_mincore, arguments) } == 0 {
            let pages = (part.start..part.end()).step_by(PAGE as usize).zip(&states);
            pages.filter(|(_, state)| **state & 1 != 0).for_each(|(address, _)| visit(address));
        }
    }
}

/// Tells apart calls that may write differently: by row, and by arguments that can be options.
fn kind(call: &Call) -> u64 {
    let mut words = [0, 0, 0, 0, 0, 0, call.number.into(), 0];
    if let Lookup::Known(row) = retake_syscalls::lookup(call.number.into(), &call.arguments) {
        words[7] = sys::input(row);
        for ((word, argument), value) in words.iter_mut().zip(row.arguments).zip(call.arguments) {
            use Argument::*;
            *word = match argument {
                Int | Hex | Named(_) | Flags(_) | Mixed(_) => value.min(512),
                _ => value.min(1),
            };
        }
    }
    xxh3_64(words.map(u64::to_le_bytes).as_flattened())
}

/// The first byte that is not as expected.
struct Difference {
    address: u64,
    expected: u8,
    found: u8,
}

impl Expected {
    fn compare(&self, address: u64, page: &Page) -> Option<Difference> {
        let mut now: Page = [0; _];
        memory::read(address, bytes_of(&mut now)).ok()?;
        let is_same = page.iter().zip(&now).fold(0, |bits, (old, new)| bits | old ^ new) == 0;
        if is_same || self.replaced.iter().any(|range| range.contains(address)) {
            return None;
        }
        let bytes = |page: Page| page.into_iter().flat_map(u64::to_le_bytes);
        let mut pairs = (address..).zip(bytes(*page).zip(bytes(now)));
        let (address, (expected, found)) = pairs.find(|(_, (old, new))| old != new)?;
        Some(Difference { address, expected, found })
    }

    fn first_difference(&self) -> Option<Difference> {
        let mut found = self.pages.iter().find_map(|(address, page)| self.compare(*address, page));
        for range in &self.anonymous {
            each_resident(*range, |address| {
                if found.is_none() && !self.pages.contains_key(&address) {
                    found = self.compare(address, &[0; _]);
                }
            });
        }
        found
    }
}

impl Task {
    /// [`Task::syscall`], with the comparison.
    #[cold]
    pub fn audited_syscall(&mut self) {
        let registers = self.machine.registers();
        let call =
            Call { number: registers[Gpr::Rax] as u32, arguments: registers.syscall_arguments() };
        if self.log.slot().is_none() || !self.is_in_sample(&call) {
            return self.syscall();
        }
        self.stop_the_others();
        let expected = self.copy_memory();
        with(|state| state.expected = Some(expected));
        let (own, others) = (self.mailbox.releases.load(Relaxed), self.progress_of_others());
        self.syscall();
        self.stop_the_others();
        // While a call waits, other threads may run, and then what changed says nothing about it.
        let was_alone =
            own == self.mailbox.releases.load(Relaxed) || others == self.progress_of_others();
        let expected = with(|state| state.expected.take());
        if let Some(expected) = expected.filter(|_| was_alone && self.log.slot().is_some())
            && let Some(Difference { address, expected, found }) = expected.first_difference()
        {
            self.report_unlogged(
                &call,
                format_args!("changed the byte at {address:#x} from {expected:#x} to {found:#x}"),
            );
        }
    }

    /// Fails the audit.
    #[cold]
    pub fn report_unlogged(&mut self, call: &Call, change: Arguments) {
        let call = Printed {
            number: call.number.into(),
            arguments: call.arguments,
            result: Some(self.machine.registers()[Gpr::Rax] as i64),
            argument_bytes: &|_| None,
            written_at: &|_| None,
        };
        self.notice(AUDIT_NOTICE, format_args!("{call} {change}, which its row does not declare"));
    }

    fn is_in_sample(&mut self, call: &Call) -> bool {
        shared().settings.audit != Audit::Sample
            || with(|state| {
                let count = state.counts.entry(kind(call)).or_default();
                *count = count.saturating_add(1);
                self.random.u32(..*count) < SAMPLE
            })
    }

    /// Changes whenever another task has run, since it must then have logged a release.
    fn progress_of_others(&mut self) -> u64 {
        let own = sys::input(self.mailbox);
        let others = self.space().members.iter().filter(|it| sys::input(it.mailbox) != own);
        others.fold(0, |digest, member| {
            let words = [digest, sys::input(member.mailbox), member.mailbox.releases.load(Relaxed)];
            xxh3_64(words.map(u64::to_le_bytes).as_flattened())
        })
    }

    fn copy_memory(&mut self) -> Expected {
        for (range, _) in self.all_regions().iter().filter(|(_, region)| region.grows_down) {
            self.follow_stack(range.start.saturating_sub(1));
        }
        let (mut pages, mut anonymous) = (BTreeMap::new(), Vec::new());
        let mut keep = |address| {
            let mut page: Box<Page> = Box::new([0; _]);
            if memory::read(address, bytes_of(&mut page)).is_ok() {
                pages.insert(address, page);
            }
        };
        for (range, region) in self.all_regions() {
            if !region.was_writable || region.shared || range.length > MAX_REGION {
                continue;
            } else if region.file.is_some() {
                (range.start..range.end()).step_by(PAGE as usize).for_each(&mut keep);
            } else if region.protection.readable() || region.protection.writable() {
                each_resident(range, &mut keep);
                anonymous.push(range);
            }
        }
        // A page that comes back from swap would look like one that was untouched until now.
        if crate::mappings::swap_is_in_use() {
            anonymous.clear();
        }
        Expected { pages, anonymous, replaced: Vec::new() }
    }
}
