//! Telling damage from a cut.

use super::*;
use crate::is_trace;

fn small_trace(scratch: &Scratch) -> TraceWriter {
    let mut rng = Rng::with_seed(3);
    let (first, logs) = simulate(&mut rng, 30);
    assert!(logs.len() > 1);
    let writer = scratch.write(first, &logs, &mut rng);
    writer.append(&flushed(10)).unwrap();
    writer.snapshot_bytes(b"a small library", b"/lib").unwrap();
    writer.append(&flushed(30)).unwrap();
    writer
}

#[test]
fn a_finished_trace_notices_every_truncation_extension_and_loss() {
    let scratch = Scratch::new();
    small_trace(&scratch).close().unwrap();
    assert_eq!(scratch.files().len(), 4);
    for path in scratch.files() {
        let bytes = fs::read(&path).unwrap();
        let longer = [&bytes[..], &[0]].concat();
        for length in (0..=longer.len()).filter(|length| *length != bytes.len()) {
            overwrite(&path, &longer[..length]);
            assert_blames(scratch.read(), &path, "at byte");
        }
        fs::remove_file(&path).unwrap();
        assert_blames(scratch.read(), &path, "missing");
        assert!(is_trace(&scratch.trace));
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(scratch.read().unwrap().len(), 30);
}

#[test]
fn a_finished_trace_notices_every_flipped_bit() {
    let scratch = Scratch::new();
    small_trace(&scratch).close().unwrap();
    for path in scratch.files() {
        let bytes = fs::read(&path).unwrap();
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            overwrite(&path, &flipped);
            let verified = Trace::open(&scratch.trace).and_then(|it| it.verify(&mut |_, _| {}));
            assert_blames(verified, &path, "");
        }
        overwrite(&path, &bytes);
    }
}

#[test]
fn an_unfinished_trace_gives_a_prefix_of_each_log_wherever_it_is_torn() {
    let scratch = Scratch::new();
    drop(small_trace(&scratch));
    let whole = scratch.read().unwrap();
    assert_eq!(whole.len(), 30);
    let bare = Scratch::new();
    bare.writer();
    let header_end = fs::read(bare.trace.join("index")).unwrap().len();
    let log_of = |order: &Order, id| -> Order {
        order.iter().filter(|(task, _)| *task == id).cloned().collect()
    };
    for path in scratch.files() {
        let bytes = fs::read(&path).unwrap();
        let mut longest = 0;
        for length in 0..bytes.len() {
            overwrite(&path, &bytes[..length]);
            if path.ends_with("index") && length < header_end {
                assert_blames(scratch.read(), &path, "");
                continue;
            }
            let part = scratch.read().unwrap();
            assert!(
                part.iter().all(|(id, _)| log_of(&whole, *id).starts_with(&log_of(&part, *id)))
            );
            assert!((longest..30).contains(&part.len()), "{} at {length}", path.display());
            longest = part.len();
        }
        assert!(longest > 0);
        overwrite(&path, &bytes);
    }
}

#[test]
fn a_torn_log_moves_the_cut_of_every_space_back() {
    const FLUSHES: u64 = 4;
    let scratch = Scratch::new();
    let (writer, log) = (scratch.writer(), scratch.trace.join("logs/0.0.log"));
    for id in 0..2 {
        writer.append(&space(SpaceId(id), TaskId(id))).unwrap();
        writer.append(&task(TaskId(id), SpaceId(id), Birth::Root)).unwrap();
    }
    let mut flushed_lengths = Vec::new();
    for flush in 0..FLUSHES {
        for id in 0..2 {
            let chunk = frames(&[heartbeat(2 * flush + u64::from(id))]);
            writer.append_chunk(SpaceId(id), TaskId(id), &chunk).unwrap();
        }
        writer.mark_flushed(Stamp(2 * flush + 2), 1).unwrap();
        flushed_lengths.push(fs::read(&log).unwrap().len());
    }
    let bytes = fs::read(&log).unwrap();
    for length in 0..=bytes.len() {
        overwrite(&log, &bytes[..length]);
        let reached = flushed_lengths.iter().filter(|flushed| **flushed <= length).count();
        assert_eq!(Trace::open(&scratch.trace).unwrap().cut(), Some(Stamp(2 * reached as u64)));
        assert_eq!(scratch.read().unwrap().len(), 2 * reached, "at {length}");
    }
    fs::remove_file(&log).unwrap();
    assert_eq!(scratch.read().unwrap(), []);
}

#[test]
fn a_recorder_killed_while_closing_leaves_a_sound_trace() {
    let scratch = Scratch::new();
    let writer = small_trace(&scratch);
    let (index, pending) = (scratch.trace.join("index"), scratch.trace.join("end.tmp"));
    let open_length = fs::read(&index).unwrap().len();
    writer.close().unwrap();
    fs::rename(scratch.trace.join("end"), &pending).unwrap();
    assert!(Trace::open(&scratch.trace).unwrap().is_finished());

    let closed = fs::read(&index).unwrap();
    for length in (open_length..closed.len()).rev() {
        overwrite(&index, &closed[..length]);
        assert!(!Trace::open(&scratch.trace).unwrap().is_finished());
    }
    overwrite(&pending, b"\x89RE");
    assert_eq!(scratch.read().unwrap().len(), 30);
}

#[test]
fn a_trace_is_private_and_survives_a_plain_copy() {
    let (scratch, copy) = (Scratch::new(), Scratch::new());
    small_trace(&scratch).close().unwrap();
    let mode = |path: &Path| fs::symlink_metadata(path).unwrap().permissions().mode() & 0o777;
    assert!(["", "logs", "files"].iter().all(|name| mode(&scratch.trace.join(name)) == 0o700));
    assert!(scratch.files().iter().all(|path| mode(path) | 0o200 == 0o600));

    let mut cp = std::process::Command::new("cp");
    cp.args(["-r", "--no-preserve=all"]).args([&scratch.trace, &copy.trace]);
    assert!(cp.status().unwrap().success());
    assert_eq!(copy.read().unwrap(), scratch.read().unwrap());

    let mut reports = Vec::new();
    let trace = Trace::open(&copy.trace).unwrap();
    trace.verify(&mut |done, total| reports.push((done, total))).unwrap();
    let total = trace.sizes().logs + trace.sizes().snapshots;
    assert!(reports.is_sorted() && reports.ends_with(&[(total, total)]));
}

#[test]
fn other_things_are_not_traces() {
    let scratch = Scratch::new();
    assert!(matches!(scratch.read(), Err(TraceError::NotFound { .. })));
    fs::create_dir(&scratch.trace).unwrap();
    assert!(matches!(scratch.read(), Err(TraceError::NotFound { .. })));
    assert!(!is_trace(&scratch.trace));
    for folder in ["logs", "files"] {
        fs::create_dir(scratch.trace.join(folder)).unwrap();
    }
    fs::write(scratch.trace.join("index"), "the index of a web site").unwrap();
    fs::write(scratch.trace.join("logs/access.log"), "").unwrap();
    assert!(!is_trace(&scratch.trace));
}
