//! Packed traces: what goes in, what opens them, and what is refused.

use crate::harness::{Job, Outcome, Run, Sandbox, files_under, marked_line, testprogs, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

const SOURCE: &str = "debugging/packed.c";
const PACKED: &str = "trace.retake";

#[track_caller]
fn replay(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.replay(&line.split(' ').collect::<Vec<_>>()).run()
}

fn packed_echo() -> (Sandbox, Outcome) {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_script("echo $$").run().exits(0);
    replay(&sandbox, "pack trace").exits(0).prints("trace.retake\n");
    (sandbox, recorded)
}

fn unpacked(sandbox: &Sandbox) -> usize {
    fs::read_dir(sandbox.path("cache/retake/unpacked")).map_or(0, Iterator::count)
}

/// Runs `script` in `build/`, which has `src/packed.c`, and records the program that it makes.
fn record_build(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -p build/src");
    sandbox.copy(testprogs().join(SOURCE), "build/src");
    sandbox.shell(&format!("cd build; {script}; record -o ../trace ./program || test $? = 139"));
    sandbox
}

/// Both debuggers must show the argument and the line of the crash, with the build gone.
#[track_caller]
fn assert_travels(script: &str, added: &str) {
    let sandbox = record_build(script);
    let packing = replay(&sandbox, "pack trace --sources").exits(0);
    assert!(packing.stderr.contains(added) && packing.stderr.contains("src/packed.c"), "{packing}");
    sandbox.shell("rm -r trace build; mkdir -p build/src; seq 99 >build/src/packed.c");
    let expected = ["amount=42", &marked_line(SOURCE, "crash"), "*account->balance += amount"];
    sandbox.shell("replay trace.retake --batch --at failure -ex bt -ex list").shows(&expected);
    let gdb = "replay gdb trace.retake --at end -- -q -nx -batch -ex bt -ex list 2>&1";
    sandbox.shell(gdb).shows(&expected);
}

#[test]
fn separate_debug_files_travel() {
    for id in ["sha1", "none"] {
        let script = format!(
            "gcc -g -Wl,--build-id={id} src/packed.c -o program; \
             objcopy --only-keep-debug program program.debug; \
             objcopy --strip-all --add-gnu-debuglink=program.debug program"
        );
        assert_travels(&script, "program.debug");
    }
}

#[test]
fn split_debug_files_travel() {
    let build = "gcc -gdwarf-4 -gsplit-dwarf -c src/packed.c; gcc packed.o -o program";
    assert_travels(build, "packed.dwo");
    assert_travels(&format!("{build}; dwp -e program; rm packed.dwo"), "program.dwp");
}

#[test]
fn the_shared_file_of_dwz_travels() {
    let script = "gcc -g src/packed.c -o program; cp program twin; dwz -m shared.dwz program twin";
    assert_travels(script, "shared.dwz");
}

#[test]
fn sources_are_taken_on_request_from_where_the_map_says() {
    let sandbox = record_build("gcc -g src/packed.c -o program");
    sandbox.shell(
        "replay pack trace -o bare; mv build moved; \
         replay pack trace -o lost --sources 2>&1 | grep -q 'not found'; \
         replay pack trace -o full --sources --source-map $PWD/build=moved; \
         replay pack full -o again",
    );
    for (name, count) in [("bare", 0), ("lost", 0), ("full", 1), ("again", 1)] {
        let info = replay(&sandbox, &format!("info --json {name}")).exits(0).text();
        assert_eq!(info.matches(r#""kind": "source""#).count(), count, "{name}: {info}");
    }
}

#[test]
fn debug_information_cannot_pull_in_other_files() {
    let sandbox = record_build(
        r#"echo secret >token; ln -s token alias.c
           printf '#line 1 "token"\nvoid f(){}\n#line 1 "alias.c"\nvoid g(){}\n' >>src/packed.c
           gcc -g src/packed.c -o program"#,
    );
    replay(&sandbox, "pack trace --sources").exits(0).mentions("not named as source code");
    let info = replay(&sandbox, "info --json trace.retake").exits(0).text();
    assert!(info.contains("packed.c") && !info.contains("token") && !info.contains("alias.c"));
}

#[test]
fn every_command_opens_a_packed_file() {
    let (sandbox, recorded) = packed_echo();
    assert_eq!(fs::metadata(sandbox.path(PACKED)).unwrap().permissions().mode() & 0o777, 0o600);
    replay(&sandbox, "pack trace").exits(1).mentions("exists");
    let events = replay(&sandbox, "events trace").exits(0).text();
    sandbox.shell("rm -r trace; mkdir plain; tar -xf trace.retake -C plain");
    replay(&sandbox, "run plain").repeats(&recorded);

    let jobs = [(); 4].map(|()| {
        Job::spawn(sandbox.replay(&["run", PACKED]).stdout(Stdio::piped()).stderr(Stdio::piped()))
    });
    jobs.iter().for_each(|job| drop(job.wait().repeats(&recorded)));
    assert_eq!(unpacked(&sandbox), 1);
    replay(&sandbox, "events trace.retake").exits(0).prints(&events);
    replay(&sandbox, "info trace.retake").exits(0).shows(&[PACKED, "echo $$"]);
    replay(&sandbox, "order trace.retake").exits(0);
    replay(&sandbox, "serve --stdio trace.retake").exits(0);
    replay(&sandbox, "ls .").exits(0).shows(&[PACKED, "exited with 0", "echo $$"]);

    sandbox.shell("rm cache/retake/unpacked/*/logs/*");
    replay(&sandbox, "run trace.retake").repeats(&recorded);
    sandbox.shell("XDG_CACHE_HOME=$PWD/trace.retake TMPDIR=$PWD/home replay run trace.retake");
    assert!(files_under(&sandbox.path("home")).is_empty());
    replay(&sandbox, "rm trace.retake").exits(0);
    assert!(!sandbox.path(PACKED).exists() && unpacked(&sandbox) == 0);
}

#[test]
fn a_folder_packs_into_a_file_for_each_trace() {
    let sandbox = Sandbox::new();
    replay(&sandbox, "pack traces/ -o out").exits(0).prints("").mentions("no trace");
    replay(&sandbox, "pack traces -o out").exits(4).mentions("traces/");
    sandbox.shell(
        "mkdir traces; for name in bad cut good; do record -o traces/$name --label job=$name echo $name; done; \
         rm traces/bad/logs/* traces/cut/end; truncate -s -20 traces/cut/index",
    );
    replay(&sandbox, "pack traces -o out").exits(4).prints("out/cut.retake\nout/good.retake\n");
    replay(&sandbox, "ls out").exits(0).shows(&["cut short", "job=cut", "good.retake", "job=good"]);
    let cut = replay(&sandbox, "run traces/cut").exits(0).text();
    replay(&sandbox, "run out/cut.retake").exits(0).prints(&cut).mentions("cut short");
}

#[test]
fn encrypted_files_need_an_identity_and_agree_with_age() {
    let (sandbox, recorded) = packed_echo();
    sandbox.shell(
        "age-keygen -o key; age-keygen -o wrong; ssh-keygen -q -t ed25519 -N '' -f ssh; \
         replay pack trace -o ours.retake --encrypt-to $(age-keygen -y key) --encrypt-to ssh.pub; \
         age -d -i key ours.retake | cmp - trace.retake; age -R ssh.pub -o theirs trace.retake",
    );
    replay(&sandbox, "run ours.retake").exits(4).mentions("--identity");
    replay(&sandbox, "run ours.retake --identity wrong").exits(4).mentions("recipient");
    replay(&sandbox, "ls ours.retake").exits(0).shows(&["encrypted"]);
    replay(&sandbox, "ls ours.retake --identity key").exits(0).shows(&["echo $$"]);
    replay(&sandbox, "--identity key run ours.retake").repeats(&recorded);
    replay(&sandbox, "run theirs --identity ssh").repeats(&recorded);
    let key = fs::read_to_string(sandbox.path("key")).unwrap();
    for value in ["ssh", &key] {
        let mut command = sandbox.replay(&["run", "ours.retake"]);
        command.env("RETAKE_IDENTITY", value).run().repeats(&recorded);
    }
    sandbox.shell("head -c -1 ours.retake >short.retake");
    replay(&sandbox, "run short.retake --identity key").exits(4).mentions("damaged");
    assert_eq!(unpacked(&sandbox), 0);

    for bad in ["key", "", "age1nonsense", &key] {
        let outcome = sandbox.replay(&["pack", "trace", "-o", "no", "--encrypt-to", bad]).run();
        assert!(!outcome.exits(2).stderr.contains("AGE-SECRET") && !sandbox.path("no").exists());
    }
}

#[test]
fn a_decrypted_trace_does_not_outlive_a_killed_command() {
    let (sandbox, _) = packed_echo();
    sandbox.shell("age-keygen -o key; replay pack trace -o x --encrypt-to $(age-keygen -y key)");
    let mut command = sandbox.replay(&["x", "--identity", "key", "-ex", "print 6*7"]);
    let (input, _open) = std::io::pipe().unwrap();
    let job = Job::spawn(command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()));
    job.wait_for_output("42");
    assert_eq!(unpacked(&sandbox), 1);
    job.signal(Signal::SIGKILL);
    wait_until("the copy is removed", || unpacked(&sandbox) == 0);
}

#[test]
fn damage_is_status_4_and_leaves_nothing() {
    let (sandbox, _) = packed_echo();
    let whole = fs::read(sandbox.path(PACKED)).unwrap();
    for place in [0, 2, 100, whole.len() / 2, whole.len() - 1] {
        let mut flipped = whole.clone();
        flipped[place] ^= 0x10;
        for bytes in [&whole[..place], &flipped] {
            sandbox.write("bad.retake", bytes);
            replay(&sandbox, "run bad.retake").exits(4).mentions("damaged: bad.retake");
            replay(&sandbox, "ls bad.retake").exits(0).shows(&["damaged"]);
        }
    }
    assert_eq!(unpacked(&sandbox), 0);
}

#[test]
fn unpacking_refuses_escapes_links_and_huge_sizes_and_skips_the_unknown() {
    use tar::EntryType::{Fifo, GNULongName, Link, Regular, Symlink};
    let (sandbox, recorded) = packed_echo();
    let good = zstd::decode_all(&fs::read(sandbox.path(PACKED)).unwrap()[..]).unwrap();
    let run_with = |name: &str, kind, size| {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        let tar = [&header.as_bytes()[..], &good].concat();
        sandbox.write("odd.retake", zstd::encode_all(&tar[..], 1).unwrap());
        replay(&sandbox, "run odd.retake")
    };
    for (name, kind, size, words) in [
        ("../../../../escaped", Regular, 0, "outside"),
        ("/proc/escaped", Regular, 0, "outside"),
        ("logs", Symlink, 0, "link"),
        ("files/x", Link, 0, "link"),
        ("files/x", Fifo, 0, "regular"),
        ("long", GNULongName, 1 << 30, "regular"),
        ("index", Regular, 0, "repeats"),
        ("files/x", Regular, 1 << 50, "RETAKE_UNPACK_LIMIT"),
    ] {
        run_with(name, kind, size).exits(4).mentions(words);
    }
    let mut limited = sandbox.replay(&["run", PACKED]);
    limited.env("RETAKE_UNPACK_LIMIT", "10k").run().exits(4).mentions("10.0 kB");
    assert!(unpacked(&sandbox) == 0 && !sandbox.path("escaped").exists());
    run_with("later/part", Regular, 0).repeats(&recorded);
}
