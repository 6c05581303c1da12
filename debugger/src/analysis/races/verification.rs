//! Visits a conflict in the replay, to describe it or to dismiss it.

use super::model::{Access, AccessKind, Allocation, Caller, Race};
use super::plans::{Owner, Planner};
use super::shadow::{Cell, Kind};
use super::suspects::Sighting;
use crate::analysis::naming::Named;
use crate::source::history::{Found, Horizon};
use crate::source::{Session, is_of_library};
use crate::timeline::{Moment, Traps, WatchKind, Watchpoint};
use crate::{Error, Start};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use retake_symbols::Function;
use retake_trace_format::{Gpr, Range};

const MAX_FRAMES: usize = 32;
/// Of a thread's later accesses that are passed over on the way back to the one in the cell.
const MAX_PASSED: usize = 8;
/// Of a string whose end is looked for.
const MAX_STRING: u64 = 1 << 20;

pub enum Verdict {
    Race(Box<Race>),
    /// Its pair of lines is known.
    Repeated,
    /// The variable is atomic, and the planner now knows the instructions to be so.
    Atomic,
    Dismissed,
}

/// Whether it compares whole vectors, and so reads past the end of what it is given.
fn scans(function: &Function) -> bool {
    use Mnemonic::{Pcmpeqb, Pcmpeqd, Pcmpistri, Vpcmpb, Vpcmpeqb, Vpcmpeqd, Vptestnmb};
    let compares = |it: Instruction| {
        [Pcmpeqb, Pcmpeqd, Pcmpistri, Vpcmpeqb, Vpcmpeqd, Vpcmpb, Vptestnmb]
            .contains(&it.mnemonic())
    };
    function
        .code()
        .any(|(_, code)| Decoder::new(64, code, DecoderOptions::NONE).into_iter().any(compares))
}

impl Session<'_> {
    pub(super) fn verify(
        &mut self,
        planner: &mut Planner,
        sighting: &Sighting,
        known: &[Race],
    ) -> Result<Verdict, Error> {
        let (range, cells) =
            (sighting.conflict.range, [sighting.conflict.earlier, sighting.conflict.later]);
        let programs = self.programs_of_all_time()?;
        let symbol = programs.iter().find_map(|program| program.symbol_at(range.start));
        // Such as `std::cout`, whose inlined members race by design.
        if symbol.is_some_and(|it| {
            ["std::", "__libc_", "_IO_", "(anonymous namespace)::ctype_"]
                .iter()
                .any(|start| it.name.starts_with(start))
        }) {
            return Ok(Verdict::Dismissed);
        }
        self.go_to_access(sighting.moment)?;
        let later = self.describe_access(cells[1])?;
        let mut names = vec![self.name_here(sighting)?];
        if !self.is_meant(planner, cells[1], range)? || !self.go_to_earlier(planner, sighting)? {
            return Ok(Verdict::Dismissed);
        }
        let earlier = self.describe_access(cells[0])?;
        names.push(self.name_here(sighting)?);
        let accesses = [earlier, later];
        let owners = [0, 1].map(|it| planner.owner_of(accesses[it].place.moment.position.pc));
        let is_described = |owner: &Owner| matches!(owner, Owner::User | Owner::Header);
        let is_move = |it: usize| cells[it].kind() != Kind::Free && is_described(&owners[it]);
        if names.iter().flatten().any(|it| it.is_atomic) && is_move(0) && is_move(1) {
            planner.atomic.extend(accesses.iter().map(|it| it.place.moment.position.pc));
            return Ok(Verdict::Atomic);
        }
        let is_known = |race: &Race| {
            let [first, second] = &race.accesses;
            [(first, second), (second, first)].iter().any(|(one, other)| {
                one.is_at_line_of(&accesses[0]) && other.is_at_line_of(&accesses[1])
            })
        };
        if known.iter().any(is_known) {
            return Ok(Verdict::Repeated);
        }
        // What a library does with its own variables is its own business.
        let holder = programs
            .iter()
            .find_map(|program| Some((program.module_at(range.start)?, program.modules.first()?)));
        let is_in_library = holder.is_some_and(|(holder, executable)| {
            holder.bias != executable.bias
                && (!holder.module.has_debug_information() || holder.module.has_system_debug_file())
        });
        let is_by_user = |it: usize| owners[it] == Owner::User && accesses[it].own == 0;
        if is_in_library && !is_by_user(0) && !is_by_user(1)
            || !self.is_meant(planner, cells[0], range)?
        {
            return Ok(Verdict::Dismissed);
        }
        let allocation = match sighting.block {
            Some(block) => {
                self.go_to_access(block.allocated)?;
                let line = self.describe_access(Cell::EMPTY)?.line().cloned();
                Some(Allocation { range: block.range, moment: block.allocated, line })
            }
            None => None,
        };
        let variable =
            names.into_iter().flatten().min_by_key(|it| it.indirection).map(|it| it.text);
        let is_judged_by_use =
            cells.iter().all(|it| !matches!(it.kind(), Kind::Plain | Kind::LikelyPlain))
                && accesses.iter().all(|it| it.kind != AccessKind::Free);
        let race =
            Race { variable, range, allocation, accesses, is_judged_by_use, feeds_failure: false };
        Ok(Verdict::Race(Box::new(race)))
    }

    pub(super) fn go_to_access(&mut self, moment: Moment) -> Result<(), Error> {
        if moment != self.moment() {
            self.jump(Start::Moment(moment))?;
        }
        self.debugger.check_interrupt()?;
        self.select_task(moment.task)
    }

    /// The thread's last access of those bytes has no more order than the one in the cell.
    fn go_to_earlier(&mut self, planner: &Planner, sighting: &Sighting) -> Result<bool, Error> {
        let (earlier, range) = (sighting.conflict.earlier, sighting.conflict.range);
        if earlier.kind() == Kind::Free {
            let freed = sighting.block.and_then(|block| block.freed);
            return Ok(freed.map(|moment| self.go_to_access(moment)).transpose()?.is_some());
        }
        self.go_to_access(sighting.moment)?;
        let kind = if earlier.writes() { WatchKind::Write } else { WatchKind::Read };
        let watchpoints = vec![Watchpoint { id: 0, range, kind }];
        let traps = Traps { watchpoints, watcher: Some(sighting.earlier_task), ..Traps::default() };
        let mut latest = None;
        for _ in 0..MAX_PASSED {
            let stop = self.go_back_to_trap(traps.clone(), Horizon::NONE)?;
            let Some(place) = stop.and_then(|stop| stop.trapped_at) else { break };
            latest = latest.or(Some(place.moment));
            if earlier.kind() == Kind::Atomic || !planner.atomic.contains(&place.moment.position.pc)
            {
                latest = Some(place.moment);
                break;
            }
        }
        Ok(latest.map(|moment| self.go_to_access(moment)).transpose()?.is_some())
    }

    fn name_here(&mut self, sighting: &Sighting) -> Result<Option<Named>, Error> {
        let is_lock = |name: &str| name.starts_with("pthread_");
        let block = sighting.block.map(|block| block.range);
        self.name_address(self.task(), sighting.conflict.range.start, block, &is_lock)
    }

    /// The one that the selected thread is about to make.
    pub(super) fn describe_access(&mut self, cell: Cell) -> Result<Access, Error> {
        let (task, program, mut stack) = (self.task(), self.program()?, Vec::new());
        while stack.len() < MAX_FRAMES
            && let Some(frame) = self.frame(task, stack.len())?
        {
            let (pc, loaded) = (frame.registers.pc, program.module_at(frame.registers.lookup_pc()));
            let module = loaded.map(|it| (it.module.path().into(), pc.wrapping_sub(it.bias)));
            stack.push(Caller { function: frame.name, line: frame.line, pc, module });
        }
        let place = self.debugger.timeline.place();
        if stack.is_empty() {
            stack.push(Caller {
                function: None,
                line: None,
                pc: place.moment.position.pc,
                module: None,
            });
        }
        let is_outside_runtime = |caller: &Caller| {
            let name = caller.module.as_ref().and_then(|(path, _)| path.file_name());
            name.is_none_or(|name| !super::functions::is_runtime(&name.to_string_lossy()))
        };
        let own =
            stack.iter().position(|it| it.line.as_ref().is_some_and(|line| !is_of_library(line)));
        let own = own.or_else(|| stack.iter().position(is_outside_runtime)).unwrap_or(0);
        let kind = match cell.kind() {
            Kind::Free => AccessKind::Free,
            _ if cell.writes() => AccessKind::Write,
            _ => AccessKind::Read,
        };
        Ok(Access { kind, is_atomic: cell.kind() == Kind::Atomic, place, stack, own })
    }

    /// False if the access here is one by which a string function reads beyond its arguments.
    fn is_meant(&mut self, planner: &Planner, cell: Cell, range: Range) -> Result<bool, Error> {
        let pc = self.moment().position.pc;
        let is_library = matches!(planner.owner_of(pc), Owner::Runtime | Owner::Undescribed);
        let function = self.program()?.function_at(pc).filter(|_| is_library && !cell.writes());
        let Some(function) = function.filter(|it| scans(it)) else { return Ok(true) };
        let Some(activation) = self.activation()? else { return Ok(false) };
        if self.go_back_to_entry(&activation, Horizon::NONE)? != Found::Here {
            return Ok(false);
        }
        let registers = self.debugger.state(activation.task)?.registers;
        let name = function.name.as_deref().unwrap_or_default();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_unbounded =
            has(&["strlen", "chrnul", "strchr", "strrchr", "strcmp", "trcpy", "tpcpy", "strcat"]);
        let limit = match is_unbounded {
            true => MAX_STRING,
            false => registers[if has(&["nlen"]) { Gpr::Rsi } else { Gpr::Rdx }].min(MAX_STRING),
        };
        let end = match (has(&["memchr", "memrchr"]), has(&["mem", "bcmp"])) {
            (true, _) => Some(registers[Gpr::Rsi] as u8),
            (_, is_counted) => (!is_counted).then_some(0),
        };
        let arguments = if has(&["len", "chr"]) { &[Gpr::Rdi][..] } else { &[Gpr::Rdi, Gpr::Rsi] };
        Ok(arguments.iter().map(|it| registers[*it]).any(|start| {
            let before = range.start.checked_sub(start).filter(|it| *it < limit);
            range.contains(start)
                || before.is_some_and(|length| {
                    end.is_none_or(|end| !self.read(start, length as usize).contains(&end))
                })
        }))
    }
}
