//! Waits for other processes: for their ends, and through pipes.

use super::{Scene, Wait, Weight};
use crate::Error;
use crate::analysis::explain::descriptors::{End, is_read, is_write};
use crate::analysis::explain::sites::{Site, listed};
use crate::analysis::explain::{Cause, Inquiry};
use crate::timeline::Place;
use crate::waits::Waits;
use retake_trace_format::record::Call;
use retake_trace_format::{Process, TaskId};

const MAX_POLLED: u64 = 64;
const MAX_HOLDERS: usize = 4;

impl<'a> Inquiry<'_, 'a> {
    /// Those of its last program that had not ended.
    fn live_threads(&self, process: &'a Process) -> Result<Vec<TaskId>, Error> {
        let waits = Waits::of(self.session.debugger.trace(), process)?;
        let is_live = |it: &TaskId| waits.occupation(*it).is_some() && waits.exit_of(*it).is_none();
        Ok(process.tasks.iter().copied().filter(is_live).collect())
    }

    pub(super) fn child_wait(
        &self,
        scene: &Scene<'_, 'a>,
        site: Site,
        call: Call,
    ) -> Result<Wait, Error> {
        let trace = self.session.debugger.trace();
        let wanted = match i64::from(call.number) {
            libc::SYS_wait4 => call.arguments[0] as i32,
            _ if call.arguments[0] == libc::P_PID.into() => call.arguments[1] as i32,
            _ => -1,
        };
        let is_child = |it: &&&Process| {
            it.parent.is_some_and(|parent| std::ptr::eq(&trace.processes()[parent], scene.process))
                && (wanted <= 0 || it.pid == wanted as u32)
        };
        let (mut names, mut on) = (Vec::new(), Vec::new());
        for child in scene.killed.iter().filter(is_child) {
            names.push(format!("process {}", child.pid));
            on.extend(self.live_threads(child)?);
        }
        let whom = if names.is_empty() { "a child process".into() } else { listed(&names) };
        Ok(Wait { on, needs_all: false, ..Wait::new(site, format!("waits for {whom} to end")) })
    }

    /// The descriptors that a call waits on, each with whether that is to write.
    fn awaited(&mut self, call: Call, entry: Place) -> Result<Vec<(i32, bool)>, Error> {
        let (number, [first, count, ..]) = (i64::from(call.number), call.arguments);
        if !matches!(number, libc::SYS_poll | libc::SYS_ppoll) {
            let is_transfer = is_read(number) || is_write(number);
            return Ok(is_transfer
                .then_some((first as i32, is_write(number)))
                .into_iter()
                .collect());
        }
        self.session.go_quietly_to(entry)?;
        let entries = self.session.read(first, 8 * count.min(MAX_POLLED) as usize);
        let entry = |&[a, b, c, d, events, ..]: &[u8; 8]| {
            (i32::from_le_bytes([a, b, c, d]), i16::from(events) & libc::POLLOUT != 0)
        };
        Ok(entries.as_chunks().0.iter().map(entry).collect())
    }

    /// Returns `plain` if the call waits on anything but pipes.
    pub(super) fn pipe_wait(
        &mut self,
        scene: &Scene<'_, 'a>,
        plain: Wait,
        call: Call,
        entry: Place,
    ) -> Result<Wait, Error> {
        let awaited = self.awaited(call, entry)?;
        let table = scene.descriptors.table(scene.process);
        let ends: Option<Vec<_>> = awaited.iter().map(|(it, _)| table?.get(it).copied()).collect();
        let Some((ends, &(_, writes))) = ends.zip(awaited.first()) else { return Ok(plain) };
        let is_opposite = |other: &End| {
            ends.iter().any(|it| it.pipe == other.pipe && it.is_second != other.is_second)
        };
        let mut holders: Vec<(&'a Process, i32, End)> = Vec::new();
        for process in scene.killed {
            let open = scene.descriptors.table(process).into_iter().flatten();
            // A copy that it has not used is the one that it has forgotten.
            let open = open.filter(|(_, end)| is_opposite(end)).min_by_key(|(_, end)| end.is_used);
            holders.extend(open.map(|(number, end)| (*process, *number, *end)));
        }
        holders.sort_by_key(|(_, _, end)| end.is_used);

        let (pipe, side) = match (ends[0].is_socket, writes) {
            (true, _) => ("socket", "other end"),
            (false, true) => ("pipe", "read end"),
            (false, false) => ("pipe", "write end"),
        };
        let names: Vec<_> = holders.iter().map(|(it, ..)| format!("process {}", it.pid)).collect();
        let action = if writes { "write to a full" } else { "read from an empty" };
        let open = if names.is_empty() { "no recorded process".into() } else { listed(&names) };
        let text = format!("waits to {action} {pipe}, whose {side} is open in {open}");
        let mut wait = Wait { needs_all: false, ..Wait::new(plain.site, text) };
        for (process, ..) in &holders {
            wait.on.extend(self.live_threads(process)?);
        }
        let is_shared = self.session.debugger.trace().processes().len() > 1;
        let forgotten = holders
            .iter()
            .take(MAX_HOLDERS)
            .filter(|(.., end)| !end.is_used && !writes && is_shared);
        let mut evidence = Vec::new();
        for (process, number, end) in forgotten {
            let site = self.site_at(end.since)?;
            evidence.push(site.claim(format!(
                "gives process {} that {side} as descriptor {number}, which it never uses or closes",
                process.pid
            )));
        }
        let has_user = holders
            .iter()
            .any(|(process, _, end)| end.is_used && !std::ptr::eq(*process, scene.process));
        if let Some((process, ..)) = holders.first().filter(|_| !evidence.is_empty() && !has_user) {
            let summary = format!(
                "The reader of a {pipe} sees its end only once every {side} is closed, and process {} has left one open.",
                process.pid
            );
            evidence.insert(0, wait.claim());
            let is_own = holders.iter().any(|(it, ..)| std::ptr::eq(*it, scene.process));
            wait = wait.judged(
                Cause::OpenPipe,
                if is_own { Weight::Sure } else { Weight::Possible },
                summary,
                evidence,
            );
        }
        let made = self.site_at(ends[0].pipe)?;
        wait.origin = Some(made.claim(format!("makes the {pipe}")));
        Ok(wait)
    }
}
