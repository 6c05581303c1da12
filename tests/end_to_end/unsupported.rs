//! What cannot be recorded is named, and never gives a wrong replay.

use crate::harness::{Build, NOBODY, Run, Sandbox, is_root};

/// Exits with status 42 through the 32-bit system call gate.
const PROGRAM_32: &str = ".globl _start\n_start: mov $1, %eax; mov $42, %ebx; int $0x80\n";

fn with_32_bit_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("narrow.s", PROGRAM_32);
    sandbox.shell("as --32 narrow.s -o narrow.o; ld -m elf_i386 narrow.o -o narrow");
    sandbox
}

/// The program belongs to an unprivileged user, so it grants nothing.
fn with_set_uid_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("elevated.c", "int main(void) { return 42; }\n");
    sandbox.shell("gcc elevated.c -o elevated");
    if is_root() {
        std::os::unix::fs::chown(sandbox.path("elevated"), Some(NOBODY), None).unwrap();
    }
    sandbox.shell("chmod 4700 elevated");
    sandbox
}

fn assert_runs_unrecorded(sandbox: &Sandbox, name: &str) {
    // A kernel without 32-bit support gives another status, natively too.
    let script = format!("./{name}; echo $?");
    let native = sandbox.command("sh").args(["-c", &script]).run().exits(0);
    let recorded = sandbox.record_script(&script).run().exits(0).prints(&native.text());
    sandbox.assert_notice(name);
    sandbox.replay_trace().repeats(&recorded.mentions(name));
}

#[test]
fn a_32_bit_command_is_refused_by_name() {
    with_32_bit_program().record(&["./narrow"]).run().exits(125).mentions("narrow");
}

#[test]
fn a_32_bit_descendant_runs_unrecorded() {
    assert_runs_unrecorded(&with_32_bit_program(), "narrow");
}

#[test]
fn a_set_uid_command_is_refused_by_name() {
    with_set_uid_program().record(&["./elevated"]).run().exits(125).mentions("elevated");
}

#[test]
fn a_set_uid_descendant_runs_unrecorded() {
    assert_runs_unrecorded(&with_set_uid_program(), "elevated");
}

#[test]
fn unknown_calls_leave_notices() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("unknown_calls.c", Build::Pie);
    let recorded = sandbox.record(&["-o", "trace", &program]).run().exits(0);
    sandbox.assert_notice("1000");
    sandbox.assert_notice("ee77");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn a_process_that_stops_for_a_tracer_is_named_while_it_hangs() {
    const PROGRAM: &str = "#include <signal.h>\n#include <sys/ptrace.h>\n\
        int main(void) { ptrace(PTRACE_TRACEME, 0, 0, 0); return raise(SIGSTOP); }\n";
    let sandbox = Sandbox::new();
    sandbox.write("traced.c", PROGRAM);
    sandbox.shell("gcc traced.c -o traced");
    let script = r#""$0" -o trace -- sh -c './traced; true' 2>&1"#;
    let job = sandbox.command("sh").args(["-c", script, env!("CARGO_BIN_EXE_record")]).start();
    job.wait_for_output("may wait for ever for a tracer");
}
