//! Keeps translated blocks, links them to each other, and forgets those whose code is gone.
//!
//! The runtimes always enter generated code through a look-up, so a block can be dropped at any
//! time. Its memory is used
//! again only when the cache is emptied, and no thread may be running then. Adding and linking
//! blocks is safe while others run.

mod bundles;
mod published;
mod space;

pub use published::{Placed, Published};
pub use space::{SIZE, TABLE_SIZE, host};

use crate::layout::page_down;
use crate::sys;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::hash::{BuildHasherDefault, Hasher};
use core::sync::atomic::{AtomicU64, Ordering};
use hashbrown::HashMap;
use retake_trace_format::{Protection, Range};
use retake_translator::{
    CHAIN_DISTANCE, CHAIN_OFFSET, Entry, Exit, Flavour, Host, MAX_GUEST_BYTES, MAX_SPANS, Output,
    Request, Routines, Span, TABLE_SLOTS, TABLES, Translator, Truncated,
};
use space::Area;

/// The lists of spans and of bundles never move, since running threads read them.
const SPAN_CAPACITY: usize = 1 << 22;
const MAX_BUNDLES: usize = 4096;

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
    /// Its code is part of a bundle.
    is_bundled: bool,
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

pub struct CodeCache {
    pub published: &'static Published,
    pub host: Host,
    /// Which tables have been filled since the cache was emptied.
    is_table_ready: [bool; TABLES],
    base: u64,
    hot: Area,
    cold: Area,
    routines: Routines,
    translator: Translator,
    by_key: HashMap<Key, BlockId, BuildHasherDefault<KeyHasher>>,
    /// The first of the live blocks that start on each page.
    by_page: BTreeMap<u64, u32>,
    blocks: Vec<Block>,
    links: Vec<Link>,
    /// Those of the latest block.
    branches: Vec<Exit>,
    spans: Vec<Span>,
    bundles: Vec<Placed>,
    live_bundles: Vec<usize>,
}

impl CodeCache {
    /// # Safety
    /// It takes over [`SIZE`] bytes at `base`, which is aligned to [`TABLE_SIZE`].
    pub unsafe fn new(base: u64) -> Self {
        // SAFETY: the caller gives up the range.
        let mapped = unsafe { sys::map_zeros(Range::new(base, SIZE), Protection(7)) };
        assert!(!sys::failed(mapped), "{}", crate::allocator::NO_MEMORY);
        let (spans, bundles) = (Vec::with_capacity(SPAN_CAPACITY), Vec::with_capacity(MAX_BUNDLES));
        let [hot, cold] = space::areas(base);
        let mut cache = Self {
            published: Box::leak(Box::new(Published::new(base, &spans, &bundles))),
            host: host(base),
            is_table_ready: [false; TABLES],
            base,
            hot,
            cold,
            routines: Routines::default(),
            translator: Translator::default(),
            by_key: HashMap::default(),
            by_page: BTreeMap::new(),
            // Growing would copy and touch pages; untouched capacity is free.
            blocks: Vec::with_capacity(1 << 17),
            links: Vec::with_capacity(1 << 18),
            branches: Vec::new(),
            spans,
            bundles,
            live_bundles: Vec::new(),
        };
        cache.clear();
        cache
    }

    pub fn clear(&mut self) {
        self.by_key.clear();
        self.by_page.clear();
        self.blocks.clear();
        self.links.clear();
        self.spans.clear();
        self.bundles.clear();
        self.live_bundles.clear();
        self.published.bundles.update(&self.bundles);
        self.hot.clear();
        self.cold.clear();
        self.routines = self.emit(|_, out| Translator::emit_routines(out));
        self.is_table_ready = [false; TABLES];
        self.published.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// If so, [`CodeCache::clear`] must come before the next translation.
    #[inline]
    pub fn is_full(&self) -> bool {
        !(self.hot.has_room(0) && self.cold.has_room(0))
            || self.spans.len() + MAX_SPANS > SPAN_CAPACITY
    }

    fn slot(&self, table: usize, pc: u64) -> &AtomicU64 {
        // SAFETY: `new` mapped the tables.
        unsafe { &*(self.host.tables[table] as *const AtomicU64).add(pc as u16 as usize) }
    }

    fn ready_table(&mut self, table: usize) {
        if !core::mem::replace(&mut self.is_table_ready[table], true) {
            let start = self.host.tables[table];
            sys::populate(Range::new(start, TABLE_SIZE));
            // SAFETY: `new` mapped the table, and no code that uses it exists yet.
            unsafe { core::slice::from_raw_parts_mut(start as *mut u64, TABLE_SLOTS) }
                .fill(self.routines.miss);
        }
    }

    fn emit<T>(&mut self, write: impl FnOnce(&mut Translator, &mut Output) -> T) -> T {
        self.branches.clear();
        let mut out = Output {
            base: self.base,
            host: self.host,
            routines: self.routines,
            hot: self.hot.buffer(),
            cold: self.cold.buffer(),
            branches: &mut self.branches,
            spans: &mut self.spans,
        };
        let result = write(&mut self.translator, &mut out);
        (self.hot.next, self.cold.next) = (out.hot.here(), out.cold.here());
        self.published.spans.update(&self.spans);
        result
    }

    #[inline]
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

    fn retarget(&self, site: u64, target: u64) {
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
        let Request { pc, entry, flavour, .. } = *request;
        let made = self.emit(|translator, out| translator.translate(request, out))?;
        let id = self.enlist(pc, entry, flavour, made, false);
        if let Some(table) = flavour.table() {
            self.ready_table(table);
            if entry == Entry::Indirect {
                self.chain(table, pc, made.entry);
            }
        }
        for index in 0..self.branches.len() {
            let exit = self.branches[index];
            if let Some(target) = self.find(exit.pc, exit.entry, exit.flavour) {
                self.link(exit, target);
            }
        }
        Ok(id)
    }

    pub fn observed_instructions(&self) -> usize {
        self.translator.observed_instructions()
    }

    fn enlist(
        &mut self,
        pc: u64,
        kind: Entry,
        flavour: Flavour,
        code: retake_translator::Block,
        is_bundled: bool,
    ) -> BlockId {
        let id = BlockId(self.blocks.len() as u32);
        let next_on_page = self.by_page.insert(page_down(pc), id.0).unwrap_or(NONE);
        self.blocks.push(Block {
            pc,
            guest_length: code.guest_length as u16,
            kind,
            flavour,
            is_bundled,
            entry: self.offset(code.entry),
            body: self.offset(code.body),
            first_link: NONE,
            next_on_page,
        });
        for key in [kind, Entry::Plain].into_iter().filter_map(|kind| Key::new(pc, kind, flavour)) {
            self.by_key.entry(key).or_insert(id);
        }
        id
    }

    /// Points a direct branch straight at `target`.
    pub fn link(&mut self, exit: Exit, target: BlockId) {
        let (site, stub) = (self.offset(exit.site), self.offset(self.target_of(exit.site)));
        let block = &mut self.blocks[target.0 as usize];
        let next = core::mem::replace(&mut block.first_link, self.links.len() as u32);
        let entry = if exit.entry == Entry::Plain { block.body } else { block.entry };
        self.links.push(Link { site, stub, next });
        self.retarget(exit.site, self.address(entry));
    }

    /// Forgets all code that was made from a byte of `range`.
    pub fn invalidate(&mut self, range: Range) {
        self.drop_bundles(|bundle| bundle.guest.overlaps(range));
        self.forget_blocks(range, |_| true);
    }

    fn forget_blocks(&mut self, range: Range, is_doomed: impl Fn(&Block) -> bool) {
        let mut from = page_down(range.start.saturating_sub(MAX_GUEST_BYTES as u64));
        while let Some((&page, &first)) = self.by_page.range(from..range.end().max(from)).next() {
            let (mut index, mut kept) = (first, NONE);
            while index != NONE {
                let block = &mut self.blocks[index as usize];
                let next = block.next_on_page;
                if range.overlaps(Range::new(block.pc, block.guest_length.into()))
                    && is_doomed(block)
                {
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
        let Block { pc, kind, flavour, is_bundled, entry, first_link, .. } =
            self.blocks[index as usize];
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
        if let (Entry::Indirect, Some(table), false) = (kind, flavour.table(), is_bundled) {
            self.unchain(table, pc, self.address(entry));
        }
    }

    /// Puts a block's indirect entry first in its chain. Functions are so aligned that many share
    /// a slot, and passing one entry costs several mispredictions.
    pub fn promote(&mut self, block: BlockId) {
        let Block { pc, flavour, entry, .. } = self.blocks[block.0 as usize];
        let table = flavour.table().expect("it has an indirect entry");
        self.unchain(table, pc, self.address(entry));
        self.chain(table, pc, self.address(entry));
    }

    /// The displacement that leads from an indirect entry to the next.
    fn chain_site(&self, entry: u64) -> u64 {
        self.target_of(entry - CHAIN_DISTANCE) + CHAIN_OFFSET
    }

    fn chain(&self, table: usize, pc: u64, entry: u64) {
        let slot = self.slot(table, pc);
        self.retarget(self.chain_site(entry), slot.load(Ordering::Relaxed));
        slot.store(entry, Ordering::Release);
    }

    fn unchain(&self, table: usize, pc: u64, entry: u64) {
        let next = |entry| self.target_of(self.chain_site(entry));
        let slot = self.slot(table, pc);
        let mut newer = slot.load(Ordering::Relaxed);
        if newer == entry {
            return slot.store(next(entry), Ordering::Release);
        }
        while next(newer) != entry {
            newer = next(newer);
        }
        self.retarget(self.chain_site(newer), next(entry));
    }
}
