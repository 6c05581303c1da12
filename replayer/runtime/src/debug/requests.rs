//! Answers the debugger while the replay stands still.

use super::messages::{MappedRange, Moment, Request, Run, TaskState};
use crate::channel;
use crate::protocol::{MAX_OUTPUT, Report};
use crate::replay::Replay;
use alloc::vec;
use alloc::vec::Vec;
use retake_runtime::memory;
use retake_runtime::vectors::{self, Vectors};
use retake_trace_format::{FileId, TaskId};
use serde::Serialize;

impl Replay {
    pub(super) fn answer(&mut self, answer: &impl Serialize) {
        let bytes = postcard::to_allocvec(answer).expect("an answer is plain data");
        bytes.chunks(MAX_OUTPUT).for_each(|part| self.channel.queue(&Report::Part(part)));
        self.channel.send(&Report::Answered);
    }

    /// Returns when it is asked to run.
    pub(super) fn serve(&mut self) -> Run {
        loop {
            let request = self.channel.receive_whole();
            match postcard::from_bytes(&request).expect("the supervisor sends requests") {
                Request::Run(run) => return run,
                Request::SetTraps(traps) => {
                    self.engine.set_probes(self.session.armed.set(traps));
                    self.answer(&());
                }
                Request::Fork => self.fork_replica(),
                Request::Precedes(moment) => self.answer(&self.precedes(moment)),
                Request::Tasks => self.answer(&self.live_tasks().collect::<Vec<_>>()),
                Request::State(task) => self.answer(&self.state(task)),
                Request::Read(range) => {
                    let mut bytes = vec![0; range.length as usize];
                    let length = memory::read_prefix(range.start, &mut bytes);
                    self.answer(&&bytes[..length]);
                }
                Request::Regions => self.answer(&self.mapped_ranges()),
                Request::Describe => self.answer(&self.describe()),
                Request::Observe(taps) => {
                    self.begin_observing(taps);
                    self.answer(&());
                }
                Request::Write { address, bytes } => {
                    let has_worked = self.force_write(address, &bytes).is_ok();
                    self.answer(&has_worked);
                }
                Request::SetState(task, state) => {
                    let has_worked = self.switch_to(task).is_ok();
                    if has_worked {
                        self.set_registers(&state.registers);
                        Vectors::from_image(&state.vectors).restore(self.machine);
                    }
                    self.answer(&has_worked);
                }
                Request::Allocate(length) => {
                    let address = self.allocate(length);
                    self.answer(&address);
                }
                Request::Stray { task, until, cycles } => {
                    let outcome = self.stray(task, until, cycles);
                    self.answer(&outcome);
                }
            }
        }
    }

    fn fork_replica(&mut self) {
        let Some(socket) = self.channel.receive_exactly(&mut [0; 8]) else {
            return self.answer(&-libc::EMFILE);
        };
        match self.fork_onto(socket) {
            0 => {}
            child => {
                channel::close(socket);
                self.answer(&(child as i32));
            }
        }
    }

    fn live_tasks(&self) -> impl Iterator<Item = Moment> {
        let parked = self.parked.iter().filter(|(_, it)| it.notes.has_started);
        let others = parked.map(|(task, it)| it.notes.moment(*task, it.position()));
        let others = others.filter(|it| !self.session.ended.contains(&it.task));
        others.chain([self.place().moment])
    }

    fn precedes(&self, moment: Moment) -> bool {
        match self.live_tasks().find(|live| live.task == moment.task) {
            Some(live) => (live.position, live.events) <= (moment.position, moment.events),
            None if self.session.has_ended(moment.task) => false,
            None => {
                self.parked.contains_key(&moment.task)
                    || self.session.newest_at_start < Some(moment.task)
            }
        }
    }

    fn state(&self, task: TaskId) -> Option<TaskState> {
        let (registers, vectors, notes) = match self.parked.get(&task) {
            _ if task == self.current => {
                (*self.machine.registers(), Vectors::capture(self.machine), &self.session.notes)
            }
            parked => parked.map(|it| (it.registers, it.vectors.clone(), &it.notes))?,
        };
        let vectors = vectors.image(vectors::ALL).to_vec();
        Some(TaskState { registers, vectors, signal: notes.signal.as_deref().map(Vec::from) })
    }

    fn mapped_ranges(&self) -> Vec<MappedRange> {
        let regions = self.engine.regions().all().map(|(range, region)| MappedRange {
            range,
            protection: region.protection,
            file: region.file.map(|view| (FileId(view.identity as u32), view.origin)),
        });
        regions.collect()
    }
}
