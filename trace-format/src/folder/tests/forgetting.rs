//! Replacing the index of a trace that is being written.

use super::*;
use crate::Dropping;

#[test]
fn a_trace_counts_as_being_written_while_its_index_is_replaced() {
    let scratch = Scratch::new();
    let logs = Logs::from([(TaskId(0), vec![heartbeat(0)])]);
    let writer = scratch.write(TaskId(0), &logs, &mut Rng::with_seed(0));
    std::thread::scope(|scope| {
        let forget = |_| writer.forget(&mut Dropping::default()).unwrap();
        let replacing = scope.spawn(move || (0..2000).all(forget));
        while !replacing.is_finished() {
            assert!(TraceWriter::is_writing(&scratch.trace));
        }
        assert!(replacing.join().unwrap());
    });
    writer.close().unwrap();
    drop(writer);
    assert!(!TraceWriter::is_writing(&scratch.trace));
    assert!(!scratch.trace.join("index.tmp").exists());
    assert_eq!(scratch.read().unwrap(), [(TaskId(0), frames(&[heartbeat(0)]))]);
}
