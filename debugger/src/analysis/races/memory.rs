//! Checks each access against those that are remembered, and passes clocks through the memory that
//! synchronises.

use super::clocks::{Clock, Clocks};
use super::recent::Recent;
use super::shadow::{Cell, GRANULE, Granule, Kind, Shadow, granules};
use foldhash::HashMap;
use retake_trace_format::{PAGE, Range};

/// Of granules that synchronise. With few threads, each takes about 200 bytes.
const MAX_OBJECTS: usize = 4_000_000;
/// More releases than this do not come between two looks at the clocks.
const CLOCK_MARGIN: u32 = 1 << 26;

/// Some bytes of a granule through which threads synchronise.
#[derive(Default)]
struct Object {
    bytes: u64,
    released: Clock,
    /// What the readers of a read-write lock released. Only a writer acquires it.
    released_by_readers: Clock,
    /// It has been released outside the library functions whose locks do not count.
    is_public: bool,
    /// An atomic operation has written it. Otherwise it was judged by its use.
    is_certain: bool,
}

/// Two accesses with no order between them.
#[derive(Clone, Copy, Debug)]
pub struct Conflict {
    pub range: Range,
    pub earlier: Cell,
    pub later: Cell,
}

/// How an access is made, beyond what its cell says.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// It is one instruction's, and no wider than a register.
    pub is_scalar: bool,
    /// It is made within a function such as `printf`, whose locks order nothing of the program's.
    pub is_private: bool,
}

pub struct Memory {
    pub shadow: Shadow,
    /// Never has an access of a watched granule, since each of those counts.
    pub recent: Recent,
    pub clocks: Clocks,
    objects: HashMap<u64, Vec<Object>>,
    /// That of the running thread.
    pub slot: usize,
    /// Its epoch, as in a cell.
    pub epoch: u64,
    /// For the caller to take away.
    pub conflicts: Vec<Conflict>,
}

enum Verdict {
    Race,
    /// One of them is taken for an atomic move.
    Synchronisation,
    Harmless,
}

fn judge(earlier: Cell, later: Cell, manner: Manner) -> Verdict {
    use Kind::*;
    match (earlier.kind(), later.kind()) {
        (Atomic, Atomic) => Verdict::Harmless,
        // A thread's last steps tidy the allocator's lists.
        (Free, Runtime) if later.writes() || !manner.is_private => Verdict::Harmless,
        (Free | Plain, _) | (_, Free | Plain) => Verdict::Race,
        (Data, Runtime | Atomic) | (Runtime | Atomic, Data) => Verdict::Harmless,
        (Data, _) | (_, Data) => Verdict::Race,
        (LikelyPlain, Atomic) | (Atomic, LikelyPlain) => Verdict::Synchronisation,
        (LikelyPlain, _) | (_, LikelyPlain) => Verdict::Race,
        _ if manner.is_scalar && !manner.is_private => Verdict::Synchronisation,
        _ => Verdict::Harmless,
    }
}

/// Whether `cell` and `new` would race if they had a byte in common.
#[inline]
fn is_rival(cell: Cell, new: Cell, known: &Clock) -> bool {
    cell.bytes() != 0 && (cell.writes() || new.writes()) && !known.knows(cell.epoch())
}

/// Stores `new`, in place of what it makes redundant or else of the least useful cell.
#[inline]
fn remember(granule: &mut Granule, new: Cell, known: &Clock, has_rivals: bool) {
    let flags = granule[0].0 & Cell::WATCHED | if has_rivals { Cell::CROWDED } else { 0 };
    let (mut bytes, epoch) = (new.bytes(), new.epoch());
    for cell in granule.iter_mut().filter(|cell| cell.bytes() != 0) {
        if (cell.0 ^ new.0) & Cell::IDENTITY == 0 {
            bytes |= std::mem::replace(cell, Cell::EMPTY).bytes();
        } else if known.knows(cell.epoch())
            // A thread's read and write in one epoch may be at two lines, which both race.
            && (cell.writes() == new.writes() || new.writes() && cell.epoch() != epoch)
            && (!new.is_weak() || cell.kind() == new.kind())
            && !cell.outranks(new)
        {
            cell.0 &= !new.bytes();
        }
    }
    let displaced = std::mem::replace(&mut granule[new.home()], Cell(new.0 | bytes | flags));
    granule[1 - new.home()].0 |= flags;
    if displaced.bytes() != 0 {
        let worth = |cell: Cell| match cell.bytes() {
            0 => 0,
            _ => 1 + u32::from(!known.knows(cell.epoch())) + 2 * u32::from(cell.writes()),
        };
        let spare = if worth(granule[2]) < worth(granule[3]) { granule[3] } else { granule[2] };
        (granule[2], granule[3]) = (Cell(displaced.0 & !Cell::FLAGS), spare);
    }
}

/// Does what [`remember`] would in the commonest case: `new` has the whole granule, and is ordered
/// after all that is there. False if it does nothing.
#[inline]
fn take_over(granule: &mut Granule, new: Cell, known: &Clock) -> bool {
    let [write, read, first, second] = *granule;
    let is_past = |cell: Cell| cell.0 & Cell::FLAGS == 0 && known.knows(cell.epoch());
    let is_simple = new.bytes() == Cell::BYTES
        && (first.bytes() | second.bytes()) == 0
        && !new.is_weak()
        && !granule[new.home()].outranks(new)
        && is_past(write)
        && is_past(read);
    if is_simple {
        granule[new.home()] = new;
        if new.writes() && read.epoch() != new.epoch() {
            granule[1] = Cell::EMPTY;
        }
    }
    is_simple
}

impl Memory {
    pub fn new() -> Self {
        let (clocks, objects, conflicts) = Default::default();
        Self {
            shadow: Shadow::new(),
            recent: Recent::new(),
            clocks,
            objects,
            slot: 0,
            epoch: 0,
            conflicts,
        }
    }

    pub fn switch_to(&mut self, slot: usize) {
        (self.slot, self.epoch) = (slot, Cell::epoch_bits(self.clocks.epoch(slot)));
        self.recent.forget();
    }

    pub fn advance(&mut self) {
        self.clocks.advance(self.slot);
        self.switch_to(self.slot);
    }

    pub fn acquire_from(&mut self, released: &Clock) {
        self.clocks.acquire(self.slot, released);
    }

    /// The running thread's clock, for something other than memory to carry.
    pub fn release_into(&mut self, released: &mut Clock) {
        released.join(self.clocks.of(self.slot));
        self.advance();
    }

    pub fn is_exhausted(&self) -> bool {
        self.shadow.is_full()
            || self.objects.len() > MAX_OBJECTS
            || self.clocks.latest() > Cell::MAX_CLOCK - CLOCK_MARGIN
    }

    /// Forgets the past, which hides the races that reach back into it, and makes none up.
    pub fn restart(&mut self) {
        (self.shadow, self.objects) = (Shadow::new(), HashMap::default());
        self.clocks.restart();
        self.switch_to(self.slot);
    }

    /// The memory begins a new life.
    pub fn clear(&mut self, range: Range) {
        self.shadow.clear(range, |start| drop(self.objects.remove(&start)));
        self.recent.forget();
    }

    /// `traits` are a cell's kind, site and direction. It is no atomic operation.
    #[inline]
    pub fn access(&mut self, range: Range, traits: u64, manner: Manner) {
        let mut is_calm = true;
        for (start, bytes) in granules(range) {
            let new = Cell(self.epoch | traits | bytes);
            is_calm &=
                self.shadow.cell(start, new.home()).absorbs(new) || self.touch(start, new, manner);
        }
        if is_calm {
            self.recent.note(range, traits);
        }
    }

    /// The same within the granule at `start`. False if that is watched.
    #[inline]
    fn touch(&mut self, start: u64, new: Cell, manner: Manner) -> bool {
        let known = self.clocks.of(self.slot);
        let is_done = self.shadow.change(start, |granule| {
            take_over(granule, new, known) || {
                let rivals = granule.iter().filter(|cell| is_rival(**cell, new, known));
                let contested = rivals.fold(0, |bytes, cell| bytes | cell.bytes());
                let is_calm = !granule[0].is_watched() && contested & new.bytes() == 0;
                if is_calm {
                    remember(granule, new, known, contested != 0);
                }
                is_calm
            }
        });
        if !is_done {
            self.touch_contended(start, new, manner);
        }
        is_done
    }

    #[inline(never)]
    fn touch_contended(&mut self, start: u64, new: Cell, manner: Manner) {
        if let Some(objects) = self.objects.get_mut(&start)
            && let Some(object) = objects.iter().find(|it| it.bytes & new.bytes() != 0)
        {
            let may_be_atomic = match new.kind() {
                Kind::LikelyPlain | Kind::Unknown | Kind::Runtime => true,
                Kind::Data => object.is_certain,
                _ => false,
            };
            if may_be_atomic && manner.is_scalar {
                let new = Cell(new.0 & !Cell::KIND | Cell::kind_bits(Kind::Atomic));
                return self.synchronise(start, new, !new.writes(), manner);
            } else if new.writes() && !may_be_atomic {
                objects.retain(|it| it.bytes & new.bytes() == 0);
            }
        }
        if self.check(start, new, manner) && new.writes() {
            self.release(start, new.bytes(), manner, false);
            self.advance();
        }
    }

    fn watch(&mut self, start: u64) {
        if !self.shadow.cell(start, 0).is_watched() {
            self.recent.forget();
        }
        (0..2).for_each(|home| self.shadow.cell(start, home).0 |= Cell::WATCHED);
    }

    /// Remembers `new`, and returns whether its use shows that it synchronises.
    fn check(&mut self, start: u64, new: Cell, manner: Manner) -> bool {
        let mut synchronises = false;
        for cell in self.shadow.granule(start) {
            if !cell.conflicts_with(new) || self.clocks.of(self.slot).knows(cell.epoch()) {
                continue;
            }
            self.watch(start);
            let bytes = cell.bytes() & new.bytes();
            match judge(cell, new, manner) {
                Verdict::Race => {
                    let first = u64::from(bytes.trailing_zeros());
                    let length = u64::from((bytes >> first).trailing_ones());
                    let range = Range::new(start + first, length);
                    self.conflicts.push(Conflict { range, earlier: cell, later: new });
                }
                Verdict::Synchronisation => {
                    synchronises = true;
                    let released =
                        cell.writes().then(|| self.clocks.release_in_hindsight(cell.epoch()));
                    let object = object_at(&mut self.objects, start, bytes);
                    object.is_public = true;
                    object.released.join(&released.unwrap_or_default());
                }
                Verdict::Harmless => {}
            }
        }
        if synchronises && !new.writes() {
            self.acquire(start, new.bytes(), manner);
        }
        let known = self.clocks.of(self.slot);
        self.shadow.change(start, |granule| {
            let has_rivals = granule.iter().any(|cell| is_rival(*cell, new, known));
            remember(granule, new, known, has_rivals);
        });
        synchronises
    }

    /// Every atomic read acquires and every atomic write releases, as the code does not say more.
    pub fn atomic(&mut self, range: Range, site: u32, [reads, writes]: [bool; 2], manner: Manner) {
        let traits = Cell::kind_bits(Kind::Atomic) | Cell::site_bits(site);
        for (start, bytes) in granules(range) {
            let new = Cell(self.epoch | traits | bytes | if writes { Cell::WRITE } else { 0 });
            if !writes && self.shadow.cell(start, new.home()).covers(new) {
                continue;
            }
            self.synchronise(start, new, reads, manner);
            if writes {
                object_at(&mut self.objects, start, bytes).is_certain = true;
            }
        }
    }

    fn synchronise(&mut self, start: u64, new: Cell, reads: bool, manner: Manner) {
        if reads {
            self.acquire(start, new.bytes(), manner);
        }
        if self.check(start, new, manner) && reads {
            self.acquire(start, new.bytes(), manner);
        }
        if new.writes() {
            self.release(start, new.bytes(), manner, false);
            self.advance();
        }
    }

    fn acquire(&mut self, start: u64, bytes: u64, manner: Manner) {
        for object in self.objects.get(&start).into_iter().flatten() {
            if object.bytes & bytes != 0 && (object.is_public || !manner.is_private) {
                self.clocks.acquire(self.slot, &object.released);
            }
        }
    }

    fn release(&mut self, start: u64, bytes: u64, manner: Manner, is_reader: bool) {
        self.watch(start);
        let object = object_at(&mut self.objects, start, bytes);
        object.is_public |= !manner.is_private;
        let released =
            if is_reader { &mut object.released_by_readers } else { &mut object.released };
        released.join(self.clocks.of(self.slot));
    }

    /// A function has used the lock at `address`, which must not be freed or made meanwhile.
    pub fn use_lock(&mut self, address: u64, site: u32) {
        let (start, bytes) = lock_word(address);
        let traits = Cell::kind_bits(Kind::Atomic) | Cell::site_bits(site);
        self.check(start, Cell(self.epoch | traits | bytes), Manner::default());
    }

    pub fn acquire_lock(&mut self, address: u64, manner: Manner, excludes_readers: bool) {
        let (start, bytes) = lock_word(address);
        self.acquire(start, bytes, manner);
        if excludes_readers {
            let objects = self.objects.get(&start).into_iter().flatten();
            for object in objects.filter(|object| object.bytes & bytes != 0) {
                self.clocks.acquire(self.slot, &object.released_by_readers);
            }
        }
    }

    pub fn release_lock(&mut self, address: u64, manner: Manner, is_reader: bool) {
        let (start, bytes) = lock_word(address);
        self.release(start, bytes, manner, is_reader);
        self.advance();
    }

    /// Freeing is a write of the whole block. Of a large one, only the start is remembered so.
    pub fn free(&mut self, block: Range, site: u32) {
        let traits = Cell::kind_bits(Kind::Free) | Cell::site_bits(site) | Cell::WRITE;
        let head = Range::new(block.start, block.length.min(PAGE));
        self.access(head, traits, Manner::default());
        let mut rest = Range::between(head.end(), block.end());
        while let Some(part) = self.shadow.first_known(rest) {
            for (start, bytes) in granules(part) {
                if self.shadow.granule(start).iter().any(|cell| cell.bytes() != 0) {
                    self.touch(start, Cell(self.epoch | traits | bytes), Manner::default());
                }
            }
            rest = Range::between(part.end(), rest.end());
        }
        self.recent.forget();
    }
}

/// A lock is known by its first four bytes, as a futex is.
fn lock_word(address: u64) -> (u64, u64) {
    (address & !(GRANULE - 1), 0xf << (address % GRANULE) & Cell::BYTES)
}

fn object_at(objects: &mut HashMap<u64, Vec<Object>>, start: u64, bytes: u64) -> &mut Object {
    let objects = objects.entry(start).or_default();
    let index = objects.iter().position(|object| object.bytes & bytes != 0).unwrap_or_else(|| {
        objects.reserve_exact(1);
        objects.push(Object::default());
        objects.len() - 1
    });
    objects[index].bytes |= bytes;
    &mut objects[index]
}

#[cfg(test)]
mod tests {
    use super::super::recent::table_of;
    use super::*;
    use retake_trace_format::TaskId;

    const WORD: Range = Range::new(0x1000, 8);

    fn with_two_threads() -> (Memory, usize) {
        let mut memory = Memory::new();
        let [first, other] = [0, 1].map(|it| memory.clocks.start(TaskId(it), Clock::default()));
        memory.switch_to(first);
        (memory, other)
    }

    #[test]
    fn an_access_is_no_repetition_once_it_could_tell_something_new() {
        let changes: [fn(&mut Memory, usize); 5] = [
            |memory, _| memory.advance(),
            |memory, other| memory.switch_to(other),
            |memory, _| memory.clear(WORD),
            |memory, _| memory.free(WORD, 0),
            |memory, _| memory.watch(WORD.start),
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let (mut memory, other) = with_two_threads();
            memory.access(WORD, Cell::WRITE, Manner::default());
            assert!(memory.recent.view().has(WORD.start, 0xff, table_of(Cell::WRITE)));
            change(&mut memory, other);
            assert!(
                !memory.recent.view().has(WORD.start, 0xff, table_of(Cell::WRITE)),
                "change {index}"
            );
        }
    }

    #[test]
    fn a_doubtful_read_does_not_hide_the_sure_one_before_it() {
        let ((mut memory, other), manner) =
            (with_two_threads(), Manner { is_scalar: true, is_private: false });
        memory.access(WORD, Cell::kind_bits(Kind::Data), manner);
        memory.access(WORD, Cell::kind_bits(Kind::Unknown), manner);
        memory.switch_to(other);
        memory.access(WORD, Cell::kind_bits(Kind::Unknown) | Cell::WRITE, manner);
        assert_eq!(memory.conflicts.len(), 1);
    }
}
