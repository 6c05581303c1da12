//! Finds what a space ever maps. That needs no order, so a long log is read on several threads.

use super::chunk::Chunk;
use super::{Trace, TraceError};
use crate::record::{Effect, Mapping, Record, split_frame};
use crate::{Range, SpaceId, flat};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

const MAX_THREADS: usize = 4;
/// Fewer are not worth a thread.
const LEAST_CHUNKS: usize = 16;

type Found = Vec<(Range, Mapping)>;

fn is_code_of_file(mapping: &Mapping) -> bool {
    mapping.file.is_some() && mapping.protection.executable()
}

fn search(chunks: &[Chunk], paths: &[PathBuf], stop: &AtomicBool) -> Result<Found, TraceError> {
    let mut found = Vec::new();
    for chunk in chunks.iter().take_while(|_| !stop.load(Ordering::Relaxed)) {
        let mut frames = &chunk.load(&paths[chunk.file])?[..];
        while let Ok((body, rest)) = split_frame(frames) {
            if !matches!(body.first(), Some(&(flat::SYSCALL | flat::WRITE | flat::SENT)))
                && let Ok(Record::Effect(Effect::Map { range, mapping })) = Record::from_body(body)
                && is_code_of_file(&mapping)
            {
                found.push((range, mapping));
            }
            frames = rest;
        }
    }
    Ok(found)
}

impl Trace {
    /// The executable mappings of files in the history of `space`, some of them more than once.
    /// The list is cut short once `stop` is set.
    pub fn code_mappings(&self, space: SpaceId, stop: &AtomicBool) -> Result<Found, TraceError> {
        if self.history(space).is_none() {
            return Ok(Vec::new());
        }
        // A keyframe remembers all the code that came before it.
        let start = self.last_keyframe(space)?;
        let earlier = start.iter().flat_map(|keyframe| keyframe.file_mappings());
        let mut found: Found = earlier.filter(|it| is_code_of_file(&it.1)).collect();

        let schedule = self.schedule_from(space, start.as_ref())?;
        let (chunks, paths) = schedule.chunks();
        let threads = thread::available_parallelism().map_or(1, |it| it.get().min(MAX_THREADS));
        let mut shares = chunks.chunks(chunks.len().div_ceil(threads).max(LEAST_CHUNKS));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            let spawn =
                |it| thread::Builder::new().spawn_scoped(scope, move || search(it, paths, stop));
            let others: Vec<_> = shares.map(|share| (share, spawn(share))).collect();
            found.extend(search(own, paths, stop)?);
            for (share, thread) in others {
                let result = thread.ok().and_then(|it| it.join().ok());
                found.extend(result.unwrap_or_else(|| search(share, paths, stop))?);
            }
            Ok(found)
        })
    }
}
