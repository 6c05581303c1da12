//! Snapshots that are damaged or crafted, or that a replay does not agree with.

use super::{debug, record, replay, server, snapshots};
use crate::harness::{Ending, Sandbox, files_under};
use fastrand::Rng;
use retake_trace_format::keyframe::Keyframe;
use retake_trace_format::{KeyframeWriter, PAGE, Range, SpaceId, TaskId, Trace};
use std::fs;

type Edit<'e> = &'e dyn Fn(&mut Keyframe);

/// It has `./trace`, whose last snapshot is returned.
fn recorded() -> (Sandbox, String) {
    let sandbox = server();
    record(&sandbox, "--snapshot-every 40ms ./server 600 crash")
        .ends(Ending::Signal(libc::SIGSEGV));
    let last = snapshots(&sandbox, "trace").pop().unwrap();
    (sandbox, last)
}

/// Copies the first process's last keyframe from `./trace` to `./forged`, with sound checksums.
fn forge(sandbox: &Sandbox, edit: impl FnOnce(&mut Keyframe)) {
    // A trace without a closing record does not know its files' lengths.
    sandbox.shell("rm -rf forged; cp -rl trace forged; rm forged/end forged/index; head -c -20 trace/index >forged/index");
    let (trace, space) = (Trace::open(&sandbox.path("trace")).unwrap(), SpaceId(0));
    let mut keyframe = trace.last_keyframe(space).unwrap().unwrap();
    let mut writer =
        KeyframeWriter::create(&sandbox.path("forged"), space, keyframe.id, None).unwrap();
    let (mut pages, mut page) = (trace.pages(space, keyframe.id).unwrap(), [0; PAGE as usize]);
    while let Some(address) = pages.read(&mut page).unwrap() {
        writer.add_page(address, &page).unwrap();
    }
    edit(&mut keyframe);
    writer.finish(keyframe).unwrap();
}

#[test]
fn a_replay_that_differs_from_a_snapshot_has_diverged() {
    let (sandbox, _) = recorded();
    forge(&sandbox, |_| {});
    replay(&sandbox, "run forged").exits(0);
    let sleeper = |keyframe: &Keyframe| {
        keyframe.state.threads.iter().position(|it| it.name.as_deref() == Some(b"sleeper")).unwrap()
    };
    let edits: [(Edit, &str); 3] = [
        (&|it| it.digests[1].1 ^= 1, "differs from the snapshot"),
        (
            &|it| {
                let at = sleeper(it);
                it.state.threads[at].registers.gpr[13] ^= 1
            },
            "other registers than in the snapshot",
        ),
        // The upper half of ymm9.
        (
            &|it| {
                let at = sleeper(it);
                it.state.threads[at].vectors[576 + 9 * 16] ^= 1
            },
            "other registers than in the snapshot",
        ),
    ];
    for (edit, words) in edits {
        forge(&sandbox, edit);
        replay(&sandbox, "run forged").exits(3).mentions(words);
        debug(&sandbox, "forged", &["continue", "continue"]).exits(3);
    }
}

#[test]
fn damage_to_a_snapshot_is_reported() {
    let (sandbox, last) = recorded();
    let id =
        Trace::open(&sandbox.path("trace")).unwrap().last_keyframe(SpaceId(0)).unwrap().unwrap().id;
    let mut dice = Rng::with_seed(11);
    let is_last =
        |path: &std::path::PathBuf| path.file_stem().unwrap() == format!("0.{id}").as_str();
    for path in files_under(&sandbox.path("trace/keyframes")).into_iter().filter(is_last) {
        let sound = fs::read(&path).unwrap();
        let replace =
            |bytes: &[u8]| fs::remove_file(&path).and_then(|()| fs::write(&path, bytes)).unwrap();
        for _ in 0..5 {
            let (mut bytes, at) = (sound.clone(), dice.usize(..sound.len() - 64));
            // A change to one byte of a compressed page can leave its contents as they were.
            bytes[at..at + 64].iter_mut().for_each(|byte| *byte = !*byte);
            replace(&bytes);
            debug(&sandbox, &format!("--at {last} trace"), &[])
                .exits(4)
                .mentions("the trace is damaged");
        }
        replace(&sound[..sound.len() - 1]);
        replay(&sandbox, "run trace").exits(4).mentions("was closed with");
        replace(&sound);
    }
    debug(&sandbox, &format!("--at {last} trace"), &[]).exits(0);
}

fn spoil(keyframe: &mut Keyframe, dice: &mut Rng) {
    let wild = [
        0,
        1,
        PAGE,
        1 << 32,
        0x5500_0000_0000,
        (1 << 47) - PAGE,
        u64::MAX - PAGE + 1,
        u64::MAX,
        dice.u64(..),
    ];
    let (wild, state) = (dice.choice(wild).unwrap(), &mut keyframe.state);
    let (thread, region) = (dice.usize(..state.threads.len()), dice.usize(..state.regions.len()));
    let (own, (range, mapping)) = (&mut state.threads[thread], &mut state.regions[region]);
    match dice.u8(..18) {
        0 => own.registers.gpr[dice.usize(..16)] = wild,
        1 => (own.registers.pc, own.registers.fs_base) = (wild, wild),
        2 => (own.tick, own.registers.flags) = (wild, wild),
        3 => own.vectors = vec![0xff; dice.usize(..5000)],
        4 => own.cursor.chunk = wild as u32,
        5 => own.cursor.offset = dice.u32(..200),
        6 => own.past.released = wild,
        7 => own.past.steps = own.past.steps.map(|(at, _)| (at, wild as u32)),
        8 => own.name = Some(b"\x1b[2J".repeat(50)),
        9 => range.length = wild,
        10 => *range = Range::new(wild, PAGE),
        11 => mapping
            .file
            .iter_mut()
            .for_each(|file| (file.id.0, file.offset) = (dice.u32(..9), wild)),
        12 => _ = state.regions.remove(region),
        13 => _ = state.threads.remove(thread),
        14 => state.current = TaskId(wild as u32),
        15 => (keyframe.ticks, keyframe.printed) = (wild, wild),
        16 => (keyframe.newest_task.0, keyframe.stamp.0) = (wild as u32, wild),
        _ => keyframe.digests.push((Range::new(0, wild), 1)),
    }
}

#[test]
fn a_crafted_snapshot_causes_no_panic_or_hang() {
    let (sandbox, _) = recorded();
    let (mut dice, mut statuses) = (Rng::with_seed(7), Vec::new());
    for _ in 0..40 * crate::harness::rounds() {
        forge(&sandbox, |keyframe| spoil(keyframe, &mut dice));
        for outcome in [
            debug(&sandbox, "--at end forged", &["info threads", "reverse-stepi"]),
            replay(&sandbox, "run --from -1ms forged"),
        ] {
            let text = outcome.text() + &outcome.stderr;
            let is_bad = ["panicked", "internal error", "\x1b"].iter().any(|it| text.contains(it));
            assert!(!is_bad && matches!(outcome.ending, Ending::Status(0..=5)), "{outcome}");
            statuses.push(outcome.ending);
        }
    }
    assert!([3, 4].iter().all(|it| statuses.contains(&Ending::Status(*it))), "{statuses:?}");
}
