//! A bundle as bytes: a header, the heads, the spans, the places that move, and the code.
//!
//! Only the translator that made a bundle may read it, and whoever stores one guards it against
//! damage. It is used where it lies, so that loading costs little more than copying its code.

use super::{Head, Note, NoteKind, Recipe};
use crate::context::{UNIT_BITS, UNITS};
use crate::{Block, Entry, Flavour, Host, Repair, Span};
use alloc::borrow::Cow;
use alloc::vec::Vec;
use retake_trace_format::cpu::Features;
use retake_trace_format::{Gpr, Range};

/// The entries that a head may have besides its body, in the order of their code.
pub const ENTRIES: [Entry; 2] = [Entry::Indirect, Entry::Ticking];

const HEADER_WORDS: usize = 12;
const PLACE_SIZE: usize = 16;
const SPAN_SIZE: usize = 9;
/// A place that moves has its kind above this many bits of offset.
const MOVE_BITS: u32 = 30;
const MOVING: [NoteKind; 3] = [NoteKind::Address, NoteKind::NegatedAddress, NoteKind::Permission];

/// A span's last byte has its prepaid ticks above this many bits.
const REPAIR_BITS: u32 = 5;
const _: () = assert!(super::loops::MOST_COPIES <= 1 << (8 - REPAIR_BITS));
/// Those bits are one of these, or the register that is in the first spill slot.
const COPIED: u8 = 16;
const REP: u8 = 17;
const NOTHING_SPILLED: u8 = 18;

/// Where a head's code is.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub offset: u32,
    /// `None` if it was left out, or may not be entered.
    pub body: Option<u32>,
    /// Those of [`ENTRIES`] that it has.
    pub entries: [Option<u32>; ENTRIES.len()],
}

impl Place {
    pub fn entry(&self, entry: Entry) -> Option<u32> {
        match ENTRIES.iter().position(|it| *it == entry) {
            Some(which) => self.entries[which],
            None => self.body.filter(|_| entry == Entry::Plain),
        }
    }

    fn encode(&self) -> [[u8; 4]; PLACE_SIZE / 4] {
        let word = |at: Option<u32>| at.map_or(0, |at| at + 1);
        let [first, second] = self.entries.map(word);
        [self.offset, word(self.body), first, second].map(u32::to_le_bytes)
    }

    fn decode(bytes: &[u8; PLACE_SIZE]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        let [body, entries @ ..] = [1, 2, 3].map(|index| word(index).checked_sub(1));
        Self { offset: word(0), body, entries }
    }
}

pub struct Parts<'a> {
    pub places: &'a [Place],
    pub spans: &'a [Span],
    pub moves: Vec<Note>,
    pub code: [&'a [u8]; 2],
}

pub fn encode(recipe: &Recipe, parts: &Parts) -> Vec<u8> {
    let Recipe { range, flavour, features, host, exact_flags } = *recipe;
    let sizes = [
        parts.places.len() * PLACE_SIZE,
        parts.spans.len() * SPAN_SIZE,
        parts.moves.len() * 4,
        parts.code[0].len() + parts.code[1].len(),
    ];
    let mut bytes = Vec::with_capacity(8 * HEADER_WORDS + sizes.iter().sum::<usize>());
    let about = [range.start, range.length, flavour as u64, features.0];
    let host = [host.tables[0], host.tables[1], host.has_quick_loop.into(), exact_flags.into()];
    for word in about.into_iter().chain(host).chain(sizes.map(|size| size as u64)) {
        bytes.extend(word.to_le_bytes());
    }
    for place in parts.places {
        bytes.extend(place.encode().as_flattened());
    }
    for span in parts.spans {
        bytes.extend(span.host.to_le_bytes());
        bytes.extend(((span.pc - range.start) as u32).to_le_bytes());
        let repair = match span.repair {
            Repair::Copied => COPIED,
            Repair::Rep => REP,
            Repair::Spilled(first, None) => first.map_or(NOTHING_SPILLED, |it| it as u8),
            _ => unreachable!("a bundle has no guards, probes or detours"),
        };
        bytes.push(span.prepaid << REPAIR_BITS | repair);
    }
    for note in &parts.moves {
        let kind = MOVING.iter().position(|kind| *kind == note.kind).expect("it moves");
        bytes.extend((note.at | (kind as u32) << MOVE_BITS).to_le_bytes());
    }
    parts.code.iter().for_each(|code| bytes.extend_from_slice(code));
    bytes
}

pub struct Bundle<'a> {
    pub recipe: Recipe,
    pub index: Index<'a>,
    moves: &'a [u8],
    code: &'a [u8],
}

/// What is still needed of a bundle once its code is in place. Host addresses count from there.
#[derive(Clone)]
pub struct Index<'a> {
    places: Cow<'a, [u8]>,
    spans: Cow<'a, [u8]>,
}

impl<'a> Bundle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, mut rest) = bytes.split_at_checked(8 * HEADER_WORDS)?;
        let word = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        let recipe = Recipe {
            range: Range::new(word(0), word(1)),
            flavour: *Flavour::ALL.get(word(2) as usize)?,
            features: Features(word(3)),
            exact_flags: word(7) != 0,
            host: Host { tables: [word(4), word(5)], has_quick_loop: word(6) != 0 },
        };
        let mut take = |index| rest.split_off(..word(index) as usize);
        let index = Index { places: take(8)?.into(), spans: take(9)?.into() };
        Some(Self { recipe, index, moves: take(10)?, code: take(11)? })
    }

    pub fn code_length(&self) -> usize {
        self.code.len()
    }

    /// Fills `room`, which begins a cache line, with the code for guest code at `start`.
    pub fn place(&self, room: &mut [u8], start: u64) {
        room.copy_from_slice(self.code);
        let distance = start.wrapping_sub(self.recipe.range.start);
        for word in self.moves.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)) {
            let at = &mut room[(word % (1 << MOVE_BITS)) as usize..];
            let kind = MOVING[(word >> MOVE_BITS) as usize];
            if kind == NoteKind::Permission {
                let place = at.first_chunk_mut().expect("it lies in the code");
                let unit = u32::from_le_bytes(*place) + (distance as u32 >> UNIT_BITS);
                *place = (unit % UNITS).to_le_bytes();
            } else {
                let place = at.first_chunk_mut().expect("it lies in the code");
                let by = if kind == NoteKind::Address { distance } else { distance.wrapping_neg() };
                *place = u64::from_le_bytes(*place).wrapping_add(by).to_le_bytes();
            }
        }
    }
}

impl Index<'_> {
    pub fn into_owned(self) -> Index<'static> {
        Index { places: self.places.into_owned().into(), spans: self.spans.into_owned().into() }
    }

    fn places(&self) -> &[[u8; PLACE_SIZE]] {
        self.places.as_chunks().0
    }

    /// Those that were left out too, so that asking for them again is known to be no use.
    pub fn heads(&self) -> impl ExactSizeIterator<Item = Head> {
        let head = |place: Place| Head::new(place.offset, place.entry(Entry::Indirect).is_some());
        self.places().iter().map(Place::decode).map(head)
    }

    /// The offset of each head that has an indirect entry, and of that.
    pub fn indirect_entries(&self) -> impl Iterator<Item = (u32, u32)> {
        let places = self.places().iter().map(Place::decode);
        places.filter_map(|place| Some((place.offset, place.entry(Entry::Indirect)?)))
    }

    fn place(&self, offset: u32) -> Option<Place> {
        let index = self.places().binary_search_by_key(&offset, |it| Place::decode(it).offset);
        Some(Place::decode(&self.places()[index.ok()?]))
    }

    /// Whether making it again with this head would add nothing.
    pub fn knows(&self, offset: u32, is_indirect: bool) -> bool {
        let entry = if is_indirect { Entry::Indirect } else { Entry::Plain };
        self.place(offset).is_some_and(|place| place.body.is_none() || place.entry(entry).is_some())
    }

    pub fn find(&self, offset: u32, entry: Entry) -> Option<Block> {
        let place = self.place(offset)?;
        Some(Block { entry: place.entry(entry)?.into(), body: place.body?.into(), guest_length: 1 })
    }

    /// The span that holds the host offset `at`, for guest code at `start`.
    pub fn span_at(&self, at: u32, start: u64) -> Span {
        let word =
            |span: &[u8; SPAN_SIZE], index: usize| u32::from_le_bytes(span.as_chunks().0[index]);
        let spans = self.spans.as_chunks().0;
        let span = &spans[spans.partition_point(|span| word(span, 0) <= at) - 1];
        let repair = match span[SPAN_SIZE - 1] % (1 << REPAIR_BITS) {
            COPIED => Repair::Copied,
            REP => Repair::Rep,
            register => Repair::Spilled(Gpr::ALL.get(usize::from(register)).copied(), None),
        };
        let prepaid = span[SPAN_SIZE - 1] >> REPAIR_BITS;
        Span { pc: start + u64::from(word(span, 1)), host: word(span, 0), repair, prepaid }
    }
}
