//! `action.yml`: actionlint checks it, and its scripts are run as GitHub's runner would run them.

use super::{Project, block, checkout, yaml};
use crate::harness::{Ending, Run};
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

/// A release build takes minutes, so this installs the programs that are being tested.
const CARGO: &str = r#"#!/bin/sh -e
[ "$1 $2 $3 $5" = "install --locked --path --root" ]
grep -q '^name = "retake"' "$4/Cargo.toml"
mkdir -p "$6/bin"
ln -s "$BUILT/record" "$BUILT/replay" "$6/bin"
"#;

fn action() -> String {
    fs::read_to_string(checkout().join("action.yml")).unwrap()
}

#[derive(Default)]
struct Job {
    /// The status of the first step that fails the job.
    status: i32,
    log: String,
    summary: String,
    uploaded: Vec<PathBuf>,
    /// The values of the expressions that the action may use.
    values: HashMap<String, String>,
}

impl Job {
    fn expand(&self, text: &str) -> String {
        let replace = |text: String, (name, value): (_, &String)| {
            text.replace(&format!("${{{{ {name} }}}}"), value)
        };
        self.values.iter().fold(text.into(), replace)
    }

    fn run(project: &Project, inputs: &[(&str, &str)]) -> Self {
        let (sandbox, action, mut job) = (&project.sandbox, yaml(&action()), Self::default());
        sandbox.write("cargo", CARGO);
        sandbox.shell("mkdir -p temp bin; install cargo bin; : >summary; : >path");
        for (name, input) in action["inputs"].as_hash().unwrap() {
            let name = name.as_str().unwrap();
            let given = inputs.iter().find(|it| it.0 == name).map(|it| it.1);
            let value = given.or(input["default"].as_str()).unwrap();
            job.values.insert(format!("inputs.{name}"), value.into());
        }
        let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
        let [built, toolchain] = [env!("CARGO_BIN_EXE_record"), env!("CARGO")]
            .map(|program| program.rsplit_once('/').unwrap().0);
        for step in action["runs"]["steps"].as_vec().unwrap() {
            let is_unconditional = step["if"].as_str().is_some_and(|it| it.starts_with("always()"));
            if job.status != 0 && !is_unconditional {
                continue;
            }
            let Some(script) = step["run"].as_str() else {
                let folder = fs::read_dir(job.expand(step["with"]["path"].as_str().unwrap()));
                job.uploaded = folder.unwrap().map(|it| it.unwrap().path()).collect();
                continue;
            };
            assert!(!script.contains("${{"), "an expression could rewrite this script: {script}");
            sandbox.write("output", "");
            let mut bash = project.command("bash");
            let added = read("path").replace('\n', ":");
            let stand_in = sandbox.path("bin");
            let path =
                format!("{added}{}:{toolchain}:/usr/local/bin:/usr/bin:/bin", stand_in.display());
            bash.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", script])
                .envs([("PATH", path.as_str()), ("BUILT", built)])
                .env("GITHUB_ACTION_PATH", checkout())
                .env("RUNNER_TEMP", sandbox.path("temp"))
                .env("GITHUB_PATH", sandbox.path("path"))
                .env("GITHUB_OUTPUT", sandbox.path("output"))
                .env("GITHUB_STEP_SUMMARY", sandbox.path("summary"));
            for (name, value) in step["env"].as_hash().into_iter().flatten() {
                bash.env(name.as_str().unwrap(), job.expand(value.as_str().unwrap()));
            }
            let outcome = bash.run();
            job.log += &(outcome.text() + &outcome.stderr);
            let Ending::Status(status) = outcome.ending else { panic!("{outcome}") };
            if job.status == 0 && step["continue-on-error"].as_bool() != Some(true) {
                job.status = status;
            }
            for (name, value) in read("output").lines().filter_map(|line| line.split_once('=')) {
                let id = step["id"].as_str().unwrap();
                job.values.insert(format!("steps.{id}.outputs.{name}"), value.into());
            }
        }
        let output = |name: &str| job.expand(action["outputs"][name]["value"].as_str().unwrap());
        assert_eq!(output("kept"), job.uploaded.len().to_string(), "{}", job.log);
        assert_eq!(output("status"), job.status.to_string(), "{}", job.log);
        Self { summary: read("summary"), ..job }
    }
}

#[test]
fn actionlint_accepts_the_action_and_the_workflow_that_uses_it() {
    let project = Project::new("pytest");
    project.run("mkdir -p .github/workflows tools/retake").exits(0);
    let write = |name, text: &str| fs::write(project.path(name), text).unwrap();
    write("tools/retake/action.yml", &action());
    write(".github/workflows/example.yml", &block("GitHub Actions"));
    write(".github/workflows/hunt.yml", &block("Hunting on many machines"));

    // actionlint reads an action's inputs but not its steps, so those become a workflow too.
    let (text, mut workflow) = (action(), String::from("on:\n  workflow_call:\n    inputs:\n"));
    for name in yaml(&text)["inputs"].as_hash().unwrap().keys() {
        workflow += &format!("      {}: {{type: string}}\n", name.as_str().unwrap());
    }
    workflow += "jobs:\n  action:\n    runs-on: ubuntu-latest\n    steps:\n";
    write(".github/workflows/steps.yml", &(workflow + text.split_once("  steps:\n").unwrap().1));
    project.run("actionlint").exits(0).prints("");

    write(".github/workflows/example.yml", &block("GitHub Actions").replace("wrap:", "warp:"));
    project.run("actionlint").exits(1).shows(&["input \"warp\" is not defined"]);
}

#[test]
fn a_command_that_fails_is_reported_and_uploaded_and_fails_the_job() {
    let project = Project::new("pytest");
    let options = "--label a=$(touch${IFS}hacked)\n--label b=*";
    let run = "echo \"it's\"\npython3 -m pytest || exit 7";
    // Explaining an interpreter takes long, so this also passes the time limit for that.
    let inputs = [("run", run), ("record-options", options), ("sources", "true"), ("explain", "1")];
    let job = Job::run(&project, &inputs);
    assert_eq!((job.status, job.uploaded.len()), (7, 1), "{}", job.log);
    let line = project.line("test_prices.py", "FAILS");
    let annotation = format!("\n::error file={},", line.replace(':', ",line="));
    for part in [&annotation, "Label:   a=$(touch${IFS}hacked)", "Label:   b=*"] {
        assert!(job.log.contains(part), "{part} is not in {}", job.log);
    }
    assert!(job.summary.contains(&line), "{}", job.summary);
    project.command("replay").arg("run").arg(&job.uploaded[0]).run().exits(0).shows(&["it's"]);
}

#[test]
fn a_job_that_passes_uploads_only_what_failed_on_the_way() {
    let project = Project::new("pytest");
    let job = Job::run(&project, &[("run", "true")]);
    assert_eq!((job.status, job.uploaded.len(), &*job.summary), (0, 0, ""), "{}", job.log);

    // The public key of the example in age's manual.
    let key = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p";
    let run = "record --keep failed false || record --keep failed true";
    let job = Job::run(&project, &[("run", run), ("wrap", "false"), ("encrypt-to", key)]);
    assert_eq!((job.status, job.uploaded.len()), (0, 1), "{}", job.log);
    assert!(fs::read(&job.uploaded[0]).unwrap().starts_with(b"age-encryption.org/v1"));
}
