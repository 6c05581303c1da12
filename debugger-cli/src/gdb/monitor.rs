//! `monitor` commands.

use super::server::{Reply, Server};
use crate::{opening, text};
use retake_debugger::timeline::{Stop, StopCause};
use retake_debugger::{Error, Start};
use retake_trace_format::{Gpr, Registers};
use std::fs;
use std::path::PathBuf;

const HELP: &str = "\
monitor when          Name this moment
monitor goto MOMENT   Go to a moment, or to start or end
";
const FLUSH: &str = "maintenance flush register-cache";

/// gdb does not expect a `monitor` command to move the program. After each, the gdb of
/// `replay gdb` runs the commands in this file, which bring it up to date.
pub struct Hook(pub PathBuf);

impl Hook {
    pub fn definition(&self) -> String {
        format!(
            "define hookpost-monitor\n  pipe source {} | cat >/dev/null\nend\n",
            self.0.display()
        )
    }

    /// Without Python, gdb can find a thread only by its number, which the server does not know.
    fn prepare(&self, arrived: Option<&Registers>) {
        let commands = arrived.map(|registers| {
            let is_it = format!("$pc == {} && $sp == {}", registers.pc, registers[Gpr::Rsp]);
            format!(
                "{FLUSH}\nmaintenance flush dcache\n\
                with language c -- thread apply all -s \
                set $_arrived = {is_it} ? $_thread : $_arrived\n\
                thread $_arrived\nsharedlibrary\n"
            )
        });
        // If this fails, so does the hook, and gdb says why.
        let _ = fs::write(&self.0, commands.unwrap_or_default());
    }
}

impl Server<'_, '_> {
    pub(super) fn monitor(&mut self, command: &[u8]) -> Reply {
        self.hook.iter().for_each(|hook| hook.prepare(None));
        let outcome = self.sending.clone().keeping_alive(|| self.obey(&text::escaped(command)));
        self.sending.console(outcome.as_ref().unwrap_or_else(|problem| problem));
        if outcome.is_ok() { "OK" } else { "E01" }.into()
    }

    fn obey(&mut self, command: &str) -> Result<String, String> {
        let goal = match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["when"] => return Ok(format!("{}\n", self.debugger.timeline.place().moment)),
            [] | ["help"] => return Ok(HELP.into()),
            ["goto", goal] => opening::parse_start(goal).map_err(|problem| problem + "\n")?,
            _ => return Err(format!("There is no such command. These exist:\n{HELP}")),
        };
        let outcome = match goal {
            Start::Beginning => self.debugger.restart(),
            Start::LastKeyframe => self.debugger.go_to_keyframe(0),
            Start::End => self.debugger.timeline.go_to_end(),
            Start::Moment(moment)
                if self.debugger.has_moment(moment)
                    || self.debugger.trace().task(moment.task).is_none() =>
            {
                self.debugger.timeline.go_to(moment)
            }
            Start::Moment(moment) => {
                return Err(format!(
                    "That moment is in another program. Open it with `replay gdb --at {moment}`.\n"
                ));
            }
        };
        outcome.and_then(|stop| self.arrive(stop)).map_err(|error| self.explain(error) + "\n")
    }

    fn arrive(&mut self, stop: Stop) -> Result<String, Error> {
        let interrupted = if stop.cause == StopCause::Interrupted { "Interrupted. " } else { "" };
        let tid = self.debugger.trace().task(stop.task).map_or(0, |task| task.tid);
        let (moment, state) =
            (self.debugger.timeline.place().moment, self.debugger.state(stop.task)?);
        // gdb will not repeat which thread it is looking at.
        let general = self.debugger.timeline.view().state(self.general)?.map(|_| self.general);
        self.settle(stop);
        self.general = general.unwrap_or(self.general);
        let mut report = format!("{interrupted}Now at {moment}, in thread {tid}.\n");
        match &self.hook {
            Some(hook) => hook.prepare(Some(&state.registers)),
            None => report += &format!("gdb does not know yet: run `{FLUSH}`.\n"),
        }
        Ok(report)
    }
}
