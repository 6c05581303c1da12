//! What a parallel recording shows of races, and how little order it logs.

use crate::harness::{Build, Run, Sandbox, testprogs};
use std::fs;

/// Records `command` in parallel into `./trace`, checks the replay, and returns the output.
#[track_caller]
fn record_in_parallel(sandbox: &Sandbox, command: &[&str]) -> String {
    if sandbox.path("trace").exists() {
        fs::remove_dir_all(sandbox.path("trace")).unwrap();
    }
    let mut record = sandbox.record(&["--threads", "parallel", "-o", "trace", "--"]);
    let recorded = record.args(command).run().exits(0);
    sandbox.replay_trace().repeats(&recorded);
    recorded.text()
}

fn second_word(text: &str) -> u64 {
    text.split_whitespace().nth(1).and_then(|word| word.parse().ok()).expect(text)
}

/// The edges and the conflicts of `./trace`.
fn order(sandbox: &Sandbox) -> [u64; 2] {
    let info = sandbox.info();
    ["edges", "conflicts"].map(|name| info["order"][name].as_u64().unwrap())
}

#[test]
fn an_unlocked_counter_loses_updates_in_most_recordings() {
    // On a busy machine, threads that end within one time slice never meet, natively either.
    const STEPS: u64 = 10_000_000;
    const INCREMENTS: u64 = 4 * STEPS;
    let sandbox = Sandbox::new();
    let program = sandbox.build("racy_counter.c", Build::Pie);
    let totals = [(); 11]
        .map(|()| second_word(&record_in_parallel(&sandbox, &[&program, &STEPS.to_string()])));
    let short = totals.iter().filter(|total| **total < INCREMENTS).count();
    assert!(short > totals.len() / 2, "{totals:?}");
}

#[test]
fn threads_that_are_shorter_than_a_time_slice_overlap_by_default() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("explain/held_out/shared_buffer.c", Build::Unoptimised);
    let mut runs = (0..60).map(|run| sandbox.record(&["-o", &format!("t{run}"), &program]).run());
    assert!(runs.any(|it| it.stderr.contains("parsed == number")), "the race never showed");
}

#[test]
fn a_thread_can_come_between_two_adjacent_stores() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("adjacent_stores.c", Build::Pie);
    let mut sightings = (0..30).map(|_| second_word(&record_in_parallel(&sandbox, &[&program])));
    assert!(sightings.any(|count| count > 0), "the two stores always looked like one");
}

#[test]
fn data_that_is_only_read_costs_no_edges() {
    // Starting and joining threads takes some. One for each page, or each pass, would take more.
    const PAGES_AND_PASSES: u64 = 256;
    let sandbox = Sandbox::new();
    let program = sandbox.build("read_only_table.c", Build::Pie);
    record_in_parallel(&sandbox, &[&program, &PAGES_AND_PASSES.to_string()]);
    let [edges, _] = order(&sandbox);
    assert!(edges < PAGES_AND_PASSES / 4, "{edges} edges");
}

#[test]
fn handing_over_buffers_costs_few_edges() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("handoff.c", Build::Pie);
    record_in_parallel(&sandbox, &[&program, "16"]);
    let [edges, conflicts] = order(&sandbox);
    assert!((1..=1000).contains(&edges), "{edges} edges");
    assert!(edges * 50 <= conflicts, "{edges} edges for {conflicts} conflicts");

    let listed = sandbox.replay(&["order", "./trace"]).run().exits(0).text();
    assert_eq!(listed.lines().skip(1).count() as u64, edges, "{listed}");
    assert!(listed.contains("(handoff+0x"), "{listed}");
}

#[test]
fn a_serial_recording_counts_no_conflicts() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("handoff.c", Build::Pie);
    sandbox.record(&["--threads", "serial", "-o", "trace", &program]).run().exits(0);
    assert_eq!(order(&sandbox)[1], 0);
}

#[test]
fn killing_a_process_that_runs_in_the_same_memory_gives_a_notice() {
    const PROGRAM: &str = r#"
        #include "support.h"
        static int spin_until_killed(void *unused) {
            struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
            timer_t timer;
            CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
            CHECK(timer_settime(timer, 0, &(struct itimerspec){{}, {0, 200000000}}, NULL) == 0);
            for (;;) {}
        }
        int main(void) {
            char *stack = map_pages(16, RW) + 16 * PAGE;
            CHECK(reap(clone(spin_until_killed, stack, CLONE_VM | SIGCHLD, NULL)) == SIGKILL);
        }"#;
    let sandbox = Sandbox::new();
    sandbox.write("killer.c", PROGRAM);
    sandbox.command("gcc").args(["killer.c", "-I"]).arg(testprogs()).run().exits(0);
    sandbox.record(&["--threads", "parallel", "-o", "trace", "./a.out"]).run().exits(0);
    sandbox.assert_notice("was killed while it ran");
}

#[test]
fn threads_that_keep_making_calls_do_not_hand_over_at_each() {
    const CALLS: u64 = 400_000;
    const PROGRAM: &str = r#"
        #include "support.h"
        static long calls;
        static void *call(void *unused) {
            while (__atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) < CALLS)
                getppid();
            return NULL;
        }
        int main(void) {
            pthread_t threads[8 * sysconf(_SC_NPROCESSORS_ONLN)];
            for (int i = 0; i < COUNT(threads); i++)
                threads[i] = start_thread(call, NULL);
            for (int i = 0; i < COUNT(threads); i++)
                join_thread(threads[i]);
        }"#;
    let sandbox = Sandbox::new();
    sandbox.write("caller.c", PROGRAM);
    let mut compile = sandbox.command("gcc");
    compile.args(["caller.c", &format!("-DCALLS={CALLS}"), "-I"]).arg(testprogs()).run().exits(0);
    for mode in ["auto", "parallel"] {
        let _ = fs::remove_dir_all(sandbox.path("trace"));
        let recorded = sandbox.record(&["--threads", mode, "-o", "trace", "./a.out"]).run();
        sandbox.replay_trace().repeats(&recorded.exits(0));
        let [edges, _] = order(&sandbox);
        assert!(edges < CALLS / 5, "{edges} edges in {mode} mode");
    }
}

#[test]
fn heavy_contention_in_forced_parallel_mode_gets_a_notice() {
    const PROGRAM: &str = "#include <pthread.h>
        static volatile char pages[1000][4096];
        static void *touch(void *unused) {
            for (int i = 0; i < 1000; i++) pages[i * STEP % 1000][0]++;
            return unused;
        }
        static void *idle(void *unused) { return (void *)(long)pause(); }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, idle, 0);
            for (int round = 0; round < 60; round++) {
                pthread_create(&thread, 0, touch, 0);
                pthread_join(thread, 0);
                touch(0);
            }
        }";
    let sandbox = Sandbox::new();
    sandbox.write("contend.c", PROGRAM);
    sandbox.shell("gcc -pthread -include unistd.h -DSTEP=7 contend.c -o contend");
    sandbox.shell("gcc -pthread -include unistd.h -DSTEP=1 contend.c -o hand-over");
    assert_eq!(sandbox.shell("record --threads parallel -o streamed ./hand-over").stderr, "");
    sandbox.shell("record --threads parallel -o trace ./contend").mentions("try the default");
    assert_eq!(sandbox.shell("record -o other ./contend").stderr, "");
}
