//! What the panes show, gathered once after each command. All its text is safe for a terminal.

use crate::prompt::Prompt;
use crate::text;
use retake_debugger::Error;
use retake_debugger::activity::Activity;
use retake_debugger::source::values::Style;
use retake_debugger::source::{Effort, Resolved, StackFrame};
use retake_trace_format::record::Stream;
use retake_trace_format::{SpaceId, TaskId};

/// No pane is taller than this.
const MAX_ROWS: usize = 60;
const MAX_OUTPUT: usize = 64 << 10;
/// How much machine code is shown before and after the pc.
const CODE_MARGIN: u64 = 4096;

/// With tabs as spaces.
pub fn plain(bytes: impl AsRef<[u8]>) -> String {
    let mut line = String::new();
    for (index, part) in bytes.as_ref().split(|byte| *byte == b'\t').enumerate() {
        let padding = if index == 0 { 0 } else { 8 - line.chars().count() % 8 };
        line.extend(std::iter::repeat_n(' ', padding));
        line += &text::escaped(part);
    }
    line
}

pub struct CodeRow {
    pub label: String,
    pub text: String,
    pub has_breakpoint: bool,
}

#[derive(Default)]
pub struct Code {
    pub title: String,
    pub rows: Vec<CodeRow>,
    pub current: Option<usize>,
    /// The row to have in the middle.
    pub centre: usize,
}

impl Code {
    /// `scroll`, if that stays within the rows.
    pub fn clamped(&self, scroll: i32) -> i32 {
        scroll.clamp(-(self.centre as i32), self.rows.len().saturating_sub(self.centre) as i32)
    }
}

pub struct Local {
    pub name: String,
    pub text: String,
    pub has_changed: bool,
    pub is_recovered: bool,
}

#[derive(Default)]
pub struct Scene {
    pub code: Code,
    /// Each with whether it is selected.
    pub frames: Vec<(String, bool)>,
    pub locals: Vec<Local>,
    pub output: Vec<(Stream, String)>,
    pub activity: Option<(SpaceId, Activity)>,
    pub names: Vec<(TaskId, String)>,
    /// The frame whose locals are shown, and the moment.
    shown: Option<(StackFrame, String)>,
}

impl Scene {
    pub fn refresh(&mut self, prompt: &mut Prompt, shows_machine_code: bool) -> Result<(), Error> {
        let frame = prompt.session.selected_frame()?;
        let source = if shows_machine_code { None } else { source_code(prompt, &frame)? };
        self.code = source.map_or_else(|| machine_code(prompt, &frame), Ok)?;
        self.output = output_so_far(prompt);
        let threads = prompt.session.debugger.threads()?;
        self.names = threads.iter().map(|it| (it.task.id, text::escaped(&it.name))).collect();
        let (trace, space) =
            (prompt.session.debugger.trace(), prompt.session.debugger.timeline.space());
        if self.activity.as_ref().is_none_or(|(known, _)| *known != space) {
            self.activity = Some((space, Activity::of(trace, space)?));
        }
        self.refresh_locals(prompt, &frame)?;
        let selected = prompt.session.frame_number();
        self.frames.clear();
        for number in (selected.saturating_sub(MAX_ROWS / 4)..).take(MAX_ROWS / 2) {
            let Some(frame) = prompt.session.frame(frame.task, number)? else { break };
            self.frames.push((
                format!("#{number:<2} {}", prompt.summarise_frame(&frame)),
                number == selected,
            ));
        }
        Ok(())
    }

    fn refresh_locals(&mut self, prompt: &mut Prompt, frame: &StackFrame) -> Result<(), Error> {
        let (style, moment) =
            (Style { is_nested: true, ..Style::default() }, prompt.session.moment().to_string());
        let mut variables = prompt.session.arguments(frame, style, Effort::Glance)?;
        variables.extend(prompt.session.locals(frame, style, Effort::Glance)?);
        let before = self
            .shown
            .replace((frame.clone(), moment.clone()))
            .filter(|(it, _)| it.is_same_call(frame));
        // Marks stay until the program moves.
        let has_moved =
            before.as_ref().is_none_or(|(it, then)| *then != moment || it.line != frame.line);
        let mut earlier = std::mem::take(&mut self.locals);
        earlier.retain(|_| before.is_some());
        for shown in variables {
            let (name, text) = (plain(&shown.name), plain(&shown.text));
            let old =
                earlier.iter().position(|it| it.name == name).map(|index| earlier.remove(index));
            let has_changed =
                old.is_some_and(|old| old.text != text || (old.has_changed && !has_moved));
            self.locals.push(Local { name, text, has_changed, is_recovered: shown.is_recovered() });
        }
        Ok(())
    }
}

fn breakpoints(prompt: &mut Prompt) -> Result<Vec<Resolved>, Error> {
    let enabled = prompt.session.points()?.iter().filter(|point| point.is_enabled);
    Ok(enabled.flat_map(|point| point.sites()).cloned().collect())
}

/// What `list` showed last, or else the frame's line.
fn source_code(prompt: &mut Prompt, frame: &StackFrame) -> Result<Option<Code>, Error> {
    let listed = prompt.listing.as_ref().map(|it| (it.file.clone(), it.first.midpoint(it.last)));
    let Some((file, centre)) = listed.or(frame.line.clone().map(|line| (line.file, line.number)))
    else {
        return Ok(None);
    };
    let Ok(source) = prompt.session.sources.text(&file) else { return Ok(None) };
    let sites = breakpoints(prompt)?;
    let marked: Vec<_> =
        sites.iter().filter_map(Resolved::line).filter(|it| it.file.path == file.path).collect();
    let rows = source.lines.iter().zip(1..).map(|(text, number)| CodeRow {
        label: format!("{number:>4}"),
        text: plain(text),
        has_breakpoint: marked.iter().any(|line| line.number == number),
    });
    Ok(Some(Code {
        title: plain(&file.name),
        rows: rows.collect(),
        current: frame
            .line
            .as_ref()
            .filter(|it| it.file.path == file.path)
            .map(|it| it.number as usize - 1),
        centre: (centre as usize).min(source.lines.len()).saturating_sub(1),
    }))
}

fn machine_code(prompt: &mut Prompt, frame: &StackFrame) -> Result<Code, Error> {
    let (pc, program, sites) =
        (frame.registers.pc, prompt.session.program()?, breakpoints(prompt)?);
    let function = program.function_at(frame.registers.lookup_pc());
    // Only the start of a function or of a row is known to be that of an instruction.
    let piece = function
        .as_ref()
        .and_then(|it| it.ranges.iter().find(|range| range.contains(frame.registers.lookup_pc())));
    let starts = [piece.map(|it| it.start), program.row_at(pc).map(|row| row.range.start)];
    let start =
        starts.into_iter().flatten().find(|it| pc.wrapping_sub(*it) <= CODE_MARGIN).unwrap_or(pc);
    let end = piece.map_or(u64::MAX, |it| it.end().max(pc + 1)).min(pc.saturating_add(CODE_MARGIN));
    let instructions = prompt.instructions(start, end - start, usize::MAX)?;
    let current = instructions.iter().position(|it| it.address == pc);
    let rows = instructions.iter().map(|it| CodeRow {
        label: format!("{:#x}", it.address),
        text: plain(&it.text),
        has_breakpoint: sites.iter().any(|resolved| resolved.site.address == it.address),
    });
    let title = plain(function.and_then(|it| it.name.clone()).unwrap_or("Machine code".into()));
    Ok(Code { title, rows: rows.collect(), current, centre: current.unwrap_or(0) })
}

/// The last lines that this process has written before this moment.
fn output_so_far(prompt: &Prompt) -> Vec<(Stream, String)> {
    let timeline = &prompt.session.debugger.timeline;
    let all = timeline.journal().output().rev();
    let mut size = 0;
    let recent: Vec<_> = all
        .skip_while(|printed| printed.place >= timeline.place())
        .take_while(|printed| {
            let fits = size < MAX_OUTPUT;
            size += printed.bytes.len();
            fits
        })
        .collect();
    let mut lines: Vec<(Stream, Vec<u8>)> = Vec::new();
    for printed in recent.into_iter().rev() {
        for part in printed.bytes.split_inclusive(|byte| *byte == b'\n') {
            match lines.last_mut().filter(|(_, line)| !line.ends_with(b"\n")) {
                Some((_, line)) => line.extend_from_slice(part),
                None => lines.push((printed.stream, part.into())),
            }
        }
    }
    let last = &lines[lines.len().saturating_sub(MAX_ROWS)..];
    last.iter().map(|(stream, line)| (*stream, plain(line.trim_ascii_end()))).collect()
}
