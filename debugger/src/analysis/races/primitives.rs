//! What a call of a [primitive](Primitive) does to the clocks, as it begins and as it returns.

use super::detector::Core;
use super::functions::Primitive;
use super::memory::Manner;
use super::plans::{Ending, Plan};
use super::threads::{Pending, Thread};
use crate::timeline::observation::Run;

impl Core {
    pub fn begin(&mut self, primitive: Primitive, run: &Run<'_>) {
        let Some(&[object, second, third, _, stack]) = run.words.first_chunk() else { return };
        let (manner, site) = (self.thread.context.manner(true), self.thread.context.caller());
        self.thread.pending = Some(Pending {
            primitive,
            arguments: [object, second],
            stack,
            manner,
            is_settled: false,
        });
        if primitive == Primitive::MakeBarrier {
            self.barriers.insert(object, third as u32 as usize);
        }
        if !self.is_threaded || matches!(primitive, Primitive::Create | Primitive::MakeBarrier) {
            return;
        }
        self.memory.use_lock(object, site);
        self.collect(run.moment(0), site);
        match primitive {
            Primitive::Unlock | Primitive::Signal | Primitive::Barrier => {
                self.memory.release_lock(object, manner, false);
            }
            Primitive::Wait => self.memory.release_lock(second, manner, false),
            Primitive::UnlockEither => {
                let index = self.thread.reading.iter().rposition(|it| *it == object);
                let was_reading = index.map(|it| self.thread.reading.remove(it)).is_some();
                self.memory.release_lock(object, manner, was_reading);
            }
            _ => {}
        }
    }

    pub fn end_if_left(&mut self, pending: Pending, run: &Run<'_>, plan: &Plan) {
        let result = match (plan.ending, run.words) {
            (Ending::Return, &[.., result, stack]) if stack == pending.stack => result as i32,
            // A thread that is cancelled in a wait takes its mutex again.
            (Ending::Return, &[.., stack]) if stack > pending.stack => 0,
            (Ending::Call { word, .. }, words) if words[usize::from(word)] >= pending.stack => 0,
            _ => return,
        };
        let Pending { primitive, arguments: [object, mutex], manner, .. } = pending;
        let has_succeeded = [0, libc::EOWNERDEAD].contains(&result);
        match primitive {
            Primitive::Lock if has_succeeded => self.memory.acquire_lock(object, manner, false),
            Primitive::WriteLock if has_succeeded => self.memory.acquire_lock(object, manner, true),
            Primitive::ReadLock if has_succeeded => {
                self.thread.reading.push(object);
                self.memory.acquire_lock(object, manner, false);
            }
            Primitive::Wait => {
                self.memory.acquire_lock(mutex, manner, false);
                if has_succeeded {
                    self.memory.acquire_lock(object, manner, false);
                }
            }
            Primitive::Barrier if !pending.is_settled => self.open_barrier(object, manner),
            _ => {}
        }
        self.thread.pending = None;
    }

    /// The others acquire now as well, before the first has come round to the barrier again.
    fn open_barrier(&mut self, barrier: u64, manner: Manner) {
        let waits = |thread: &&mut Thread| {
            thread.pending.is_some_and(|it| {
                (it.primitive, it.arguments[0], it.is_settled)
                    == (Primitive::Barrier, barrier, false)
            })
        };
        let others: Vec<_> = self.others.values_mut().filter(waits).collect();
        if self.barriers.get(&barrier) == Some(&(others.len() + 1)) {
            for thread in others {
                self.memory.switch_to(thread.slot);
                self.memory.acquire_lock(barrier, manner, false);
                thread.pending = thread.pending.map(|it| Pending { is_settled: true, ..it });
            }
            self.memory.switch_to(self.thread.slot);
        }
        self.memory.acquire_lock(barrier, manner, false);
    }
}
