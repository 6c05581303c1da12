//! What a running thread may read while another adds to the cache.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use retake_trace_format::Range;
use retake_translator::bundle::Index;
use retake_translator::{Entry, Flavour, Span};

/// A poll looks at no more than this many of the latest bundles.
const RECENT: usize = 64;

/// A bundle whose code is in the cache.
pub struct Placed {
    pub guest: Range,
    pub host: Range,
    pub flavour: Flavour,
    /// It was laid out from samples, and is preferred to a stored one.
    pub is_hot: bool,
    pub is_dropped: AtomicBool,
    pub index: Index<'static>,
}

/// The start of a vector that never moves, and that only grows until the cache is emptied.
pub struct View<T> {
    items: *const T,
    count: AtomicUsize,
}

impl<T> View<T> {
    fn new(list: &[T]) -> Self {
        Self { items: list.as_ptr(), count: 0.into() }
    }

    pub fn update(&self, list: &[T]) {
        assert_eq!(list.as_ptr(), self.items, "the list has outgrown its room");
        self.count.store(list.len(), Ordering::Release);
    }

    /// # Safety
    /// The cache is not being emptied.
    unsafe fn items(&self) -> &[T] {
        // SAFETY: this many have been written, and they do not change.
        unsafe { core::slice::from_raw_parts(self.items, self.count.load(Ordering::Acquire)) }
    }
}

pub struct Published {
    pub(super) base: u64,
    pub(super) spans: View<Span>,
    pub(super) bundles: View<Placed>,
    /// How often the cache has been emptied.
    pub(super) generation: AtomicU64,
}

impl Published {
    #[expect(clippy::ptr_arg, reason = "what matters is the vectors' room")]
    pub(super) fn new(base: u64, spans: &Vec<Span>, bundles: &Vec<Placed>) -> Self {
        Self { base, spans: View::new(spans), bundles: View::new(bundles), generation: 0.into() }
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Where a hot bundle has the block at `pc`, if the host address `site` is in a stored one.
    /// Those branch only within themselves, so a thread that strays into one would stay there.
    ///
    /// # Safety
    /// The cache is not being emptied.
    #[inline]
    pub unsafe fn hotter(&self, site: u64, pc: u64) -> Option<u64> {
        // SAFETY: the caller answers for it.
        let recent = || unsafe { self.bundles.items() }.iter().rev().take(RECENT);
        let stored = recent().find(|it| it.host.contains(site)).filter(|it| !it.is_hot)?;
        let hot = recent().find(|it| {
            (it.is_hot && it.guest == stored.guest && it.flavour == stored.flavour)
                && !it.is_dropped.load(Ordering::Relaxed)
        })?;
        Some(hot.host.start + hot.index.find((pc - hot.guest.start) as u32, Entry::Plain)?.body)
    }

    /// The span that holds a host address, and how far into it that lies.
    ///
    /// # Safety
    /// The cache is not being emptied.
    pub unsafe fn span_at(&self, address: u64) -> (Span, u64) {
        // SAFETY: the caller answers for it.
        let (spans, bundles) = unsafe { (self.spans.items(), self.bundles.items()) };
        let bundle = bundles.iter().find(|bundle| bundle.host.contains(address));
        let offset = (address - bundle.map_or(self.base, |bundle| bundle.host.start)) as u32;
        let span = match bundle {
            Some(bundle) => bundle.index.span_at(offset, bundle.guest.start),
            None => spans[spans.partition_point(|span| span.host <= offset) - 1],
        };
        (span, u64::from(offset - span.host))
    }
}
