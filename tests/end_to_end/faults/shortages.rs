//! The disk, descriptors, memory or processes run out, at the start or midway. The user is told the
//! cause and a remedy, and what was written still replays.

use crate::harness::{Build, Outcome, Run, Sandbox};

/// It starts several programs, lets a flush pass, and then makes the log grow.
const WORK: &str = "echo first $$; sleep 0.1; date +%N | cat; head -c 2000000 /dev/urandom | wc -c";
const FULL: &str = "No space left on device";
const NO_DESCRIPTORS: &str = "Too many open files";

/// `$WORK` is set in it.
#[track_caller]
fn bash(sandbox: &Sandbox, script: &str) -> Outcome {
    let outcome = sandbox.command("bash").args(["-c", script]).env("WORK", WORK).run();
    assert!(!outcome.stderr.contains("panicked"), "{outcome}");
    outcome
}

/// Runs `script` where `disk` is a small file system of its own.
#[track_caller]
fn with_disk(sandbox: &Sandbox, options: &str, script: &str) -> Outcome {
    sandbox.write("script", format!("mount -t tmpfs -o {options} tmpfs disk || exit 99\n{script}"));
    bash(sandbox, "mkdir -p disk; exec unshare --map-root-user --mount bash script")
}

#[track_caller]
fn assert_ran_to_its_end(recorded: &Outcome) {
    assert!(
        recorded.text().starts_with("first ") && recorded.text().ends_with("\n2000000\n"),
        "{recorded}"
    );
}

/// Returns how much of the output the trace has.
#[track_caller]
fn assert_replays_a_prefix(sandbox: &Sandbox, recorded: &Outcome) -> usize {
    let replayed = sandbox.replay_trace().exits(0);
    assert!(recorded.stdout.starts_with(&replayed.stdout), "{replayed}\n{recorded}");
    replayed.stdout.len()
}

#[test]
fn a_disk_can_fill_at_any_point() {
    let sandbox = Sandbox::new();
    bash(&sandbox, r#"record -o whole sh -c "$WORK""#).exits(0);
    let measure = |script| sandbox.shell(script).text().trim().parse::<u64>().unwrap();
    let (size, names) = (measure("du -sk whole | cut -f1"), measure("find whole | wc -l"));
    let mut dice = super::dice();
    let mut disks = vec!["size=4k".into(), "nr_inodes=2".into(), format!("size={}k", size - 900)];
    for _ in 0..super::setting("RETAKE_TEST_KILLS", 20).div_ceil(10) {
        disks.push(format!("size={}k", dice.u64(4..size - 900)));
        disks.push(format!("nr_inodes={}", dice.u64(2..names)));
    }
    let outcomes = disks.iter().map(|options| {
        let script = r#"rm -rf trace; record -o disk/trace sh -c "$WORK" && cp -r disk/. ."#;
        let recorded = with_disk(&sandbox, options, script).exits(0).mentions(FULL);
        let recorded = recorded.mentions("free some space");
        assert_ran_to_its_end(&recorded);
        sandbox.path("trace").exists().then(|| assert_replays_a_prefix(&sandbox, &recorded))
    });
    let outcomes: Vec<_> = outcomes.collect();
    assert!(outcomes[0].is_none() && outcomes[2].is_some(), "{outcomes:?}");
}

#[test]
fn a_full_disk_stops_a_replay_only_where_it_must_write() {
    let sandbox = Sandbox::new();
    let recorded =
        bash(&sandbox, r#"record -o trace sh -c "$WORK" && replay pack trace >&2"#).exits(0);
    let on_full_disk = |script| with_disk(&sandbox, "size=64k", script);
    on_full_disk("XDG_CACHE_HOME=$PWD/disk TMPDIR=disk replay run ./trace")
        .exits(0)
        .prints(&recorded.text());
    let unpacking = on_full_disk("XDG_CACHE_HOME=$PWD/disk replay run trace.retake").exits(4);
    unpacking.mentions(FULL).mentions("XDG_CACHE_HOME");
    let packing =
        on_full_disk("replay pack trace -o disk/a.retake; status=$?; ls -A disk; exit $status");
    packing.exits(1).prints("").mentions(FULL).mentions("-o");
    bash(&sandbox, "replay run ./trace >/dev/full")
        .exits(1)
        .mentions(FULL)
        .mentions("free some space");
}

#[test]
fn a_read_only_place_is_refused_before_the_program_runs() {
    let sandbox = Sandbox::new();
    let refusal = with_disk(&sandbox, "ro", "record -o disk/trace echo ran").exits(125).prints("");
    refusal.mentions("Read-only file system").mentions("-o");
    let sandbox = Sandbox::unprivileged();
    for script in ["record -o locked/trace echo ran", "RETAKE_DIR=$PWD/locked record echo ran"] {
        let refusal = bash(&sandbox, &format!("mkdir -pm 500 locked; {script}")).exits(125);
        refusal.prints("").mentions("Permission denied").mentions("-o");
    }
}

/// Has the program do `harm` to its own recording, once its first line is in the trace.
fn record_with_harm(sandbox: &Sandbox, harm: &str) -> Outcome {
    let harm = format!("until test -e go; do sleep 0.01; done; {harm}");
    let job = sandbox.record_script(&WORK.replace("sleep 0.1", &harm)).start();
    job.wait_for_output("first");
    crate::harness::wait_until("the first line is flushed", || {
        !sandbox.replay_trace().stdout.is_empty()
    });
    sandbox.write("go", "");
    job.wait()
}

#[test]
fn a_trace_that_becomes_read_only_still_replays() {
    let sandbox = Sandbox::unprivileged();
    let recorded = record_with_harm(&sandbox, "chmod -R a-w trace").exits(0);
    let recorded = recorded.mentions("Permission denied").mentions("-o");
    assert_ran_to_its_end(&recorded);
    assert!(assert_replays_a_prefix(&sandbox, &recorded) > 0);
    sandbox.shell("chmod -R u+w trace");
}

#[test]
fn a_recorder_can_run_out_of_descriptors_midway() {
    let sandbox = Sandbox::new();
    let recorded = record_with_harm(&sandbox, "prlimit --pid $PPID --nofile=3").exits(0);
    let recorded = recorded.mentions(NO_DESCRIPTORS).mentions("ulimit -n");
    assert_ran_to_its_end(&recorded);
    assert!(assert_replays_a_prefix(&sandbox, &recorded) > 0);
}

#[test]
fn a_recorder_can_run_out_of_memory_midway() {
    let sandbox = Sandbox::new();
    // Either the compressor goes short, and the program runs on, or the copy of these arguments does.
    let harm = "prlimit --pid $PPID --data=1; /bin/true $(seq 100000)";
    let recorded = record_with_harm(&sandbox, harm).mentions("memory").mentions("ulimit -d");
    assert!(assert_replays_a_prefix(&sandbox, &recorded) > 0);
}

#[test]
fn a_process_that_is_ended_for_want_of_memory_is_not_said_to_run_on() {
    let sandbox = Sandbox::new();
    for _ in 0..5 {
        let recorded = bash(&sandbox, "rm -rf trace; ulimit -d 300000; exec record -o trace true");
        let recorded = recorded.exits(125).mentions("ulimit -d");
        assert!(!recorded.stderr.contains("ran on"), "{recorded}");
        sandbox.replay_trace().exits(0);
    }
}

#[test]
fn any_number_of_descriptors_gives_a_trace_or_a_remedy() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("debugging/walk.c", Build::Pie);
    let has_trace = |limit| {
        let script = format!("rm -rf trace; ulimit -n {limit}; exec record -o trace {program}");
        let recorded = bash(&sandbox, &script);
        if sandbox.path("trace").exists() {
            assert_replays_a_prefix(&sandbox, &recorded);
        }
        let is_whole = recorded.messages().is_empty();
        match is_whole {
            true => sandbox.replay_trace().repeats(&recorded),
            false => recorded.mentions(NO_DESCRIPTORS).mentions("ulimit -n"),
        };
        is_whole
    };
    let outcomes: Vec<_> = (4..12).map(has_trace).collect();
    assert!(!outcomes[0] && outcomes[7], "{outcomes:?}");
}

#[test]
fn any_number_of_descriptors_gives_a_replay_or_a_remedy() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_script("echo $$; date +%N | cat").run().exits(0);
    let replays = |limit| {
        let replayed = bash(&sandbox, &format!("ulimit -n {limit}; exec replay run ./trace"));
        assert!(recorded.stdout.starts_with(&replayed.stdout), "{replayed}");
        let debugger = "replay -q --batch ./trace -ex continue -ex reverse-stepi";
        let debugged = bash(&sandbox, &format!("ulimit -n {limit}; exec {debugger} 2>&1"));
        let has_failed = debugged.ending != crate::harness::Ending::Status(0);
        assert!(!has_failed || debugged.text().contains("ulimit -n"), "{debugged}");
        let is_whole = replayed.messages().is_empty();
        if is_whole {
            replayed.repeats(&recorded)
        } else {
            replayed.exits(5).mentions("ulimit -n")
        };
        is_whole
    };
    let outcomes: Vec<_> = (4..14).chain([40]).map(replays).collect();
    assert!(!outcomes[0] && outcomes[10], "{outcomes:?}");
}

#[test]
fn a_program_that_uses_up_its_own_descriptors_is_recorded() {
    let sandbox = Sandbox::new();
    let script =
        "ulimit -n 12; while exec {fd}</dev/null; do echo $fd; done; exec 10<&-; echo $RANDOM";
    let recorded = sandbox.record(&["-o", "trace", "bash", "-c", script]).run().exits(0);
    assert!(
        recorded.messages().is_empty() && recorded.stderr.contains(NO_DESCRIPTORS),
        "{recorded}"
    );
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn a_replay_can_run_out_of_memory_midway() {
    let sandbox = Sandbox::new();
    sandbox.record_script("echo first; echo | dd bs=1G status=none; echo last").run().exits(0);
    for limit in ["-v", "-d"] {
        let replayed = bash(&sandbox, &format!("ulimit {limit} 1200000; exec replay run ./trace"));
        replayed.exits(5).prints("first\n").mentions(&format!("ulimit {limit}"));
    }
}

#[test]
fn a_supervisor_that_runs_out_of_memory_says_so() {
    let sandbox = Sandbox::new();
    sandbox.shell("record -o trace true; truncate -s 15M long");
    let (input, mut typed) = std::io::pipe().unwrap();
    let job = sandbox.replay(&["./trace"]).stdin(input).start();
    job.wait_for_output("This is its start");
    sandbox.shell(&format!("prlimit --pid {} --data=1", job.pid()));
    // It may not have lasted until now.
    let _ = std::io::Write::write_all(&mut typed, b"source long\n");
    drop(typed);
    job.wait().exits(5).mentions("ran out of memory").mentions("ulimit -d");
}

/// The limit does not bind root.
#[test]
fn both_commands_name_the_limit_on_processes() {
    let sandbox = Sandbox::unprivileged();
    sandbox.shell("record -o trace true");
    bash(&sandbox, "ulimit -u 1; exec record -o other echo ran").exits(125).mentions("ulimit -u");
    for command in ["run", "--batch", "report", "serve --stdio"] {
        let outcome = bash(&sandbox, &format!("ulimit -u 1; exec replay {command} ./trace 2>&1"));
        assert!(!outcome.text().contains("panicked"), "{outcome}");
        outcome.exits(5).shows(&["ulimit -u"]);
    }
}
