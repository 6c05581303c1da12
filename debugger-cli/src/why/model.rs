//! A chain, as `--json` prints it and the text lays it out. Scripts depend on it, so fields may be
//! added, but none may be renamed, removed or given another meaning.

use super::wording;
use crate::report::Project;
use retake_debugger::analysis::explain::short_name;
use retake_debugger::analysis::why::{Chain, End, Input, Link, Origin, Role, Symptom};
use retake_debugger::source::Session;
use retake_debugger::source::symbols::{Syntax, disassemble};
use retake_debugger::timeline::Moment;
use serde::Serialize;

/// Of those of one entry.
const MAX_ORIGINS: usize = 3;

#[derive(Serialize)]
pub struct Answer {
    pub symptom: Beginning,
    pub entries: Vec<Entry>,
    pub has_more_entries: bool,
}

#[derive(Serialize)]
pub struct Beginning {
    pub kind: &'static str,
    pub description: String,
    #[serde(flatten)]
    pub when: When,
    pub origins: Vec<Source>,
}

#[derive(Serialize)]
pub struct When {
    pub pid: u32,
    pub thread: usize,
    pub moment: String,
}

#[derive(Serialize)]
pub struct Entry {
    pub location: Option<String>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub pc: String,
    #[serde(flatten)]
    pub when: When,
    pub role: &'static str,
    /// Entries count from 1, as `goto` takes them.
    pub feeds: Option<usize>,
    pub values: Vec<Value>,
    pub origins: Vec<Source>,
    #[serde(skip)]
    pub action: String,
    /// Outside the checkout, a file goes by its name alone.
    #[serde(skip)]
    pub short_location: Option<String>,
}

#[derive(Serialize)]
pub struct Value {
    pub name: Option<String>,
    pub text: String,
}

#[derive(PartialEq, Serialize)]
pub struct Source {
    pub kind: &'static str,
    pub description: String,
    pub syscall: Option<String>,
}

fn kind_of(symptom: &Symptom) -> &'static str {
    match symptom {
        Symptom::Value { .. } | Symptom::Memory(_) | Symptom::Output(_) => "value",
        Symptom::BadAddress { .. } => "address",
        Symptom::BadJump { .. } => "jump",
        Symptom::Division => "division",
        Symptom::StackOverflow => "stack_overflow",
        Symptom::Condition => "condition",
        Symptom::ExitStatus(_) => "exit",
        Symptom::Branch => "branch",
    }
}

fn source(end: &End) -> Source {
    Source {
        kind: match end.origin {
            Origin::Constant | Origin::Initial => "constant",
            Origin::Input(_) => "input",
            Origin::Unwritten(_) => "unwritten",
            Origin::Allocation => "allocation",
            Origin::Freed => "freed",
            Origin::Library(_) => "library",
            Origin::Limit(_) => "limit",
        },
        description: wording::origin(end),
        syscall: match end.origin {
            Origin::Input(Input::Syscall(number)) => Some(wording::syscall_name(number)),
            _ => None,
        },
    }
}

fn origins(chain: &Chain, link: Option<usize>) -> Vec<Source> {
    let mut ends: Vec<_> = chain.ends.iter().filter(|end| end.link == link).collect();
    // Nearly everything has a constant in it somewhere.
    if ends.iter().any(|end| end.origin != Origin::Constant) {
        ends.retain(|end| end.origin != Origin::Constant);
    }
    ends.sort_by_key(|end| !matches!(end.origin, Origin::Limit(_)));
    ends.dedup_by(|next, _| matches!(next.origin, Origin::Limit(_)));
    let mut sources = Vec::new();
    for new in ends.into_iter().map(source) {
        sources.extend((sources.len() < MAX_ORIGINS && !sources.contains(&new)).then_some(new));
    }
    sources
}

fn instruction(session: &mut Session, pc: u64) -> Option<String> {
    let code = session.debugger.read(pc, 15).ok()?;
    Some(disassemble(&code, pc, Syntax::default(), 1).pop()?.text)
}

impl Answer {
    pub fn new(session: &mut Session, chain: &Chain) -> Self {
        let code: Vec<_> = chain.links.iter().map(|it| instruction(session, it.pc)).collect();
        let trace = session.debugger.trace();
        let project = Project::of(trace);
        let when = |moment: Moment| When {
            pid: trace.task(moment.task).map_or(0, |task| task.pid),
            thread: session.thread_number(moment.task),
            moment: moment.to_string(),
        };
        let entry = |(index, link): (usize, &Link)| {
            let place = link.line.as_ref().map(|line| project.locate(line, &session.sources));
            let values = link.values.iter().cloned();
            Entry {
                location: place.as_ref().map(|it| format!("{}:{}", it.file, it.line)),
                short_location: place.as_ref().map(|it| {
                    let name = it.file.rsplit('/').next().filter(|_| !it.in_checkout);
                    format!("{}:{}", name.unwrap_or(&it.file), it.line)
                }),
                function: link.function.as_deref().map(short_name),
                source: place.map_or_else(|| code[index].clone(), |it| it.source),
                pc: format!("{:#x}", link.pc),
                when: when(link.place.moment),
                role: match link.role {
                    Role::Symptom => "symptom",
                    Role::Value => "value",
                    Role::Address => "address",
                    Role::Control => "control",
                },
                feeds: link.feeds.map(|other| other + 1),
                values: values.map(|it| Value { name: it.name, text: it.text }).collect(),
                origins: origins(chain, Some(index)),
                action: wording::action(link, &chain.symptom),
            }
        };
        Self {
            symptom: Beginning {
                kind: kind_of(&chain.symptom),
                description: wording::symptom(&chain.symptom),
                when: when(chain.moment),
                origins: origins(chain, None),
            },
            entries: chain.links.iter().enumerate().map(entry).collect(),
            has_more_entries: chain.has_more,
        }
    }
}
