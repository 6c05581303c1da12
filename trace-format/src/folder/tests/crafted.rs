//! Nonsense under valid checksums.

use super::*;
use crate::folder::chunk::ChunkHeader;
use crate::folder::section::{self, Listing, kind};
use crate::index::Ending;

fn append_raw(path: &Path, bytes: &[u8]) {
    fs::write(path, [&fs::read(path).unwrap_or_default()[..], bytes].concat()).unwrap();
}

#[test]
fn inconsistent_indexes_are_refused() {
    let [a, b, c] = [0, 1, 2].map(TaskId);
    let fork = |id, first_task, parent| {
        Entry::Space(Space {
            id,
            first_task,
            origin: Origin::Fork { parent, stamp: crate::Stamp(0) },
        })
    };
    let thread = |id, creator| task(id, SPACE, Birth::Thread { creator });
    for (entries, problem) in [
        (vec![thread(a, a)], "defined twice"),
        (vec![space(SPACE, a)], "defined twice"),
        (vec![thread(b, c)], "task 2 is mentioned"),
        (vec![task(b, SpaceId(1), Birth::Root)], "address space 1 is mentioned"),
        (vec![Entry::Ended { task: c, ending: Ending::LetGo }], "task 2 is mentioned"),
        (vec![thread(b, c), thread(c, b)], "task descends from itself"),
        (vec![space(SpaceId(1), a)], "is not in it"),
        (vec![fork(SpaceId(1), b, SpaceId(1)), task(b, SpaceId(1), Birth::Root)], "space descends"),
    ] {
        let scratch = Scratch::new();
        let writer = scratch.writer();
        for entry in [space(SPACE, a), task(a, SPACE, Birth::Root)].iter().chain(&entries) {
            writer.append(entry).unwrap();
        }
        writer.close().unwrap();
        assert_blames(scratch.read(), &scratch.trace.join("index"), problem);
    }
}

#[test]
fn inconsistent_logs_are_refused() {
    for (first_log, problem) in [
        (vec![spawn(0, 1), spawn(1, 1)], "task 1 is created twice"),
        (vec![spawn(0, 0)], "task 0 is created twice"),
        (vec![heartbeat(0)], "task 1 has a log but is never created"),
        (vec![release(1), release(1)], "releases out of order"),
        (vec![acquire(0, 1), release(1)], "never comes"),
        (vec![acquire(55, 1)], "never comes"),
    ] {
        let scratch = Scratch::new();
        let logs = Logs::from([(TaskId(0), first_log), (TaskId(1), vec![heartbeat(9)])]);
        scratch.write(TaskId(0), &logs, &mut Rng::with_seed(0)).close().unwrap();
        assert_blames(scratch.read(), &scratch.trace.join("logs/7.0.log"), problem);
    }
}

#[test]
fn inconsistent_chunks_are_refused() {
    type Tamper = fn(&mut ChunkHeader);
    let sound = frames(&[heartbeat(0)]);
    let cases: [(&[u8], Tamper, &str); 10] = [
        (&sound, |header| header.raw_length = u32::MAX, "exceeds 1 MiB"),
        (&sound, |header| header.stored_length = u32::MAX, "exceeds 1 MiB"),
        (&sound, |header| header.raw_length -= 1, "stated length"),
        (&sound, |header| header.raw_length += 1, "stated length"),
        (&sound, |header| header.codec ^= 1, "stated length"),
        (&sound, |header| header.codec = 2, "an unknown way"),
        (&sound, |header| header.number = 1, "out of sequence"),
        (&sound[..5], |_| {}, "malformed record"),
        (&[0, 0], |_| {}, "malformed record"),
        (&[1, 0, 99], |_| {}, "malformed record"),
    ];
    let by_each_codec =
        cases.into_iter().flat_map(|case| [(case, Codec::Zstd), (case, Codec::Lz4)]);
    for ((frames, tamper, problem), codec) in by_each_codec {
        let scratch = Scratch::new();
        scratch.write(TaskId(0), &Logs::from([(TaskId(0), vec![])]), &mut Rng::with_seed(0));
        let (mut header, body) = ChunkHeader::compress(TaskId(0), frames, codec).unwrap();
        tamper(&mut header);
        let log = scratch.trace.join("logs/7.0.log");
        append_raw(&log, &[&header.encode(SPACE)[..], &body].concat());
        assert_blames(scratch.read(), &log, problem);
    }
}

#[test]
fn scrambled_frames_end_or_blame_their_log() {
    let mut refused = 0;
    for seed in 0..300 {
        let (scratch, mut rng) = (Scratch::new(), Rng::with_seed(seed));
        let (first, logs) = simulate(&mut rng, 40);
        let empty = logs.keys().map(|id| (*id, Vec::new())).collect();
        let writer = scratch.write(first, &empty, &mut rng);
        for (id, log) in logs.iter().filter(|(_, log)| !log.is_empty()) {
            let mut bytes = frames(log);
            let place = rng.usize(..bytes.len());
            bytes[place] = rng.u8(..);
            writer.append_chunk(SPACE, *id, &bytes).unwrap();
        }
        writer.close().unwrap();
        if let result @ Err(_) = scratch.read() {
            assert_blames(result, &scratch.trace.join("logs/7.0.log"), "task");
            refused += 1;
        }
    }
    assert!((1..300).contains(&refused));
}

#[test]
fn later_versions_are_named_and_optional_sections_skipped() {
    let scratch = Scratch::new();
    scratch.writer();
    let index = scratch.trace.join("index");
    append_raw(&index, &section::encode(kind::FIRST_OPTIONAL + 5, &"a later idea").unwrap());
    append_raw(&index, &section::encode(kind::ENTRY, &Entry::TiedToProcessor).unwrap());
    assert!(Trace::open(&scratch.trace).unwrap().is_tied_to_processor());

    let is_later = |novelty: &str| {
        let error = scratch.read().unwrap_err();
        let message = error.to_string();
        matches!(error, TraceError::LaterVersion { .. })
            && message.contains(index.to_str().unwrap())
            && message.contains(novelty)
    };
    append_raw(&index, &section::encode(77, &()).unwrap());
    assert!(is_later("kind 77"));
    fs::write(&index, section::preamble(900)).unwrap();
    assert!(is_later("version 900"));
}

#[test]
fn nothing_leads_out_of_the_folder() {
    let scratch = Scratch::new();
    let writer = scratch.writer();
    writer.snapshot_bytes(b"contents", b"/lib").unwrap();
    writer.close().unwrap();
    let outside = scratch.root.path().join("outside");
    for path in scratch.files().into_iter().chain([scratch.trace.join("files")]) {
        fs::rename(&path, &outside).unwrap();
        std::os::unix::fs::symlink(&outside, &path).unwrap();
        assert_blames(scratch.read(), &path, "it is not a");
        fs::remove_file(&path).unwrap();
        fs::rename(&outside, &path).unwrap();
    }

    let end = scratch.trace.join("end");
    for name in ["../outside", "/outside", "logs/../../outside", "files/..", ""] {
        fs::write(&end, section::preamble(crate::VERSION)).unwrap();
        append_raw(
            &end,
            &section::encode(kind::LISTING, &Listing(vec![(name.into(), 0)])).unwrap(),
        );
        assert_blames(scratch.read(), &end, "outside the trace");
    }
}
