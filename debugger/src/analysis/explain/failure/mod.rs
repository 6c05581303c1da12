//! A crash, a failed check or a bad status: the symptom, its chain, and what is wrong on that chain.

mod assignments;
mod before;
mod calls;
mod census;
mod chain;
mod dangling;
mod heap;
mod intrusions;
mod overflow;
mod sharing;
mod smashing;
mod survey;
mod symptom;
mod unwritten;
mod watch;

use super::{Cause, Claim, Explanation, Inquiry, Section};
use crate::analysis::why::{Chain, Input, Origin};
use crate::source::Failure;
use crate::{Error, culprit};
use chain::Lead;
use retake_trace_format::Process;
use symptom::Symptom;
use unwritten::Others;

const LEADS: &str = "The lines that led there, nearest first";
/// Of the lines that follow a diagnosis.
const MAX_LEADS: usize = 6;
const MAX_CALLERS: usize = 2;
/// An explanation with fewer has room for what merely came before.
const FEW_LINES: usize = 4;

/// A cause that is more special than a wrong value.
struct Diagnosis {
    cause: Cause,
    summary: String,
    sections: Vec<Section>,
    /// They say more than the symptom's own chain, and take its place.
    leads: Vec<Lead>,
    callers: Vec<Claim>,
}

impl Diagnosis {
    fn new(cause: Cause, summary: impl Into<String>, claims: Vec<Claim>) -> Self {
        let sections = vec![Section::new("What went wrong", claims)];
        Self { cause, summary: summary.into(), sections, leads: Vec::new(), callers: Vec::new() }
    }
}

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
        explanation.sections.push(Section::new("What failed", vec![symptom.claim.clone()]));
        if let Some(child) = self.child_behind(&chain) {
            return self.add_child(explanation, child);
        }
        explanation.notes.extend(chain::limit(&chain));

        let (diagnosis, aside) = self.diagnose(&symptom, &chain)?;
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
            if explanation.claims().filter(|it| it.line.is_some()).count() < FEW_LINES {
                let lines = self.last_lines(&symptom)?;
                explanation.add_new("The last of your lines that it ran", lines, FEW_LINES);
            }
            explanation.add_new(
                "Where the other threads stood",
                others.claims,
                unwritten::MAX_OTHERS,
            );
            explanation.add_new("The calls that led there", symptom.site.callers(), MAX_CALLERS);
        }
        if explanation.cause.is_none() {
            let has_lines = explanation.claims().any(|it| it.line.is_some());
            explanation.summary = chain::without_cause(&own[0].chain, has_lines);
        }
        Ok(explanation)
    }

    /// The likeliest cause, and a race that is on the chain but not part of that.
    fn diagnose(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
    ) -> Result<(Option<Diagnosis>, Vec<Section>), Error> {
        let mut diagnosis = self.smashed_stack(symptom, chain)?;
        if diagnosis.is_none() {
            self.go_to_symptom(symptom)?;
            diagnosis = self.dangling_local(chain)?;
        }
        let survey = if diagnosis.is_none() { self.survey(symptom, chain)? } else { None };
        let (mut contested, mut intruded) = (Vec::new(), None);
        if let Some(survey) = &survey {
            diagnosis = self.misuse_of_heap(symptom, chain, survey)?;
            if diagnosis.is_none() {
                contested = survey.intrusions.contested().collect();
                (intruded, diagnosis) = self.intrusion_on(chain, &survey.intrusions)?.unzip();
            }
        }
        if diagnosis.is_none() {
            diagnosis =
                self.unwritten_value(symptom, chain, survey.as_ref().map(|it| &it.census))?;
        }

        if diagnosis.is_none() {
            diagnosis = self.failed_call(symptom, chain)?;
        }

        let leads: Vec<_> = diagnosis.iter().flat_map(|it| &it.leads).map(|it| &it.chain).collect();
        let chains = if leads.is_empty() { vec![chain] } else { leads };
        let mut suspects = self.races_on(symptom, &chains, &contested)?;
        if let Some(diagnosis) = &mut diagnosis {
            let claims = || diagnosis.sections.iter().flat_map(|it| &it.claims);
            let count = suspects.len();
            suspects.retain(|suspect| {
                let mut lines = suspect.race.accesses.iter().map(|it| it.line());
                !(intruded.is_some_and(|it| it.overlaps(suspect.race.range))
                    || lines.all(|line| claims().any(|it| it.line.as_ref() == line)))
            });
            if suspects.len() < count && intruded.is_some() {
                diagnosis.cause = Cause::DataRace;
                diagnosis.summary +=
                    " Nothing keeps the two threads apart there, which is a data race.";
            }
        }
        let race = self.describe_races(&suspects)?;
        if diagnosis.is_none() && suspects.first().is_some_and(|it| it.is_near()) {
            return Ok((race, Vec::new()));
        }
        let aside = race.into_iter().flat_map(|it| it.sections);
        let title = "A data race on the way, which may or may not matter";
        Ok((diagnosis, aside.map(|it| Section { title: title.into(), ..it }).collect()))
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
