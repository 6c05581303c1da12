//! What an explanation says.

use crate::timeline::Moment;
use retake_symbols::Line;

/// With two lines for each claim and three for each section, these leave room within 60.
pub const MAX_CLAIMS: usize = 17;
pub const MAX_SECTIONS: usize = 5;
pub const MAX_NOTES: usize = 3;

#[derive(Clone)]
pub struct Explanation {
    /// The process that it is about.
    pub pid: u32,
    /// `None` if none was found.
    pub cause: Option<Cause>,
    /// The cause in a sentence or two, or that none was found.
    pub summary: String,
    /// After the symptom, the likeliest cause comes first.
    pub sections: Vec<Section>,
    /// What was not looked at, or is uncertain.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Deadlock,
    UnreleasedLock,
    LostWakeUp,
    MissingWakeUp,
    OpenPipe,
    EndlessLoop,
    DataRace,
    AtomicityViolation,
    UnwrittenValue,
    UseAfterFree,
    UseAfterReturn,
    DoubleFree,
    InvalidFree,
    Overrun,
    StackOverflow,
    FailedCall,
    /// Nothing more special than the lines that made the value.
    WrongValue,
}

#[derive(Clone)]
pub struct Section {
    pub title: String,
    /// Its claims are in the order of time, and are meant for two columns.
    pub is_interleaving: bool,
    pub claims: Vec<Claim>,
}

/// One thing that one thread did.
#[derive(Clone)]
pub struct Claim {
    /// Such as `thread 2`, which is the subject of `text`.
    pub actor: String,
    /// Such as `takes the mutex`. It holds none of the program's values.
    pub text: String,
    /// Such as `count = 3`.
    pub values: Option<String>,
    pub moment: Moment,
    pub pid: u32,
    pub thread: usize,
    pub function: Option<String>,
    /// Only ever one of the user's own.
    pub line: Option<Line>,
}

impl Section {
    pub(super) fn new(title: impl Into<String>, claims: Vec<Claim>) -> Self {
        Self { title: title.into(), is_interleaving: false, claims }
    }

    pub(super) fn interleaving(title: &str, claims: Vec<Claim>) -> Self {
        Self { is_interleaving: true, ..Self::new(title, claims) }
    }
}

impl Claim {
    pub(super) fn with_values(self, values: Option<String>) -> Self {
        Self { values, ..self }
    }
}

impl Explanation {
    pub(super) fn new(pid: u32, cause: Option<Cause>, summary: impl Into<String>) -> Self {
        Self { pid, cause, summary: summary.into(), sections: Vec::new(), notes: Vec::new() }
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.sections.iter().flat_map(|section| &section.claims)
    }

    /// Adds a section with at most `limit` of `claims`, of lines that have not been named yet.
    pub(super) fn add_new(&mut self, title: &str, claims: Vec<Claim>, limit: usize) {
        let mut fresh: Vec<Claim> = Vec::new();
        for claim in claims {
            let is_same = |it: &Claim| {
                it.line == claim.line && (it.line.is_some() || it.moment == claim.moment)
            };
            if fresh.len() < limit && !self.claims().chain(&fresh).any(is_same) {
                fresh.push(claim);
            }
        }
        self.sections.push(Section::new(title, fresh));
    }

    /// Cuts it to size, from the end.
    pub(super) fn trimmed(mut self) -> Self {
        self.sections.retain(|section| !section.claims.is_empty());
        let count = self.claims().count();
        self.sections.truncate(MAX_SECTIONS);
        let mut room = MAX_CLAIMS;
        for section in &mut self.sections {
            section.claims.truncate(room);
            room -= section.claims.len();
        }
        self.sections.retain(|section| !section.claims.is_empty());
        self.notes.truncate(MAX_NOTES - 1);
        if let left @ 1.. = count - self.claims().count() {
            self.notes.push(format!("{left} less likely lines are left out."));
        }
        self
    }
}
