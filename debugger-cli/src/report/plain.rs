//! A report as text for a log.

use super::github;
use super::model::{Activity, Finding, Frame, Location, Report, State, Thread};
use crate::{explain, text};

const LINE_WIDTH: usize = 1200;
/// What follows this many lines of failures and threads is left to `--json`.
const MAX_BODY: usize = 400;
/// How many frames are shown of the thread that failed, and of another.
const DEEP: usize = 16;
const SHALLOW: usize = 6;

#[derive(Default)]
struct Page(Vec<String>);

pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.add(format!("=== {}: {}", report.title, report.headline));
    page.add(format!("Trace:   {}", report.path));
    for (name, value) in &report.facts {
        page.add(format!("{:9}{value}", format!("{name}:")));
    }
    report.warnings.iter().for_each(|warning| page.add(format!("Warning: {warning}")));
    for (index, line) in report.error.iter().flat_map(|it| it.lines()).take(MAX_BODY).enumerate() {
        page.add(format!("{:9}{line}", if index == 0 { "Error:" } else { "" }));
    }
    if let Some(explained) = &report.explanation {
        page.heading("Explanation:".into());
        explain::plain::body(explained).iter().for_each(|line| page.add(format!("  {line}")));
    }
    page.0.extend(body(report).0);
    if !report.output.is_empty() {
        page.heading("Last output:".into());
        report.output.iter().for_each(|line| page.add(format!("  | {line}")));
    }
    if let Some(open) = &report.open {
        page.heading("To debug it there:".into());
        page.add(format!("  {open}"));
        if let Some(option) = report.source_map.as_ref().filter(|_| report.location.is_some()) {
            page.add(format!("In another checkout, add {option}"));
        }
    }
    let safe = |line: &String| {
        let line = text::escaped(line.replace('\t', "    "));
        github::disarmed(text::shortened(&line, LINE_WIDTH).trim_end()) + "\n"
    };
    page.0.iter().map(safe).collect()
}

fn body(report: &Report) -> Page {
    let mut page = Page::default();
    for (index, finding) in report.failures.iter().enumerate() {
        page.heading(format!("Failure {}: {}", index + 1, finding.description));
        page.finding(finding, index == 0);
        if report.open.as_ref() != Some(&finding.open) {
            page.add(format!("  To debug it: {}", finding.open));
        }
    }
    page.more(report.more_failures, "failures");
    for process in &report.killed {
        page.heading(format!("Threads of {}:", process.description));
        page.threads(&process.threads, process.more_threads);
    }
    page.more(report.more_killed, "processes");
    if page.0.len() > MAX_BODY {
        page.0.truncate(MAX_BODY);
        page.add("... the rest is left out; `replay report --json` has it".into());
    }
    page
}

impl Page {
    fn add(&mut self, line: String) {
        self.0.push(line);
    }

    fn heading(&mut self, line: String) {
        self.0.extend([String::new(), line]);
    }

    fn more(&mut self, count: usize, what: &str) {
        if count > 0 {
            self.add(format!("  ... and {count} more {what}"));
        }
    }

    fn finding(&mut self, finding: &Finding, is_first: bool) {
        let Some((failed, others)) = finding.threads.split_first() else {
            return self.source(finding.location.as_ref());
        };
        self.backtrace(failed, if is_first { DEEP } else { SHALLOW });
        if is_first && !others.is_empty() {
            self.heading("Other threads at that moment:".into());
            self.threads(others, finding.more_threads);
        }
    }

    /// Those of a pool all stand at one place, which is shown once.
    fn threads(&mut self, threads: &[Thread], more: usize) {
        for (index, thread) in threads.iter().enumerate() {
            let doing = thread.activity.as_ref().map_or(String::new(), |it| activity(it, true));
            let title =
                format!("  Thread {} \"{}\" (tid {})", thread.number, thread.name, thread.tid);
            self.add(format!("{title} {doing}"));
            let is_twin =
                |it: &&Thread| it.frames.iter().map(code).eq(thread.frames.iter().map(code));
            match threads[..index].iter().find(is_twin) {
                Some(twin) => self.add(format!("    the same frames as thread {}", twin.number)),
                None if thread.own_frame().is_none() => self.backtrace(thread, SHALLOW / 2),
                None => self.backtrace(thread, SHALLOW),
            }
        }
        self.more(more, "threads");
    }

    /// Of a run of library frames, only the one that the user's code called is shown.
    fn backtrace(&mut self, thread: &Thread, limit: usize) {
        let (frames, mut shown) = (&thread.frames, 0);
        let has_own = thread.own_frame().is_some();
        let is_shown = |number: usize| {
            !has_own || frames[number].own || frames.get(number + 1).is_some_and(|it| it.own)
        };
        let mut number = 0;
        while number < frames.len() && shown < limit {
            let folded = (number..frames.len()).take_while(|it| !is_shown(*it)).count();
            if folded > 1 {
                self.add(format!("    ... {folded} library frames"));
                number += folded;
                continue;
            }
            let frame = &frames[number];
            self.add(format!("    #{number:<2} {}", code(frame)));
            self.source(frame.location.as_ref().filter(|_| frame.own));
            (number, shown) = (number + 1, shown + 1);
        }
        if number < frames.len() || thread.has_more_frames {
            self.add("    ... more frames follow".into());
        }
    }

    fn source(&mut self, location: Option<&Location>) {
        if let Some(Location { line, source: Some(source), .. }) = location {
            self.add(format!("        {line} | {source}"));
        }
    }
}

pub fn place(location: &Location) -> String {
    format!("{}:{}", location.file, location.line)
}

/// Such as `check at src/lib.rs:8`.
pub fn code(frame: &Frame) -> String {
    let function = frame.function.as_deref().unwrap_or("??");
    match (&frame.location, &frame.module) {
        (Some(location), _) => format!("{function} at {}", place(location)),
        (None, Some(module)) => format!("{function} from {module}"),
        (None, None) => function.into(),
    }
}

/// Such as `thread 2 had waited 4.0 s in futex, in take at queue.c:12`.
pub fn standing(thread: &Thread) -> String {
    let doing = thread.activity.as_ref().map_or("stood".into(), |it| activity(it, false));
    let frame = thread.own_frame().or(thread.frames.first());
    let place = frame.map_or(String::new(), |frame| format!(", in {}", code(frame)));
    format!("thread {} {doing}{place}", thread.number)
}

fn activity(activity: &Activity, has_arguments: bool) -> String {
    let call = match has_arguments {
        true => &activity.call_with_arguments,
        false => activity.call.as_deref().unwrap_or_default(),
    };
    match (activity.polling, activity.state) {
        (Some(polling), state) => {
            let now =
                if state == State::Waiting { format!(", the last {call}") } else { "".into() };
            format!("had polled for {:.1} s, with {} calls{now}", polling.seconds, polling.calls)
        }
        (None, State::Waiting) => format!("had waited {:.1} s in {call}", activity.seconds),
        (None, State::Running) => {
            format!("had spun for {:.1} s with no system call", activity.seconds)
        }
    }
}
