//! Races, as `--json` prints them and the text lays them out. Scripts depend on it, so fields may be
//! added, but none may be renamed, removed or given another meaning.

use crate::report::Project;
use crate::text;
use retake_debugger::analysis::explain::short_name;
use retake_debugger::analysis::races::{self, AccessKind, Races};
use retake_debugger::source::Session;
use retake_debugger::source::symbols::Line;
use retake_debugger::timeline::Moment;
use retake_trace_format::Process;
use serde::{Serialize, Serializer};

const NAME_WIDTH: usize = 200;

#[derive(Default, Serialize)]
pub struct Listing {
    pub races: Vec<Race>,
    /// Those that were searched.
    pub processes: Vec<u32>,
    /// What limited the search.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Race {
    pub variable: Option<String>,
    pub address: String,
    pub pid: u32,
    pub feeds_failure: bool,
    pub judged_by_use: bool,
    pub allocation: Option<Allocation>,
    pub accesses: [Access; 2],
}

#[derive(Serialize)]
pub struct Allocation {
    pub bytes: u64,
    /// Of the race within the block.
    pub offset: u64,
    pub location: Option<String>,
    pub thread: usize,
    #[serde(serialize_with = "as_text")]
    pub moment: Moment,
}

#[derive(Serialize)]
pub struct Access {
    pub kind: &'static str,
    pub atomic: bool,
    pub location: Option<String>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub thread: usize,
    #[serde(serialize_with = "as_text")]
    pub moment: Moment,
    pub stack: Vec<Frame>,
    /// The frame that has the location.
    #[serde(skip)]
    pub own: usize,
}

#[derive(Serialize)]
pub struct Frame {
    pub function: Option<String>,
    pub location: Option<String>,
    pub module: Option<String>,
    /// In the module, or else in memory.
    pub address: String,
    pub own: bool,
}

fn as_text<S: Serializer>(moment: &Moment, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(moment)
}

impl Race {
    fn new(session: &Session, pid: u32, race: &races::Race) -> Self {
        let project = Project::of(session.debugger.trace());
        let locate = |line: &Line| project.locate(line, &session.sources);
        let location = |line: &Line| format!("{}:{}", locate(line).file, line.number);
        let frame = |caller: &races::Caller| Frame {
            function: caller
                .function
                .as_deref()
                .map(|it| text::shortened(&short_name(it), NAME_WIDTH)),
            location: caller.line.as_ref().map(location),
            module: caller.module.as_ref().map(|(path, _)| path.to_string_lossy().into()),
            address: format!("{:#x}", caller.module.as_ref().map_or(caller.pc, |it| it.1)),
            own: caller.line.as_ref().is_some_and(|line| project.may_be_own(line)),
        };
        let access = |access: &races::Access| Access {
            kind: match access.kind {
                AccessKind::Read => "read",
                AccessKind::Write => "write",
                AccessKind::Free => "free",
            },
            atomic: access.is_atomic,
            location: access.line().map(location),
            function: frame(access.own_frame()).function,
            source: access.line().and_then(|line| locate(line).source),
            thread: session.thread_number(access.place.moment.task),
            moment: access.place.moment,
            stack: access.stack.iter().map(frame).collect(),
            own: access.own,
        };
        Self {
            variable: race.variable.as_deref().map(|it| text::shortened(it, NAME_WIDTH)),
            address: format!("{:#x}", race.range.start),
            pid,
            feeds_failure: race.feeds_failure,
            judged_by_use: race.is_judged_by_use,
            allocation: race.allocation.as_ref().map(|block| Allocation {
                bytes: block.range.length,
                offset: race.range.start - block.range.start,
                location: block.line.as_ref().map(location),
                thread: session.thread_number(block.moment.task),
                moment: block.moment,
            }),
            accesses: race.accesses.each_ref().map(access),
        }
    }

    fn has_lines_of(&self, other: &Self) -> bool {
        let places = |race: &Self| {
            let mut places = race.accesses.each_ref().map(|it| it.stack[it.own].place());
            places.sort();
            places
        };
        places(self) == places(other)
    }
}

impl Frame {
    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref()?.rsplit('/').next()
    }

    /// Its line, or else its instruction.
    pub fn place(&self) -> String {
        self.location.clone().unwrap_or_else(|| match self.module_name() {
            Some(module) => format!("{module}+{}", self.address),
            None => self.address.clone(),
        })
    }
}

impl Listing {
    pub fn add(&mut self, session: &Session, process: &Process, races: &Races) {
        let pid = process.pid;
        self.processes.push(pid);
        for race in races.list.iter().map(|race| Race::new(session, pid, race)) {
            match self.races.iter_mut().find(|known| known.has_lines_of(&race)) {
                Some(known) if race.feeds_failure && !known.feeds_failure => *known = race,
                Some(_) => {}
                None => self.races.push(race),
            }
        }
        let notes = [
            (races.has_more, "has more races than are listed; fix these, and look again"),
            (
                races.has_forgotten,
                "uses more memory or locks than can be followed at once, so races between accesses \
                 that lie far apart in time may be missing",
            ),
            (
                races.lacks_sources,
                "has C code whose source is missing, so atomic builtins there may be taken for plain \
                 accesses; --source-map OLD=NEW finds it",
            ),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies);
        self.notes.extend(notes.map(|(_, note)| format!("Process {pid} {note}.")));
    }
}
