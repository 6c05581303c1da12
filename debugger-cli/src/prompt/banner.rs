//! The first lines: which process this is, what failed, and how to go there.

use super::commands::history::describe_failure;
use super::interpreter::{Outcome, Prompt};
use crate::opening::{self, At};
use crate::patience::patiently;
use retake_debugger::source::symbols::SourceMap;
use retake_debugger::source::{Cause, Relevance, Report, has_sources};
use retake_debugger::timeline::Stop;
use retake_debugger::{Error, Start, culprit};
use retake_recorder::checkout::{Checkout, REVISION_LABEL, ROOT_LABEL};
use retake_trace_format::index::Ending;
use std::path::Path;
use std::time::Duration;

/// A failure is found by replaying, which must not keep the prompt waiting.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn greet(prompt: &mut Prompt, stop: &Stop, at: At) -> Outcome {
    let (trace, process) = (prompt.session.debugger.trace(), prompt.session.debugger.process());
    prompt.say(format!("Debugging {}.", opening::describe_process(trace, process)));
    if culprit::has_failed(process) || at == At::Failure {
        let failures = patiently(&mut prompt.session, PATIENCE, |it| it.failures_of(process));
        match failures.as_deref() {
            Ok([first, ..]) => {
                prompt.say(format!("What failed: {}", describe_failure(&prompt.session, first)));
                if at != At::Failure {
                    prompt.say(match first.relevance {
                        Relevance::Led => {
                            "`failures 1` goes there, and `failures` lists all.".into()
                        }
                        _ => format!(
                            "`goto {}` goes there, and `failures` lists all.",
                            first.mark.moment
                        ),
                    });
                }
            }
            Ok([]) => prompt
                .say("No crash, panic or failed assertion is in it. `goto end` goes to its end."),
            Err(Error::Interrupted) if matches!(process.ending, Some(Ending::Signalled { .. })) => {
                prompt
                    .say("`failures 1` replays it, and goes to that signal or to what led to it.");
            }
            Err(Error::Interrupted) => {
                prompt.say("`failures 1` replays it to find what failed, and goes there.")
            }
            Err(_) => return failures.map(drop),
        }
    }
    if at == At::Start(Start::Beginning) {
        prompt.say(match prompt.session.debugger.timeline.begins_late() {
            true => "This is the start of its history: `bt` shows where it stands, and `help` lists the commands.",
            false => "This is its start: `start` goes to main, and `help` lists the commands.",
        });
        return Ok(());
    }
    prompt.report(&Report { causes: Cause::of(stop), ..Report::default() }, false)
}

/// Warns if the sources here are at another revision than those of the recording.
pub fn warn_of_revision(prompt: &Prompt, map: &SourceMap) {
    let trace = prompt.session.debugger.trace();
    if has_sources(trace) {
        return;
    }
    let labels = &trace.header().labels;
    let label = |key| labels.iter().find(|(it, _)| it == key).map(|(_, value)| value.as_str());
    let (Some(revision), Some(root)) = (label(REVISION_LABEL), label(ROOT_LABEL).map(Path::new))
    else {
        return;
    };
    let mapped = map.rules.iter().filter_map(|(old, new)| match root.strip_prefix(old) {
        Ok(rest) => Some(new.join(rest)),
        Err(_) => old.starts_with(root).then(|| new.clone()),
    });
    let folder = mapped.chain([root.into()]).find(|folder| folder.is_dir());
    if let Some(checkout) =
        folder.and_then(|it| Checkout::around(&it)).filter(|it| it.revision != revision)
    {
        let short = |revision: &str| revision.chars().take(12).collect::<String>();
        prompt.warn(format!(
            "the recording was made at revision {0}, and {1} is at {2}; lines may be wrong until you `git checkout {0}`",
            short(revision),
            checkout.root.display(),
            short(&checkout.revision),
        ));
    }
}
