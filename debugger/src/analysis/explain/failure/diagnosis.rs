//! Tries each special cause in turn, and keeps a long run to one observation of its whole length.

use super::chain::Lead;
use super::sharing::{Suspect, is_handed_over};
use super::survey::Survey;
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::{Cause, Claim, Inquiry, Section};
use crate::analysis::why::{Chain, Origin};
use retake_trace_format::Range;

/// This much work takes a second or two to observe.
const SHORT_RUN: u64 = 30_000_000;
const ASIDE: &str = "A data race on the way, which may or may not matter";

/// A cause that is more special than a wrong value.
pub struct Diagnosis {
    pub cause: Cause,
    pub summary: String,
    pub sections: Vec<Section>,
    /// They say more than the symptom's own chain, and take its place.
    pub leads: Vec<Lead>,
    pub callers: Vec<Claim>,
}

impl Diagnosis {
    pub fn new(cause: Cause, summary: impl Into<String>, claims: Vec<Claim>) -> Self {
        let sections = vec![Section::new("What went wrong", claims)];
        Self { cause, summary: summary.into(), sections, leads: Vec::new(), callers: Vec::new() }
    }
}

#[derive(Default)]
pub struct Findings {
    pub diagnosis: Option<Diagnosis>,
    /// A race that is on the chain, but no part of the diagnosis.
    pub aside: Vec<Section>,
    pub note: Option<String>,
}

/// What a survey has shown.
#[derive(Default)]
struct Surveyed {
    survey: Option<Survey>,
    diagnosis: Option<Diagnosis>,
    /// The memory on which a thread came between another's accesses.
    intruded: Option<Range>,
}

impl Diagnosis {
    fn has_lines_of(&self, suspect: &Suspect) -> bool {
        let claims = || self.sections.iter().flat_map(|it| &it.claims);
        suspect
            .race
            .accesses
            .iter()
            .all(|access| claims().any(|it| it.line.as_ref() == access.line()))
    }
}

impl Inquiry<'_, '_> {
    fn surveyed(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
        window: Option<u64>,
    ) -> Result<Surveyed, Error> {
        let Some(survey) = self.survey(symptom, chain, window)? else {
            return Ok(Surveyed::default());
        };
        let (intruded, diagnosis) = match self.misuse_of_heap(symptom, chain, &survey)? {
            None => self.intrusion_on(chain, &survey.intrusions)?.unzip(),
            misuse => (None, misuse),
        };
        Ok(Surveyed { survey: Some(survey), diagnosis, intruded })
    }

    pub(super) fn diagnose(&mut self, symptom: &Symptom, chain: &Chain) -> Result<Findings, Error> {
        let mut diagnosis = self.smashed_stack(symptom, chain)?;
        if diagnosis.is_none() {
            self.go_to_symptom(symptom)?;
            diagnosis = self.dangling_local(chain)?;
        }
        let is_long = symptom.place.work > SHORT_RUN;
        let is_of_heap = symptom.is_allocator_message()
            || chain.ends.iter().any(|it| it.origin == Origin::Freed);
        let mut found = Surveyed { diagnosis, ..Surveyed::default() };
        if found.diagnosis.is_none() && is_long && !is_of_heap {
            found = self.surveyed(symptom, chain, Some(SHORT_RUN))?;
        }
        let contested = |found: &Surveyed| {
            found.survey.iter().flat_map(|it| it.intrusions.contested()).collect::<Vec<_>>()
        };
        let is_shared = self.has_threads()
            && (chain.hops.iter().any(is_handed_over) || !contested(&found).is_empty());
        let surveys_all = found.diagnosis.is_none() && (!is_long || is_of_heap || !is_shared);
        if surveys_all {
            found = self.surveyed(symptom, chain, None)?;
        }
        let (contested, Surveyed { survey, mut diagnosis, intruded }) = (contested(&found), found);
        if diagnosis.is_none() {
            diagnosis =
                self.unwritten_value(symptom, chain, survey.as_ref().map(|it| &it.census))?;
        }
        if diagnosis.is_none() {
            diagnosis = self.failed_call(symptom, chain)?;
        }
        if is_long && (surveys_all || diagnosis.is_some()) {
            let note =
                "The run is long, so data races were not looked for; `replay races` does that.";
            let note =
                (self.has_threads() && (is_shared || !contested.is_empty())).then(|| note.into());
            return Ok(Findings { diagnosis, note, ..Findings::default() });
        }
        let mut findings = self.with_races(symptom, chain, diagnosis, &contested, intruded)?;
        if is_long && findings.diagnosis.is_none() {
            findings.note = Some("The run is long, so only its last part was searched for misuse of the heap, and for locks that were let go too soon.".into());
        }
        Ok(findings)
    }

    fn with_races(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
        mut diagnosis: Option<Diagnosis>,
        contested: &[Range],
        intruded: Option<Range>,
    ) -> Result<Findings, Error> {
        let leads: Vec<_> = diagnosis.iter().flat_map(|it| &it.leads).map(|it| &it.chain).collect();
        let chains = if leads.is_empty() { vec![chain] } else { leads };
        let mut suspects = self.races_on(symptom, &chains, contested)?;
        if let Some(diagnosis) = &mut diagnosis {
            if intruded.is_some() && suspects.iter().any(|it| diagnosis.has_lines_of(it)) {
                diagnosis.cause = Cause::DataRace;
                diagnosis.summary +=
                    " Nothing keeps the threads apart there, which is a data race.";
            }
            suspects.retain(|it| {
                !diagnosis.has_lines_of(it)
                    && intruded.is_none_or(|range| !range.overlaps(it.race.range))
            });
        }
        let race = self.describe_races(&suspects)?;
        if diagnosis.is_none() && suspects.first().is_some_and(Suspect::is_near) {
            return Ok(Findings { diagnosis: race, ..Findings::default() });
        }
        let aside = race
            .into_iter()
            .flat_map(|it| it.sections)
            .map(|it| Section { title: ASIDE.into(), ..it });
        Ok(Findings { diagnosis, aside: aside.collect(), note: None })
    }
}
