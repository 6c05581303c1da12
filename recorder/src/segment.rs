//! The System V segment that the supervisor shares with every recorded process.

use retake_record_runtime::board::Plan;
use retake_record_runtime::protocol::{MAX_SLOTS, Settings, Shared, Slot, slot_offset};
use retake_trace_format::Range;
use std::io;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Fewer slots than this would not hold an ordinary build.
const FEWEST_SLOTS: usize = 64;

/// A segment that has to be smaller has less room for bundles too.
const BUNDLE_BYTES_PER_SLOT: u64 = 32 << 10;

fn room_for_bundles(slots: usize) -> Range {
    Range::new(slot_offset(slots) as u64, slots as u64 * BUNDLE_BYTES_PER_SLOT)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotIndex(pub usize);

impl SlotIndex {
    /// As a runtime is told it.
    pub fn number(self) -> u64 {
        self.0 as u64 + 1
    }
}

/// It stays attached for the life of the process.
pub struct Segment {
    pub id: i32,
    pub slots: usize,
    address: usize,
}

impl Segment {
    /// Only pages that are used take memory, but strict overcommit counts them all, so this
    /// settles for fewer slots if it must.
    pub fn create(settings: Settings) -> io::Result<Self> {
        let mut slots = MAX_SLOTS;
        loop {
            match Self::with_slots(slots, settings) {
                Err(_) if slots > FEWEST_SLOTS => slots /= 2,
                segment => return segment,
            }
        }
    }

    fn with_slots(slots: usize, settings: Settings) -> io::Result<Self> {
        // SAFETY: the segment is new, and is attached where nothing else is.
        unsafe {
            let id = libc::shmget(
                libc::IPC_PRIVATE,
                room_for_bundles(slots).end() as usize,
                libc::SHM_NORESERVE | 0o600,
            );
            if id < 0 {
                return Err(io::Error::last_os_error());
            }
            let address = libc::shmat(id, std::ptr::null(), 0);
            let error = io::Error::last_os_error();
            // Linux lets others attach it still, and frees it with its last user, however that ends.
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            if address as isize == -1 {
                return Err(error);
            }
            (*address.cast::<Shared>()).settings = settings;
            Ok(Self { id, slots, address: address as usize })
        }
    }

    /// Before any process has attached it.
    pub fn set_plan(&mut self, plan: Plan) {
        // SAFETY: the segment begins with a `Shared`, to which there is no other reference.
        unsafe { (*(self.address as *mut Shared)).chaos.plan = plan };
    }

    pub fn shared(&self) -> &Shared {
        // SAFETY: the segment begins with one, and zeros are valid for it.
        unsafe { &*(self.address as *const Shared) }
    }

    pub fn slot(&self, index: SlotIndex) -> &Slot {
        assert!(index.0 < self.slots);
        // SAFETY: the segment holds this slot, and zeros are valid for it.
        unsafe { &*((self.address + slot_offset(index.0)) as *const Slot) }
    }

    pub fn room_for_bundles(&self) -> Range {
        room_for_bundles(self.slots)
    }

    /// # Safety
    /// Nothing else uses that part of the room for bundles meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the caller answers for it")]
    pub unsafe fn bytes(&self, place: Range) -> &mut [u8] {
        assert_eq!(self.room_for_bundles().intersection(place), place);
        let start = self.address as u64 + place.start;
        retake_runtime::sys::populate(Range::new(start, place.length));
        // SAFETY: the segment holds these bytes.
        unsafe { std::slice::from_raw_parts_mut(start as *mut u8, place.length as usize) }
    }

    /// Lets processes of another user attach it, as well as ours.
    pub fn lend_to(&self, user: u32) {
        // SAFETY: zeros are a valid `shmid_ds`, which is all that these calls touch.
        unsafe {
            let mut description: libc::shmid_ds = std::mem::zeroed();
            if libc::shmctl(self.id, libc::IPC_STAT, &mut description) == 0 {
                description.shm_perm.uid = user;
                libc::shmctl(self.id, libc::IPC_SET, &mut description);
            }
        }
    }
}

pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: waking touches no memory.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

pub fn futex_wait(word: &AtomicU32, expected: u32, limit: Duration) {
    let limit = nix::sys::time::TimeSpec::from(limit);
    // SAFETY: the kernel only reads.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, limit.as_ref())
    };
}
