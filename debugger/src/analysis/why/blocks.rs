//! What is worked out once about each piece of straight-line code.

use super::atlas::{Atlas, Owner, SiteId, Zone};
use super::flows::{self, Kind, Operands, Semantics};
use super::wants::Want;
use crate::timeline::observation::{Code, OperandKind};
use iced_x86::{FlowControl, InstructionInfoFactory, Register};
use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// In a loop, an instruction's addresses and conditions are followed for this many rounds.
const MAX_ROUNDS: u16 = 16;

/// One instruction.
pub struct Step {
    pub owner: Owner,
    /// That of the latest instruction in the block that has one, up to this.
    pub site: Option<SiteId>,
    /// With a bit for each register.
    pub writes: u64,
    /// Where its addresses are among a run's words.
    pub addresses: Range<usize>,
    pub outcome: Option<usize>,
    semantics: OnceCell<Semantics>,
    /// For which site and at which cost its addresses and conditions were last asked for, and how
    /// often since.
    asked: Cell<(Option<SiteId>, u16, u16)>,
}

impl Step {
    /// Counts a round.
    pub fn has_rounds_left(&self, want: Want) -> bool {
        let (site, cost, rounds) = self.asked.get();
        let is_new = site != want.site || want.cost < cost || rounds == 0;
        let (cost, rounds) = if is_new { (want.cost, 1) } else { (cost, rounds.saturating_add(1)) };
        self.asked.set((want.site, cost, rounds));
        rounds <= MAX_ROUNDS
    }
}

pub struct Block {
    pub code: Rc<Code>,
    pub steps: Vec<Step>,
    pub writes: u64,
    /// For each store, its word and its size.
    pub stores: Vec<(usize, u64)>,
    pub exit: FlowControl,
    /// The registers in which its branch can leave a constant.
    pub defaults: OnceCell<u64>,
    /// The zone that begins here.
    pub enters: Option<Zone>,
    pub is_of_loader: bool,
}

impl Block {
    fn new(code: &Rc<Code>, atlas: &mut Atlas, factory: &mut InstructionInfoFactory) -> Self {
        let (mut steps, mut stores, mut site) = (Vec::new(), Vec::new(), None);
        for instruction in &code.instructions {
            let owner = atlas.owner(instruction.ip());
            site = if let Owner::Site(own) = owner { Some(own) } else { site };
            let writes = flows::written_registers(factory, instruction);
            let (addresses, outcome, semantics, asked) = Default::default();
            steps.push(Step { owner, site, writes, addresses, outcome, semantics, asked });
        }
        for (word, operand) in code.operands.iter().enumerate() {
            let step = &mut steps[usize::from(operand.instruction)];
            match operand.kind {
                OperandKind::Memory { size, writes, .. } => {
                    let start = if step.addresses.is_empty() { word } else { step.addresses.start };
                    step.addresses = start..word + 1;
                    stores.extend(writes.then_some((word, size.into())));
                }
                OperandKind::Outcome => step.outcome = Some(word),
                OperandKind::Register(_) => {}
            }
        }
        let start = code.instructions[0].ip();
        Self {
            defaults: OnceCell::new(),
            code: Rc::clone(code),
            writes: steps.iter().fold(0, |all, step| all | step.writes),
            exit: code.instructions[steps.len() - 1].flow_control(),
            enters: atlas.zones.iter().find(|(range, _)| range.start == start).map(|it| it.1),
            is_of_loader: atlas.is_in_loader(start),
            steps,
            stores,
        }
    }

    pub fn semantics(&self, index: usize, atlas: &Atlas) -> &Semantics {
        let (step, instruction) = (&self.steps[index], &self.code.instructions[index]);
        step.semantics.get_or_init(|| {
            let (mut factory, pc) = (InstructionInfoFactory::new(), instruction.ip());
            let info = factory.info(instruction);
            let mut semantics =
                Operands::new(instruction, info, atlas.has_frame_pointer(pc)).semantics();
            let is_plain_move = semantics.kind == Kind::Copy
                && semantics.memory.iter().all(|it| it.is_in_frame)
                && semantics.flows.first().is_some_and(|it| !it.from.is_empty());
            let is_unremarkable = || match step.owner {
                // With no lines, each instruction would be a link.
                Owner::Site(site) => atlas.site(site).line.is_none() || atlas.is_in_heading(pc),
                Owner::Unlined => true,
                Owner::Library => self.is_of_loader,
            };
            if is_plain_move && is_unremarkable() {
                semantics.kind = Kind::Saving;
            }
            // That is clang's way to make room for a variable.
            let pushes_rax = semantics.is_push && instruction.op0_register() == Register::RAX;
            if pushes_rax && semantics.flows[0].from.len() == 1 && atlas.is_in_heading(pc) {
                semantics.flows.clear();
            }
            semantics
        })
    }

    /// The word of the return address, if it ends in a call or a return.
    pub fn slot_word(&self) -> Option<usize> {
        self.steps.last()?.addresses.clone().next_back()
    }
}

/// Every window names its code anew, and most of it has been met before.
pub struct Blocks {
    known: HashMap<(u64, usize), Rc<Block>>,
    factory: InstructionInfoFactory,
}

impl Blocks {
    pub fn new() -> Self {
        Self { known: HashMap::new(), factory: InstructionInfoFactory::new() }
    }

    pub fn of(&mut self, code: &Rc<Code>, atlas: &mut Atlas) -> Rc<Block> {
        let key = (code.instructions[0].ip(), code.instructions.len());
        if self.known.get(&key).is_none_or(|it| it.code.instructions != code.instructions) {
            self.known.insert(key, Rc::new(Block::new(code, atlas, &mut self.factory)));
        }
        Rc::clone(&self.known[&key])
    }
}
