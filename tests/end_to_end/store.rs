//! Where traces go, who may read them, and how they are listed and removed.

use crate::harness::{Outcome, Run, Sandbox, files_under};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The one trace under `folder`, which the recording's only message must name.
#[track_caller]
fn announced_trace(recorded: &Outcome, folder: &Path) -> PathBuf {
    let mut indexes = files_under(folder);
    indexes.retain(|path| path.ends_with("index"));
    assert_eq!(indexes.len(), 1, "{indexes:?}");
    let trace = indexes[0].parent().unwrap();
    assert_eq!(recorded.stderr.lines().count(), 1, "{recorded}");
    assert!(recorded.messages()[0].contains(trace.to_str().unwrap()), "{recorded}");
    trace.to_owned()
}

#[test]
fn traces_go_under_retake_dir() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record(&["date"]).env("XDG_DATA_HOME", sandbox.path("data")).run();
    announced_trace(&recorded.exits(0), &sandbox.path("store"));
    assert!(!sandbox.path("data").exists());
}

#[test]
fn without_retake_dir_they_go_to_the_xdg_data_folder() {
    let sandbox = Sandbox::new();
    for (variable, folder) in [(Some("data"), "data"), (None, "home/.local/share")] {
        let setting = variable.map(|name| ("XDG_DATA_HOME", sandbox.path(name)));
        let (mut record, mut replay) = (sandbox.record(&["date", "+%N"]), sandbox.replay(&["run"]));
        let recorded = record.env_remove("RETAKE_DIR").envs(setting.clone()).run().exits(0);
        announced_trace(&recorded, &sandbox.path(folder));
        replay.env_remove("RETAKE_DIR").envs(setting).run().repeats(&recorded);
    }
}

#[test]
fn only_the_owner_can_read_a_trace() {
    let sandbox = Sandbox::new();
    let stored = announced_trace(&sandbox.shell("umask 0; record true"), &sandbox.path("store"));
    sandbox.shell("umask 0; record -o trace true");
    for trace in [stored, sandbox.path("trace")] {
        assert_eq!(fs::metadata(trace).unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn an_existing_path_is_never_overwritten() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_script("date +%N").run().exits(0);
    sandbox.shell("echo precious >file; mkdir empty; ln -s nowhere dangling");
    for path in ["trace", "file", "empty", "dangling"] {
        sandbox.record(&["-o", path, "echo", "ran"]).run().exits(125).mentions(path).prints("");
    }
    sandbox.shell("cat file; ls -A empty; [ ! -e nowhere ]").prints("precious\n");
    sandbox.replay_trace().repeats(&recorded);
}

#[test]
fn the_default_trace_is_the_latest() {
    let sandbox = Sandbox::new();
    sandbox.replay(&["run"]).run().exits(4);
    for command in [["printf", "first"], ["echo", "second"], ["echo", "third"], ["printf", "last"]]
    {
        let recorded = sandbox.record(&command).run().exits(0);
        sandbox.replay(&["run"]).run().repeats(&recorded);
    }
}

#[test]
fn simultaneous_recordings_get_traces_of_their_own() {
    let sandbox = Sandbox::new();
    let jobs = [(); 4].map(|()| sandbox.record(&["true"]).start());
    let mut announcements: Vec<_> = jobs.iter().map(|job| job.wait().exits(0).stderr).collect();
    announcements.sort();
    announcements.dedup();
    assert_eq!(announcements.len(), jobs.len(), "{announcements:?}");
}

#[test]
fn ls_lists_stored_traces_and_rm_removes_them() {
    let sandbox = Sandbox::new();
    let older = sandbox.record(&["echo", "kept"]).run().exits(0);
    sandbox.record(&["printf", "doomed"]).run().exits(0);
    let listed = sandbox.replay(&["ls", "--json"]).run().exits(0).stdout;
    let listed: serde_json::Value = serde_json::from_slice(&listed).unwrap();
    let name = listed[1]["name"].as_str().unwrap();
    let doomed = sandbox.path("store").join(name);
    assert!(doomed.is_dir());

    let listing = sandbox.replay(&["ls"]).run().exits(0).text();
    assert!(
        [name, "echo kept", "printf doomed"].iter().all(|it| listing.contains(it)),
        "{listing}"
    );
    sandbox.replay(&["rm", name]).run().exits(0);
    assert!(!doomed.exists());
    let listing = sandbox.replay(&["ls"]).run().exits(0).text();
    assert!(listing.contains("echo kept") && !listing.contains("doomed"), "{listing}");
    sandbox.replay(&["run"]).run().repeats(&older);
}

#[test]
fn rm_refuses_what_is_not_a_trace() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir papers; echo precious >papers/index");
    sandbox.replay(&["rm", "./papers"]).run().exits(4).mentions("papers");
    sandbox.shell("cat papers/index").prints("precious\n");
}
