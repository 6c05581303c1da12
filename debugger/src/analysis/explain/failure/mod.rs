//! A crash, a failed check or a bad status: the symptom, its chain, and what is wrong on that chain.

mod overflow;
mod symptom;

use super::{Cause, Claim, Explanation, Inquiry, Section};
use crate::Error;
use crate::source::Failure;

/// A cause that is more special than a wrong value.
struct Diagnosis {
    cause: Cause,
    summary: String,
    sections: Vec<Section>,
}

impl Diagnosis {
    fn new(cause: Cause, summary: impl Into<String>, claims: Vec<Claim>) -> Self {
        Self {
            cause,
            summary: summary.into(),
            sections: vec![Section::new("What went wrong", claims)],
        }
    }
}

impl Inquiry<'_, '_> {
    /// `failures` are those of the process, likeliest first. With none, it has only a bad status.
    pub(super) fn explain_failure(&mut self, failures: &[Failure]) -> Result<Explanation, Error> {
        let symptom = self.symptom(failures.first())?;
        let mut explanation = Explanation::new(self.home, None, "");
        explanation.sections.push(Section::new("What failed", vec![symptom.claim.clone()]));
        if failures.len() > 1 {
            explanation.notes.push(format!(
                "This is the first of {} failures; `replay report` lists them.",
                failures.len()
            ));
        }
        if let Some(overflow) = self.stack_overflow(&symptom)? {
            explanation.sections.extend(overflow.sections);
            return Ok(Explanation {
                cause: Some(overflow.cause),
                summary: overflow.summary,
                ..explanation
            });
        }

        explanation.summary = "No cause was found.".into();
        explanation.add_new("The calls that led there", symptom.site.callers(), 2);
        Ok(explanation)
    }
}
