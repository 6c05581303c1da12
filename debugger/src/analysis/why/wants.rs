//! The registers, memory and conditions whose origins are still wanted.

use super::atlas::SiteId;
use super::chain::Role;
use super::control::Deciders;
use super::flows::low_bytes;
use crate::timeline::Moment;
use retake_trace_format::Range;
use std::collections::BTreeMap;
use std::rc::Rc;

const MAX_WORDS: usize = 1 << 16;
const MAX_READERS: usize = 6;
const SIEVE: usize = 1 << 18;

/// Why something is wanted: the best way from there to the symptom.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    /// The tolls that have been paid on it, and their sum.
    pub path: u32,
    pub cost: u16,
    /// The last line on it, and what is wanted for that.
    pub site: Option<SiteId>,
    pub role: Role,
    pub is_direct: bool,
    /// That line has only copied it so far.
    pub is_verbatim: bool,
    pub is_loose: bool,
}

/// One execution of an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub moment: Moment,
    pub age: u64,
    pub site: Option<SiteId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub visit: Visit,
    pub range: Range,
    pub is_in_frame: bool,
    /// It is the allocator's own, a lock's or the loader's.
    pub is_in_zone: bool,
}

/// Some bytes of an aligned word.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub word: u64,
    pub bytes: u8,
    pub want: Want,
    pub read: Read,
}

impl Piece {
    /// From its first byte to its last.
    pub fn range(&self) -> Range {
        let (start, end) = (self.bytes.trailing_zeros(), 8 - self.bytes.leading_zeros());
        Range::new(self.word + u64::from(start), u64::from(end - start))
    }

    /// Its bytes, as those of an operand at `address`.
    pub fn bytes_from(&self, address: u64) -> u64 {
        match self.word.checked_sub(address) {
            Some(ahead) => u64::from(self.bytes).unbounded_shl(ahead as u32),
            None => u64::from(self.bytes).unbounded_shr((address - self.word) as u32),
        }
    }
}

pub struct Memory {
    words: BTreeMap<u64, Vec<Piece>>,
    /// How many of those have each remainder. Most stores need look no further.
    sieve: Vec<u32>,
}

fn place_in_sieve(address: u64) -> usize {
    (address / 8) as usize % SIEVE
}

impl Memory {
    pub fn new() -> Self {
        Self { words: BTreeMap::new(), sieve: vec![0; SIEVE] }
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.words.values().flatten()
    }

    pub fn lowest_in(&self, range: Range) -> Option<u64> {
        self.words.range(range.start..range.end()).next().map(|(word, _)| *word)
    }

    #[inline]
    pub fn may_hold(&self, address: u64, size: u64) -> bool {
        let words = ((address & 7) + size).div_ceil(8);
        (0..words).any(|index| self.sieve[place_in_sieve(address.wrapping_add(8 * index))] != 0)
    }

    /// `bytes` has a bit for each from `address` on. False if there is no room for them.
    pub fn add(&mut self, address: u64, bytes: u64, want: Want, read: Read) -> bool {
        let (mut word, mut rest) = (address & !7, u128::from(bytes) << (address & 7));
        let mut has_room = true;
        while rest != 0 {
            has_room &=
                rest as u8 == 0 || self.add_piece(Piece { word, bytes: rest as u8, want, read });
            (word, rest) = (word.wrapping_add(8), rest >> 8);
        }
        has_room
    }

    fn add_piece(&mut self, mut new: Piece) -> bool {
        if self.words.len() >= MAX_WORDS && !self.words.contains_key(&new.word) {
            return false;
        }
        let pieces = self.words.entry(new.word).or_default();
        self.sieve[place_in_sieve(new.word)] += u32::from(pieces.is_empty());
        // Each line's read is kept, since a race can be with any of them.
        let is_crowded = pieces.len() >= MAX_READERS;
        for old in pieces.iter_mut() {
            match is_crowded || old.read.visit.site == new.read.visit.site {
                true if old.want.cost <= new.want.cost => new.bytes &= !old.bytes,
                true => old.bytes &= !new.bytes,
                false => {}
            }
        }
        pieces.push(new);
        pieces.retain(|piece| piece.bytes != 0);
        true
    }

    /// Moves what is wanted of `range` to the end of `taken`.
    pub fn take(&mut self, range: Range, taken: &mut Vec<Piece>) {
        let mut next = range.start & !7;
        while next < range.end()
            && let Some((&word, pieces)) = self.words.range_mut(next..range.end()).next()
        {
            let part = range.intersection(Range::new(word, 8));
            let covered = (low_bytes(part.length as usize) << (part.start - word)) as u8;
            for piece in pieces.iter_mut().filter(|piece| piece.bytes & covered != 0) {
                taken.push(Piece { bytes: piece.bytes & covered, ..*piece });
                piece.bytes &= !covered;
            }
            pieces.retain(|piece| piece.bytes != 0);
            if pieces.is_empty() {
                self.words.remove(&word);
                self.sieve[place_in_sieve(word)] -= 1;
            }
            next = word.saturating_add(8);
        }
    }

    pub fn take_if(&mut self, mut is_taken: impl FnMut(&Piece) -> bool) -> Vec<Piece> {
        let mut taken = Vec::new();
        self.words.retain(|word, pieces| {
            taken.extend(pieces.extract_if(.., |piece| is_taken(piece)));
            self.sieve[place_in_sieve(*word)] -= u32::from(pieces.is_empty());
            !pieces.is_empty()
        });
        taken
    }
}

/// Some bytes of a register.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub register: u8,
    pub bytes: u64,
    pub want: Want,
    /// The age at which it came to be wanted.
    pub since: u64,
}

#[derive(Clone)]
pub enum Awaited {
    /// The latest of these branches, or else the call.
    Branch(Rc<Deciders>),
    /// The way into the function that holds this address, whatever its own branches.
    Entry(u64),
    /// The call by which the user's code entered a library.
    OwnCall,
}

/// That something ran in the call with this slot.
#[derive(Clone)]
pub struct Condition {
    pub slot: u64,
    pub awaited: Awaited,
    pub is_doomed: bool,
    /// It has yet to pay `toll`, which a branch on its own line does not ask for.
    pub want: Want,
    pub toll: u16,
    pub since: u64,
}

/// What is wanted of one thread's registers and branches.
#[derive(Default)]
pub struct Thread {
    pub held: Vec<Held>,
    /// With a bit for each register of those.
    pub live: u64,
    /// These count only once the walk is back in the call with that slot, or in an outer one.
    pub parked: Vec<(u64, Held)>,
    pub conditions: Vec<Condition>,
    /// The target of the latest branch.
    pub target: Option<Want>,
    /// What was wanted after a signal handler, while the walk is in it.
    pub interrupted: Option<Box<Thread>>,
}

impl Thread {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
            && self.parked.is_empty()
            && self.conditions.is_empty()
            && self.target.is_none()
            && self.interrupted.as_ref().is_none_or(|it| it.is_empty())
    }

    pub fn add(&mut self, mut new: Held) {
        for old in self.held.iter_mut().filter(|old| old.register == new.register) {
            match old.want.cost <= new.want.cost {
                true => new.bytes &= !old.bytes,
                false => old.bytes &= !new.bytes,
            }
        }
        self.held.push(new);
        self.tidy();
    }

    fn tidy(&mut self) {
        self.held.retain(|held| held.bytes != 0);
        self.live = self.held.iter().fold(0, |all, held| all | 1 << held.register);
    }

    pub fn take(&mut self, register: u8, bytes: u64, mut take: impl FnMut(Held)) {
        if self.live >> register & 1 != 0 {
            for held in self.held.iter_mut().filter(|it| it.register == register) {
                if held.bytes & bytes != 0 {
                    take(Held { bytes: held.bytes & bytes, ..*held });
                    held.bytes &= !bytes;
                }
            }
            self.tidy();
        }
    }

    pub fn add_condition(&mut self, new: Condition) {
        let is_same = |old: &&mut Condition| {
            old.slot == new.slot
                && match (&old.awaited, &new.awaited) {
                    (Awaited::Branch(old), Awaited::Branch(new)) => Rc::ptr_eq(old, new),
                    (Awaited::OwnCall, Awaited::OwnCall) => true,
                    _ => false,
                }
        };
        match self.conditions.iter_mut().find(is_same) {
            Some(old) if old.want.cost + old.toll <= new.want.cost + new.toll => {}
            Some(old) => *old = new,
            None => self.conditions.push(new),
        }
    }

    /// `is_taken` gets each want, with the age at which it arose.
    pub fn take_if(&mut self, is_taken: &impl Fn(&Want, u64) -> bool) -> Vec<Want> {
        let mut taken = self.interrupted.as_mut().map_or(Vec::new(), |it| it.take_if(is_taken));
        let held = self.held.extract_if(.., |it| is_taken(&it.want, it.since));
        taken.extend(held.map(|it| it.want));
        let parked = self.parked.extract_if(.., |(_, it)| is_taken(&it.want, it.since));
        taken.extend(parked.map(|(_, it)| it.want));
        let paid =
            |it: &Condition| Want { cost: it.want.cost + it.toll, is_direct: false, ..it.want };
        let conditions = self.conditions.extract_if(.., |it| is_taken(&paid(it), it.since));
        taken.extend(conditions.map(|it| paid(&it)));
        taken.extend(self.target.take_if(|it| is_taken(it, 0)));
        self.tidy();
        taken
    }

    /// There is a slot for each register that is held, and then for each that is parked.
    pub fn park(&mut self, slots: Vec<u64>) {
        let parked = std::mem::take(&mut self.parked).into_iter().map(|(_, held)| held);
        self.parked = slots.into_iter().zip(self.held.drain(..).chain(parked)).collect();
        self.live = 0;
    }

    pub fn absorb(&mut self, other: Self) {
        other.held.into_iter().for_each(|held| self.add(held));
        other.conditions.into_iter().for_each(|it| self.add_condition(it));
        self.parked.extend(other.parked);
        self.target = self.target.or(other.target);
        self.interrupted = other.interrupted;
    }
}
