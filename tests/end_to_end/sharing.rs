//! A process that shares memory replays without the others.

use crate::harness::{Build, MODES, Run, Sandbox};
use std::fs;

#[test]
fn a_writer_outside_the_recording_is_replayed() {
    for mode in MODES {
        let sandbox = Sandbox::new();
        let program = sandbox.build("shared_exec.c", Build::Pie);
        sandbox.write("page", [0; 4096]);
        let outsider = sandbox.command(&program).args(["page", "1"]).start();
        let mut record = sandbox.record(&["--threads", mode, "-o", "trace", &program, "page", "0"]);
        let recorded = record.run().exits(0);
        assert!(recorded.text().starts_with("side 0 saw "), "{recorded}");
        outsider.wait().exits(0);

        // The replay must neither read the file nor write it.
        sandbox.write("page", [0xff; 4096]);
        sandbox.replay_trace().repeats(&recorded);
        assert_eq!(fs::read(sandbox.path("page")).unwrap(), [0xff; 4096]);
    }
}

#[test]
fn each_of_a_sharing_pair_replays_alone() {
    for mode in MODES {
        let sandbox = Sandbox::new();
        let program = sandbox.build("shared_exec.c", Build::Pie);
        let recorded = sandbox.record(&["--threads", mode, "-o", "trace", &program]).run().exits(0);
        let (text, info) = (recorded.text(), sandbox.info());
        for side in 0..2 {
            let line = text.lines().find(|line| line.starts_with(&format!("side {side} ")));
            let pid = info["processes"][side]["pid"].to_string();
            let replayed = sandbox.replay(&["run", "-p", &pid, "./trace"]).run();
            replayed.exits(0).prints(&format!("{}\n", line.expect(&text)));
        }
    }
}

#[test]
fn reading_a_shared_file_takes_one_event_for_each_page() {
    const SCRIPT: &str = "import mmap, os, zlib
print(zlib.crc32(mmap.mmap(os.open('data', os.O_RDWR), 0)))";
    let sandbox = Sandbox::new();
    sandbox.write("data", [7; 20 * 4096]);
    let recorded = sandbox.record(&["-o", "trace", "python3", "-c", SCRIPT]).run().exits(0);
    sandbox.replay_trace().repeats(&recorded);
    let loads = sandbox.replay(&["events", "--kind", "load", "./trace"]).run().exits(0);
    assert_eq!(loads.text().lines().count(), 20, "{loads}");
}
