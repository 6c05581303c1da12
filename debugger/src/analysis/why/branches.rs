//! The walk's way through branches and calls: what decided that a wanted instruction ran.

use super::atlas::Zone;
use super::blocks::{Block, Step};
use super::chain::Role;
use super::findings::{self, Candidate, Product};
use super::flows::Home;
use super::walk::{Executed, Here, Walk};
use super::wants::{Awaited, Condition, Want};
use iced_x86::FlowControl;

impl Walk {
    /// The branch, call or return that ends `block`. A call has the slot of its `callee`.
    pub fn transfer(&mut self, here: Here, block: &Block, words: &[u64], callee: Option<u64>) {
        let last = block.steps.len() - 1;
        let executed = Executed {
            here,
            semantics: block.semantics(last, &self.atlas),
            addresses: &words[block.steps[last].addresses.clone()],
        };
        if let Some(want) = self.thread.target.take() {
            self.wild_transfer(&executed, want);
        }
        match (callee, block.exit) {
            (Some(slot), _) => self.call(&executed, slot),
            (_, FlowControl::Return) => {}
            _ => self.branch(&executed, &block.steps[last]),
        }
    }

    /// Whether it goes the same way every time, as a jump through a table of the loader's does.
    fn is_fixed(executed: &Executed) -> bool {
        let semantics = executed.semantics;
        semantics.deciders.iter().all(|part| match part.home {
            Home::Memory(index) => {
                let operand = semantics.memory[usize::from(index)];
                operand.base.or(operand.index).is_none() && !operand.is_in_frame
            }
            Home::Register(_) => false,
        })
    }

    fn want_deciders(&mut self, executed: &Executed, want: Want) {
        let role = if want.role == Role::Address { Role::Address } else { Role::Value };
        let want = Want { role, is_verbatim: false, ..want };
        executed.semantics.deciders.iter().for_each(|part| self.want_part(executed, *part, want));
        for (operand, address) in executed.semantics.memory.iter().zip(executed.addresses) {
            let price = if self.atlas.is_constant(*address) { 0 } else { findings::INDEX };
            for part in operand.index.into_iter().chain(operand.base) {
                let want = self.findings.turn(want, Role::Address, price);
                self.want_part(executed, part, want);
            }
        }
    }

    /// It went to where there is no code. That is the symptom, and this its line.
    fn wild_transfer(&mut self, executed: &Executed, want: Want) {
        let visit = executed.here.visit;
        let want = Want { role: Role::Symptom, ..want };
        if let Some(site) = visit.site {
            let product = Product::Operands;
            self.findings.offer(Candidate { site, rank: 0, want, visit, product, is_copy: false });
        }
        let want = self.findings.root(visit.site);
        self.want_deciders(executed, want);
    }

    /// The way of `condition` to this instruction.
    fn reach(&mut self, executed: &Executed, condition: &Condition) -> Want {
        let Condition { want, toll, .. } = *condition;
        match executed.here.visit.site {
            site if site == want.site => want,
            _ if toll == 0 => Want { role: Role::Control, ..want },
            _ => self.findings.turn(want, Role::Control, toll),
        }
    }

    /// Has `condition` wait for what decides that this instruction runs.
    fn pass_on(&mut self, executed: &Executed, condition: Condition) {
        let (here, pc) = (executed.here, executed.here.visit.moment.position.pc);
        let awaited = match condition.awaited {
            Awaited::OwnCall if here.is_of_library => Awaited::OwnCall,
            _ => (self.graphs.deciders(&self.atlas, pc, condition.is_doomed))
                .map_or(Awaited::Entry(pc), Awaited::Branch),
        };
        let since = self.age;
        self.thread.add_condition(Condition { slot: here.slot, awaited, since, ..condition });
    }

    fn branch(&mut self, executed: &Executed, step: &Step) {
        let (here, pc) = (executed.here, executed.here.visit.moment.position.pc);
        let (is_choice, program) = (!Self::is_fixed(executed), &self.atlas.program);
        // A jump from another function is a tail call, a stub, or the way into a cold part.
        let is_concerned = |condition: &mut Condition| {
            condition.slot <= here.slot
                && match &condition.awaited {
                    Awaited::Branch(deciders) => {
                        deciders.includes(pc).is_none_or(|it| it && is_choice)
                    }
                    Awaited::Entry(own) => {
                        program.function_at(*own).is_none_or(|it| !it.contains(pc))
                    }
                    Awaited::OwnCall => !here.is_of_library,
                }
        };
        let concerned: Vec<_> = self.thread.conditions.extract_if(.., is_concerned).collect();
        for condition in concerned {
            self.hits += 1;
            if !is_choice || matches!(condition.awaited, Awaited::OwnCall) {
                self.pass_on(executed, condition);
            } else if here.zone == Some(Zone::Loader) {
                // It has bound a function at its first call.
                let awaited = Awaited::Entry(pc);
                self.thread.add_condition(Condition { awaited, ..condition });
            } else {
                let want = self.reach(executed, &condition);
                let want = self.findings.arrive(want, here.visit, Product::Operands, false, false);
                self.want_deciders(executed, want);
                // A library's earlier checks say little about the one that failed.
                if step.has_rounds_left(want) {
                    match here.is_of_library {
                        true => self.want_own_call(here, want),
                        false => self.want_control(here, want, findings::CONTROL),
                    }
                }
            }
        }
    }

    /// The branch that ends `block` has left constants in the registers `defaults`.
    pub fn branch_past_default(&mut self, here: Here, block: &Block, defaults: u64) {
        let held = self.thread.held.iter().filter(|it| defaults >> it.register & 1 != 0);
        let wants = held.map(|it| it.want).filter(|it| it.role != Role::Address);
        let Some(mut want) = wants.min_by_key(|it| it.cost) else { return };
        if want.site != here.visit.site {
            want = self.findings.turn(want, Role::Control, findings::DEFAULT);
        }
        let want = Want { is_direct: false, ..want };
        let want = self.findings.arrive(want, here.visit, Product::Operands, false, false);
        let semantics = block.semantics(block.steps.len() - 1, &self.atlas);
        self.want_deciders(&Executed { here, semantics, addresses: &[] }, want);
    }

    /// No branch of the callee decided, so the call did.
    fn call(&mut self, executed: &Executed, callee: u64) {
        let here = executed.here;
        let concerned: Vec<_> =
            self.thread.conditions.extract_if(.., |it| it.slot <= callee).collect();
        for mut condition in concerned {
            self.hits += 1;
            if here.visit.site.is_none() && !condition.is_doomed {
                continue;
            } else if !here.is_of_library && here.visit.site != condition.want.site {
                if condition.toll == findings::CONTROL {
                    condition.toll += findings::CALLER;
                }
                let want = self.reach(executed, &condition);
                let want = self.findings.arrive(want, here.visit, Product::Nothing, true, false);
                if !Self::is_fixed(executed) {
                    let want = self.findings.turn(want, Role::Address, findings::BASE);
                    self.want_deciders(executed, want);
                }
                (condition.want, condition.toll) = (want, 0);
            }
            if self.findings.is_near(condition.want.cost + condition.toll) {
                self.pass_on(executed, condition);
            }
        }
    }
}
