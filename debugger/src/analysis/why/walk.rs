//! Walks a window backwards, and trades each wanted value for those that it was made from.

use super::atlas::{Atlas, Owner, Zone};
use super::blocks::Step;
use super::chain::{Limit, Origin, Role, Unwritten};
use super::contexts::{Context, Contexts};
use super::control::Graphs;
use super::findings::{self, Findings, Product, Toll};
use super::flows::{FLAGS, Flow, Home, Kind, MemoryOperand, Part, Semantics, X87};
use super::wants::{Awaited, Condition, Held, Memory, Piece, Read, Thread, Visit, Want};
use super::window::{Item, Window};
use iced_x86::FlowControl;
use retake_trace_format::{Range, TaskId};
use std::collections::{HashMap, HashSet};

/// Following a value through an instruction takes about as long as passing this many.
const EFFORT_OF_HIT: u64 = 40;
/// An item has room for the ages of its instructions.
const AGE_OF_ITEM: u64 = 512;

/// The instruction that the walk is at.
#[derive(Clone, Copy)]
pub struct Here {
    pub visit: Visit,
    pub slot: u64,
    pub zone: Option<Zone>,
    pub is_of_library: bool,
}

/// One execution of an instruction, with what it did.
pub struct Executed<'e> {
    pub here: Here,
    pub semantics: &'e Semantics,
    pub addresses: &'e [u64],
}

impl Executed<'_> {
    fn operand(&self, part: Part) -> Option<(&MemoryOperand, Range)> {
        let Home::Memory(index) = part.home else { return None };
        let operand = &self.semantics.memory[usize::from(index)];
        Some((operand, Range::new(*self.addresses.get(usize::from(index))?, operand.size as u64)))
    }

    /// From the first of them to the last.
    fn bytes_in_memory(&self, part: Part) -> Option<Range> {
        let (start, end) = (part.bytes.trailing_zeros(), part.bytes.checked_ilog2()? + 1);
        let address = self.operand(part)?.1.start.wrapping_add(start.into());
        Some(Range::new(address, (end - start).into()))
    }
}

pub struct Walk {
    pub atlas: Atlas,
    pub graphs: Graphs,
    pub findings: Findings,
    pub memory: Memory,
    /// What is wanted of the thread that the walk is in. Between windows, nothing.
    pub thread: Thread,
    pub threads: HashMap<TaskId, Thread>,
    /// Those that have been walked to their start, and wait for their creation.
    pub unborn: HashMap<TaskId, Thread>,
    /// The threads' stacks in order, each with an address below which nothing is wanted of it.
    stacks: Vec<(Range, u64)>,
    /// Static memory that has been walked to its mapping.
    pub statics: Vec<Piece>,
    /// The loads whose writes have been found lately.
    pub fed_loads: HashSet<u64>,
    pub age: u64,
    pub effort: u64,
    pub hits: u64,
    found: Vec<(usize, u64, Want, Option<Piece>)>,
}

fn stack_holding(stacks: &mut [(Range, u64)], address: u64) -> Option<&mut (Range, u64)> {
    let index = stacks.partition_point(|(stack, _)| stack.end() <= address);
    stacks.get_mut(index).filter(|(stack, _)| stack.contains(address))
}

impl Walk {
    pub fn is_in_stack(&mut self, address: u64) -> bool {
        stack_holding(&mut self.stacks, address).is_some()
    }

    pub fn new(atlas: Atlas, stacks: Vec<Range>, wanted_links: usize) -> Self {
        Self {
            atlas,
            graphs: Graphs::default(),
            findings: Findings::new(wanted_links),
            memory: Memory::new(),
            thread: Thread::default(),
            threads: HashMap::new(),
            unborn: HashMap::new(),
            stacks: stacks.into_iter().map(|stack| (stack, u64::MAX)).collect(),
            statics: Vec::new(),
            fed_loads: HashSet::new(),
            age: 0,
            effort: 0,
            hits: 0,
            found: Vec::new(),
        }
    }

    /// Runs `body` with [`Walk::thread`] standing for `task`.
    pub fn in_thread<T>(&mut self, task: TaskId, body: impl FnOnce(&mut Self) -> T) -> T {
        self.thread = self.threads.remove(&task).unwrap_or_default();
        let outcome = body(self);
        let thread = std::mem::take(&mut self.thread);
        self.threads.extend((!thread.is_empty()).then_some((task, thread)));
        outcome
    }

    pub fn back_through(&mut self, window: &Window, contexts: &Contexts) {
        let mut end = window.items.len();
        for turn in window.items.chunk_by(|one, next| one.task == next.task).rev() {
            let indices = end - turn.len()..end;
            end = indices.start;
            self.in_thread(turn[0].task, |walk| {
                indices.rev().for_each(|index| walk.item(window, contexts, index));
            });
        }
    }

    #[inline]
    fn item(&mut self, window: &Window, contexts: &Contexts, index: usize) {
        let (item, context) = (&window.items[index], &contexts.of_items[index]);
        self.age += AGE_OF_ITEM;
        self.effort += u64::from(item.instructions) + 1;
        if self.thread.parked.iter().any(|(slot, _)| *slot <= context.slot) {
            let woken = self.thread.parked.extract_if(.., |(slot, _)| *slot <= context.slot);
            woken.collect::<Vec<_>>().into_iter().for_each(|(_, held)| self.thread.add(held));
        }
        if item.instructions == 0 {
            let (moment, event) = &window.events[item.index as usize];
            let visit = Visit { moment: *moment, age: self.age, site: context.site };
            let is_of_library = self.atlas.owner(moment.position.pc) == Owner::Library;
            let zone = context
                .zone
                .or(self.atlas.is_in_loader(moment.position.pc).then_some(Zone::Loader));
            return self.event(Here { visit, slot: context.slot, zone, is_of_library }, event);
        }
        let (block, words) =
            (&*window.blocks[item.index as usize], &window.words[item.words as usize..]);
        let count = usize::from(item.instructions);
        let is_whole = count == block.steps.len();
        if is_whole && block.exit != FlowControl::Next {
            let here = |walk: &Self| walk.here(window, item, context, count - 1);
            if context.leaves_zone {
                self.leave_zone(here(self), contexts.allocations.get(&index).copied());
            }
            if block.exit == FlowControl::ConditionalBranch && self.thread.live != 0 {
                let pc = block.code.instructions[count - 1].ip();
                let defaults =
                    *block.defaults.get_or_init(|| self.graphs.defaults(&self.atlas, pc));
                if defaults & self.thread.live != 0 && context.zone.is_none() {
                    self.branch_past_default(here(self), block, defaults);
                }
            }
            let is_call = matches!(block.exit, FlowControl::Call | FlowControl::IndirectCall);
            let callee = block.slot_word().filter(|_| is_call).map(|word| words[word]);
            callee.into_iter().for_each(|slot| self.abandon_frames_below(slot));
            let limit = callee.unwrap_or(context.slot);
            if self.thread.target.is_some()
                || self.thread.conditions.iter().any(|it| it.slot <= limit)
            {
                self.transfer(here(self), block, words, callee);
            }
        }
        let is_wanted =
            |walk: &Self, &(word, size): &(usize, u64)| walk.memory.may_hold(words[word], size);
        if is_whole
            && block.writes & self.thread.live == 0
            && !block.stores.iter().any(|store| is_wanted(self, store))
        {
            return;
        }
        for (number, step) in block.steps[..count].iter().enumerate().rev() {
            let mut stores = block.stores.iter().filter(|it| step.addresses.contains(&it.0));
            if step.writes & self.thread.live != 0
                || (!step.addresses.is_empty() && stores.any(|store| is_wanted(self, store)))
            {
                let executed = Executed {
                    here: self.here(window, item, context, number),
                    semantics: block.semantics(number, &self.atlas),
                    addresses: &words[step.addresses.clone()],
                };
                self.instruction(&executed, step, step.outcome.map(|word| words[word] as u8 != 0));
            }
        }
    }

    fn here(&self, window: &Window, item: &Item, context: &Context, number: usize) -> Here {
        let block = &window.blocks[item.index as usize];
        let (step, age) = (&block.steps[number], self.age + 256 - number as u64);
        Here {
            visit: Visit {
                moment: window.moment(item, number),
                age,
                site: step.site.or(context.site),
            },
            slot: context.slot,
            zone: context.zone.or(block.is_of_loader.then_some(Zone::Loader)),
            is_of_library: step.owner == Owner::Library,
        }
    }

    fn instruction(&mut self, executed: &Executed, step: &Step, outcome: Option<bool>) {
        let (semantics, mut found) = (executed.semantics, std::mem::take(&mut self.found));
        for (index, flow) in semantics.flows.iter().enumerate() {
            let has_happened = flow.when.is_none() || flow.when == outcome;
            match (flow.to.home, executed.operand(flow.to)) {
                // A `cmov` that leaves its target alone has still chosen it.
                (Home::Register(register), _) if has_happened || !semantics.deciders.is_empty() => {
                    let take = |held: Held| found.push((index, held.bytes, held.want, None));
                    self.thread.take(register, flow.to.bytes, take);
                }
                (_, Some((_, Range { start, .. }))) if has_happened => {
                    let (offset, mut pieces) = (flow.to.bytes.trailing_zeros(), Vec::new());
                    let range =
                        Range::new(start.wrapping_add(offset.into()), flow.to.size() as u64);
                    self.memory.take(range, &mut pieces);
                    found.extend(
                        pieces.iter().map(|it| (index, it.bytes_from(start), it.want, Some(*it))),
                    );
                }
                _ => {}
            }
        }
        let mut best: Option<(Want, bool)> = None;
        for (index, bytes, want, piece) in found.drain(..) {
            (self.hits, self.effort) = (self.hits + 1, self.effort + EFFORT_OF_HIT);
            let flow = &semantics.flows[index];
            let kept;
            let flow = if flow.when.is_none() || flow.when == outcome {
                flow
            } else {
                kept = Flow::copy(flow.to, [flow.to]);
                &kept
            };
            let followed = self.follow(executed, flow, bytes, want, piece);
            best = best.into_iter().chain(followed).min_by_key(|(want, _)| want.cost);
        }
        self.found = found;
        if let Some((want, is_constant)) = best.filter(|(want, _)| step.has_rounds_left(*want)) {
            self.want_circumstances(executed, want, is_constant);
        }
    }

    /// Returns the way on if the instruction is of interest, and whether it made a constant.
    fn follow(
        &mut self,
        executed: &Executed,
        flow: &Flow,
        bytes: u64,
        want: Want,
        piece: Option<Piece>,
    ) -> Option<(Want, bool)> {
        let Executed { here, semantics, .. } = *executed;
        let pc = here.visit.moment.position.pc;
        // Where a variable lies matters only if that is the very value in question.
        let takes_variable = flow.from.is_empty()
            && (semantics.takes_local
                || semantics.takes_static.is_some_and(|it| !self.atlas.is_constant(it)));
        if flow.is_filler || (takes_variable && !(want.is_direct && want.is_verbatim)) {
            return None;
        } else if flow.to.home == Home::Register(X87) {
            let want = self.findings.arrive(want, here.visit, Product::Nothing, false, false);
            self.findings.end(want, Origin::Limit(Limit::X87), None);
            return None;
        }
        let (stored, is_saving) = (executed.operand(flow.to), semantics.kind == Kind::Saving);
        let loaded = flow.from.iter().find_map(|part| executed.operand(*part));
        let is_fixed = |(operand, range): (&MemoryOperand, Range)| {
            operand.base.or(operand.index).is_none() && self.atlas.is_constant(range.start)
        };
        let is_constant =
            flow.from.is_empty() || (semantics.kind == Kind::Copy && loaded.is_some_and(is_fixed));
        let is_local = stored.or(loaded).is_none_or(|(operand, _)| operand.is_in_frame);
        let is_copy = semantics.kind != Kind::Work && is_local && !is_constant;
        // One move can carry several values.
        let is_move = semantics.kind != Kind::Work;
        let source = flow.sources(bytes).find_map(|part| executed.bytes_in_memory(part));
        let product = match (stored, source) {
            (Some((_, whole)), _) => {
                let own = executed.bytes_in_memory(Part { bytes, ..flow.to });
                Product::Stored(own.filter(|_| is_move).unwrap_or(whole))
            }
            (_, Some(range)) if is_move => Product::Loaded(range),
            _ if flow.to.home == Home::Register(FLAGS) => Product::Operands,
            _ if is_move && flow.to.size() > 8 => Product::Register(Part { bytes, ..flow.to }),
            _ => Product::Register(flow.to),
        };
        let before = want;
        let mut want = match piece {
            // What a later call saves over a dead frame can be read through a dangling pointer.
            Some(piece) if is_saving && (piece.read.is_in_frame || !semantics.is_push) => want,
            Some(piece) => {
                // `realloc` copies a block with vectors.
                let is_moving = flow.from.iter().any(|it| it.size() >= 16);
                self.written(here, &piece, product, is_copy && !is_saving, is_moving)?
            }
            None if is_saving => want,
            // The line before it need have nothing to do with it.
            None if is_constant && self.atlas.owner(pc) == Owner::Unlined => want,
            None => self.findings.arrive(want, here.visit, product, is_copy, false),
        };
        if here.is_of_library && semantics.kind == Kind::Copy && !is_constant {
            // However often a container moves a value, the line that made it is no further away.
            want = self.findings.enter(before, here.visit);
        }
        want.is_verbatim &= semantics.kind != Kind::Work || is_constant;
        if is_constant && want.is_verbatim {
            self.findings.end(want, Origin::Constant, None);
        }
        if semantics.is_loose {
            want = Want { is_loose: true, ..self.findings.pay(want, Toll::Loose, findings::LOOSE) };
        }
        flow.sources(bytes).for_each(|part| self.want_part(executed, part, want));
        (!is_saving).then_some((want, is_constant))
    }

    /// A write of wanted memory. Returns the way on, unless it ends here.
    pub fn written(
        &mut self,
        here: Here,
        piece: &Piece,
        product: Product,
        is_copy: bool,
        is_moving: bool,
    ) -> Option<Want> {
        let zone = here.zone.filter(|_| !piece.read.is_in_zone);
        if zone == Some(Zone::Loader) {
            self.statics.push(*piece);
            return None;
        } else if zone.is_some() && piece.want.is_loose && !is_moving {
            // A string function has read past the end of its string.
            return None;
        }
        let is_shared = here.visit.moment.task != piece.read.visit.moment.task;
        if is_shared || !(piece.read.is_in_frame && is_copy) {
            self.findings.hop(piece, Some(here.visit));
        }
        self.fed_loads.insert(piece.read.visit.moment.position.pc);
        let origin = match zone {
            None => None,
            Some(Zone::Realloc) if is_moving => None,
            Some(Zone::Free | Zone::Realloc) => Some(Origin::Freed),
            Some(Zone::Aligned) => Some(Origin::Allocation),
            Some(zone) => Some(Origin::Library(zone.name())),
        };
        let product = if here.zone.is_some() { Product::Nothing } else { product };
        let is_copy = is_copy && !is_shared && origin.is_none();
        let want = self.findings.arrive(piece.want, here.visit, product, is_copy, is_shared);
        origin.into_iter().for_each(|origin| self.findings.end(want, origin, Some(piece.read)));
        origin.is_none().then_some(want)
    }

    /// Its addresses, and why it ran.
    fn want_circumstances(&mut self, executed: &Executed, want: Want, is_constant: bool) {
        let Executed { here, semantics, addresses } = *executed;
        // What starts a thread or a program has addresses that are not the user's concern.
        let operands = semantics.memory.iter().zip(addresses).filter(|_| here.visit.site.is_some());
        for (operand, address) in operands {
            // A look-up in a table is a computation.
            let is_table = self.atlas.is_constant(*address);
            for (part, price) in [(operand.index, findings::INDEX), (operand.base, findings::BASE)]
            {
                let Some(part) = part else { continue };
                let want = match is_table {
                    true => Want { is_verbatim: false, ..want },
                    false => self.findings.turn(want, Role::Address, price),
                };
                self.want_part(executed, part, want);
            }
        }
        if !semantics.deciders.is_empty() && !semantics.is_push {
            let want = Want { is_verbatim: false, ..want };
            semantics.deciders.iter().for_each(|part| self.want_part(executed, *part, want));
        }
        let is_store = semantics.flows.iter().any(|it| matches!(it.to.home, Home::Memory(_)));
        match (is_constant, here.is_of_library) {
            _ if here.zone.is_some() => {}
            (true, _) if want.is_verbatim => {
                self.want_control(here, want, findings::CONTROL_OF_CONSTANT);
            }
            (true, _) => self.want_control(here, want, findings::CONTROL),
            (_, false) if is_store || semantics.kind == Kind::Work => {
                self.want_control(here, want, findings::CONTROL);
            }
            (_, true) if semantics.memory.iter().any(|it| !it.is_in_frame) && is_store => {
                self.want_own_call(here, want);
            }
            _ => {}
        }
    }

    pub fn want_control(&mut self, here: Here, want: Want, toll: u16) {
        if self.findings.is_near(want.cost + toll)
            && let Some(deciders) =
                self.graphs.deciders(&self.atlas, here.visit.moment.position.pc, false)
        {
            let (slot, awaited, since) = (here.slot, Awaited::Branch(deciders), self.age);
            self.thread.add_condition(Condition {
                slot,
                awaited,
                is_doomed: false,
                want,
                toll,
                since,
            });
        }
    }

    pub fn want_own_call(&mut self, here: Here, want: Want) {
        let (slot, toll, since) = (here.slot, findings::CONTROL, self.age);
        if here.visit.site.is_some() && self.findings.is_near(want.cost + toll) {
            let awaited = Awaited::OwnCall;
            self.thread.add_condition(Condition {
                slot,
                awaited,
                is_doomed: false,
                want,
                toll,
                since,
            });
        }
    }

    pub fn want_part(&mut self, executed: &Executed, part: Part, want: Want) {
        let Here { visit, zone, .. } = executed.here;
        match (part.home, executed.operand(part)) {
            (Home::Register(register), _) => self.want_register(register, part.bytes, want),
            (_, Some((operand, range))) => {
                let (is_in_frame, is_in_zone) = (operand.is_in_frame, zone.is_some());
                let read = Read { visit, range, is_in_frame, is_in_zone };
                self.want_memory(range.start, part.bytes, want, read);
            }
            _ => {}
        }
    }

    pub fn want_register(&mut self, register: u8, bytes: u64, want: Want) {
        if self.findings.is_near(want.cost) {
            self.thread.add(Held { register, bytes, want, since: self.age });
        }
    }

    pub fn want_memory(&mut self, address: u64, bytes: u64, want: Want, read: Read) {
        if !self.findings.is_near(want.cost) {
        } else if self.atlas.is_constant(address) {
            if want.is_verbatim {
                self.findings.end(want, Origin::Constant, None);
            }
        } else if !self.memory.add(address, bytes, want, read) {
            self.findings.end(want, Origin::Limit(Limit::Breadth), None);
        } else if let Some((_, floor)) = stack_holding(&mut self.stacks, address) {
            *floor = (address & !7).min(*floor);
        }
    }

    /// Before a call, its frame and those below it had no contents.
    #[inline]
    fn abandon_frames_below(&mut self, slot: u64) {
        if let Some((stack, floor)) = stack_holding(&mut self.stacks, slot)
            && *floor < slot
        {
            let mut pieces = Vec::new();
            self.memory.take(Range::between(*floor, slot), &mut pieces);
            for piece in pieces {
                self.findings.end_unwritten(&piece, Origin::Unwritten(Unwritten::Stack));
            }
            *floor = self.memory.lowest_in(*stack).unwrap_or(u64::MAX);
        }
    }
}
