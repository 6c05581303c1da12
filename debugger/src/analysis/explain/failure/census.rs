//! Follows the allocator, and notes what is done to the watched memory outside the life or the
//! bounds of its blocks.

use super::watch::{Mask, members};
use crate::analysis::allocator::{Allocator, Block, Change, Service};
use crate::timeline::Moment;
use crate::timeline::observation::{Access, Code, Run};
use retake_trace_format::record::{Effect, Record};
use retake_trace_format::{Range, TaskId};

/// String functions read whole vectors, and so past the end of a block, by design.
const WIDEST_SCALAR: u64 = 8;
/// The allocator keeps a block's size in this many bytes before it.
pub const HEADER: u64 = 8;
const ALIGNMENT: u64 = 16;
const LEAST_BLOCK: u64 = 24;
/// Memory further than this past a block may be anybody's.
const MAX_OVERRUN: u64 = 64;

/// An access to a block that is freed, or else past its end.
#[derive(Clone, Copy)]
pub struct Trespass {
    pub moment: Moment,
    pub block: Block,
    pub writes: bool,
}

/// A call that gives a block back.
#[derive(Clone, Copy)]
pub struct Release {
    pub moment: Moment,
    pub pointer: u64,
    /// The one that held the address then.
    pub block: Option<Block>,
}

impl Release {
    pub fn is_repeated(&self) -> bool {
        self.block.is_some_and(|it| it.freed.is_some() && it.range.start == self.pointer)
    }
}

/// What the heap was like at one of the reads that were asked about.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub read: Moment,
    pub range: Range,
    /// That read, or else the latest write, if it was one.
    pub trespass: Option<Trespass>,
    /// The live block that held the memory.
    pub holder: Option<Block>,
    /// The last to have held it and been freed.
    pub former: Option<Block>,
}

struct Watched {
    range: Range,
    reads: Vec<Moment>,
    /// The latest write from outside the allocator, if it was one.
    trespass: Option<Trespass>,
    holder: Option<Block>,
    former: Option<Block>,
    /// A freed block whose addresses have since been mapped for another use.
    replaced: Option<Block>,
}

pub struct Census {
    pub allocator: Allocator,
    pub sightings: Vec<Sighting>,
    /// The latest that concerned watched memory.
    pub repeated_release: Option<Release>,
    /// The call of the allocator that `task` made last, if that was one.
    pub last_release: Option<Release>,
    /// Some block is not known, so nothing far from all blocks can be said to lie outside them.
    pub is_incomplete: bool,
    /// The program has asked the allocator, and may use the padding of its blocks.
    uses_padding: bool,
    watched: Vec<Watched>,
    /// Those that may be on the heap.
    heeded: Mask,
    task: TaskId,
    services: Vec<Option<Service>>,
}

/// Where the room ends that glibc gives a block.
pub fn padded_end(block: &Block) -> u64 {
    let length = (block.range.length.max(LEAST_BLOCK).saturating_add(HEADER)).div_ceil(ALIGNMENT);
    block.range.start.saturating_add(length.saturating_mul(ALIGNMENT) - HEADER)
}

impl Census {
    /// Each range comes with the reads of it to report on. `task` is the one that fails.
    pub fn new(
        allocator: Allocator,
        task: TaskId,
        ranges: Vec<(Range, Vec<Moment>)>,
        heeded: Mask,
    ) -> Self {
        let watch = |(range, reads)| Watched {
            range,
            reads,
            trespass: None,
            holder: None,
            former: None,
            replaced: None,
        };
        Self {
            allocator,
            sightings: Vec::new(),
            repeated_release: None,
            last_release: None,
            is_incomplete: false,
            uses_padding: false,
            watched: ranges.into_iter().map(watch).collect(),
            heeded,
            task,
            services: Vec::new(),
        }
    }

    /// The latest bad write of each of `ranges` that has had one.
    pub fn bad_writes(&self, ranges: &[Range]) -> impl Iterator<Item = Trespass> {
        ranges
            .iter()
            .filter_map(|range| self.watched.iter().find(|it| it.range == *range)?.trespass)
    }

    pub fn learn(&mut self, code: &Code) {
        self.allocator.learn(code);
        self.services.push(self.allocator.entries().get(&code.instructions[0].ip()).copied());
    }

    /// Returns whether the run is the allocator's. `renewed` is told of watched memory that is
    /// given out.
    #[inline]
    pub fn run(&mut self, run: Run<'_>, mut renewed: impl FnMut(Range)) -> bool {
        if let Some(service) = self.services[run.code.id as usize]
            && !self.allocator.is_inside(run.task)
        {
            self.enter(run, service);
        }
        self.allocator.run(run, |change| {
            let (Change::Allocated(block) | Change::Freed(block)) = change else {
                return self.is_incomplete = true;
            };
            for index in members(self.heeded) {
                let watched = &mut self.watched[index];
                if !block.range.overlaps(watched.range) {
                } else if block.freed.is_some() {
                    (watched.holder, watched.former) = (None, Some(block));
                } else {
                    (watched.holder, watched.trespass) = (Some(block), None);
                    renewed(watched.range);
                }
            }
        })
    }

    fn enter(&mut self, run: Run<'_>, service: Service) {
        use Service::{Free, Inspect, Resize, ResizeArray, ResizeRust};
        self.uses_padding |= service == Inspect;
        let releases = matches!(service, Free | Resize | ResizeArray | ResizeRust);
        let release = run.words.first().filter(|it| releases && **it != 0).map(|&pointer| {
            let near = self.allocator.heap.block_at_or_below(pointer);
            let block = near.filter(|it| it.range.start == pointer || it.range.contains(pointer));
            Release { moment: run.moment(0), pointer, block }
        });
        if let Some(again) = release.filter(Release::is_repeated)
            && self
                .watched
                .iter()
                .any(|it| again.block.is_some_and(|block| block.range.overlaps(it.range)))
        {
            self.repeated_release = release;
        }
        if run.task == self.task {
            self.last_release = release;
        }
    }

    /// The block against which an access of watched memory offends.
    fn offended(&self, watched: &Watched, access: Access) -> Option<Block> {
        let (start, touched) = (access.range.start, access.range.intersection(watched.range));
        if watched
            .holder
            .is_some_and(|it| it.range.start <= start && touched.end() <= it.range.end())
        {
            return None;
        }
        let block = self
            .allocator
            .heap
            .block_at_or_below(start)
            .filter(|it| watched.replaced != Some(*it))?;
        let end = if self.uses_padding { padded_end(&block) } else { block.range.end() };
        let reach = if self.is_incomplete { HEADER } else { MAX_OVERRUN };
        let is_wrong = match block.freed {
            Some(_) => block.range.contains(touched.start),
            None => {
                (access.writes || access.range.length <= WIDEST_SCALAR)
                    && touched.end() > end
                    && start < padded_end(&block).saturating_add(reach)
            }
        };
        // What runs out of one block can come to the next, which may be free.
        let below = || {
            let below = self.allocator.heap.block_at_or_below(block.range.start.checked_sub(1)?)?;
            let header = Range::new(block.range.start.wrapping_sub(HEADER), HEADER);
            let writes = self.watched.iter().filter(|it| it.range.overlaps(header));
            writes.filter_map(|it| it.trespass).any(|it| it.block == below).then_some(below)
        };
        is_wrong.then(|| below().filter(|_| access.writes).unwrap_or(block))
    }

    pub fn touch(&mut self, touched: Mask, moment: Moment, access: Access, is_of_allocator: bool) {
        // What the allocator makes of an overwritten size mends nothing.
        for index in members(if is_of_allocator { 0 } else { touched & self.heeded }) {
            let watched = &self.watched[index];
            let is_asked = access.reads && watched.reads.contains(&moment);
            if !(is_asked || access.writes) {
                continue;
            }
            let trespass = self.offended(watched, access).map(|block| Trespass {
                moment,
                block,
                writes: access.writes,
            });
            if is_asked {
                let Watched { range, holder, former, .. } = *watched;
                let trespass = trespass.or(watched.trespass);
                self.sightings.push(Sighting { read: moment, range, trespass, holder, former });
            }
            if access.writes {
                self.watched[index].trespass = trespass;
            }
        }
    }

    pub fn record(&mut self, at: Moment, record: &Record) {
        self.allocator.record(at, record);
        if let Record::Effect(Effect::Map { range, .. }) = *record {
            for watched in self.watched.iter_mut().filter(|it| it.range.overlaps(range)) {
                let block = self.allocator.heap.block_at(watched.range.start);
                watched.replaced = block.filter(|it| it.freed.is_some());
            }
        }
    }
}
