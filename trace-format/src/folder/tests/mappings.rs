//! The search for a space's code, which several threads share.

use super::*;
use crate::record::{FileSlice, Mapping, Protection};
use crate::{FileId, Range};
use std::sync::atomic::AtomicBool;

#[test]
fn all_code_of_files_is_found_however_the_chunks_are_shared_out() {
    for (seed, steps) in [(0, 30), (1, 200), (2, 3000)] {
        let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(seed));
        let (first, mut logs) = simulate(rng, steps);
        let mut code = Vec::new();
        for page in 1..steps {
            let range = Range::new(page << 12, 1 << 12);
            let (is_executable, has_file) = (rng.bool(), rng.bool());
            let mapping = Mapping {
                protection: Protection(if is_executable { 5 } else { 3 }),
                shared: false,
                grows_down: false,
                file: has_file.then_some(FileSlice { id: FileId(0), offset: 0 }),
            };
            let log = logs.get_mut(&first).unwrap();
            log.insert(rng.usize(1..=log.len()), Record::Effect(Effect::Map { range, mapping }));
            code.extend((is_executable && has_file).then_some((range, mapping)));
        }
        scratch.write(first, &logs, rng).close().unwrap();

        let trace = Trace::open(&scratch.trace).unwrap();
        let mut found = trace.code_mappings(SPACE, &AtomicBool::new(false)).unwrap();
        found.sort_by_key(|(range, _)| range.start);
        assert!(!code.is_empty());
        assert_eq!(found, code);
        assert_eq!(trace.code_mappings(SPACE, &AtomicBool::new(true)).unwrap(), []);
    }
}
