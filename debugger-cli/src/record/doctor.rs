//! `record --doctor`: tries what recording and replaying need, and says how to mend what fails.

use super::arguments::Cli;
use super::naming;
use crate::{store, text};
use nix::sys::ptrace;
use nix::sys::resource::{Resource, getrlimit};
use retake_recorder::Tid;
use retake_trace_format::cpu::{Feature, Features, Model};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const OLDEST_KERNEL: (u32, u32) = (5, 3);
const ADVISED_SPACE: u64 = 1_000_000_000;
/// A trace holds the program and its libraries.
const NEEDED_SPACE: u64 = 20_000_000;

enum Finding {
    Fine(String),
    /// It works, with a drawback.
    Warning(String),
    Problem(String),
}

use Finding::{Fine, Problem, Warning};

fn read(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().into())
}

fn kernel() -> Finding {
    let Some(release) = read("/proc/sys/kernel/osrelease") else {
        return Problem(
            "/proc is not mounted; mount it, as with `mount -t proc proc /proc`".into(),
        );
    };
    let mut numbers =
        release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    match (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_KERNEL {
        true => Fine(format!("Linux {release}")),
        false => Problem(format!("Linux {release} is too old; use 5.3 or later")),
    }
}

fn processor() -> Finding {
    let (host, model) = (Features::host(), Model::host());
    let lacking = Features::DEFAULT.without(host);
    if !(host.contains(Feature::Xsave) && host.contains(Feature::Sahf)) {
        Problem(format!("{model} lacks xsave; in a virtual machine, choose a newer model"))
    } else if lacking.is_empty() {
        Fine(format!("{model}; its traces replay on any x86-64-v3 with AES and PCLMUL"))
    } else {
        Warning(format!(
            "{model} lacks {lacking}; it records, but cannot replay the traces of most other machines"
        ))
    }
}

fn tracing(own_path: &Path) -> Finding {
    let mut probe = Command::new(own_path);
    // SAFETY: it makes one system call.
    unsafe { probe.pre_exec(|| Ok(ptrace::traceme()?)) };
    let error = match probe.spawn() {
        Ok(mut child) => {
            // It stands at its exec, and has run nothing.
            let _ = (child.kill(), child.wait());
            return Fine("children can be traced".into());
        }
        Err(error) => error,
    };
    let this = Tid(std::process::id() as i32);
    let remedy = match read("/proc/sys/kernel/yama/ptrace_scope").as_deref() {
        _ if this.status_field("TracerPid").is_some_and(|pid| pid != "0") => {
            "this process is itself traced or recorded; run `record` outside the debugger, strace or other recorder"
        }
        Some("2") => {
            "run `sysctl kernel.yama.ptrace_scope=1`, or give the container `--cap-add SYS_PTRACE`"
        }
        Some("3") => {
            "kernel.yama.ptrace_scope is 3; set it to 1 in /etc/sysctl.d, and restart the machine"
        }
        _ if this.status_field("Seccomp").as_deref() == Some("2") => {
            "a seccomp filter forbids it; give the container `--cap-add SYS_PTRACE`, or `--security-opt seccomp=unconfined`"
        }
        _ => {
            "allow it in the security policy (AppArmor, SELinux), and do not use an emulator such as qemu-user"
        }
    };
    Problem(format!("{error}; {remedy}"))
}

fn seccomp() -> Finding {
    // SAFETY: with no program to read, a kernel that has filters fails with EFAULT.
    unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, 0u64) };
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::EFAULT) => {
            Fine("a replay can be confined".into())
        }
        error => Warning(format!(
            "filters cannot be installed: {error}; this machine can record but not replay, unless its policy allows them"
        )),
    }
}

fn limits() -> Finding {
    let limits = [
        (Resource::RLIMIT_AS, "-v", 300 << 30),
        (Resource::RLIMIT_DATA, "-d", 1 << 30),
        (Resource::RLIMIT_FSIZE, "-f", ADVISED_SPACE),
    ];
    let low = limits
        .into_iter()
        .filter(|(resource, _, needed)| getrlimit(*resource).is_ok_and(|(_, hard)| hard < *needed));
    match low.map(|(_, flag, _)| format!("`ulimit {flag}`")).collect::<Vec<_>>().join(" and ") {
        flags if flags.is_empty() => Fine("memory and file sizes are not limited too far".into()),
        flags => Warning(format!(
            "{flags} may be too low; raise the hard limit, or the container's --ulimit"
        )),
    }
}

/// Also returns a folder there for a trial.
fn disk(cli: &Cli) -> (Finding, Option<tempfile::TempDir>) {
    let chosen = cli
        .output
        .as_ref()
        .map(|it| naming::expand(it, "program".as_ref(), |name| std::env::var_os(name)));
    let folder =
        match chosen.unwrap_or_else(store::folder).and_then(|it| Ok(std::path::absolute(it)?)) {
            Ok(folder) => folder,
            Err(error) => return (Problem(format!("{error:#}")), None),
        };
    let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(&folder);
    let (name, remedy) = (existing.display(), "choose another place with -o or RETAKE_DIR");
    let free = nix::sys::statvfs::statvfs(existing)
        .map_or(0, |it| it.blocks_available().saturating_mul(it.fragment_size()));
    let trial = tempfile::Builder::new().prefix(".retake-doctor-").tempdir_in(existing);
    let room = format!("{name} has {} free", text::size(free));
    let finding = match &trial {
        Err(error) => Problem(format!("cannot write in {name}: {}; {remedy}", error.kind())),
        Ok(_) if free < NEEDED_SPACE => Problem(format!("{room}; free some, or {remedy}")),
        Ok(_) if free < ADVISED_SPACE => {
            Warning(format!("{room}; use --max-size and --store-limit, or {remedy}"))
        }
        Ok(_) => Fine(room),
    };
    (finding, trial.ok())
}

/// Runs one of our commands. They name their own remedies.
fn trial(command: &mut Command, success: &str, failure: fn(String) -> Finding) -> Finding {
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Fine(success.into()),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            failure(
                said.lines()
                    .find_map(|line| line.split_once("error: "))
                    .map_or(output.status.to_string(), |it| it.1.into()),
            )
        }
        Err(error) => failure(format!(
            "cannot start {}: {error}; install it beside `record`",
            command.get_program().display()
        )),
    }
}

/// Returns the status: 1 if this machine cannot record.
pub fn examine(cli: &Cli) -> i32 {
    let own_path = std::env::current_exe().unwrap_or(PathBuf::from("record"));
    let (disk, folder) = disk(cli);
    let mut findings = vec![
        ("kernel", kernel()),
        ("processor", processor()),
        ("ptrace", tracing(&own_path)),
        ("seccomp", seccomp()),
        ("limits", limits()),
        ("disk", disk),
    ];
    let is_sound =
        |findings: &[(&str, Finding)]| !findings.iter().any(|(_, it)| matches!(it, Problem(_)));
    if let Some(trace) =
        folder.as_ref().filter(|_| is_sound(&findings)).map(|it| it.path().join("trace"))
    {
        let mut record = Command::new(&own_path);
        record
            .args(["--strict", "--scrub-env", "--timeout", "20", "-o"])
            .arg(&trace)
            .arg(&own_path)
            .arg("--version");
        findings.push(("record", trial(&mut record, "a program was recorded", Problem)));
        if is_sound(&findings) {
            let mut replay = Command::new(own_path.with_file_name("replay"));
            findings.push((
                "replay",
                trial(replay.arg("run").arg(&trace), "it replayed exactly", Warning),
            ));
        }
    }
    for (subject, finding) in &findings {
        let (mark, words) = match finding {
            Fine(words) => ("ok", words),
            Warning(words) => ("warning", words),
            Problem(words) => ("PROBLEM", words),
        };
        // The status says it too.
        let _ = writeln!(io::stdout(), "{mark:<8} {subject:<10} {}", text::escaped(words));
    }
    i32::from(!is_sound(&findings))
}
