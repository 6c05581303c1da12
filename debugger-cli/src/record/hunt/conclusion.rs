//! What a hunt says at its end, and with which status.

use super::run::{Answer, Run};
use super::statistics::{percent, upper_bound};
use super::{End, Hunt};
use crate::record::{environment, print_notices, verdict};
use crate::{messages, perturbations, text};
use anyhow::{Context, Result};
use retake_recorder::Status;
use retake_trace_format::Trace;
use retake_trace_format::chaos::Perturbations;
use std::io::{self, Write};
use std::path::Path;

/// With `--runs`, whose runs may each have failed in their own way.
const SOME_FAILED: i32 = 1;

impl Hunt<'_> {
    pub(super) fn conclude(&mut self, end: End) -> Result<Status> {
        let (status, is_whole) = match end {
            End::Caught(caught) => return self.present(caught.0, &caught.1),
            End::Exhausted => {
                (Status::Exited(if self.groups.failures > 0 { SOME_FAILED } else { 0 }), true)
            }
            End::Interrupted { signal, hanging } => {
                if let Some(run) = hanging {
                    let (path, Run { number, seed, .. }) = (self.shelf.keep(&run, None)?, &*run);
                    messages::note(format_args!(
                        "run {number}, with seed {seed}, had not ended; its trace is in {}",
                        path.display()
                    ));
                }
                (Status::Signalled { signal, core_dumped: false }, false)
            }
            End::Trouble(trouble) => {
                messages::error(trouble.message);
                (Status::Exited(trouble.status), false)
            }
        };
        self.shelf.clear();
        if self.finished == 0 && !self.cli.json {
            return Ok(status);
        }
        print_notices(self.notices.iter(), false);
        if self.cli.runs.is_some() {
            self.print_groups(is_whole).context("cannot write the output")?;
        }
        self.tell_of_places();
        if self.groups.failures == 0 && self.finished > 0 {
            self.tell_of_nothing();
        }
        Ok(status)
    }

    fn tell_of_places(&self) {
        self.chaos.iter().flat_map(|chaos| &chaos.following).for_each(|it| it.tell());
    }

    fn print_groups(&mut self, is_whole: bool) -> io::Result<()> {
        let groups = &mut self.groups;
        groups.close(self.finished);
        (groups.seed, groups.interrupted) = (self.first_seed.to_string(), !is_whole);
        groups.chaos = self.chaos.is_some();
        groups.places = self.chaos.as_ref().and_then(|it| Some(it.following.as_ref()?.reach()));
        if groups.failures > 0 && !self.cli.scrub_env {
            environment::warn_of_secrets();
        }
        let text = if self.cli.json { text::json(groups)? + "\n" } else { groups.table() };
        io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
    }

    fn tell_of_nothing(&self) {
        let (runs, bound) = (self.finished, percent(upper_bound(self.finished)));
        let advice = if self.chaos.is_some() { "" } else { "; --chaos tries rarer ones" };
        messages::note(format_args!(
            "with 95% confidence, fewer than {bound} of runs fail under these schedules{advice}"
        ));
        messages::note(
            "a bug that needs store buffering cannot show: recorded threads are sequentially consistent",
        );
        let plural = if runs == 1 { "" } else { "s" };
        messages::note(format_args!(
            "no failure in {runs} run{plural}, from seed {}",
            self.first_seed
        ));
    }

    fn present(&mut self, mut run: Run, answer: &Answer) -> Result<Status> {
        // First, since a closed pipe ends the process.
        let path = self.shelf.keep(&run, Some(answer))?;
        self.shelf.clear();
        if let Err(error) = run.capture.show() {
            messages::warning(format_args!("cannot show the run's output: {error}"));
        }
        let notices = answer.notices.iter();
        print_notices(notices.filter(|it| verdict::is_worth_printing(it, true, answer.took)), true);
        if !self.cli.scrub_env {
            environment::warn_of_secrets();
        }
        match &self.chaos {
            Some(chaos) if chaos.following.is_none() => tell_of_perturbations(&path),
            _ => self.tell_of_places(),
        }
        messages::note(format_args!("the trace is in {}", path.display()));
        messages::note(format_args!(
            "run {} of {} {}, with seed {}",
            run.number,
            self.total,
            answer.ending(),
            run.seed
        ));
        Ok(answer.status())
    }
}

fn tell_of_perturbations(path: &Path) {
    if let Ok(Some(stored)) = Trace::open(path).and_then(|trace| Perturbations::of(&trace)) {
        let lines = perturbations::lines(&stored).join("\n");
        messages::note(format_args!(
            "{lines}\n--chaos-from TRACE does the same again, also to a new build"
        ));
    }
}
