//! Checked code that reaches shared memory without the runtime.
//!
//! Others can write such memory at any time, so a recording keeps a private shadow of it, which
//! holds what a replay will have there. An instruction that often touches it gets a **detour** in
//! place of its check. That finds the shadow in the task's [`Signposts`], and then:
//!
//! - a load runs on the shadow, if the real bytes are the same;
//! - a store runs on both;
//! - an update runs as a load does, and its result is copied to the real bytes.
//!
//! In every other case, a fault included, the instruction misses before it has changed anything.

use crate::access::{self, Route};
use crate::assembler::{Condition, SlotOp};
use crate::context::{PERMISSIONS, Slot, UNIT_BITS, UNITS, unit_of};
use crate::operand::gpr;
use crate::probes::Borrowed;
use crate::{Buffer, Repair};
use alloc::collections::BTreeMap;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use iced_x86::{CodeSize, Instruction, Mnemonic, OpAccess, Register, UsedMemory};
use retake_trace_format::Gpr::{self, R9, R10, R11};
use retake_trace_format::{PAGE, Range};

/// Checked code finds the task's [`Signposts`] this far from the context.
pub const SIGNPOSTS: u32 = PERMISSIONS + UNITS;
const POSTS: u32 = 1 << 14;
/// A detour costs a new translation of its block, which is about as much as this many misses.
const MISSES_FOR_DETOUR: u8 = 8;
const WIDEST_LOAD: usize = 64;

/// What a detour works in: the real address, the distance to its shadow, and a value.
const ADDRESS: Gpr = R11;
const DISTANCE: Gpr = R10;
const VALUE: Gpr = R9;
const BORROWED: [Gpr; 3] = [ADDRESS, DISTANCE, VALUE];

/// An address space's knowledge of its shared memory.
#[derive(Debug, Default)]
pub struct Detours {
    misses: BTreeMap<u64, u8>,
    /// From an address to its shadow, or 0 if it has none.
    pub distance_of: Option<fn(u64) -> u64>,
}

impl Detours {
    /// Whether checked code has one for the instruction at `pc`.
    #[inline]
    pub fn is_at(&self, pc: u64) -> bool {
        self.misses.get(&pc) == Some(&MISSES_FOR_DETOUR)
    }

    pub fn any_in(&self, range: Range) -> bool {
        self.misses.range(range.start..range.end()).any(|(_, misses)| *misses == MISSES_FOR_DETOUR)
    }

    /// Counts a miss that one would have spared. Returns whether that gives the instruction one.
    pub fn count_miss(&mut self, pc: u64) -> bool {
        let misses = self.misses.entry(pc).or_default();
        let is_last = *misses == MISSES_FOR_DETOUR - 1;
        *misses = MISSES_FOR_DETOUR.min(*misses + 1);
        is_last
    }
}

/// A page is named by its last address, so that zeros name none.
#[repr(C, align(32))]
struct Post {
    readable: AtomicU64,
    writable: AtomicU64,
    distance: AtomicU64,
}

/// The pages that a task's detours have touched lately and that it still holds. Unlike units,
/// these are exact. They change only while the task is outside generated code.
#[repr(transparent)]
pub struct Signposts([Post; POSTS as usize]);

impl Signposts {
    fn post(&self, unit: u32) -> &Post {
        &self.0[(unit % POSTS) as usize]
    }

    /// `distance` leads to the shadow of the page at `address`, and is 0 for private memory.
    pub fn put_up(&self, address: u64, distance: u64, may_write: bool) {
        let (post, page) = (self.post(unit_of(address)), address | (PAGE - 1));
        post.readable.store(page, Relaxed);
        post.writable.store(if may_write { page } else { 0 }, Relaxed);
        post.distance.store(distance, Relaxed);
    }

    pub fn take_down(&self, unit: u32) {
        let post = self.post(unit);
        // Writing to one that was never used would take a page of memory.
        if post.readable.load(Relaxed) != 0 {
            post.readable.store(0, Relaxed);
            post.writable.store(0, Relaxed);
        }
    }
}

/// How one access of an instruction reaches memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Load,
    Store,
    Update,
    /// It cannot run on a shadow, so it passes only if its page is private.
    Private,
}

#[derive(Clone, Copy)]
pub(crate) struct Detour {
    memory: UsedMemory,
    pub way: Way,
}

/// One for each access of an instruction that a check could describe. At most one is not private.
pub(crate) type Legs = [Option<Detour>; 2];

/// `None` if it touches nothing, or if its addresses wrap at 32 bits.
pub(crate) fn plan(instruction: &Instruction, used: &[UsedMemory]) -> Option<Legs> {
    let mut legs = [None; 2];
    let touched = used.iter().filter(|memory| access::touches(memory));
    let is_operand = |memory: &UsedMemory| access::route(instruction, memory) == Route::Operand;
    let can_move = touched.clone().filter(|memory| is_operand(memory)).count() == 1
        && !instruction.has_lock_prefix()
        && instruction.mnemonic() != Mnemonic::Xchg;
    for (leg, memory) in legs.iter_mut().zip(touched) {
        if memory.address_size() != CodeSize::Code64 {
            return None;
        }
        let size = memory.memory_size().size();
        let way = match memory.access() {
            _ if !(can_move && is_operand(memory)) => Way::Private,
            OpAccess::Read | OpAccess::CondRead if size <= WIDEST_LOAD => Way::Load,
            // These only copy their other operand. Those without one, such as `fstp`, do more.
            OpAccess::Write | OpAccess::CondWrite if instruction.op_count() > 1 => Way::Store,
            _ if matches!(size, 1 | 2 | 4 | 8) => Way::Update,
            _ => Way::Private,
        };
        *leg = Some(Detour { memory: *memory, way });
    }
    legs[0].map(|_| legs)
}

/// For a fault anywhere in the code of this module.
pub(crate) fn repair() -> Repair {
    let mut borrowed = Borrowed::default();
    BORROWED.into_iter().for_each(|register| borrowed.add(register));
    Repair::Detour(borrowed)
}

fn borrow(out: &mut Buffer) {
    BORROWED.into_iter().for_each(|register| out.store(Slot::borrowed(register), register));
}

fn give_back(out: &mut Buffer) {
    out.restore_flags();
    BORROWED.into_iter().for_each(|register| out.load(register, Slot::borrowed(register)));
}

#[derive(Clone, Copy)]
enum Side {
    Real,
    Shadow,
}

/// The byte-wide forms of `op r9, memory` and `op memory, r9`.
const LOAD: u8 = 0x8a;
const STORE: u8 = 0x88;
const COMPARE: u8 = 0x3a;

fn with_value(out: &mut Buffer, opcode: u8, width: usize, side: Side, offset: usize) {
    if width == 2 {
        out.put(&[0x66]);
    }
    let (rex, sib) = match side {
        Side::Real => (0x45, 0x23),   // [r11 + offset]
        Side::Shadow => (0x47, 0x13), // [r11 + r10 + offset]
    };
    let wide = if width == 8 { 8 } else { 0 };
    out.put(&[rex | wide, opcode | u8::from(width > 1), 0x4c, sib, offset as u8]);
}

/// `op register, field` of the post whose offset is in r10.
fn with_post(out: &mut Buffer, op: SlotOp, register: Gpr, field: usize) {
    out.put(&[0x65]);
    out.on_memory(
        &[op as u8],
        true,
        register,
        DISTANCE,
        (SIGNPOSTS - PERMISSIONS + field as u32) as i32,
    );
}

impl Detour {
    fn size(&self) -> usize {
        self.memory.memory_size().size()
    }

    /// Emits what comes before the instruction, which then finds the distance in the context's
    /// `redirection`. The caller ends the stub in `cold`. `counts` is as for a check.
    pub fn approach<'a>(&self, hot: &mut Buffer<'a>, cold: &mut Buffer<'a>, counts: bool) {
        let miss = cold.here();
        give_back(cold);
        borrow(hot);
        self.find_address(hot);
        if counts {
            hot.decrement(Slot::ACCESSES_LEFT);
            hot.jump_if(Condition::EQUAL, miss);
        }
        self.find_distance(hot, miss);
        if self.way == Way::Private {
            hot.on_registers(&[0x85], DISTANCE as u8, DISTANCE); // test
            hot.jump_if(Condition::NOT_EQUAL, miss);
        } else {
            hot.store(Slot::REDIRECTION, DISTANCE);
        }
        if self.way == Way::Update {
            // This faults if the write would, and changes nothing that others could see.
            hot.put(&[0xf0, 0x41, 0x80, 0x0b, 0]); // lock or byte [r11], 0
            hot.store(Slot::UPDATED, ADDRESS);
        }
        if matches!(self.way, Way::Load | Way::Update) {
            self.compare(hot, miss);
        }
        give_back(hot);
    }

    /// Saves the flags too, once rax has been used.
    fn find_address(&self, hot: &mut Buffer) {
        let memory = &self.memory;
        let general = |register: Register| register.is_gpr().then(|| gpr(register));
        match (general(memory.base()), general(memory.index())) {
            (None, None) => hot.load_constant(ADDRESS, memory.displacement()),
            (base, index) => {
                let index = index.map(|index| (index, memory.scale()));
                hot.with_address(0x8d, ADDRESS, base, index, memory.displacement() as i32); // lea
            }
        }
        hot.save_flags();
        match memory.segment() {
            Register::FS => hot.with_slot(SlotOp::AddToRegister, ADDRESS, Slot::FS_BASE),
            Register::GS => hot.with_slot(SlotOp::AddToRegister, ADDRESS, Slot::GS_BASE),
            _ => {}
        }
    }

    /// The first byte chooses the post and the last must be on its page, so no access that spans
    /// two pages passes.
    fn find_distance(&self, hot: &mut Buffer, miss: u64) {
        const POST_BITS: u32 = size_of::<Post>().ilog2();
        hot.copy(DISTANCE, ADDRESS);
        hot.on_registers(&[0xc1], 5, DISTANCE); // shr
        hot.put(&[(UNIT_BITS - POST_BITS) as u8]);
        hot.on_registers(&[0x81], 4, DISTANCE); // and
        hot.put(&((POSTS - 1) << POST_BITS).to_le_bytes());
        hot.with_address(0x8d, VALUE, Some(ADDRESS), None, self.size() as i32 - 1); // lea
        hot.on_registers(&[0x81], 1, VALUE); // or
        hot.put(&(PAGE as u32 - 1).to_le_bytes());
        let page = match access::writes(&self.memory) {
            true => offset_of!(Post, writable),
            false => offset_of!(Post, readable),
        };
        with_post(hot, SlotOp::Compare, VALUE, page);
        hot.jump_if(Condition::NOT_EQUAL, miss);
        with_post(hot, SlotOp::Load, DISTANCE, offset_of!(Post, distance));
    }

    fn compare(&self, hot: &mut Buffer, miss: u64) {
        // The processor reads 16 bytes at once, so their halves must not be from different times.
        let is_pair = self.size() == 16;
        if is_pair {
            let move_xmm0 = |hot: &mut Buffer, opcode: u8, slot: Slot| {
                hot.put(&[0x65, 0x0f, opcode, 0x04, 0x25]); // movups, to or from gs:[slot]
                hot.put(&slot.displacement());
            };
            move_xmm0(hot, 0x11, Slot::XMM0);
            hot.put(&[0x41, 0x0f, 0x10, 0x03]); // movups xmm0, [r11]
            move_xmm0(hot, 0x11, Slot::PAIR);
            move_xmm0(hot, 0x10, Slot::XMM0);
        }
        let mut offset = 0;
        while offset < self.size() {
            let width = 1 << (self.size() - offset).min(8).ilog2();
            match is_pair {
                true => hot.load(VALUE, Slot(Slot::PAIR.0 + offset as u32)),
                false => with_value(hot, LOAD, width, Side::Real, offset),
            }
            with_value(hot, COMPARE, width, Side::Shadow, offset);
            hot.jump_if(Condition::NOT_EQUAL, miss);
            offset += width;
        }
    }

    /// Emits what follows an update. It faults only if the file has just been cut short, and the
    /// update then counts as made before that.
    pub fn publish(&self, hot: &mut Buffer) {
        borrow(hot);
        hot.save_flags();
        hot.load(ADDRESS, Slot::UPDATED);
        hot.load(DISTANCE, Slot::REDIRECTION);
        with_value(hot, LOAD, self.size(), Side::Shadow, 0);
        with_value(hot, STORE, self.size(), Side::Real, 0);
        give_back(hot);
    }
}
