//! What has been worked out about the current moment. Every motion throws it away.

use super::Session;
use super::inspection::Recoveries;
use super::stack::Stack;
use crate::{Debugger, Error};
use retake_symbols::{Memory, Program};
use retake_trace_format::{PAGE, TaskId};
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Present {
    pub program: Option<Rc<Program>>,
    pub stacks: HashMap<TaskId, Stack>,
    pub recoveries: Recoveries,
    /// Empty for one that cannot be read.
    pub pages: HashMap<u64, Vec<u8>>,
}

impl Present {
    /// The innermost frames depend on the statement that is looked at.
    pub fn forget_frames(&mut self, task: TaskId) {
        self.stacks.remove(&task);
    }
}

/// The program's memory, a page for each request to the replay.
pub struct Pages<'s, 'a> {
    debugger: &'s mut Debugger<'a>,
    pages: &'s mut HashMap<u64, Vec<u8>>,
}

impl Memory for Pages<'_, '_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let Some(at) = address.checked_add(done as u64)
        {
            let start = at - at % PAGE;
            // If the replay itself has failed, the next motion says so.
            let fetch = || self.debugger.read(start, PAGE).unwrap_or_default();
            let page = self.pages.entry(start).or_insert_with(fetch);
            let rest = page.get((at - start) as usize..).unwrap_or_default();
            let length = rest.len().min(buffer.len() - done);
            if length == 0 {
                break;
            }
            buffer[done..][..length].copy_from_slice(&rest[..length]);
            done += length;
        }
        done
    }
}

impl<'a> Session<'a> {
    pub(crate) fn memory(&mut self) -> Pages<'_, 'a> {
        Pages { debugger: &mut self.debugger, pages: &mut self.present.pages }
    }

    /// Up to the first byte that cannot be read.
    pub fn read(&mut self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let length = self.memory().read(address, &mut bytes);
        bytes.truncate(length);
        bytes
    }

    pub(crate) fn read_word(&mut self, address: u64) -> Option<u64> {
        self.read(address, 8).try_into().ok().map(u64::from_le_bytes)
    }

    pub(crate) fn is_writable(&mut self, address: u64) -> Result<bool, Error> {
        let regions = self.debugger.timeline.view().regions()?;
        Ok(regions.iter().any(|it| it.range.contains(address) && it.protection.writable()))
    }
}
