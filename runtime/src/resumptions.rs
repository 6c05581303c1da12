//! Remembers the plain code that follows recent system calls, which saves looking it up each time.

use crate::{Engine, Machine, Runner, Stop};
use retake_translator::{Entry, Flavour};

/// It must be made anew after any other use of the engine that could discard code.
#[derive(Default)]
pub struct Resumptions([Option<(u64, Runner)>; 8]);

impl Resumptions {
    /// [`Engine::enter`], for the plain flavour.
    #[inline(always)]
    pub fn enter(&mut self, engine: &mut Engine, machine: &Machine) -> Result<Runner, Stop> {
        let pc = machine.registers().pc;
        let place = (pc ^ pc >> 5) as usize % self.0.len();
        match self.0[place] {
            Some((known, runner)) if known == pc => Ok(runner),
            _ => self.learn(place, engine, machine),
        }
    }

    #[inline(never)]
    fn learn(
        &mut self,
        place: usize,
        engine: &mut Engine,
        machine: &Machine,
    ) -> Result<Runner, Stop> {
        let pc = machine.registers().pc;
        // Translating it may empty the cache.
        if engine.cache.find(pc, Entry::Plain, Flavour::Plain).is_none() {
            *self = Self::default();
        }
        let runner = engine.enter(machine, Flavour::Plain)?;
        self.0[place] = Some((pc, runner));
        Ok(runner)
    }
}
