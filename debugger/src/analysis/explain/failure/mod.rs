//! A crash, a failed check or a bad status: the symptom, its chain, and what is wrong on that chain.

mod assignments;
mod before;
mod calls;
mod census;
mod chain;
mod dangling;
mod diagnosis;
mod heap;
mod intrusions;
mod overflow;
mod sharing;
mod smashing;
mod survey;
mod symptom;
mod unwritten;
mod watch;

use super::{Cause, Explanation, Inquiry, Section};
use crate::analysis::why::{Chain, Input, Origin};
use crate::source::Failure;
use crate::{Error, culprit};
use chain::Lead;
use diagnosis::{Diagnosis, Findings};
use retake_trace_format::Process;
use unwritten::Others;

const LEADS: &str = "The lines that led there, nearest first";
/// Of the lines that follow a diagnosis.
const MAX_LEADS: usize = 6;
const MAX_CALLERS: usize = 2;
/// An explanation with fewer has room for what merely came before.
const FEW_LINES: usize = 4;

impl<'a> Inquiry<'_, 'a> {
    /// `failures` are those of the process, likeliest first. With none, it has only a bad status.
    pub(super) fn explain_failure(&mut self, failures: &[Failure]) -> Result<Explanation, Error> {
        let mut symptom = self.symptom(failures.first())?;
        let mut explanation = Explanation::new(self.home, None, "");
        if failures.len() > 1 {
            let count = failures.len();
            explanation
                .notes
                .push(format!("This is one of {count} failures; `replay report` lists them."));
        }
        if let Some(overflow) = self.stack_overflow(&symptom)? {
            symptom.claim.text = "runs out of stack".into();
            explanation
                .sections
                .push(Section::new("What failed", vec![symptom.claim.with_values(None)]));
            explanation.sections.extend(overflow.sections);
            return Ok(Explanation {
                cause: Some(overflow.cause),
                summary: overflow.summary,
                ..explanation
            });
        }
        let chain = self.chain_behind(&symptom)?;
        self.complete(&mut symptom, &chain);
        self.place_exit(&mut symptom, &chain)?;
        explanation.sections.push(Section::new("What failed", vec![symptom.claim.clone()]));
        if let Some(child) = self.child_behind(&chain) {
            return self.add_child(explanation, child);
        }
        explanation.notes.extend(chain::limit(&chain));

        let Findings { diagnosis, aside, note } = match self.diagnose(&symptom, &chain) {
            Err(Error::Failed(why)) => Findings {
                note: Some(format!("The search for a special cause stopped: {why}")),
                ..Findings::default()
            },
            findings => findings?,
        };
        explanation.notes.extend(note);
        let has_links = chain::own_links(&chain).any(|it| it.line != symptom.claim.line);
        let own = [Lead { chain, to: symptom.claim.moment }];
        let others =
            if diagnosis.is_none() { self.other_threads(&symptom)? } else { Others::default() };
        if diagnosis.is_none() {
            explanation.sections.extend(self.missed_updates(
                &symptom,
                &own[0].chain,
                &others.sites,
            )?);
        }
        match diagnosis {
            Some(Diagnosis { cause, summary, sections, leads, callers }) => {
                (explanation.cause, explanation.summary) = (Some(cause), summary);
                explanation.sections.extend(sections);
                explanation.add_new("The calls that led there", callers, MAX_CALLERS);
                let leads = if leads.is_empty() { &own[..] } else { &leads };
                self.add_leads(&mut explanation, LEADS, leads, MAX_LEADS);
            }
            None if has_links => {
                explanation.cause = Some(Cause::WrongValue);
                explanation.summary = chain::summary(&own[0].chain);
                self.add_leads(&mut explanation, LEADS, &own, chain::MAX_LINKS);
            }
            None => {}
        }
        explanation.sections.extend(aside);
        if matches!(explanation.cause, None | Some(Cause::WrongValue)) {
            if !has_links {
                let ending = self.last_ending(&symptom)?;
                explanation.add_new("A thread that had ended before", ending, MAX_CALLERS);
            }
            explanation.add_new(
                "Where the other threads stood",
                others.claims,
                unwritten::MAX_OTHERS,
            );
            if explanation.claims().filter(|it| it.line.is_some()).count() < FEW_LINES {
                let lines = self.last_lines(&symptom)?;
                explanation.add_new("The last of your lines that it ran", lines, FEW_LINES);
            }

            explanation.add_new("The calls that led there", symptom.site.callers(), MAX_CALLERS);
        }
        if explanation.cause.is_none() {
            let has_lines = explanation.claims().any(|it| it.line.is_some());
            explanation.summary = chain::without_cause(&own[0].chain, has_lines);
        }
        Ok(explanation)
    }

    /// The only child that failed, if it is a child's status that the symptom comes from.
    fn child_behind(&self, chain: &Chain) -> Option<&'a Process> {
        let is_wait = |number: u32| matches!(i64::from(number), libc::SYS_wait4 | libc::SYS_waitid);
        let mut direct = chain.ends.iter().filter(|it| it.is_direct);
        direct.find(
            |it| matches!(it.origin, Origin::Input(Input::Syscall(number)) if is_wait(number)),
        )?;
        let (trace, own) = (self.session.debugger.trace(), self.session.debugger.process());
        let mut failed = trace.processes().iter().filter(|it| {
            it.parent.is_some_and(|parent| std::ptr::eq(&trace.processes()[parent], own))
                && culprit::has_failed(it)
        });
        failed
            .next()
            .filter(|it| failed.next().is_none() && !it.let_go && crate::has_begun(trace, it))
    }

    fn add_child(
        &mut self,
        mut explanation: Explanation,
        child: &'a Process,
    ) -> Result<Explanation, Error> {
        let mut inner = self.explain_process(child)?;
        inner.summary =
            format!("Its child, process {}, failed first. {}", child.pid, inner.summary);
        // The claims refer to one another by number, so the child's stay in front.
        let own = explanation
            .sections
            .pop()
            .map(|it| Section { title: "What failed in the parent".into(), ..it });
        inner.sections.extend(own);
        Ok(inner)
    }
}
