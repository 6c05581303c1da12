//! How much memory a replica takes, from `/proc`.

use retake_trace_format::PAGE;
use std::fs;

/// What the kernel keeps for any process, such as its stack and its list of mappings.
const KERNEL_OVERHEAD: u64 = 128 << 10;

pub struct Footprint {
    pid: i32,
    /// The page faults that have been accounted for.
    settled_faults: u64,
}

pub struct Usage {
    /// Its share of all the replicas' memory.
    pub share: u64,
    /// What its end would free.
    pub private: u64,
}

impl Footprint {
    pub fn new(pid: i32) -> Self {
        Self { pid, settled_faults: 0 }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()
    }

    fn faults(&self) -> u64 {
        let stat = self.read("stat");
        let minor = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(7));
        minor.and_then(|count| count.parse().ok()).unwrap_or(self.settled_faults)
    }

    /// An upper bound on the memory that it has taken since [`Footprint::settle`]. It is cheap.
    pub fn fresh(&self) -> u64 {
        self.faults().saturating_sub(self.settled_faults) * PAGE
    }

    /// Returns what was fresh.
    pub fn settle(&mut self) -> u64 {
        let faults = self.faults();
        faults.saturating_sub(std::mem::replace(&mut self.settled_faults, faults)) * PAGE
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
