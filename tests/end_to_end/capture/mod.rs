//! The options of `record` that are for CI.

mod hangs;
mod keeping;
mod limits;
mod only;
mod secrets;

use crate::harness::Sandbox;

/// What is in a folder of the sandbox, in order. A folder that does not exist has nothing.
fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path(folder)).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Builds `./leaky`, which has LeakSanitizer, leaks, and otherwise succeeds.
fn build_leaky(sandbox: &Sandbox, flags: &str) {
    let source = "#include <stdlib.h>\nvoid *volatile lost;\nint main(void) { for (int i = 0; i < 99; i++) lost = malloc(8); }";
    sandbox.write("leaky.c", source);
    sandbox.shell(&format!("gcc {flags} leaky.c -o leaky"));
}
