//! LeakSanitizer stops a program's threads with ptrace, which a recorded program cannot use. It would
//! then fail a run that has no fault, so it is turned off, in those programs alone that have it.

use memchr::memmem;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};
use retake_tracee::Tid;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

const MARKS: [&[u8]; 3] = [b"__asan_init\0", b"__lsan_init\0", b"liblsan.so"];
/// The later one wins. AddressSanitizer reads both, and LeakSanitizer alone the second.
const VARIABLES: [&str; 2] = ["ASAN_OPTIONS", "LSAN_OPTIONS"];

/// Which executables have it, by device, inode and time of change.
#[derive(Default)]
pub struct LeakCheckers(HashMap<(u64, u64, i64, i64), bool>);

fn is_linked_in(program: &File) -> bool {
    let data = ReadCache::new(program);
    let Ok(file) = ElfFile64::<LittleEndian, _>::parse(&data) else { return false };
    let has_mark = |name| {
        let names = file.section_by_name(name).and_then(|section| section.data().ok());
        names.is_some_and(|names| MARKS.iter().any(|mark| memmem::find(names, mark).is_some()))
    };
    // The full table can be large, and a sanitizer that is linked statically has this section.
    has_mark(".dynstr") || (file.section_by_name(".preinit_array").is_some() && has_mark(".strtab"))
}

/// Whether the last word on it in `options` is against.
fn turns_it_off(options: &str) -> bool {
    let mut values = options
        .split([':', ',', ' ', '\t', '\n'])
        .filter_map(|it| it.strip_prefix("detect_leaks="));
    matches!(values.next_back(), Some("0" | "false" | "no"))
}

impl LeakCheckers {
    /// For a process that has just made an exec: the variable that turns its leak check off, if it
    /// has one that is on.
    pub fn switch_for(&mut self, tid: Tid) -> Option<Vec<u8>> {
        let program = File::open(tid.proc("exe")).ok()?;
        let status = program.metadata().ok()?;
        let key = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
        let is_linked = *self.0.entry(key).or_insert_with(|| is_linked_in(&program));
        let environment = tid.words("environ");
        let value = |name: &str| {
            let value = environment
                .iter()
                .find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
        };
        let is_preloaded = || {
            ["libasan", "liblsan", "clang_rt.asan"]
                .iter()
                .any(|it| value("LD_PRELOAD").contains(it))
        };
        if !(is_linked || is_preloaded()) || turns_it_off(&VARIABLES.map(value).join(":")) {
            return None;
        }
        let (name, old) = (VARIABLES[1], value(VARIABLES[1]));
        Some(format!("{name}={old}{}detect_leaks=0", if old.is_empty() { "" } else { ":" }).into())
    }
}

#[cfg(test)]
mod tests {
    use super::turns_it_off;

    #[test]
    fn the_last_setting_counts() {
        assert!(
            turns_it_off("a=1:detect_leaks=0:")
                && turns_it_off("detect_leaks=1,detect_leaks=false")
        );
        assert!(
            !turns_it_off("detect_leaks=0:detect_leaks=1") && !turns_it_off("not_detect_leaks=0")
        );
    }
}
