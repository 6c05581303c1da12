//! Round trips, and the linearisation.

use super::*;
use crate::cpu::{Feature, Features};
use crate::index::{Ending, Notice};

#[test]
fn schedule_follows_the_model() {
    for seed in 0..300 {
        let (scratch, mut rng) = (Scratch::new(), Rng::with_seed(seed));
        let (first, logs) = simulate(&mut rng, 120);
        let writer = scratch.write(first, &logs, &mut rng);
        assert_eq!(scratch.read().unwrap(), model(first, &logs, 0), "seed {seed}, never flushed");

        let cut = rng.u64(..130);
        writer.append(&flushed(cut)).unwrap();
        assert_eq!(scratch.read().unwrap(), model(first, &logs, cut), "seed {seed}, cut short");

        writer.close().unwrap();
        let whole = model(first, &logs, u64::MAX);
        assert_eq!(whole.len(), 120);
        assert_eq!(scratch.read().unwrap(), whole, "seed {seed}");
    }
}

#[test]
fn clones_go_on_alike_with_no_memory_to_spare() {
    let (scratch, mut rng) = (Scratch::new(), Rng::with_seed(5));
    let (first, logs) = simulate(&mut rng, 200);
    scratch.write(first, &logs, &mut rng).close().unwrap();
    let whole = model(first, &logs, u64::MAX);
    let trace = Trace::open(&scratch.trace).unwrap();
    let mut schedule = trace.schedule(SPACE).unwrap();
    schedule.memory_budget = 0;
    let mut left: usize = whole.iter().map(|(_, frame)| frame.len()).sum();
    while let Some((_, run)) = schedule.next_run().unwrap() {
        left -= run.len();
        let rest = drain(schedule.clone()).unwrap();
        assert!(whole.ends_with(&rest));
        assert_eq!(rest.iter().map(|(_, frame)| frame.len()).sum::<usize>(), left);
    }
    assert_eq!(left, 0);
}

#[test]
fn ten_thousand_tasks_hand_over_in_a_chain() {
    const COUNT: u32 = 10_000;
    let spawns = (1..=COUNT).map(|id| spawn(id.into(), id));
    let mut logs = Logs::from([(TaskId(0), spawns.chain([release(1)]).collect())]);
    for id in 1..=COUNT {
        logs.insert(TaskId(id), vec![acquire((id + 1) % (COUNT + 1), 1), release(1)]);
    }
    let scratch = Scratch::new();
    scratch.write(TaskId(0), &logs, &mut Rng::with_seed(1)).close().unwrap();
    let mut turns: Vec<u32> = scratch.read().unwrap().iter().map(|(id, _)| id.0).collect();
    turns.dedup();
    assert!(turns.into_iter().eq([0].into_iter().chain((1..=COUNT).rev())));
}

#[test]
fn threads_write_full_chunks_at_once() {
    let scratch = Scratch::new();
    let writer = scratch.writer();
    let write_log = |id: u32| {
        writer.append(&space(SpaceId(id), TaskId(id))).unwrap();
        writer.append(&task(TaskId(id), SpaceId(id), Birth::Root)).unwrap();
        // Noise does not compress, and each frame takes exactly 16 KiB.
        let mut noise = vec![0; (16 << 10) - 6];
        let mut rng = Rng::with_seed(id.into());
        let mut chunk = Vec::new();
        while chunk.len() < crate::MAX_CHUNK {
            rng.fill(&mut noise);
            chunk.extend(frames(&[Record::Effect(Effect::Stage { bytes: &noise })]));
        }
        writer.append_chunk(SpaceId(id), TaskId(id), &chunk).unwrap();
        chunk
    };
    let written = std::thread::scope(|scope| {
        [0, 1, 2].map(|id| scope.spawn(move || write_log(id))).map(|it| it.join().unwrap())
    });
    assert!(writer.append_chunk(SPACE, TaskId(0), &vec![0; crate::MAX_CHUNK + 1]).is_err());
    writer.close().unwrap();
    let order = scratch.read().unwrap();
    for (id, chunk) in (0..).zip(written) {
        let read = order.iter().filter(|(task, _)| task.0 == id).flat_map(|(_, frame)| frame);
        assert!(read.eq(&chunk));
    }
}

#[test]
fn an_acquire_may_dangle_only_in_a_process_that_was_let_go() {
    let logs = Logs::from([
        (TaskId(0), vec![spawn(0, 1), release(1)]),
        (TaskId(1), vec![acquire(0, 2), heartbeat(1)]),
    ]);
    for ending in [Ending::LetGo, Ending::Exited { status: 0 }] {
        let scratch = Scratch::new();
        let writer = scratch.write(TaskId(0), &logs, &mut Rng::with_seed(0));
        writer.append(&Entry::Ended { task: TaskId(1), ending }).unwrap();
        writer.close().unwrap();
        match ending {
            Ending::LetGo => assert_eq!(scratch.read().unwrap().len(), 2),
            _ => assert_blames(scratch.read(), &scratch.trace.join("logs/7.0.log"), "never comes"),
        }
    }
}

#[test]
fn the_index_comes_back() {
    let scratch = Scratch::new();
    let header = Header {
        command: vec![b"sh".into(), vec![0xff, 0]],
        features: Features::of(Feature::Avx).union(Features::of(Feature::Rdrand)),
        ..Header::default()
    };
    let notice = Notice { kind: "odd".into(), pid: Some(3), message: "é".into() };
    let ending = Ending::Signalled { signal: 11, core_dumped: true };
    let [root, child, execed] = [5, 6, 2].map(TaskId);
    let writer = TraceWriter::create(&scratch.trace, &header).unwrap();
    for entry in [
        task(execed, SpaceId(1), Birth::Exec { caller: child }),
        space(SpaceId(1), execed),
        space(SPACE, root),
        task(child, SPACE, Birth::Process { creator: root }),
        task(root, SPACE, Birth::Root),
        Entry::Ended { task: execed, ending },
        Entry::Notice(notice.clone()),
        Entry::Uses(Features::of(Feature::Sha)),
        Entry::TiedToProcessor,
        Entry::Conflicts(5),
        Entry::Conflicts(9),
    ] {
        writer.append(&entry).unwrap();
    }
    writer.close().unwrap();
    assert!(writer.append(&flushed(1)).is_err());

    let trace = Trace::open(&scratch.trace).unwrap();
    assert!(trace.is_finished() && trace.is_tied_to_processor());
    assert_eq!((trace.header(), trace.notices()), (&header, &[notice][..]));
    assert_eq!(trace.conflicts(), 9);
    assert_eq!(trace.needed_features().to_string(), "avx, sha");
    let processes = trace.processes().iter().map(|it| (it.parent, it.tasks.clone(), it.ending));
    assert!(processes.eq([(None, vec![root], None), (Some(0), vec![child, execed], Some(ending))]));
    assert_eq!(scratch.read().unwrap(), []);

    let again = TraceWriter::create(&scratch.trace, &header).unwrap_err();
    assert_eq!(again.kind(), std::io::ErrorKind::AlreadyExists);
    assert!(Trace::open(&scratch.trace).is_ok());
}

#[test]
fn a_process_lists_its_tasks_in_the_order_of_creation() {
    let scratch = Scratch::new();
    let (writer, [root, first, second, third]) = (scratch.writer(), [0, 1, 2, 3].map(TaskId));
    writer.append(&space(SPACE, root)).unwrap();
    writer.append(&task(root, SPACE, Birth::Root)).unwrap();
    for (id, creator) in [(third, first), (second, root), (first, root)] {
        writer.append(&task(id, SPACE, Birth::Thread { creator })).unwrap();
    }
    let trace = Trace::open(&scratch.trace).unwrap();
    assert_eq!(trace.processes()[0].tasks, [root, first, second, third]);
}
