//! Text that is safe to show, and warnings that are given once.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Control characters, and those that reorder or break a line.
pub fn steers_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces invalid UTF-8, and whatever could steer a terminal. Tabs stay.
pub fn printable(bytes: &[u8]) -> String {
    let is_unsafe = |character| character != '\t' && steers_terminal(character);
    let text = String::from_utf8_lossy(bytes);
    if text.contains(is_unsafe) { text.replace(is_unsafe, "\u{fffd}") } else { text.into_owned() }
}

pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[derive(Default)]
pub struct Warnings {
    topics: RefCell<HashSet<String>>,
    pending: RefCell<Vec<String>>,
}

impl Warnings {
    /// Only the first warning on a topic is kept.
    pub fn add(&self, topic: &str, message: String) {
        if self.topics.borrow_mut().insert(topic.to_owned()) {
            self.pending.borrow_mut().push(printable(message.as_bytes()));
        }
    }

    pub fn take(&self) -> Vec<String> {
        self.pending.take()
    }
}
