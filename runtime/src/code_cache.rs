//! Keeps translated blocks, links them to each other, and forgets those whose code is gone.
//!
//! The runtimes always enter generated code through a look-up and never return into a block, so
//! a block can be dropped at any time. Its memory is used again only when the cache is emptied, and
//! no thread may be running then. Adding and linking blocks is safe while others run.

use crate::layout::page_down;
use crate::sys;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::hash::{BuildHasherDefault, Hasher};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use hashbrown::HashMap;
use retake_trace_format::{Protection, Range};
use retake_translator::{
    Buffer, CHAIN_OFFSET, Entry, Exit, ExitKind, Flavour, MAX_EXITS, MAX_GUEST_BYTES,
    MAX_HOST_BYTES, Output, Request, Span, TABLE_SLOTS, TABLES, Translator, Truncated,
};

pub const TABLE_SIZE: u64 = TABLE_SLOTS as u64 * 8;
const AREA_SIZE: u64 = 128 << 20;
const TABLES_SIZE: u64 = TABLES as u64 * TABLE_SIZE;
/// The tables, the hot area and the cold area, in that order.
pub const SIZE: u64 = TABLES_SIZE + 2 * AREA_SIZE;
/// The lists of exits and of spans never move, since running threads read them.
const LIST_CAPACITY: usize = 1 << 22;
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

/// What a running thread may read while another adds to the cache.
pub struct Published {
    base: u64,
    exits: *const Exit,
    spans: *const Span,
    span_count: AtomicUsize,
    /// How often the cache has been emptied.
    generation: AtomicU64,
}

impl Published {
    #[inline]
    pub fn address(&self, offset: u32) -> u64 {
        self.base + u64::from(offset)
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// # Safety
    /// Code of this generation has just left by that exit.
    #[inline]
    pub unsafe fn exit(&self, number: u64) -> Exit {
        assert!(number < LIST_CAPACITY as u64);
        // SAFETY: an exit is added before its code can run.
        unsafe { *self.exits.add(number as usize) }
    }

    /// The span that holds a host address, and how far into it that lies.
    ///
    /// # Safety
    /// The cache is not being emptied.
    pub unsafe fn span_at(&self, address: u64) -> (Span, u64) {
        // SAFETY: this many have been written, and they do not change.
        let spans = unsafe {
            core::slice::from_raw_parts(self.spans, self.span_count.load(Ordering::Acquire))
        };
        let offset = (address - self.base) as u32;
        let span = spans[spans.partition_point(|span| span.host <= offset) - 1];
        (span, u64::from(offset - span.host))
    }
}

pub struct CodeCache {
    pub published: &'static Published,
    /// Which tables have been filled since the cache was emptied.
    is_table_ready: [bool; TABLES],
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
        assert!(!sys::failed(mapped), "{}", crate::allocator::NO_MEMORY);
        let (exits, spans) = (Vec::with_capacity(LIST_CAPACITY), Vec::with_capacity(LIST_CAPACITY));
        let published = Published {
            base,
            exits: exits.as_ptr(),
            spans: spans.as_ptr(),
            span_count: 0.into(),
            generation: 0.into(),
        };
        let mut cache = Self {
            published: Box::leak(Box::new(published)),
            is_table_ready: [false; TABLES],
            base,
            hot: Area::new(base + TABLES_SIZE),
            cold: Area::new(base + TABLES_SIZE + AREA_SIZE),
            miss: 0,
            translator: Translator::default(),
            by_key: HashMap::default(),
            by_page: BTreeMap::new(),
            // Growing would copy and touch pages; untouched capacity is free.
            blocks: Vec::with_capacity(1 << 17),
            links: Vec::with_capacity(1 << 18),
            exits,
            spans,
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
        self.miss = self.emit(|_, out| Translator::emit_miss(out));
        self.is_table_ready = [false; TABLES];
        self.published.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// If so, [`CodeCache::clear`] must come before the next translation.
    pub fn is_full(&self) -> bool {
        self.hot.is_full()
            || self.cold.is_full()
            || self.exits.len().max(self.spans.len()) + MAX_EXITS > LIST_CAPACITY
    }

    fn table(&mut self, index: usize) -> &[AtomicU64] {
        let start = self.base + index as u64 * TABLE_SIZE;
        // SAFETY: `new` mapped the tables.
        let table = unsafe { core::slice::from_raw_parts(start as *const AtomicU64, TABLE_SLOTS) };
        if !core::mem::replace(&mut self.is_table_ready[index], true) {
            sys::populate(Range::new(start, TABLE_SIZE));
            table.iter().for_each(|slot| slot.store(self.miss, Ordering::Relaxed));
        }
        table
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
        self.published.span_count.store(self.spans.len(), Ordering::Release);
        result
    }

    fn address(&self, offset: u32) -> u64 {
        self.published.address(offset)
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
        // SAFETY: sites lie in generated code, each within one cache line, so this one store
        // changes it at once for the threads that run it.
        unsafe {
            core::arch::asm!("mov [{}], {:e}", in(reg) site, in(reg) target.wrapping_sub(site + 4))
        };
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
        if let Some(table) = flavour.table() {
            let slot = &self.table(table)[pc as u16 as usize];
            if kind == Entry::Indirect {
                let older = slot.load(Ordering::Relaxed);
                self.retarget(made.entry + CHAIN_OFFSET, older);
                self.table(table)[pc as u16 as usize].store(made.entry, Ordering::Release);
            }
        }
        for number in (first_exit..self.exits.len()).filter(|_| !flavour.is_single()) {
            let exit = self.exits[number];
            let wanted = match exit.kind {
                ExitKind::Branch => Entry::Plain,
                ExitKind::TickingBranch => Entry::Ticking,
                _ => continue,
            };
            if let Some(target) = self.find(exit.pc, wanted, exit.flavour) {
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
        if let (Entry::Indirect, Some(table)) = (kind, flavour.table()) {
            self.unchain(table, pc as u16 as usize, self.address(entry));
        }
    }

    fn unchain(&mut self, table: usize, slot: usize, entry: u64) {
        let older = self.target_of(entry + CHAIN_OFFSET);
        let mut newer = self.table(table)[slot].load(Ordering::Relaxed);
        if newer == entry {
            return self.table(table)[slot].store(older, Ordering::Release);
        }
        while self.target_of(newer + CHAIN_OFFSET) != entry {
            newer = self.target_of(newer + CHAIN_OFFSET);
        }
        self.retarget(newer + CHAIN_OFFSET, older);
    }
}
