//! Keeps translated blocks, links them to each other, and forgets those whose code is gone.
//!
//! The runtimes always enter generated code through a look-up and never return into a block, so
//! whoever may run guest code may also drop any block, or all of them.

use crate::layout::page_down;
use crate::sys;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::hash::{BuildHasherDefault, Hasher};
use hashbrown::HashMap;
use retake_trace_format::{Protection, Range};
use retake_translator::{
    Buffer, CHAIN_OFFSET, Entry, Exit, ExitKind, Flavour, MAX_GUEST_BYTES, MAX_HOST_BYTES, Output,
    Request, Span, TABLE_SLOTS, Translator, Truncated,
};

pub const TABLE_SIZE: u64 = TABLE_SLOTS as u64 * 8;
const AREA_SIZE: u64 = 128 << 20;
/// The table, the hot area and the cold area, in that order.
pub const SIZE: u64 = TABLE_SIZE + 2 * AREA_SIZE;
const POPULATE_STEP: u64 = 64 << 10;

/// Ends a list.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u64);

impl Key {
    /// `None` for an address that cannot hold code.
    fn new(pc: u64, entry: Entry, flavour: Flavour) -> Option<Self> {
        (pc >> 56 == 0).then_some(Self(pc | (entry as u64) << 56 | (flavour as u64) << 60))
    }
}

#[derive(Default)]
struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a key is one word");
    }

    fn write_u64(&mut self, key: u64) {
        let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy)]
pub struct BlockId(u32);

/// Addresses are offsets into the cache.
struct Block {
    pc: u64,
    guest_length: u16,
    kind: Entry,
    flavour: Flavour,
    entry: u32,
    body: u32,
    first_link: u32,
    next_on_page: u32,
}

/// A branch that was pointed at a block, and the stub that it pointed at before.
struct Link {
    site: u32,
    stub: u32,
    next: u32,
}

/// A part of the cache that fills from its start.
struct Area {
    range: Range,
    next: u64,
    populated: u64,
}

impl Area {
    fn new(start: u64) -> Self {
        Self { range: Range::new(start, AREA_SIZE), next: start, populated: start }
    }

    fn is_full(&self) -> bool {
        self.range.end() - self.next < POPULATE_STEP + MAX_HOST_BYTES as u64
    }

    fn buffer(&mut self) -> Buffer<'_> {
        if self.next + 1024 > self.populated {
            sys::populate(Range::new(self.populated, POPULATE_STEP));
            self.populated += POPULATE_STEP;
        }
        // SAFETY: the cache mapped the area, and nothing runs or refers to its unused part.
        let room = unsafe { core::slice::from_raw_parts_mut(self.next as *mut u8, MAX_HOST_BYTES) };
        Buffer::new(room, self.next)
    }
}

pub struct CodeCache {
    base: u64,
    hot: Area,
    cold: Area,
    miss: u64,
    translator: Translator,
    by_key: HashMap<Key, BlockId, BuildHasherDefault<KeyHasher>>,
    /// The first of the live blocks that start on each page.
    by_page: BTreeMap<u64, u32>,
    blocks: Vec<Block>,
    links: Vec<Link>,
    exits: Vec<Exit>,
    spans: Vec<Span>,
}

impl CodeCache {
    /// # Safety
    /// It takes over [`SIZE`] bytes at `base`, which is aligned to [`TABLE_SIZE`].
    pub unsafe fn new(base: u64) -> Self {
        // SAFETY: the caller gives up the range.
        let mapped = unsafe { sys::map_zeros(Range::new(base, SIZE), Protection(7)) };
        assert!(!sys::failed(mapped), "cannot map memory for generated code: error {}", -mapped);
        sys::populate(Range::new(base, TABLE_SIZE));
        let mut cache = Self {
            base,
            hot: Area::new(base + TABLE_SIZE),
            cold: Area::new(base + TABLE_SIZE + AREA_SIZE),
            miss: 0,
            translator: Translator::default(),
            by_key: HashMap::default(),
            by_page: BTreeMap::new(),
            // Growing would copy and touch pages; untouched capacity is free.
            blocks: Vec::with_capacity(1 << 17),
            links: Vec::with_capacity(1 << 18),
            exits: Vec::with_capacity(1 << 19),
            spans: Vec::with_capacity(1 << 19),
        };
        cache.clear();
        cache
    }

    pub fn clear(&mut self) {
        self.by_key.clear();
        self.by_page.clear();
        self.blocks.clear();
        self.links.clear();
        self.exits.clear();
        self.spans.clear();
        self.hot.next = self.hot.range.start;
        self.cold.next = self.cold.range.start;
        let miss = self.emit(|_, out| Translator::emit_miss(out));
        self.miss = miss;
        self.table().fill(miss);
    }

    /// If so, [`CodeCache::clear`] must come before the next translation.
    pub fn is_full(&self) -> bool {
        self.hot.is_full() || self.cold.is_full()
    }

    fn table(&mut self) -> &mut [u64] {
        // SAFETY: `new` mapped the table, and no generated code runs while the cache is borrowed.
        unsafe { core::slice::from_raw_parts_mut(self.base as *mut u64, TABLE_SLOTS) }
    }

    fn emit<T>(&mut self, write: impl FnOnce(&mut Translator, &mut Output) -> T) -> T {
        let mut out = Output {
            base: self.base,
            table: self.base,
            hot: self.hot.buffer(),
            cold: self.cold.buffer(),
            exits: &mut self.exits,
            spans: &mut self.spans,
        };
        let result = write(&mut self.translator, &mut out);
        (self.hot.next, self.cold.next) = (out.hot.here(), out.cold.here());
        result
    }

    fn address(&self, offset: u32) -> u64 {
        self.base + u64::from(offset)
    }

    fn offset(&self, address: u64) -> u32 {
        (address - self.base) as u32
    }

    /// Where the branch whose displacement is at `site` goes.
    fn target_of(&self, site: u64) -> u64 {
        // SAFETY: sites lie in generated code.
        let displacement = unsafe { (site as *const i32).read_unaligned() };
        (site + 4).wrapping_add_signed(displacement.into())
    }

    fn retarget(&mut self, site: u64, target: u64) {
        // SAFETY: sites lie in generated code, none of which runs while the cache is borrowed.
        unsafe { (site as *mut u32).write_unaligned(target.wrapping_sub(site + 4) as u32) };
    }

    #[inline]
    pub fn find(&self, pc: u64, entry: Entry, flavour: Flavour) -> Option<BlockId> {
        self.by_key.get(&Key::new(pc, entry, flavour)?).copied()
    }

    /// Where to enter a block without a tick.
    #[inline]
    pub fn body(&self, block: BlockId) -> u64 {
        self.address(self.blocks[block.0 as usize].body)
    }

    #[inline]
    pub fn exit(&self, number: u64) -> Exit {
        self.exits[number as usize]
    }

    /// The span that holds a host address, and how far into it that lies.
    pub fn span_at(&self, address: u64) -> (Span, u64) {
        let offset = self.offset(address);
        let span = self.spans[self.spans.partition_point(|span| span.host <= offset) - 1];
        (span, u64::from(offset - span.host))
    }

    pub fn translate(&mut self, request: &Request) -> Result<BlockId, Truncated> {
        let Request { pc, entry: kind, flavour, .. } = *request;
        let (miss, first_exit) = (self.miss, self.exits.len());
        let made = self.emit(|translator, out| translator.translate(request, miss, out))?;
        let id = BlockId(self.blocks.len() as u32);
        let next_on_page = self.by_page.insert(page_down(pc), id.0).unwrap_or(NONE);
        self.blocks.push(Block {
            pc,
            guest_length: made.guest_length as u16,
            kind,
            flavour,
            entry: self.offset(made.entry),
            body: self.offset(made.body),
            first_link: NONE,
            next_on_page,
        });
        for key in [kind, Entry::Plain].into_iter().filter_map(|kind| Key::new(pc, kind, flavour)) {
            self.by_key.entry(key).or_insert(id);
        }
        if kind == Entry::Indirect {
            let older = core::mem::replace(&mut self.table()[pc as u16 as usize], made.entry);
            self.retarget(made.entry + CHAIN_OFFSET, older);
        }
        for number in first_exit..self.exits.len() {
            let exit = self.exits[number];
            let wanted = match exit.kind {
                ExitKind::Branch => Entry::Plain,
                ExitKind::TickingBranch => Entry::Ticking,
                _ => continue,
            };
            if let Some(target) = self.find(exit.pc, wanted, flavour) {
                self.link(exit, target);
            }
        }
        Ok(id)
    }

    /// Points a direct branch straight at `target`.
    pub fn link(&mut self, exit: Exit, target: BlockId) {
        let site = self.address(exit.site);
        let stub = self.offset(self.target_of(site));
        let block = &mut self.blocks[target.0 as usize];
        let next = core::mem::replace(&mut block.first_link, self.links.len() as u32);
        let entry = if exit.kind == ExitKind::Branch { block.body } else { block.entry };
        self.links.push(Link { site: exit.site, stub, next });
        self.retarget(site, self.address(entry));
    }

    /// Forgets every block that was made from a byte of `range`.
    pub fn invalidate(&mut self, range: Range) {
        let mut from = page_down(range.start.saturating_sub(MAX_GUEST_BYTES as u64));
        while let Some((&page, &first)) = self.by_page.range(from..range.end().max(from)).next() {
            let (mut index, mut kept) = (first, NONE);
            while index != NONE {
                let block = &mut self.blocks[index as usize];
                let next = block.next_on_page;
                if range.overlaps(Range::new(block.pc, block.guest_length.into())) {
                    self.forget(index);
                } else {
                    block.next_on_page = core::mem::replace(&mut kept, index);
                }
                index = next;
            }
            match kept {
                NONE => self.by_page.remove(&page),
                _ => self.by_page.insert(page, kept),
            };
            from = page + 1;
        }
    }

    fn forget(&mut self, index: u32) {
        let Block { pc, kind, flavour, entry, first_link, .. } = self.blocks[index as usize];
        for key in [kind, Entry::Plain].into_iter().filter_map(|kind| Key::new(pc, kind, flavour)) {
            if self.by_key.get(&key).is_some_and(|block| block.0 == index) {
                self.by_key.remove(&key);
            }
        }
        let mut link = first_link;
        while let Some(&Link { site, stub, next }) = self.links.get(link as usize) {
            self.retarget(self.address(site), self.address(stub));
            link = next;
        }
        if kind == Entry::Indirect {
            self.unchain(pc as u16 as usize, self.address(entry));
        }
    }

    fn unchain(&mut self, slot: usize, entry: u64) {
        let older = self.target_of(entry + CHAIN_OFFSET);
        let mut newer = self.table()[slot];
        if newer == entry {
            self.table()[slot] = older;
            return;
        }
        while self.target_of(newer + CHAIN_OFFSET) != entry {
            newer = self.target_of(newer + CHAIN_OFFSET);
        }
        self.retarget(newer + CHAIN_OFFSET, older);
    }
}
