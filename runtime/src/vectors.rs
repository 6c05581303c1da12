//! The x87 and vector state, as a canonical image.
//!
//! The `xsave` family writes different bytes for equal registers: it tracks which components
//! are in use, stores host addresses, and lays components out by vendor. So the guest only ever
//! sees this image, which is part of the trace format. It is Intel's standard layout, with every
//! requested component written out and marked present, 0xffff as the MXCSR mask, and zeros for
//! the last x87 opcode, its two pointers and all reserved bytes.

use crate::machine::Machine;
use crate::memory::{self, Inaccessible};
use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};
use retake_trace_format::cpu::cpuid;
use retake_translator::special::Layout;

pub const X87: u64 = 1;
pub const SSE: u64 = 2;
pub const AVX: u64 = 4;
/// Those three, and AVX-512's masks, upper halves and further registers.
pub const ALL: u64 = 0xe7;

const X87_CONTROL: Range<usize> = 0..24;
const MXCSR: Range<usize> = 24..32;
const X87_STACK: Range<usize> = 32..160;
const XMM: Range<usize> = 160..416;
const HEADER: Range<usize> = 512..576;
/// Each further component's number, and its place in the image.
const EXTENDED: [(usize, Range<usize>); 4] =
    [(2, 576..832), (5, 1088..1152), (6, 1152..1664), (7, 1664..2688)];
const COMPACTED: u64 = 1 << 63;

pub const MAX_SIZE: usize = 2688;

/// The size of a standard image of `components`.
pub fn size(components: u64) -> usize {
    extended(components).last().map_or(HEADER.end, |(_, place)| place.end)
}

/// Where the standard image holds a component beyond the two legacy ones.
pub fn place_of(component: u32) -> Option<Range<usize>> {
    extended(ALL).find(|(number, _)| *number == component as usize).map(|(_, place)| place)
}

/// Whether a signal frame's image of `components` has a header.
pub fn has_header(components: u64) -> bool {
    components & !(X87 | SSE) != 0
}

fn extended(components: u64) -> impl Iterator<Item = (usize, Range<usize>)> {
    EXTENDED.into_iter().filter(move |(number, _)| components >> number & 1 != 0)
}

/// The components that this processor and kernel have.
pub fn host_components() -> u64 {
    let low: u32;
    // SAFETY: the supervisors check that the processor has xsave.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nomem, nostack)) };
    u64::from(low) & ALL
}

fn host_offset(component: usize) -> usize {
    static OFFSETS: [AtomicU32; 8] = [const { AtomicU32::new(0) }; 8];
    if component == 2 {
        return HEADER.end;
    } else if OFFSETS[component].load(Ordering::Relaxed) == 0 {
        OFFSETS[component].store(cpuid(0xd, component as u32)[1], Ordering::Relaxed);
    }
    OFFSETS[component].load(Ordering::Relaxed) as usize
}

/// Why an image could not be loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadImage {
    Inaccessible,
    /// The processor would raise a general protection fault.
    Invalid,
}

impl From<Inaccessible> for BadImage {
    fn from(_: Inaccessible) -> Self {
        Self::Inaccessible
    }
}

#[derive(Clone)]
#[repr(C, align(64))]
pub struct Vectors([u8; MAX_SIZE]);

/// What only its own thread can read of a guest's state, in the processor's form.
pub struct Saved(Vectors);

impl Default for Saved {
    fn default() -> Self {
        Self(Vectors([0; MAX_SIZE]))
    }
}

impl Saved {
    #[inline]
    pub fn save(&mut self) {
        // SAFETY: the area is aligned, and no vendor's layout of these components is larger.
        unsafe {
            asm!("xsave64 [{}]", in(reg) &mut self.0, in("eax") ALL as u32, in("edx") 0,
                 options(nostack));
        }
    }
}

impl Vectors {
    /// The state of a new program.
    pub fn initial() -> Self {
        let mut image = Self([0; MAX_SIZE]);
        image.0[..2].copy_from_slice(&0x37f_u16.to_le_bytes());
        image.0[MXCSR].copy_from_slice(&0xffff_0000_1f80_u64.to_le_bytes());
        image
    }

    /// The state of the guest that `machine` last ran on this thread.
    pub fn capture(machine: &Machine) -> Self {
        let mut saved = Saved::default();
        saved.save();
        Self::of_saved(&saved, machine)
    }

    /// The same for another thread, which has not run its guest since it saved.
    pub fn of_saved(Saved(host): &Saved, machine: &Machine) -> Self {
        let (components, in_use) = (host_components(), u64::from(host.0[HEADER.start]));
        let mut image = Self::initial();
        if in_use & X87 != 0 {
            image.0[..5].copy_from_slice(&host.0[..5]);
            for start in X87_STACK.step_by(16) {
                image.0[start..start + 10].copy_from_slice(&host.0[start..start + 10]);
            }
        }
        image.0[MXCSR][..4].copy_from_slice(&host.0[MXCSR][..4]);
        image.0[XMM].copy_from_slice(machine.context.xmm.map(u128::to_le_bytes).as_flattened());
        for (number, place) in extended(components & in_use) {
            image.0[place.clone()].copy_from_slice(&host.0[host_offset(number)..][..place.len()]);
        }
        image
    }

    /// Makes this the state of the guest that `machine` runs on this thread.
    pub fn restore(&self, machine: &mut Machine) {
        let components = host_components();
        let mut host = Self([0; MAX_SIZE]);
        host.0[..XMM.end].copy_from_slice(&self.0[..XMM.end]);
        let mut in_use = X87 | SSE;
        for (number, place) in extended(components) {
            // Upper halves that count as in use slow SSE code down on some processors.
            if self.0[place.clone()].iter().fold(0, |all, byte| all | byte) != 0 {
                host.0[host_offset(number)..][..place.len()].copy_from_slice(&self.0[place]);
                in_use |= 1 << number;
            }
        }
        host.0[HEADER.start] = in_use as u8;
        // SAFETY: the header is valid, and `load` admits only a valid MXCSR. The runtime does no
        // floating point, so the control bits do not affect it.
        unsafe {
            asm!("xrstor64 [{}]", in(reg) &host, in("eax") components as u32, in("edx") 0,
                 clobber_abi("C"), options(nostack));
        }
        for (register, bytes) in machine.context.xmm.iter_mut().zip(self.0[XMM].as_chunks().0) {
            *register = u128::from_le_bytes(*bytes);
        }
    }

    /// The low 32 bytes of one of the first 16 vector registers.
    pub fn register(&self, index: u8) -> [u8; 32] {
        let mut value = [0; 32];
        for (half, start) in value.chunks_mut(16).zip([XMM.start, HEADER.end]) {
            half.copy_from_slice(&self.0[start + 16 * usize::from(index % 16)..][..16]);
        }
        value
    }

    /// All of any of the 32 vector registers.
    pub fn wide_register(&self, index: usize) -> [u8; 64] {
        let [_, _, (_, upper_halves), (_, further)] = EXTENDED;
        let mut value = [0; 64];
        if index < 16 {
            value[..32].copy_from_slice(&self.register(index as u8));
            value[32..].copy_from_slice(&self.0[upper_halves][32 * index..][..32]);
        } else {
            value.copy_from_slice(&self.0[further][64 * (index % 16)..][..64]);
        }
        value
    }

    /// Sets its low 16 or 32 bytes.
    pub fn set_register(&mut self, index: u8, value: &[u8]) {
        for (half, start) in value.chunks_exact(16).zip([XMM.start, HEADER.end]) {
            self.0[start + 16 * usize::from(index % 16)..][..16].copy_from_slice(half);
        }
    }

    /// The standard image of `components`, in which everything else is zeros.
    pub fn image(&self, components: u64) -> [u8; MAX_SIZE] {
        let mut image = [0; MAX_SIZE];
        for (place, _) in places(components, Layout::Standard) {
            image[place.clone()].copy_from_slice(&self.0[place]);
        }
        image[HEADER.start] = components as u8;
        image
    }

    /// The reverse of [`Vectors::image`]. What the processor would refuse is cleared, and what is
    /// missing from the end is zeros.
    pub fn from_image(bytes: &[u8]) -> Self {
        let mut image = Self::initial();
        for (place, _) in places(host_components(), Layout::Standard) {
            let part = bytes.get(place.start..place.end.min(bytes.len())).unwrap_or_default();
            image.0[place.clone()].fill(0);
            image.0[place][..part.len()].copy_from_slice(part);
        }
        image.0[MXCSR][2..].copy_from_slice(&[0, 0, 0xff, 0xff, 0, 0]);
        image
    }

    pub fn digest(&self, components: u64) -> u64 {
        retake_trace_format::digest::bytes(&self.image(components)[..size(components)])
    }

    /// Does what `fxsave`, `xsave` or `xsavec` does.
    pub fn store(&self, address: u64, components: u64, layout: Layout) -> Result<(), Inaccessible> {
        for (place, offset) in places(components, layout) {
            memory::write(address.wrapping_add(offset), &self.0[place])?;
        }
        let header = address.wrapping_add(HEADER.start as u64);
        match layout {
            Layout::Legacy => Ok(()),
            Layout::Standard => {
                memory::write(header, &(memory::read_u64(header)? | components).to_le_bytes())
            }
            Layout::Compacted => {
                let words = [components, components | COMPACTED].map(u64::to_le_bytes);
                memory::write(header, words.as_flattened())
            }
        }
    }

    /// Does what `xrstor` does: each of `components` is loaded, or reset if the image lacks it.
    /// Without a header the image has the two legacy components, as for `fxrstor`.
    pub fn load(
        &mut self,
        address: u64,
        components: u64,
        has_header: bool,
    ) -> Result<(), BadImage> {
        let [present, format] = match has_header {
            true => memory::read_words(address.wrapping_add(HEADER.start as u64))?,
            false => [X87 | SSE, 0],
        };
        let (stored, layout) = match format & COMPACTED {
            0 => (ALL, Layout::Standard),
            _ => (format & ALL, Layout::Compacted),
        };
        let mut image = Self::initial();
        for (place, offset) in places(stored | X87 | SSE, layout) {
            let owners = owners(&place, layout);
            // The standard form loads MXCSR whatever the header says.
            let is_present =
                present & owners != 0 || (place == MXCSR && layout == Layout::Standard);
            if components & owners != 0 && is_present {
                memory::read(address.wrapping_add(offset), &mut image.0[place])?;
            }
        }
        if image.0[MXCSR][2..4] != [0, 0] {
            return Err(BadImage::Invalid);
        }
        for (place, _) in places(components, layout) {
            self.0[place.clone()].copy_from_slice(&image.0[place]);
        }
        Ok(())
    }
}

/// The components that a part of the image belongs to.
fn owners(place: &Range<usize>, layout: Layout) -> u64 {
    match EXTENDED.iter().find(|(_, other)| other == place) {
        Some((number, _)) => 1 << number,
        None if *place == MXCSR && layout != Layout::Compacted => SSE | AVX,
        None if *place == MXCSR || *place == XMM => SSE,
        None => X87,
    }
}

/// The parts of the image that hold `components`, each with its offset in `layout`.
fn places(components: u64, layout: Layout) -> impl Iterator<Item = (Range<usize>, u64)> {
    let legacy = [X87_CONTROL, MXCSR, X87_STACK, XMM].into_iter();
    let legacy = legacy.filter(move |place| owners(place, layout) & components != 0);
    let mut packed = HEADER.end;
    legacy.chain(extended(components).map(|(_, place)| place)).map(move |place| {
        let mut offset = place.start;
        if layout == Layout::Compacted && offset >= HEADER.end {
            offset = packed;
            packed += place.len();
        }
        (place, offset as u64)
    })
}
