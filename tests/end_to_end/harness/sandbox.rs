//! A private working folder, home, cache and trace store for one test.

use super::{Outcome, Run};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub const NOBODY: u32 = 65534;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Everything under `folder` that is not itself a folder, in a fixed order.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            files.extend(files_under(&entry.path()));
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    files
}

pub struct Sandbox {
    root: TempDir,
    recorder: PathBuf,
    replayer: PathBuf,
    user: Option<u32>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::inside(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// Runs copies of the binaries, outside the checkout, and never as root.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::inside(TempDir::new().unwrap());
        sandbox.copy(&sandbox.recorder, "record");
        sandbox.copy(&sandbox.replayer, "replay");
        (sandbox.recorder, sandbox.replayer) = (sandbox.path("record"), sandbox.path("replay"));
        if is_root() {
            let owner = format!("{NOBODY}:{NOBODY}");
            sandbox.command("chown").args(["-R", &owner, "."]).run().exits(0);
            sandbox.user = Some(NOBODY);
        }
        sandbox
    }

    fn inside(root: TempDir) -> Self {
        fs::create_dir(root.path().join("home")).unwrap();
        let recorder = env!("CARGO_BIN_EXE_record").into();
        let replayer = env!("CARGO_BIN_EXE_replay").into();
        Self { root, recorder, replayer, user: None }
    }

    /// Commands run in the sandbox's root, so they can name this path by `name` alone.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Copies in a child. If this process opened an executable for writing, a fork by another
    /// test could keep it open, and running it would fail with ETXTBSY.
    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        self.command("cp").arg("-r").arg(from.as_ref()).arg(to).run().exits(0);
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let tools = self.recorder.parent().unwrap().display();
        let mut command = Command::new(program);
        command
            .current_dir(self.root.path())
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", format!("{tools}:/usr/local/bin:/usr/bin:/bin"))
            .env("LANG", "C.UTF-8")
            .env("HOME", self.path("home"))
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env("RETAKE_DIR", self.path("store"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> Outcome {
        self.command("sh").args(["-ec", script]).run().exits(0)
    }

    pub fn record(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.recorder);
        command.args(arguments);
        command
    }

    pub fn replay(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.replayer);
        command.args(arguments);
        command
    }

    /// The command that records a shell script into `./trace`.
    pub fn record_script(&self, script: &str) -> Command {
        self.record(&["-o", "trace", "--", "sh", "-c", script])
    }

    /// Replays `./trace`.
    #[track_caller]
    pub fn replay_trace(&self) -> Outcome {
        self.replay(&["run", "./trace"]).run()
    }

    /// What `replay info --json` says of `./trace`.
    #[track_caller]
    pub fn info(&self) -> serde_json::Value {
        let outcome = self.replay(&["info", "--json", "./trace"]).run().exits(0);
        serde_json::from_slice(&outcome.stdout).unwrap_or_else(|why| panic!("{why}: {outcome}"))
    }

    /// Asserts that `./trace` has a notice that holds `words`.
    #[track_caller]
    pub fn assert_notice(&self, words: &str) {
        let info = self.info();
        let notices = info["notices"].as_array().unwrap();
        let found = notices.iter().any(|it| it["message"].as_str().unwrap().contains(words));
        assert!(found, "no notice mentions {words:?}: {notices:#?}");
    }
}
