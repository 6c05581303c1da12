//! Snapshots that are large enough to be stored in stints, and restored on several threads.

use super::parts::moment_of;
use super::{debug, record, replay};
use crate::harness::{Build, Ending, Run, Sandbox, files_under, marked_line, wait_until};
use retake_debugger::analysis::budget::checkpoint_budget;
use retake_trace_format::{SpaceId, Trace};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

const REWRITER: &str = "history/rewriter.c";
const BYTES: u64 = 30_000 * 4096;
const CRASH: Ending = Ending::Signal(libc::SIGFPE);

/// It has `./late`, which starts between the filling and the rewriting.
fn trimmed() -> Sandbox {
    let sandbox = Sandbox::new();
    record(&sandbox, &sandbox.build(REWRITER, Build::Unoptimised)).ends(CRASH);
    replay(&sandbox, &format!("trim --from {} -o late trace", moment_of(&sandbox, 1))).exits(0);
    sandbox
}

/// As a container's profile may.
fn deny_writes_to_other_processes(command: &mut Command) -> &mut Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_process_vm_writev as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: `prctl` is safe after a fork, and only reads the filter.
    unsafe {
        command.pre_exec(move || {
            let filter = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    }
}

#[test]
fn a_process_that_rewrites_its_snapshot_can_be_followed_back_into_it() {
    let sandbox = trimmed();
    let pair = "print pages[4][0] * 1000000 + pages[29999][0]";
    let commands = [pair, "last-write divisor", pair, "reverse-continue", pair, "continue", pair];
    debug(&sandbox, "--at failure late", &commands).exits(0).shows(&[
        &marked_line(REWRITER, "CRASHES"),
        "$1 = 10060000",
        &marked_line(REWRITER, "CORRUPTS"),
        "$2 = 10030000",
        "start of the history",
        "$3 = 5030000",
        "$4 = 10060000",
    ]);
    // Its memory was mapped before the history starts.
    let trace = Trace::open(&sandbox.path("late")).unwrap();
    assert!(checkpoint_budget(&trace, trace.processes()) >= 2 * BYTES);
}

#[test]
fn it_is_restored_without_access_to_the_process_and_not_if_it_is_damaged() {
    let sandbox = trimmed();
    // The digest of all memory is checked at the end.
    deny_writes_to_other_processes(&mut sandbox.replay(&["run", "late"])).run().exits(0);

    let packs = files_under(&sandbox.path("late/keyframes"));
    let pack = packs.iter().find(|it| it.extension().unwrap() == "pages").unwrap();
    let mut bytes = fs::read(pack).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 64].fill(0xff);
    fs::remove_file(pack).and_then(|()| fs::write(pack, bytes)).unwrap();
    debug(&sandbox, "--at end late", &[]).exits(4).mentions("a page fails its checksum");
}

#[test]
fn a_replay_agrees_with_one_that_the_recorder_took() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(REWRITER, Build::Unoptimised);
    let job = sandbox.record(&["--snapshot-every", "0.2", "-o", "trace", &program, "go"]).start();
    wait_until("all its memory is in a snapshot", || {
        let trace = Trace::open(&sandbox.path("trace")).ok();
        let last = trace.and_then(|trace| {
            trace.keyframe(SpaceId(0), trace.last_keyframe(SpaceId(0)).ok()??.id).ok()
        });
        last.is_some_and(|it| it.memory() >= BYTES)
    });
    sandbox.write("go", "");
    let recorded = job.wait().ends(CRASH);
    assert_eq!(sandbox.replay_trace().exits(0).stdout, recorded.stdout);
    debug(&sandbox, "--at failure trace", &["print pages[29999][0]"]).exits(0).shows(&["= 60000"]);
}
