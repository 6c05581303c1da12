//! The recipes of `docs/ci.md`, run as the page gives them on the projects in `testprogs/recipes/`.

mod action;

use crate::harness::{Ending, Outcome, Run, Sandbox, marked_line, testprogs};
use crate::report::{own_line, parsed};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use yaml_rust2::{Yaml, YamlLoader};

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The first block of code under a heading of the page.
fn block(heading: &str) -> String {
    let page = fs::read_to_string(checkout().join("docs/ci.md")).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).expect("the page has it");
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1.into()
}

fn yaml(text: &str) -> Yaml {
    YamlLoader::load_from_str(text).unwrap().remove(0)
}

/// A git checkout of one of the projects, in a folder whose name has a space.
struct Project {
    sandbox: Sandbox,
    name: &'static str,
}

impl Project {
    const FOLDER: &str = "my project";

    fn new(name: &'static str) -> Self {
        let project = Self { sandbox: Sandbox::new(), name };
        project.sandbox.copy(testprogs().join("recipes").join(name), Self::FOLDER);
        let commit = "git -c user.name=Ann -c user.email=ann@example.com commit -qm first";
        project.run(&format!("git init -q; git add .; {commit}")).exits(0);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path(Self::FOLDER).join(name)
    }

    fn command(&self, program: &str) -> Command {
        let folder_of = |program| Path::new(program).parent().unwrap().to_owned();
        let ours = [env!("CARGO_BIN_EXE_record"), env!("CARGO")].map(folder_of);
        let system = env::split_paths("/usr/local/bin:/usr/bin:/bin");
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = ours.into_iter().chain(system).chain(env::split_paths(&inherited));
        let path = env::join_paths(path.chain([checkout().join("target/tools/bin")])).unwrap();
        let mut command = self.sandbox.command(program);
        command.current_dir(self.path("")).env("PATH", path).env_remove("RETAKE_DIR");
        command.envs([("CARGO_NET_OFFLINE", "true"), ("GOPROXY", "off"), ("GOTOOLCHAIN", "local")]);
        // From Go 1.20, an empty cache means compiling the standard library.
        command.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache"));
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> Outcome {
        self.command("sh").args(["-ec", script]).run()
    }

    /// Runs the recipe, which must fail, and then the commands that follow every recipe. Returns
    /// what those print.
    #[track_caller]
    fn follow(&self, heading: &str, kept: usize) -> Outcome {
        let tests = self.run(&block(heading));
        assert_ne!(tests.ending, Ending::Status(0), "{tests}");
        let report = self.run(&block("Retake in CI")).exits(0);
        let packed = fs::read_dir(self.path("packed")).map_or(0, Iterator::count);
        assert_eq!(packed, kept, "{tests}\n{report}");
        report
    }

    fn line(&self, file: &str, marker: &str) -> String {
        let line = marked_line(&format!("recipes/{}/{file}", self.name), marker);
        format!("{file}:{}", line.rsplit(':').next().unwrap())
    }

    /// The report on the packed trace that names this line, whose command must work.
    #[track_caller]
    fn report_at(&self, line: &str) -> Value {
        let outcome = self.run("replay report --json packed").exits(0);
        let place = |it: &Value| Some(format!("{}:{}", it["file"].as_str()?, it["line"]));
        let mut reports = parsed(&outcome).into_iter();
        let report = reports.find(|it| place(&it["location"]).as_deref() == Some(line));
        let report = report.unwrap_or_else(|| panic!("no report is at {line}: {}", outcome.text()));
        self.run(&format!("{} --batch", report["open"].as_str().unwrap())).exits(0);
        report
    }
}

#[test]
fn cargo_test() {
    let project = Project::new("cargo");
    let line = project.line("src/lib.rs", "FAILS");
    project.follow("cargo test", 1).shows(&["Rust panic", &line, "left: 230", "// FAILS"]);
    assert_eq!(project.report_at(&line)["ending"]["status"], 101);
}

#[test]
fn nextest_with_a_retry_and_a_hang() {
    let project = Project::new("nextest");
    let [fails, hangs] = ["FAILS", "HANGS"].map(|it| project.line("src/lib.rs", it));
    let report = project.follow("cargo-nextest", 2);
    let report = report.shows(&["=== passes_when_retried: Rust panic", &fails]);
    report.shows(&["=== hangs: killed by SIGTERM; thread 2 had waited ", " s in futex", &hangs]);
    assert_eq!(project.report_at(&fails)["labels"]["nextest.test"], "passes_when_retried");
}

#[test]
fn ctest_with_a_failure_and_a_hang() {
    let project = Project::new("ctest");
    let [fails, hangs, joins] =
        ["FAILS", "HANGS", "JOINS"].map(|it| project.line("prices_test.cc", it));
    let report = project.follow("ctest with GoogleTest", 2);
    let report = report.shows(&["failed GoogleTest expectation", &fails, "// FAILS"]);
    report.shows(&["cut short; thread 2 had waited ", " s in futex", &hangs]);
    assert_eq!(own_line(&project.report_at(&hangs)["killed"][0]["threads"][0]), joins);

    // With ctest itself recorded, one trace has both.
    project.run("cmake -B build -DCMAKE_CROSSCOMPILING_EMULATOR=; cmake --build build").exits(0);
    let whole = "record -o whole ctest --test-dir build >log || replay report whole";
    project.run(whole).exits(0).shows(&["Failure 1: ", &fails, "which was killed by", &hangs]);
}

#[test]
fn pytest() {
    let project = Project::new("pytest");
    let line = project.line("test_prices.py", "FAILS");
    project.follow("pytest", 1).shows(&[&line, "test_odd_cents: assert 230 == 225", "# FAILS"]);
    project.report_at(&line);
}

#[test]
fn go_test_with_a_failure_and_a_panic() {
    let project = Project::new("go");
    let fails = project.line("prices/prices_test.go", "FAILS");
    let panics = project.line("stock/stock_test.go", "PANICS");
    let report = project.follow("go test", 2).shows(&[&fails, "TestOddCents: got 230"]);
    report.shows(&[&panics, "nil pointer dereference", "// PANICS"]);
    project.report_at(&fails);
    let debug = "replay packed/stock* --batch -ex 'break stock_test.go:12' -ex continue";
    project.run(debug).exits(0).shows(&["TestUnknownShelf", "stock_test.go:12"]);
}

#[test]
fn a_job_that_passes_has_nothing_to_report_or_pack() {
    let project = Project::new("pytest");
    let passing = format!("export PYTEST_ADDOPTS='-k whole'\n{}", block("pytest"));
    assert_eq!(project.run(&passing).exits(0).shows(&["1 passed"]).stderr, "");
    project.run(&block("Retake in CI")).exits(0).prints("");
}

#[test]
fn the_gitlab_job() {
    let (project, job) = (Project::new("pytest"), &yaml(&block("GitLab"))["test"]);
    let run = |key: &str| {
        let lines = job[key].as_vec().unwrap().iter().map(|line| line.as_str().unwrap());
        let store = job["variables"]["RETAKE_DIR"].as_str().unwrap();
        let script = lines.collect::<Vec<_>>().join("\n");
        project.run(&format!("CI_PROJECT_DIR=$PWD; export RETAKE_DIR=\"{store}\"\n{script}"))
    };
    run("script").exits(1);
    run("after_script").exits(0).shows(&[&project.line("test_prices.py", "FAILS")]);
    let uploaded = project.path(job["artifacts"]["paths"][0].as_str().unwrap());
    assert_eq!(fs::read_dir(uploaded).unwrap().count(), 1);
}
