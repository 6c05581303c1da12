//! How a run's schedule was perturbed. A replay needs none of it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// How the threads of each process take turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// Decides priorities and the lengths of turns.
    pub seed: u64,
    /// About how many ticks the first turns last.
    pub first_turn: u64,
    /// From this tick of a process on, its thread of highest priority runs.
    pub ranked_from: u64,
    /// After this many ticks in a row that thread falls to the lowest, since it may be spinning.
    pub longest_turn: u64,
    /// For how many nanoseconds a pause goes on once no other thread can run.
    pub grace: u64,
    /// Several threads may be paused at once.
    pub overlaps: bool,
}

/// What an [`Aim`] waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Trigger {
    /// A thread is about to run a certain instruction.
    #[default]
    Code,
    /// The threads of a process have run [`Aim::first`] ticks between them.
    Tick,
    ThreadStart,
    /// A thread is back from a call that may block, or has started a child.
    WakeUp,
    /// By fork or by exec.
    ProcessStart,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Action {
    #[default]
    Pause,
    /// The thread falls to the lowest priority.
    Demote,
    /// The thread draws a new priority.
    Reshuffle,
    /// The next signal is delivered here: it waits for the thread, or the thread for it.
    Signal,
}

/// One perturbation, and the occasions on which it is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aim {
    pub trigger: Trigger,
    pub action: Action,
    /// Occasions count only while the process has more than one thread.
    pub among_threads: bool,
    /// Occasions are numbered from 0, over all processes. It is made on `count` of them.
    pub first: u64,
    pub stride: u64,
    pub count: u64,
    /// If above 1, it is made only on about one in so many of those, which `seed` picks.
    pub odds: u32,
    pub seed: u64,
    /// A pause ends when other threads have run this many ticks, or after this many nanoseconds.
    pub ticks: u64,
    pub nanoseconds: u64,
}

impl Aim {
    pub fn takes(&self, occasion: u64) -> bool {
        let stride = self.stride.max(1);
        let since = occasion.checked_sub(self.first);
        since.is_some_and(|since| since % stride == 0 && since / stride < self.count)
            && xxh3_64_with_seed(&occasion.to_le_bytes(), self.seed)
                .is_multiple_of(self.odds.max(1).into())
    }
}

#[cfg(feature = "std")]
pub use stored::{Perturbation, Perturbations, Place, SourceLine};

#[cfg(feature = "std")]
mod stored {
    use super::{Aim, Rules};
    use crate::index::Hash;
    use crate::{Attachment, Position, TaskId, Trace, TraceError};
    use serde::{Deserialize, Serialize};
    use std::io;
    use std::path::Path;

    /// What `--chaos` did to one run. A trace has it as an attachment.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Perturbations {
        pub rules: Rules,
        /// For how many nanoseconds some thread was held back.
        pub delay: u64,
        pub applied: Vec<Perturbation>,
    }

    #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Perturbation {
        pub aim: Aim,
        /// How many occasions there were, and on how many it was made.
        pub reached: u64,
        pub made: u64,
        /// Where it was first made.
        pub task: TaskId,
        pub at: Position,
        /// `None` in code that no file holds.
        pub place: Option<Place>,
    }

    /// An instruction, in terms that outlast a new build.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Place {
        pub path: Vec<u8>,
        pub hash: Hash,
        pub offset: u64,
        pub function: Option<String>,
        pub line: Option<SourceLine>,
        /// The function whose code it is in, which differs where `function` was inlined.
        pub container: Option<String>,
        /// Its place among the accesses and calls of the line, or else of the function.
        pub ordinal: u32,
        pub siblings: u32,
    }

    #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct SourceLine {
        pub file: String,
        pub number: u32,
        /// The line on which the function begins.
        pub function_number: u32,
        /// A digest of the line without its spaces, or 0 if the source was not found.
        pub digest: u64,
    }

    impl Perturbations {
        pub const KIND: &str = "chaos";
        /// A recorder writes a few hundred bytes for each perturbation.
        const MAX_SIZE: u64 = 4 << 20;

        pub fn attach_to(&self, folder: &Path) -> io::Result<()> {
            let bytes = postcard::to_extend(self, Vec::new()).map_err(io::Error::other)?;
            Attachment::add(folder, Self::KIND, &bytes)
        }

        pub fn of(trace: &Trace) -> Result<Option<Self>, TraceError> {
            let found = trace.attachments().iter().find(|it| it.kind == Self::KIND);
            found.map(|it| it.decode(trace.folder(), Self::MAX_SIZE)).transpose()
        }
    }
}
