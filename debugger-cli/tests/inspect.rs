//! The commands that read a trace without running it, on traces built by hand.

mod sample;

use sample::{Builder, build_session};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use tempfile::TempDir;

/// A working folder with a store in it.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        fs::create_dir(home.path("store")).unwrap();
        home
    }

    fn with_session() -> Self {
        let home = Self::new();
        build_session(&home.path("store/session")).close();
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_replay"));
        command.args(line.split_whitespace()).current_dir(self.0.path()).env("RETAKE_DIR", "store");
        command
    }

    #[track_caller]
    fn stdout(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", stderr.escape_ascii());
        String::from_utf8(stdout).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.stdout(line)).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, message: &str) {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {stderr}");
        assert!(stderr.contains(message) && !stderr.contains('\x1b'), "{line}: {stderr}");
    }
}

fn flip_last_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn info_shows_the_tree_and_escapes_what_it_quotes() {
    let text = Home::with_session().stdout("info");
    assert!(text.contains("Command:   sh -c $'cat \\x1b[2J'\n"), "{text}");
    assert!(text.contains("Ending:    killed by SIGTERM\n") && !text.contains("cut short"));
    let tail = r#"
Processes:
  10  sh -c 'a "b"'  (/bin/sh)  [killed by SIGTERM]
      2 threads: 10, 12
    11  /bin/cat  [exited with 3]

Notices:
  process 11: bell\x07 [unknown-syscall]

Order:
  edges      1 in 16 B
  conflicts  128
"#;
    assert!(text.ends_with(tail), "{text}");
}

#[test]
fn info_keeps_its_json_fields() {
    let home = Home::with_session();
    let mut info = home.json("info --json session");
    let bytes = info["bytes"].take();
    let part = |name: &str| bytes[name].as_u64().unwrap();
    assert_eq!((part("files"), part("total")), (4, part("index") + part("logs") + 4));
    assert!(info["path"].take().as_str().unwrap().ends_with("/store/session"));
    assert_eq!(info["files"][0]["blake3"].take().as_str().unwrap().len(), 64);
    let killed =
        json!({"kind": "signalled", "signal": 15, "signal_name": "SIGTERM", "core_dumped": false});
    let expected = json!({
        "path": null,
        "recorder_version": "0.1.0",
        "command": ["sh", "-c", "cat \x1b[2J"],
        "working_directory": "/home/\u{fffd}",
        "labels": {"job": "7"},
        "seed": "18446744073709551615",
        "started": "1970-01-01T00:00:05.000Z",
        "duration_seconds": 1.5,
        "cut_short": false,
        "ending": killed,
        "bytes": null,
        "processor": {"vendor": "AuthenticAMD", "signature": 1, "tied": false,
                      "needed_features": ["avx2"]},
        "order": {"edges": 1, "bytes": 16, "conflicts": 128},
        "processes": [
            {"pid": 10, "parent_pid": null, "parent": null, "ending": killed,
             "execs": [{"executable": "/bin/sh", "arguments": ["sh", "-c", "a \"b\""]}],
             "has_history": true, "history_start": null, "snapshots": [],
             "threads": [{"tid": 10}, {"tid": 12}]},
            {"pid": 11, "parent_pid": 10, "parent": 0, "ending": {"kind": "exited", "status": 3},
             "execs": [{"executable": "/bin/cat", "arguments": ["/bin/cat"]}],
             "has_history": true, "history_start": null, "snapshots": [],
             "threads": [{"tid": 11}]},
        ],
        "files": [{"path": "/bin/sh", "offset": 0, "bytes": 4, "blake3": null}],
        "attachments": [],
        "chaos": null,
        "notices": [{"kind": "unknown-syscall", "pid": 11, "message": "bell\x07"}],
    });
    assert_eq!(info, expected);
}

#[test]
fn events_read_like_strace() {
    let expected = r#"10      execve("/bin/sh", ["sh", "-c", "a \"b\""]) = 0
10      rdtsc rax=0x2a
10      fork() = 11
11      execve("/bin/cat", ["/bin/cat"]) = 0
10      chdir("/tmp") = -1 ENOENT
11      read(0, "hi\n", 99) = 3
11      exit_group(3) = ?
11      +++ exited with 3 +++
10      pause() = ? <interrupted>
10      --- SIGUSR1 {si_code=SI_USER, si_pid=0, si_uid=0} ---
10      --- SIGTERM {si_code=SI_USER, si_pid=0, si_uid=0} ---
12      read(5, 0x1000, 1) = ? <unfinished>
10      +++ killed by SIGTERM +++
"#;
    assert_eq!(Home::with_session().stdout("events"), expected);
}

#[test]
fn events_are_filtered() {
    let home = Home::with_session();
    for (filter, starts) in [
        ("-p 11 --kind read,execve", &["11      execve(", "11      read(0"][..]),
        ("--thread 12", &["12      read(5"]),
        ("--kind exit -p 10,11", &["11      exit_group", "11      +++", "10      +++"]),
        ("--kind exit_group", &["11      exit_group"]),
        ("--kind order", &["10      release 1", "12      acquire release 1 of thread 10"]),
        ("--kind load", &["10      find shared memory changed at tick 0"]),
        ("--kind heartbeat --kind instruction", &["10      rdtsc", "10      running at 1970"]),
    ] {
        let text = home.stdout(&format!("events {filter}"));
        assert_eq!(text.lines().count(), starts.len(), "{filter}: {text}");
        assert!(text.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{text}");
    }
    home.fails("events -p 12", 2, "no process 12");
    home.fails("events --thread 99", 2, "no thread 99");
    home.fails("events --kind opne", 2, "name of a system call");
}

#[test]
fn events_merge_more_processes_than_there_are_descriptors() {
    let home = Home::new();
    sample::build_crowd(&home.path("store/crowd"), 300).close();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -n 16; exec "$0" events --kind getpid"#]);
    shell.arg(env!("CARGO_BIN_EXE_replay")).env("RETAKE_DIR", home.path("store"));
    let text = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    let results = text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap());
    assert!(results.eq(0..900), "{text}");
}

#[test]
fn order_names_the_code_as_it_was_mapped_at_each_end() {
    let home = Home::new();
    sample::build_race(&home.path("store/race")).close();
    let expected = "STAMP     RELEASE -> ACQUIRE
4         thread 10, tick 1, pc 0x7010 (@+0x1010) -> thread 11, tick 3, pc 0x8030 (@+0x2030)
5         thread 11, tick 4, pc 0x8040 (@+0x2040) -> thread 10, tick 5, pc 0x7050
7         thread 20, tick 6, pc 0x7060 (@+0x1060) -> thread 21, tick 7, pc 0x9000
"
    .replace('@', r#"a"\x1b&"#);
    assert_eq!(home.stdout("order"), expected);
    assert_eq!(home.json("info --json")["order"]["edges"], 3);

    let lines: Vec<_> = expected.lines().skip(1).collect();
    for (filter, shown) in [
        ("-p 20", 2..3),
        ("-p 10", 0..2),
        ("--from 5", 1..3),
        ("--from 5 --to 5", 1..2),
        ("--limit 2", 0..2),
        ("--to 3", 0..0),
    ] {
        let text = home.stdout(&format!("order {filter}"));
        assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), lines[shown], "{filter}");
    }
    home.fails("order --limit 2", 0, "more edges follow, from stamp 7");
    home.fails("order --to 3", 0, "no edges");
    home.fails("order --from 2 --to 1", 2, "swap them");
    home.fails("order --dot --limit 100001", 2, "at most 100000");
    home.fails("order -p 11", 2, "no process 11");
}

#[test]
fn order_draws_a_lane_for_each_thread() {
    let home = Home::new();
    sample::build_race(&home.path("store/race")).close();
    let graph = home.stdout("order --dot -p 10");
    assert_eq!(graph.matches("subgraph cluster_").count(), 2, "{graph}");
    for part in [
        r#"label="thread 11 of process 10";"#,
        r#"t0_1_7010 [label="tick 1, pc 0x7010\na\"\\x1b&amp;+0x1010""#,
        "t0_1_7010 -> t0_5_7050 [color=gray",
        r#"t0_1_7010 -> t1_3_8030 [tooltip="stamp 4"];"#,
        r#"t1_4_8040 -> t0_5_7050 [tooltip="stamp 5"];"#,
    ] {
        assert!(graph.contains(part), "{part}\n{graph}");
    }
}

#[test]
fn order_finds_releases_that_are_too_old_to_remember() {
    let home = Home::new();
    let acquired = [450_000, 7, 449_999, 3, 7];
    sample::build_backlog(&home.path("store/backlog"), 450_000, &acquired).close();
    let text = home.stdout("order");
    assert_eq!(text.lines().count(), 1 + acquired.len(), "{text}");
    for (line, tick) in text.lines().skip(1).zip(acquired) {
        assert!(line.contains(&format!("thread 10, tick {tick}, pc 0x1 ->")), "{text}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let home = Home::with_session();
    for line in ["events", "order", "order --dot", "info", "info --json", "ls", "completions bash"]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = home.command(line).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(home.command(line).stdout(full).output().unwrap().status.code(), Some(1));
    }
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(home.command("info nothing").stderr(closed).status().unwrap().code(), Some(4));
}

#[test]
fn a_trace_that_was_cut_short_says_so() {
    let home = Home::new();
    build_session(&home.path("store/session"));
    assert!(home.stdout("info").contains("cut short") && home.stdout("ls").contains("cut short"));
    assert_eq!(home.json("info --json")["cut_short"], true);
    home.fails("events", 0, "replay: the trace was cut short");
}

#[test]
fn missing_and_damaged_traces_give_status_4() {
    let home = Home::new();
    for command in ["run", "info", "events", "order"] {
        home.fails(command, 4, "record PROGRAM");
        home.fails(&format!("{command} no\x1bwhere"), 4, r"no trace at no\x1bwhere");
    }
    home.fails("ls nowhere", 4, "cannot list nowhere");
    build_session(&home.path("store/session")).close();
    flip_last_bit(&home.path("store/session/logs/0.0.log"));
    home.fails("run", 4, "logs/0.0.log, at byte");
    home.fails("events", 4, "logs/0.0.log, at byte");
    home.fails("order", 4, "logs/0.0.log, at byte");
    home.fails("info", 0, "cannot count the edges");
    let order = json!({"edges": null, "bytes": null, "conflicts": 128});
    assert_eq!(home.json("info --json")["order"], order);
    fs::remove_file(home.path("store/session/end")).unwrap();
    home.fails("info", 4, "session/end");
}

#[test]
fn the_store_is_ordered_by_start_and_keeps_damaged_traces_in_view() {
    let home = Home::new();
    assert_eq!((home.stdout("ls"), home.json("ls --json")), (String::new(), json!([])));
    for (name, started) in [("store/b", 3), ("store/c", 1), ("store/a", 2), ("a", 0)] {
        Builder::new(&home.path(name), started).close();
    }
    fs::create_dir(home.path("store/other")).unwrap();
    let path_of = |line| home.json(line)["path"].as_str().unwrap().to_owned();
    assert!(path_of("info --json").ends_with("/store/b"));
    assert!(!path_of("info --json a").ends_with("/store/a"));

    flip_last_bit(&home.path("store/a/end"));
    let table = home.stdout("ls store");
    assert!(table.lines().map(|line| &line[..1]).eq(["N", "c", "a", "b"]), "{table}");
    assert!(table.lines().nth(2).unwrap().contains("damaged"));
    let listed = home.json("ls --json");
    assert!(listed[1]["error"].as_str().unwrap().contains("a/end"));
    assert_eq!((&listed[2]["error"], &listed[2]["command"][0]), (&Value::Null, &json!("sh")));
}

#[test]
fn the_store_follows_the_environment() {
    let home = Home::new();
    for (folder, name) in [("data/retake", "xdg"), (".local/share/retake", "plain")] {
        fs::create_dir_all(home.path(folder)).unwrap();
        Builder::new(&home.path(folder).join(name), 0).close();
    }
    for (data_home, name) in [(home.path("data"), "\nxdg "), ("data".into(), "\nplain ")] {
        let mut ls = home.command("ls");
        ls.env("RETAKE_DIR", "").env("XDG_DATA_HOME", data_home).env("HOME", home.path(""));
        assert!(String::from_utf8(ls.output().unwrap().stdout).unwrap().contains(name));
    }
}

#[test]
fn rm_removes_traces_and_nothing_else() {
    let home = Home::new();
    for name in ["store/a", "store/b", "store/broken", "outside"] {
        Builder::new(&home.path(name), 0).close();
    }
    fs::write(home.path("store/broken/index"), "garbage").unwrap();
    fs::remove_file(home.path("store/broken/end")).unwrap();
    fs::create_dir(home.path("store/notes")).unwrap();
    fs::write(home.path("store/notes/index"), "mine").unwrap();
    std::os::unix::fs::symlink("../outside", home.path("store/link")).unwrap();

    home.fails("rm", 2, "TRACE");
    home.fails("rm --all a", 2, "cannot be used with");
    home.fails("rm store", 4, "not a trace");
    home.fails("rm store/link/", 4, "is a link");
    home.fails("rm notes absent a", 4, "no such trace");
    assert!(!home.path("store/a").exists() && home.path("store/b").exists());
    home.stdout("rm --all");
    assert_eq!(fs::read_dir(home.path("store")).unwrap().count(), 2);
    assert!(home.path("store/notes/index").exists() && home.path("outside/index").exists());
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let home = Home::new();
    for command in ["", "run", "info", "events", "order", "ls", "rm", "completions"] {
        assert!(home.stdout(&format!("{command} --help")).contains("Examples:\n  "), "{command}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(home.stdout(&format!("completions {shell}")).contains("heartbeat"), "{shell}");
    }
    home.fails("run -p x", 2, "invalid value");
}
