//! Follows the two ways in which a program names its threads.

use super::messages::News;
use crate::replay::Replay;
use retake_runtime::memory;
use retake_trace_format::record::Call;

const MAX_NAME: usize = 15;

/// A descriptor for a thread's `comm` file.
#[derive(Clone, Copy)]
pub struct OpenName {
    fd: u64,
    tid: u32,
}

fn text_at(address: u64, room: &mut [u8]) -> &[u8] {
    let length = memory::read_prefix(address, room);
    room[..length].split(|byte| *byte == 0).next().unwrap_or_default()
}

fn thread_of_comm(path: &[u8]) -> Option<u32> {
    let path = str::from_utf8(path).ok()?.strip_prefix("/proc/")?.strip_suffix("/comm")?;
    path.split_once("/task/")?.1.parse().ok()
}

impl Replay {
    pub(super) fn follow_names(&mut self, call: &Call, result: i64) {
        let [first, second, ..] = call.arguments;
        let (mut room, open) = ([0; 64], self.session.open_name.filter(|open| open.fd == first));
        match i64::from(call.number) {
            _ if result < 0 => {}
            libc::SYS_prctl if first == libc::PR_SET_NAME as u64 => {
                self.tell(News::Named { tid: None, name: text_at(second, &mut room[..MAX_NAME]) });
            }
            number @ (libc::SYS_open | libc::SYS_openat) => {
                let path =
                    text_at(if number == libc::SYS_open { first } else { second }, &mut room);
                if let Some(tid) = thread_of_comm(path) {
                    self.session.open_name = Some(OpenName { fd: result as u64, tid });
                }
            }
            libc::SYS_write if open.is_some() => {
                let name = text_at(second, &mut room[..MAX_NAME.min(result as usize)]);
                self.tell(News::Named { tid: open.map(|open| open.tid), name });
            }
            libc::SYS_close if open.is_some() => self.session.open_name = None,
            _ => {}
        }
    }
}
