//! What the supervisor asks of a chaotic run, and what the run has found, for all its processes.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use retake_trace_format::chaos::{Aim, Rules, Trigger};

pub const MAX_AIMS: usize = 96;
const MAX_TARGETS: usize = 512;
const MAX_LIBRARIES: usize = 256;
const MAX_SITES: usize = 1 << 15;

/// Why a site matters. It touched memory that another thread did, and one of them wrote.
pub const SHARES: u32 = 1;
/// The same with a signal handler.
pub const MEETS_HANDLER: u32 = 2;
pub const ENTERS_KERNEL: u32 = 4;
/// It is a call that led to a site of the program's own that shares.
pub const LEADS_THERE: u32 = 8;
pub const IN_LIBRARY: u32 = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Plan {
    /// The most nanoseconds for which threads may be held back. 0 for a run without chaos.
    pub budget: u64,
    pub rules: Rules,
    /// How many executions of each site the survey looks at. 0 for no survey.
    pub survey_quota: u32,
    /// The survey pauses at about one in this many of the sites that it finds. 0 for none.
    pub impromptu_odds: u32,
    /// What such a pause is like.
    pub impromptu: Aim,
    pub aim_count: usize,
    pub aims: [Aim; MAX_AIMS],
}

/// An instruction: the identity of its file, and its offset there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub file: u64,
    pub offset: u64,
}

#[repr(C)]
pub struct SharedSpot([AtomicU64; 2]);

impl SharedSpot {
    pub fn set(&self, spot: Spot) {
        self.0[1].store(spot.offset, Relaxed);
        self.0[0].store(spot.file, Release);
    }

    pub fn get(&self) -> Option<Spot> {
        let file = self.0[0].load(Acquire);
        (file != 0).then(|| Spot { file, offset: self.0[1].load(Relaxed) })
    }
}

/// What became of an aim.
#[repr(C)]
pub struct Tally {
    pub reached: AtomicU64,
    pub made: AtomicU64,
    /// These tell of the first time that it was made.
    pub occasion: AtomicU64,
    pub among_threads: AtomicU32,
    pub task: AtomicU32,
    pub tick: AtomicU64,
    pub pc: AtomicU64,
    pub spot: SharedSpot,
}

#[repr(C)]
pub struct Site {
    key: AtomicU64,
    pub spot: SharedSpot,
    pub marks: AtomicU32,
    /// How often it ran while its process had one thread, and more.
    pub hits: [AtomicU32; 2],
}

/// Valid when zeroed.
#[repr(C)]
pub struct Board {
    /// Written before the program starts.
    pub plan: Plan,
    /// Those of the plan's aims, and then those of impromptu pauses.
    pub tallies: [Tally; MAX_AIMS],
    pub impromptu_count: AtomicUsize,
    /// How often each [`Trigger`] has come.
    occasions: [AtomicU64; 5],
    /// The most ticks that the threads of any one process have run.
    pub ticks: AtomicU64,
    /// For how long some thread has been held back, in nanoseconds.
    pub delay: AtomicU64,
    delay_counted_until: AtomicU64,
    pub(super) surveyed: AtomicU64,
    target_count: AtomicUsize,
    /// The instructions that are aimed at, each with the index of its aim.
    targets: [(SharedSpot, AtomicUsize); MAX_TARGETS],
    /// The identities of the system's libraries.
    libraries: [AtomicU64; MAX_LIBRARIES],
    site_count: AtomicUsize,
    /// Those in use come first, so that a small program touches few pages.
    sites: [Site; MAX_SITES],
    /// A hash table: one more than an index into `sites`.
    site_index: [AtomicU32; 2 * MAX_SITES],
}

impl Board {
    pub fn occasions(&self, trigger: Trigger) -> &AtomicU64 {
        &self.occasions[trigger as usize]
    }

    /// For the supervisor alone, before the file's mapping can be used.
    pub fn add_target(&self, spot: Spot, aim: usize) {
        let count = self.target_count.load(Relaxed);
        if let Some(target) = self.targets.get(count) {
            target.0.set(spot);
            target.1.store(aim, Relaxed);
            self.target_count.store(count + 1, Release);
        }
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = (Spot, usize)> {
        let targets = self.targets.iter().take(self.target_count.load(Acquire));
        targets.filter_map(|(spot, aim)| Some((spot.get()?, aim.load(Relaxed))))
    }

    /// For the supervisor alone.
    pub fn add_library(&self, file: u64) {
        if let Some(free) = self.libraries.iter().find(|it| it.load(Relaxed) == 0) {
            free.store(file, Relaxed);
        }
    }

    pub(super) fn is_library(&self, file: u64) -> bool {
        let known = self.libraries.iter().map(|it| it.load(Relaxed));
        known.take_while(|it| *it != 0).any(|it| it == file)
    }

    /// `None` if there is no room. Two processes that add one site at once may each get their own.
    pub(super) fn site(&self, spot: Spot) -> Option<&Site> {
        let key = (spot.file ^ spot.offset).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let places = (0..16).map(|step| ((key >> 32) as usize + step) % self.site_index.len());
        for place in places.map(|place| &self.site_index[place]) {
            let Some(index) = (place.load(Acquire) as usize).checked_sub(1) else {
                let index = self.site_count.fetch_add(1, Relaxed);
                let site = self.sites.get(index)?;
                site.key.store(key, Relaxed);
                site.spot.set(spot);
                place.store(index as u32 + 1, Release);
                return Some(site);
            };
            if let Some(site) = self.sites.get(index).filter(|it| it.key.load(Relaxed) == key) {
                return Some(site);
            }
        }
        None
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().take(self.site_count.load(Relaxed))
    }

    /// Counts a stretch of time as delay, but for what another thread has counted already.
    pub(super) fn count_delay(&self, start: u64, end: u64) {
        let counted = self.delay_counted_until.fetch_max(end, Relaxed);
        self.delay.fetch_add(end.saturating_sub(start.max(counted)), Relaxed);
    }

    /// A twentieth is kept back, since sleeps end late.
    pub(super) fn delay_left(&self) -> u64 {
        (self.plan.budget - self.plan.budget / 20).saturating_sub(self.delay.load(Relaxed))
    }
}
