//! The paths in a stranger's trace, which the supervisor must not follow blindly.

use crate::harness::{Ending, Run, Sandbox};
use retake_trace_format::index::Hash;
use retake_trace_format::{Attachment, Trace};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const SECRET: &str = "what the token holds";

/// Notices when any process opens a file.
struct Tripwire(File);

impl Tripwire {
    fn on(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: the descriptor is new, and the path is a C string.
        unsafe {
            let fd = libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC);
            assert!(libc::inotify_add_watch(fd, path.as_ptr(), libc::IN_OPEN) >= 0);
            Self(File::from_raw_fd(fd))
        }
    }

    fn is_tripped(&self) -> bool {
        (&self.0).read(&mut [0; 1024]).is_ok()
    }
}

/// Records a program that ends as `ending` says, and then runs each of `commands`, first with the
/// name `token` and then with one that may be read.
fn assert_token_is_withheld(program: &str, ending: Ending, commands: &[&str]) {
    for (name, is_read) in [("token", false), ("alias.c", false), ("source.c", true)] {
        let sandbox = Sandbox::new();
        sandbox.write("main.c", program.replace("NAME", name));
        sandbox.shell("gcc -g main.c -o program");
        sandbox.record(&["-o", "trace", "./program"]).run().ends(ending);
        let real = if is_read { name } else { "token" };
        sandbox.write(real, SECRET);
        sandbox.shell("ln -s token alias.c");
        let tripwire = Tripwire::on(&sandbox.path(real));
        for command in commands {
            let outcome = sandbox.command("sh").args(["-c", command]).run();
            let seen = [tripwire.is_tripped(), outcome.text().contains(SECRET)];
            assert_eq!(seen, [is_read; 2], "{name}: {outcome}");
        }
    }
}

const CRASH: &str = "#line 1 \"NAME\"\nint main(void) { return *(volatile int *)0; }\n";

#[test]
fn debug_information_cannot_have_any_file_read() {
    let commands = ["replay report ./trace", "replay --batch --at failure -ex list ./trace"];
    assert_token_is_withheld(CRASH, Ending::Signal(libc::SIGSEGV), &commands);
}

#[test]
fn output_cannot_have_any_file_read() {
    let program = "#include <stdio.h>\nint main(void) { puts(\"./NAME: line 1: no\"); return 1; }";
    assert_token_is_withheld(program, Ending::Status(1), &["replay report ./trace"]);
}

#[test]
fn the_user_can_allow_a_source_of_any_name() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", CRASH.replace("NAME", "rules"));
    sandbox.write("rules", SECRET);
    sandbox.shell("gcc -g main.c -o program; record -o trace ./program || test $? = 139");
    let list = "replay --batch --at failure -ex list ./trace";
    let refusal = sandbox.shell(&format!("{list} 2>&1 || true")).text();
    let rule = format!("--source-map {0}={0}", sandbox.path("rules").display());
    assert!(refusal.contains(&rule), "{refusal}");
    sandbox.shell(&format!("{list} {rule}")).shows(&[SECRET]);
}

/// gdb runs the commands in `moved`, beside its sysroot, after each `monitor` command.
#[test]
fn an_attachment_cannot_become_a_script_of_gdbs() {
    let sandbox = Sandbox::unprivileged();
    sandbox.shell("record -o trace true; mkdir trace/attachments");
    let script = b"shell touch target\n";
    let attachment = Attachment {
        kind: "dwo".into(),
        key: vec![0; 8],
        path: b"/moved".into(),
        owner: b"/".into(),
        hash: Hash(blake3::hash(script).into()),
        length: script.len() as u64,
    };
    let stored = sandbox.path("trace").join(attachment.name());
    fs::write(&stored, script).unwrap();
    fs::set_permissions(&stored, fs::Permissions::from_mode(0o444)).unwrap();
    sandbox.write("trace/attachments/list", Attachment::encode_list(&[attachment]).unwrap());
    Trace::open(&sandbox.path("trace")).unwrap().verify(&mut |_, _| {}).unwrap();

    sandbox.shell("replay gdb ./trace -- -q -nx -batch -ex when 2>&1").shows(&["0:0:"]);
    assert!(!sandbox.path("target").exists());
    sandbox.shell("gdb -q -nx -batch -x trace/attachments/[0-9a-f]*; test -e target");
}
