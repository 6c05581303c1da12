//! Follows a thread's calls, to know on whose behalf its code runs.

use super::functions::Primitive;
use super::memory::Manner;
use super::plans::{Owner, Plan, Step};
use super::shadow::{Cell, Kind};

/// Of signal handlers within one another. One that never returns leaves its entry behind.
const MAX_INTERRUPTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Privacy {
    Open,
    /// Within a function whose locks are its own.
    Private,
    /// In the user's code that such a function calls. The user's locks count again, but what the
    /// library does there is still under its lock.
    Callback,
}

/// What holds within one call.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// A step's traits are these bits of its own, and those of `imposed`.
    kept: u32,
    imposed: u32,
    /// The site of the latest call by the user's code or, if there is none, by any but a runtime's.
    caller: u32,
    pub owner: Owner,
    privacy: Privacy,
    has_user: bool,
    /// That of a runtime's accesses.
    behalf: Kind,
}

impl Context {
    const OUTERMOST: Self = Self {
        kept: u32::MAX,
        imposed: 0,
        caller: 0,
        owner: Owner::Linkage,
        privacy: Privacy::Open,
        has_user: false,
        behalf: Kind::Runtime,
    };

    /// The thread has come to `plan` by a call or a jump.
    pub fn enter(&mut self, plan: &Plan) {
        if plan.turns_private {
            self.privacy = Privacy::Private;
        } else if plan.owner == Owner::User && self.privacy == Privacy::Private {
            self.privacy = Privacy::Callback;
        }
        if plan.owner == Owner::Runtime && (self.owner != Owner::Runtime || plan.turns_private) {
            let is_deputy = plan.acts_for_caller && !plan.turns_private;
            self.behalf = if is_deputy { self.kind_of_deputy() } else { Kind::Runtime };
        }
        self.owner = plan.owner;
        let kind = match plan.owner {
            Owner::Runtime => Some(self.behalf),
            Owner::User => None,
            _ => Some(Kind::Runtime).filter(|_| self.privacy != Privacy::Open),
        };
        let (mut kept, mut imposed) = (u64::MAX, 0);
        if let Some(kind) = kind {
            (kept, imposed) = (!Cell::KIND, Cell::kind_bits(kind));
        }
        if self.is_folded() {
            (kept, imposed) = (kept & !Cell::SITE, imposed | Cell::site_bits(self.caller));
        }
        (self.kept, self.imposed) = (kept as u32, imposed as u32);
    }

    #[inline(always)]
    pub fn traits_of(&self, step: &Step) -> u64 {
        u64::from(step.traits & self.kept | self.imposed)
    }

    /// Whether each step has the kind that its plan gives it.
    #[inline(always)]
    pub fn keeps_kinds(&self) -> bool {
        u64::from(self.kept) & Cell::KIND != 0
    }

    /// That of what `memcpy` or `free` does when it is called from here.
    pub fn kind_of_deputy(&self) -> Kind {
        match self.owner {
            Owner::User => Kind::Plain,
            Owner::Runtime => self.behalf,
            Owner::Header if self.privacy == Privacy::Open => Kind::Plain,
            Owner::Undescribed if self.privacy == Privacy::Open => Kind::Data,
            _ => Kind::Runtime,
        }
    }

    /// That of what a system call does to a buffer.
    pub fn kind_of_kernel(&self) -> Kind {
        match (self.privacy, self.has_user) {
            (Privacy::Open, true) => Kind::Plain,
            (Privacy::Open, false) => Kind::Data,
            _ => Kind::Runtime,
        }
    }

    /// Whether its accesses are put down to the line that called it.
    fn is_folded(&self) -> bool {
        self.owner == Owner::Runtime || self.owner != Owner::User && self.has_user
    }

    pub fn site(&self, own: u32) -> u32 {
        if self.is_folded() { self.caller } else { own }
    }

    /// Whether the user's code lies somewhere beneath it.
    pub fn is_in_user_call(&self) -> bool {
        self.has_user
    }

    pub fn caller(&self) -> u32 {
        self.caller
    }

    #[inline]
    pub fn manner(&self, is_scalar: bool) -> Manner {
        Manner { is_scalar, is_private: self.privacy == Privacy::Private }
    }
}

/// A call of a primitive that has yet to return.
#[derive(Clone, Copy)]
pub struct Pending {
    pub primitive: Primitive,
    pub arguments: [u64; 2],
    /// Where its return address lies.
    pub stack: u64,
    pub manner: Manner,
    /// The barrier has opened, and the thread has been given its clock.
    pub is_settled: bool,
}

struct Interrupted {
    context: Context,
    frames: Vec<(u64, Context)>,
    pending: Option<Pending>,
}

pub struct Thread {
    pub slot: usize,
    pub context: Context,
    /// The callers' contexts, each with the place of its return address.
    frames: Vec<(u64, Context)>,
    pub pending: Option<Pending>,
    /// The read-write locks that it holds for reading.
    pub reading: Vec<u64>,
    /// A runtime has made a store in this epoch, which may turn out to be a release.
    pub may_have_released: bool,
    interrupted: Vec<Interrupted>,
}

impl Thread {
    pub fn new(slot: usize) -> Self {
        let (frames, pending, reading, interrupted) = Default::default();
        let context = Context::OUTERMOST;
        Self { slot, context, frames, pending, reading, may_have_released: false, interrupted }
    }

    #[inline]
    pub fn call(&mut self, stack: u64, site: u32) {
        // An exception or a `longjmp` leaves frames without a return.
        self.return_from(stack);
        self.frames.push((stack, self.context));
        let context = &mut self.context;
        context.has_user |= context.owner == Owner::User;
        if !context.is_folded() {
            context.caller = site;
        }
    }

    #[inline]
    pub fn return_from(&mut self, stack: u64) {
        while let Some((_, context)) = self.frames.pop_if(|(at, _)| *at <= stack) {
            self.context = context;
        }
    }

    /// A handler has nothing to do with what it breaks into, and may be on another stack.
    pub fn enter_handler(&mut self) {
        if self.interrupted.len() == MAX_INTERRUPTIONS {
            self.interrupted.remove(0);
        }
        self.interrupted.push(Interrupted {
            context: std::mem::replace(&mut self.context, Context::OUTERMOST),
            frames: std::mem::take(&mut self.frames),
            pending: self.pending.take(),
        });
    }

    pub fn leave_handler(&mut self) {
        if let Some(Interrupted { context, frames, pending }) = self.interrupted.pop() {
            (self.context, self.frames, self.pending) = (context, frames, pending);
        }
    }
}
