//! How much memory a replica takes, from `/proc`.

use retake_trace_format::PAGE;
use std::fs;

/// What the kernel keeps for any process, such as its stack and its list of mappings.
const KERNEL_OVERHEAD: u64 = 128 << 10;
/// Of the times in `/proc`.
const TICKS_A_SECOND: f64 = 100.0;

pub struct Footprint {
    pid: i32,
    /// What has been accounted for.
    settled: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    faults: u64,
    kernel_ticks: u64,
}

pub struct Usage {
    /// Its share of all the replicas' memory.
    pub share: u64,
    /// What its end would free.
    pub private: u64,
}

impl Footprint {
    pub fn new(pid: i32) -> Self {
        Self { pid, settled: Counts::default() }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()
    }

    fn counts(&self) -> Counts {
        let stat = self.read("stat");
        let field = |index| stat.rsplit(')').next()?.split_whitespace().nth(index)?.parse().ok();
        let counts = field(7).zip(field(12));
        counts.map_or(self.settled, |(faults, kernel_ticks)| Counts { faults, kernel_ticks })
    }

    /// An upper bound on the memory that it has taken since [`Footprint::settle`]. It is cheap.
    pub fn fresh(&self) -> u64 {
        self.counts().faults.saturating_sub(self.settled.faults) * PAGE
    }

    /// The same for the seconds that this has cost it.
    pub fn kernel_seconds(&self) -> f64 {
        self.counts().kernel_ticks.saturating_sub(self.settled.kernel_ticks) as f64 / TICKS_A_SECOND
    }

    /// Returns what was fresh.
    pub fn settle(&mut self) -> u64 {
        let counts = self.counts();
        counts.faults.saturating_sub(std::mem::replace(&mut self.settled, counts).faults) * PAGE
    }

    /// What it would take if it were the only replica.
    pub fn resident(&self) -> u64 {
        field(&self.read("status"), "RssAnon:").unwrap_or(0)
    }

    /// What it takes even if it shares every page.
    pub fn overhead(&self) -> u64 {
        KERNEL_OVERHEAD + field(&self.read("status"), "VmPTE:").unwrap_or(0)
    }

    /// It is slow, as it walks the page tables.
    pub fn measure(&self) -> Usage {
        let (totals, overhead) = (self.read("smaps_rollup"), self.overhead());
        Usage {
            share: overhead + field(&totals, "Pss_Anon:").or(field(&totals, "Pss:")).unwrap_or(0),
            private: overhead + field(&totals, "Private_Dirty:").unwrap_or(0),
        }
    }
}

fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    value.trim().strip_suffix(" kB")?.parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}
