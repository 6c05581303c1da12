//! Starts from a keyframe, compares the replay with one, and describes the state for a new one.

use crate::protocol::{Cause, MAX_BATCH, Report};
use crate::replay::{Interruption, Parked, Replay};
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use retake_runtime::vectors::{self, Vectors};
use retake_runtime::{Policy, sys};
use retake_trace_format::keyframe::{Keyframe, State, Thread};
use retake_trace_format::{KeyframeId, Position, Range, Registers, TaskId, digest};

impl Replay {
    /// For a runtime that has mapped nothing yet.
    pub fn resume(&mut self) -> Result<(), Interruption> {
        let keyframe: Keyframe = postcard::from_bytes(&self.channel.receive_whole())
            .expect("the supervisor sends a keyframe");
        let State { current, has_native_estimates, threads, regions } = &keyframe.state;
        self.engine.set_policy(Policy { estimates: *has_native_estimates, ..self.engine.policy() });
        regions.iter().try_for_each(|(range, mapping)| self.map(*range, mapping))?;
        self.receive_pages()?;
        for thread in threads {
            let (mut registers, tick) = (thread.registers, thread.tick);
            registers.set_flags(registers.flags);
            let (vectors, staged) = (Vectors::from_image(&thread.vectors), thread.staged.clone());
            let notes = crate::debug::TaskNotes::resumed(&keyframe, thread);
            self.parked
                .insert(thread.task, Box::new(Parked { registers, tick, vectors, staged, notes }));
        }
        // What the machine holds now is no task's.
        self.has_exited = true;
        self.take_up(*current)?;
        self.session.resume(&keyframe, self.machine.position().tick);
        Ok(())
    }

    fn receive_pages(&mut self) -> Result<(), Interruption> {
        self.channel.send(&Report::Pages);
        loop {
            let (mut length, mut address) = ([0; 4], [0; 8]);
            self.channel.receive_exactly(&mut length);
            let length = MAX_BATCH.min(u32::from_le_bytes(length) as usize);
            let Some(length) = length.checked_sub(address.len()) else { return Ok(()) };
            self.channel.receive_exactly(&mut address);
            let range = Range::new(u64::from_le_bytes(address), length as u64);
            let regions = self.engine.regions();
            if regions.mapped_prefix(range) != range {
                return Err(Interruption::Damaged("a keyframe has pages outside its regions"));
            } else if regions.within(range).all(|(_, region)| region.protection.writable()) {
                sys::populate(range);
                // SAFETY: the range is the guest's and writable, and nothing else refers to it.
                let room =
                    unsafe { core::slice::from_raw_parts_mut(range.start as *mut u8, length) };
                self.channel.receive_exactly(room);
            } else {
                let mut bytes = vec![0; length];
                self.channel.receive_exactly(&mut bytes);
                self.force_write(range.start, &bytes)?;
            }
        }
    }

    fn context_of(&self, task: TaskId) -> Option<(Registers, Position, Vectors, &[u8])> {
        if task == self.current {
            let (machine, staged) = (&*self.machine, &self.staged);
            return Some((
                *machine.registers(),
                machine.position(),
                Vectors::capture(machine),
                staged,
            ));
        }
        let parked = self.parked.get(&task)?;
        Some((parked.registers, parked.position(), parked.vectors.clone(), &parked.staged))
    }

    pub fn compare_with_keyframe(&mut self, id: KeyframeId) -> Result<(), Cause> {
        self.channel.send(&Report::Keyframe(id));
        let expected: Option<Keyframe> = postcard::from_bytes(&self.channel.receive_whole())
            .expect("the supervisor sends a keyframe");
        let Some(keyframe) = expected else { return Ok(()) };
        // One that has not started gets its registers when it does.
        for thread in keyframe.state.threads.iter().filter(|it| it.past.steps.is_some()) {
            let components = thread.checked_components & vectors::ALL;
            let agrees = self.context_of(thread.task).is_some_and(|(registers, at, vectors, _)| {
                (digest::registers(&registers), at)
                    == (digest::registers(&thread.registers), thread.position())
                    && vectors.image(components)
                        == Vectors::from_image(&thread.vectors).image(components)
            });
            if !agrees {
                return Err(Cause::KeyframeThread(thread.task));
            }
        }
        let differs = |(range, digest): &&(Range, u64)| self.check_memory(*range, *digest).is_err();
        if let Some((range, _)) = keyframe.digests.iter().find(differs) {
            return Err(Cause::KeyframeMemory(*range));
        }
        self.channel.queue(&Report::Agrees(id));
        Ok(())
    }

    /// Under a debugger.
    pub fn describe(&self) -> State {
        let tasks = self.parked.keys().filter(|task| !self.session.has_ended(**task));
        let threads = tasks.chain([&self.current]).filter_map(|task| {
            let (registers, at, vectors, staged) = self.context_of(*task)?;
            let notes = self.parked.get(task).map_or(&self.session.notes, |it| &it.notes);
            Some(Thread {
                task: *task,
                registers,
                tick: at.tick,
                vectors: vectors.image(vectors::ALL).into(),
                is_repeating: notes.is_repeating_at(at),
                staged: staged.into(),
                ..Thread::default()
            })
        });
        let regions =
            self.engine.regions().all().map(|(range, it)| (range, it.mapping_at(range.start)));
        State {
            current: self.current,
            has_native_estimates: self.engine.policy().estimates,
            threads: threads.collect(),
            regions: regions.collect::<Vec<_>>(),
        }
    }
}
