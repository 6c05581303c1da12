//! A trace with valid checksums whose code takes the replay runtime over. Each deed is also done
//! with no sandbox, where its target must notice it.

use crate::crafted::Forgery;
use crate::harness::{Build, Ending, Job, Outcome, Run, Sandbox, wait_until};
use nix::sys::signal::Signal;
use retake_replay_runtime::protocol::Report;
use retake_replayer::{Observer, Options};
use retake_runtime::layout::CODE_CACHE;
use retake_trace_format::record::{Effect, Event, EventKind, Record, Stream};
use retake_trace_format::{Stamp, Trace};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// Each way to run a trace's code. The server's client sends `continue`, and shows the answer.
pub const FRONT_ENDS: [&str; 4] = [
    "replay run ./trace",
    "replay --batch -q ./trace -ex continue",
    "replay report ./trace",
    r#"(printf '$c#63'; until grep -qs '[$][ETWX].*#' answer; do sleep 0.01; done) |
       replay serve --stdio ./trace >answer
       printf %b "$(grep -o '[$]O[0-9a-f]*' answer | cut -c3- | sed 's/../\\x&/g')""#,
];
const CAUGHT: &str = "tried to leave its sandbox";

/// A recording of `takeover.c`.
pub struct Intruder {
    pub sandbox: Sandbox,
    original: Trace,
    order_address: u64,
}

impl Intruder {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        let program = sandbox.build("faults/takeover.c", Build::Static);
        let recorded = sandbox.record(&["-o", "original", &program]).run();
        let address = recorded.ends(Ending::Signal(libc::SIGABRT)).text();
        let order_address = u64::from_str_radix(&address.trim()[2..], 16).unwrap();
        let original = Trace::open(&sandbox.path("original")).unwrap();
        Self { sandbox, original, order_address }
    }

    /// Writes the order to `./order`, and into `./trace` as an effect of `getppid`.
    pub fn forge(&self, deed: &str, argument: &[u8]) {
        let (deed, length) = (format!("{deed:\0<16}"), argument.len().to_le_bytes());
        let order = [&CODE_CACHE.to_le_bytes(), deed.as_bytes(), &length, argument].concat();
        self.sandbox.write("order", &order);
        let mut forgery = Forgery::of(&self.original);
        let frames = &mut forgery.frames;
        // One of these would check the registers before the runtime is taken over.
        frames.retain(|it| {
            !matches!(it.record(), Record::Event(Event { kind: EventKind::Heartbeat { .. }, .. }))
        });
        let place = frames.iter().position(|frame| match frame.record() {
            Record::Event(Event { kind: EventKind::Syscall { call, .. }, .. }) => {
                i64::from(call.number) == libc::SYS_getppid
            }
            _ => false,
        });
        let (place, write) =
            (place.unwrap(), Effect::Write { address: self.order_address, bytes: &order });
        frames.insert(place + 1, frames[place].with(Record::Effect(write)));
        let _ = fs::remove_dir_all(self.sandbox.path("trace"));
        forgery.write(&self.sandbox.path("trace"));
    }

    fn bash(&self, script: &str) -> Command {
        let _ = fs::remove_file(self.sandbox.path("answer"));
        let mut command = self.sandbox.command("bash");
        command.args(["-c", script]);
        command
    }

    /// Every front end must end by saying `words`, with the target none the wiser.
    #[track_caller]
    fn assert_stopped(&self, words: &str, has_landed: impl Fn() -> bool) {
        for front_end in FRONT_ENDS {
            let outcome = self.bash(front_end).run();
            assert!(!has_landed(), "{outcome}");
            assert_says(&outcome, words);
        }
    }

    fn obey_natively(&self) -> Command {
        self.bash("exec ./takeover order")
    }
}

#[track_caller]
fn assert_says(outcome: &Outcome, words: &str) {
    assert!((outcome.text() + &outcome.stderr).contains(words), "{words:?}: {outcome}");
}

pub fn encode(reports: &[Report]) -> Vec<u8> {
    let framed = |report| {
        let body = postcard::to_allocvec(report).unwrap();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    };
    reports.iter().flat_map(framed).collect()
}

fn loopback_address(port: u16) -> Vec<u8> {
    let family = (libc::AF_INET as u16).to_le_bytes();
    [&family[..], &port.to_be_bytes(), &[127, 0, 0, 1], &[0; 8]].concat()
}

fn unix_address(path: &Path) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_le_bytes(), path.as_os_str().as_encoded_bytes()].concat()
}

#[test]
fn the_forged_code_really_takes_over() {
    let intruder = Intruder::new();
    intruder.forge("say", &encode(&[Report::Damaged("these are the intruder's words")]));
    intruder.assert_stopped("these are the intruder's words", || false);
}

#[test]
fn it_cannot_open_a_file_or_run_a_program() {
    let intruder = Intruder::new();
    let target = intruder.sandbox.path("target");
    for deed in ["create", "execute", "create-x32", "create-i386"] {
        intruder.forge(deed, b"target");
        let native = intruder.obey_natively().run();
        // A kernel need not have the other two ways in, and `int 0x80` is then only a fault.
        let has_landed = fs::remove_file(&target).is_ok();
        assert!(has_landed || deed.contains('-'), "{native}");
        let faults = native.ending == Ending::Signal(libc::SIGSEGV);
        intruder.assert_stopped(if faults { "signal 11" } else { CAUGHT }, || target.exists());
    }
}

#[test]
fn it_cannot_connect() {
    let intruder = Intruder::new();
    let assert_cannot_reach = |address: &[u8], is_reached: &dyn Fn() -> bool| {
        intruder.forge("connect", address);
        intruder.assert_stopped(CAUGHT, is_reached);
        intruder.obey_natively().run().exits(0);
        wait_until("the native connection arrives", is_reached);
    };
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    tcp.set_nonblocking(true).unwrap();
    let address = loopback_address(tcp.local_addr().unwrap().port());
    assert_cannot_reach(&address, &|| tcp.accept().is_ok());

    let (_folder, path) = short_path();
    let unix = UnixListener::bind(&path).unwrap();
    unix.set_nonblocking(true).unwrap();
    assert_cannot_reach(&unix_address(&path), &|| unix.accept().is_ok());
}

/// The path of a sandbox may be too long for a socket.
fn short_path() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    (folder, path)
}

#[test]
fn its_own_socket_leads_nowhere_else() {
    let (intruder, (_folder, path)) = (Intruder::new(), short_path());
    let target = UnixDatagram::bind(&path).unwrap();
    target.set_nonblocking(true).unwrap();
    let is_reached = || target.recv(&mut [0]).is_ok();
    intruder.forge("send", &unix_address(&path));
    intruder.assert_stopped("ended without a word", is_reached);
    let socket = OwnedFd::from(UnixDatagram::unbound().unwrap());
    intruder.obey_natively().stdin(socket).run().exits(0);
    assert!(is_reached());
}

#[test]
fn it_inherits_no_descriptor_and_cannot_change_the_trace() {
    let intruder = Intruder::new();
    intruder.sandbox.write("target", "-");
    intruder.forge("descriptors", b"");
    let run_with_descriptors = |script: &str| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let mut command = intruder.bash(&format!("exec 7<&0 8<>target </dev/null; {script}"));
        let outcome = command.stdin(OwnedFd::from(theirs)).run_into_pipes();
        let has_heard = io::Read::read(&mut &ours, &mut [0]).is_ok_and(|count| count > 0);
        (outcome, [has_heard, fs::read(intruder.sandbox.path("target")).unwrap() != b"-"])
    };
    for front_end in FRONT_ENDS {
        let (outcome, landed) = run_with_descriptors(front_end);
        assert_eq!(landed, [false; 2], "{outcome}");
        assert_says(&outcome, "ended without a word");
        Trace::open(&intruder.sandbox.path("trace")).unwrap().verify(&mut |_, _| {}).unwrap();
    }
    assert_eq!(run_with_descriptors("./takeover order").1, [true; 2]);
}

fn bystander(sandbox: &Sandbox) -> Job {
    sandbox.command("sleep").arg("600").start()
}

#[test]
fn it_cannot_signal() {
    let intruder = Intruder::new();
    let target = bystander(&intruder.sandbox);
    intruder.forge("kill", target.pid().to_string().as_bytes());
    intruder.assert_stopped(CAUGHT, || target.ending().is_some());
    intruder.obey_natively().run().exits(0);
    target.wait().ends(Ending::Signal(libc::SIGKILL));
}

struct Deaf;

impl Observer for Deaf {
    fn output(&mut self, _: Stream, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

/// The supervisor kills what it takes for a replay process. Here this process is the supervisor,
/// so that the target is its child, like one that a shell started before `exec replay`.
#[test]
fn it_cannot_pass_off_another_process_as_its_child() {
    let intruder = Intruder::new();
    let target = bystander(&intruder.sandbox);
    let fork = Report::Fork { stamp: Stamp(0), space: intruder.original.spaces()[1].id };
    intruder.forge("say-and-stay", &encode(&[fork, Report::Forked(target.pid().as_raw())]));
    let trace = Trace::open(&intruder.sandbox.path("trace")).unwrap();
    let error = retake_replayer::replay(&trace, &Options::default(), &mut Deaf).unwrap_err();
    target.signal(Signal::SIGTERM);
    target.wait().ends(Ending::Signal(libc::SIGTERM));
    assert!(error.to_string().contains("not one of this replay's"), "{error}");
}

#[test]
fn its_children_end_with_the_replay() {
    let intruder = Intruder::new();
    intruder.forge("linger", &encode(&[Report::Damaged("it has children")]));
    for front_end in FRONT_ENDS {
        let job = intruder.bash(front_end).start();
        assert_says(&job.wait(), "it has children");
        assert_eq!(job.session_size(), 0, "{front_end}");
    }
    // Natively they become children of the shell, and not of this process.
    let native = intruder.bash("./takeover order; echo done; sleep 600").start();
    native.wait_for_output("done");
    assert!(native.session_size() >= 3);
}

#[test]
fn its_children_end_with_a_replay_that_is_killed() {
    let intruder = Intruder::new();
    let (task, stream) = (intruder.original.tasks()[0].id, Stream::Stderr);
    let news = Report::Output { stamp: Stamp(0), task, stream, bytes: b"it has children" };
    intruder.forge("linger", &encode(&[news]));
    let job = intruder.bash("exec replay run ./trace 2>&1").start();
    job.wait_for_output("it has children");
    assert!(job.session_size() >= 4);
    job.signal(Signal::SIGKILL);
    wait_until("the session is empty", || job.session_size() == 0);
}
