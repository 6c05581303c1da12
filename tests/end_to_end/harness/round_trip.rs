//! Builds a program of `testprogs/`, then runs, records and replays it.

use super::{Ending, Outcome, Run, Sandbox};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The values of `record --threads`.
pub const MODES: [&str; 3] = ["serial", "parallel", "auto"];

#[derive(Clone, Copy)]
pub enum Build {
    Pie,
    NoPie,
    Static,
    StaticPie,
    Musl,
    Unoptimised,
}

impl Build {
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Pie => &["-fPIE", "-pie"],
            Self::NoPie => &["-fno-pie", "-no-pie"],
            Self::Static | Self::Musl => &["-static"],
            Self::StaticPie => &["-fPIE", "-static-pie"],
            Self::Unoptimised => &["-O0"],
        }
    }
}

pub fn testprogs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testprogs")
}

/// The words after `key:` in a comment on a line of its own.
fn marker(source: &str, key: &str) -> Vec<String> {
    let text = fs::read_to_string(testprogs().join(source)).unwrap();
    let value = text.lines().find_map(|line| {
        let comment = line.strip_prefix("/* ").and_then(|rest| rest.strip_suffix(" */"));
        comment.or(line.strip_prefix("# "))?.strip_prefix(key)?.strip_prefix(':')
    });
    value.unwrap_or_default().split_whitespace().map(String::from).collect()
}

pub fn expected_ending(source: &str) -> Ending {
    match marker(source, "expect").as_slice() {
        [] => Ending::Status(0),
        [kind, number] if kind == "status" => Ending::Status(number.parse().unwrap()),
        [kind, number] if kind == "signal" => Ending::Signal(number.parse().unwrap()),
        words => panic!("{source}: {words:?} should be `status N` or `signal N`"),
    }
}

impl Sandbox {
    /// Builds `testprogs/<source>`, and returns the command that runs it.
    #[track_caller]
    pub fn build(&self, source: &str, build: Build) -> String {
        let (name, extension) = source.rsplit('/').next().unwrap().split_once('.').unwrap();
        let (source_path, program) = (testprogs().join(source), format!("./{name}"));
        let compiler = match (extension, build) {
            ("sh", _) => {
                self.copy(source_path, name);
                return program;
            }
            (_, Build::Musl) => "musl-gcc",
            ("cc", _) => "g++",
            _ => "gcc",
        };
        let mut command = self.command(compiler);
        command.args(["-O2", "-g", "-pthread"]).args(build.flags()).arg(source_path);
        command.args(["-o", name]).args(marker(source, "build")).run().exits(0);
        program
    }

    /// Builds `testprogs/<source>` as `./program`. `compiler` is a command line, whose options follow
    /// the source and `-g`.
    #[track_caller]
    pub fn compile(&self, source: &str, compiler: &str) {
        let (name, options) = compiler.split_once(' ').unwrap();
        // The sandbox has no home for rustup.
        let name = match name {
            "rustc" => {
                let root = std::process::Command::new(name).args(["--print", "sysroot"]).run();
                root.text().trim().to_owned() + "/bin/rustc"
            }
            _ => name.into(),
        };
        let mut command = self.command(name);
        command.arg("-g").arg(testprogs().join(source)).args(["-o", "program"]);
        command.args(options.split(' ')).run().exits(0);
    }

    /// Builds a program, and records it into `./trace`.
    #[track_caller]
    pub fn record_program(&self, source: &str, build: Build) -> Outcome {
        self.record(&["-o", "trace", "--", &self.build(source, build)]).run()
    }
}

/// `file:line` of the line that ends in a comment with `marker`.
#[track_caller]
pub fn marked_line(source: &str, marker: &str) -> String {
    let text = fs::read_to_string(testprogs().join(source)).unwrap();
    let comments = [format!("/* {marker} */"), format!("// {marker}"), format!("# {marker}")];
    let index = text.lines().position(|line| comments.iter().any(|it| line.ends_with(it)));
    let index = index.unwrap_or_else(|| panic!("{source} has no line marked {marker}"));
    format!("{}:{}", source.rsplit('/').next().unwrap(), index + 1)
}

/// How many times each mode is tried.
pub fn rounds() -> usize {
    env::var("RETAKE_TEST_ROUNDS").map_or(1, |text| {
        let count = text.parse().ok().filter(|&count| count > 0);
        count.expect("RETAKE_TEST_ROUNDS must be a positive number")
    })
}

/// The program must end as its marker says, natively and when recorded in each mode, and each
/// replay must repeat both streams of its recording.
pub fn assert_replays(source: &str, build: Build) {
    let sandbox = Sandbox::new();
    let program = sandbox.build(source, build);
    let expected = expected_ending(source);
    sandbox.command(&program).run().ends(expected);
    for (round, mode) in MODES.repeat(rounds()).into_iter().enumerate() {
        // The kernel treats files and pipes differently, and so may a recorder.
        let run: fn(&mut Command) -> Outcome =
            if round % 2 == 0 { Run::run } else { Run::run_into_pipes };
        let mut record = sandbox.record(&["--threads", mode, "-o", "trace", "--", &program]);
        record.env("RETAKE_AUDIT", env::var_os("RETAKE_AUDIT").unwrap_or_default());
        let recorded = run(&mut record).ends(expected);
        assert!(!recorded.stdout.is_empty(), "no output came through: {recorded}");
        run(&mut sandbox.replay(&["run", "./trace"])).repeats(&recorded);
        fs::remove_dir_all(sandbox.path("trace")).unwrap();
    }
}
