//! How stops, frames and values are put into words. The shapes are gdb's.

use super::interpreter::{Outcome, Prompt};
use crate::{describe, opening, text};
use retake_debugger::Error;
use retake_debugger::source::symbols::Line;
use retake_debugger::source::values::Style;
use retake_debugger::source::{
    Cause, Effort, FrameKind, Recovery, Report, Shown, StackFrame, Watch,
};
use retake_debugger::timeline::WatchKind;
use retake_trace_format::TaskId;

pub fn place(line: &Line) -> String {
    format!("{}:{}", text::escaped(&line.file.name), line.number)
}

pub fn watch_title(watch: &Watch, number: u32) -> String {
    let kind = match watch.kind {
        WatchKind::Read => "Read watchpoint",
        WatchKind::Access => "Access (read/write) watchpoint",
        _ => "Watchpoint",
    };
    format!("{kind} {number}: {}", watch_subject(watch))
}

pub fn watch_subject(watch: &Watch) -> String {
    let is_marked = watch.is_of_location() && watch.kind == WatchKind::Change;
    format!("{}{}", if is_marked { "-location " } else { "" }, watch.expression)
}

/// Such as `at list.c:12, moment 1:80:401136`.
pub fn origin(recovery: &Recovery) -> String {
    let line = recovery.line.as_ref().map_or(String::new(), |line| format!("{}, ", place(line)));
    format!("at {line}moment {}", recovery.moment)
}

/// For a value that was found, but is no longer the variable's.
pub fn outdated(recovery: &Recovery) -> Option<String> {
    let (old, line) = recovery.outdated.as_ref()?;
    Some(format!(
        "{} was {old} {}, but line {} has assigned to it since",
        recovery.name,
        origin(recovery),
        line.number
    ))
}

/// The value, and for one that was recovered, from where.
pub fn annotated(shown: &Shown) -> String {
    let own = |it: &Recovery| {
        if it.name == shown.name { "last seen".into() } else { format!("{} last seen", it.name) }
    };
    let notes = shown.recoveries.iter().map(|it| match outdated(it) {
        Some(words) => format!("  <{words}>"),
        None => format!("  <{} {}>", own(it), origin(it)),
    });
    let advice = match shown.is_out_of_reach && shown.text.contains("<optimized out>") {
        true => "  <`print` looks further back>",
        false => "",
    };
    format!("{}{}{advice}", shown.text, notes.collect::<String>())
}

fn signal_description(signal: i32) -> String {
    // SAFETY: the string stays valid until this thread's next call, and is copied before that.
    let text = unsafe {
        libc::strsignal(signal).as_ref().map(|it| std::ffi::CStr::from_ptr(it).to_string_lossy())
    };
    format!("{}, {}", describe::signal(signal), text.unwrap_or_default())
}

impl Prompt<'_> {
    /// Such as `main (argc=1) at list.c:12`.
    pub fn describe_frame(&mut self, frame: &StackFrame, effort: Effort) -> Result<String, Error> {
        if frame.kind == FrameKind::Signal {
            return Ok("<signal handler called>".into());
        }
        let style = Style { is_brief: true, is_nested: true, ..Style::default() };
        let arguments = self.session.arguments(frame, style, effort)?.into_iter().map(|it| {
            format!("{}={}{}", it.name, it.text, if it.is_recovered() { " <earlier>" } else { "" })
        });
        let arguments = arguments.collect::<Vec<_>>().join(", ");
        let start = match frame.has_left_by_tail_call() {
            true => "[tail call] ".into(),
            false if frame.is_at_statement || frame.has_inlined_callee => String::new(),
            false => format!("{:#018x} in ", frame.registers.pc),
        };
        let program = self.session.program()?;
        let end = match (&frame.line, program.module_at(frame.registers.lookup_pc())) {
            (Some(line), _) if frame.shared_code.is_some() => {
                format!(" at {} [last certain line]", place(line))
            }
            (Some(line), _) => format!(" at {}", place(line)),
            (None, Some(loaded)) => format!(" from {}", loaded.module.path().display()),
            (None, None) => String::new(),
        };
        Ok(text::escaped(format!(
            "{start}{} ({arguments}){end}",
            frame.name.as_deref().unwrap_or("??")
        )))
    }

    /// The same with no address, arguments or folder, for a narrow pane.
    pub fn summarise_frame(&self, frame: &StackFrame) -> String {
        let unnamed =
            if frame.kind == FrameKind::Signal { "<signal handler called>" } else { "??" };
        let line = frame.line.as_ref().map_or(String::new(), |line| {
            let doubt = if frame.shared_code.is_some() { " or later" } else { "" };
            format!(" at {}{doubt}", place(line).rsplit('/').next().unwrap_or_default())
        });
        let mark = if frame.has_left_by_tail_call() { "[tail call] " } else { "" };
        text::escaped(format!("{mark}{}{line}", frame.name.as_deref().unwrap_or(unnamed)))
    }

    pub(super) fn say_frame(&mut self, number: usize, frame: &StackFrame) -> Outcome {
        let description = self.describe_frame(frame, Effort::Glance)?;
        self.say(format!("#{number:<2} {description}"));
        Ok(())
    }

    pub(super) fn say_shared_code(&self, frame: &StackFrame) {
        let Some(shared) = &frame.shared_code else { return };
        let lines: Vec<_> =
            shared.alternatives.iter().map(|line| line.number.to_string()).collect();
        self.say(match lines.is_empty() {
            true => {
                "    The compiler has kept no line for this code, which comes after the line shown."
                    .into()
            }
            false => format!(
                "    The compiler has merged this code with another branch's; it may be line {}.",
                lines.join(" or ")
            ),
        });
    }

    /// The text of the frame's line, after `prefix`.
    pub(super) fn say_source(&mut self, frame: &StackFrame, prefix: &str) {
        self.listing = None;
        let Some(line) = &frame.line else { return };
        let source = self.session.sources.text(&line.file);
        self.pass_on_warnings();
        let text = source.map(|source| {
            let text = source.lines.get(line.number as usize - 1).cloned();
            text.unwrap_or_else(|| {
                format!("{} has only {} lines.", source.path.display(), source.lines.len())
            })
        });
        let text = text.unwrap_or_else(|problem| {
            match self.missing_sources.insert(line.file.path.clone()) {
                true => problem,
                false => format!("in {}", line.file.name),
            }
        });
        self.say(format!("{prefix}{}\t{text}", line.number));
        self.say_shared_code(frame);
    }

    pub(super) fn say_selected_frame(&mut self) -> Outcome {
        let frame = self.session.selected_frame()?;
        self.say_frame(self.session.frame_number(), &frame)?;
        self.say_source(&frame, "");
        Ok(())
    }

    /// Such as `Thread 4242.4243`.
    pub(super) fn target_id(&self, task: TaskId) -> String {
        let task = self.session.debugger.trace().task(task);
        task.map_or(String::new(), |task| format!("Thread {}.{}", task.pid, task.tid))
    }

    /// Such as `Thread 2 "worker"`, if the process ever has more than one.
    fn thread_title(&mut self) -> Result<Option<String>, Error> {
        if self.session.task_numbered(2).is_none() {
            return Ok(None);
        }
        let (task, threads) = (self.session.task(), self.session.debugger.threads()?);
        let name = threads.iter().find(|it| it.task.id == task).map(|it| text::escaped(&it.name));
        Ok(Some(format!(
            "Thread {} \"{}\"",
            self.session.thread_number(task),
            name.unwrap_or_default()
        )))
    }

    /// Says what `cause` needs lines for, and returns what goes before the frame.
    fn say_cause(&mut self, cause: &Cause) -> Result<Option<String>, Error> {
        let thread = self.thread_title()?;
        let hit = thread.as_ref().map_or(String::new(), |it| format!("{it} hit "));
        self.say(match cause {
            Cause::Breakpoint { number, is_temporary } => {
                let kind = if *is_temporary { "Temporary breakpoint" } else { "Breakpoint" };
                return Ok(Some(format!("\n{hit}{kind} {number}, ")));
            }
            Cause::Returned { .. } => return Ok(None),
            Cause::Watch { number, watch, old, new } => {
                let values = if old == new || watch.kind == WatchKind::Read { format!("Value = {new}") } else { format!("Old value = {old}\nNew value = {new}") };
                format!("\n{hit}{}\n\n{values}", watch_title(watch, *number))
            }
            Cause::WatchEnded { number } => format!(
                "\nWatchpoint {number} deleted because the program has left the block in\nwhich its expression is valid."
            ),
            Cause::BadCondition { number, problem } => format!("Error in testing the condition of {number}: {problem}"),
            Cause::Signal(signal) => {
                format!("\n{} received signal {}.", thread.as_deref().unwrap_or("Program"), signal_description(*signal))
            }
            Cause::Interrupted => "\nInterrupted.".into(),
            Cause::Beginning if self.session.debugger.timeline.begins_late() => {
                "\nNo more reverse-execution history.\nThis is the start of the history; the trace has nothing earlier.".into()
            }
            Cause::Beginning => "\nNo more reverse-execution history.".into(),
            Cause::End => format!("\nNo more reverse-execution history.\n{}", opening::describe_end(&self.session.debugger).trim_end()),
            Cause::ThreadEnded => "\nThe thread has ended.".into(),
        });
        Ok(None)
    }

    /// Says where a motion has ended, and why. A short one within a function shows only its line.
    pub(super) fn report(&mut self, report: &Report, is_short: bool) -> Outcome {
        let task = self.session.task();
        if report.is_new_process {
            let (trace, process) = (self.session.debugger.trace(), self.session.debugger.process());
            self.say(format!("[Switching to {}]", opening::describe_process(trace, process)));
        }
        if report.is_new_thread && !(report.is_new_process && self.session.thread_number(task) == 1)
        {
            self.say(format!(
                "[Switching to thread {} ({})]",
                self.session.thread_number(task),
                self.target_id(task)
            ));
        }
        let mut title = None;
        for cause in &report.causes {
            title = title.or(self.say_cause(cause)?);
        }
        let frame = self.session.selected_frame()?;
        let mut prefix = String::new();
        if self.session.frame_number() > 0 {
            self.say_frame(self.session.frame_number(), &frame)?;
        } else if !is_short
            || report.is_new_frame
            || !report.causes.is_empty()
            || frame.line.is_none()
        {
            let description = self.describe_frame(&frame, Effort::Glance)?;
            self.say(title.unwrap_or_default() + &description);
        } else if !frame.is_at_statement {
            prefix = format!("{:#018x}\t", frame.registers.pc);
        }
        self.say_source(&frame, &prefix);
        super::commands::data::show_displays(self)?;
        for cause in &report.causes {
            match cause {
                Cause::Returned { number, text } => {
                    self.say(format!("Value returned is ${number} = {text}"))
                }
                // So that a file of commands ends too.
                Cause::Interrupted => self.session.debugger.interrupt(),
                _ => {}
            }
        }
        Ok(())
    }
}
