//! Setting, changing and listing breakpoints and watchpoints.

use super::{Outcome, Prompt, chosen, first_word, number, refuse, required};
use crate::prompt::reports::{place, watch_subject, watch_title};
use retake_debugger::Error;
use retake_debugger::source::{Location, Point, PointKind, Resolved};
use retake_debugger::timeline::WatchKind;

/// Splits at the first `keyword` that stands alone, outside quotes.
fn split_at_keyword<'t>(text: &'t str, keyword: &str) -> (&'t str, Option<&'t str>) {
    let stands_alone = |at: &usize| {
        let (before, after) = (&text[..*at], &text[at + keyword.len()..]);
        before.chars().next_back().is_none_or(char::is_whitespace)
            && after.chars().next().is_none_or(|it| it.is_whitespace() || it == '(')
            && before.matches('"').count() % 2 == 0
    };
    match text.match_indices(keyword).map(|(at, _)| at).find(stands_alone) {
        Some(at) => (text[..at].trim_end(), Some(text[at + keyword.len()..].trim_start())),
        None => (text, None),
    }
}

/// Makes a point from `text`, which may end in a thread and a condition.
fn add(
    prompt: &mut Prompt,
    text: &str,
    is_temporary: bool,
    kind_of: impl FnOnce(&mut Prompt, &str) -> Result<PointKind, Error>,
) -> Result<Point, Error> {
    let (text, condition) = split_at_keyword(text, "if");
    let condition =
        condition.map(|it| required(it, "a condition after `if`")).transpose()?.map(String::from);
    let (text, task) = match split_at_keyword(text, "thread") {
        (subject, Some(thread)) if !thread.is_empty() => {
            (subject, Some(prompt.task_numbered(thread)?))
        }
        _ => (text, None),
    };
    let kind = kind_of(prompt, text)?;
    prompt.session.add_point(Point { condition, task, is_temporary, ..Point::new(kind) })
}

pub fn add_breakpoint(prompt: &mut Prompt, text: &str, is_temporary: bool) -> Outcome {
    let mut subject = String::new();
    let point = add(prompt, text, is_temporary, |prompt, text| {
        subject = text.into();
        Ok(PointKind::Break { location: prompt.location(text)?, sites: None })
    })?;
    let [first, others @ ..] = point.sites() else { return Ok(()) };
    let place = match first.line() {
        _ if !others.is_empty() => format!(": {subject}. ({} locations)", others.len() + 1),
        Some(line) => format!(": file {}, line {}.", line.file.name, line.number),
        None => String::new(),
    };
    let kind = if is_temporary { "Temporary breakpoint" } else { "Breakpoint" };
    prompt.say(format!("{kind} {} at {:#x}{place}", point.number, first.site.address));
    if let (PointKind::Break { location: Location::Line { number, .. }, .. }, Some(line)) =
        (&point.kind, first.line())
        && *number != line.number
    {
        prompt.say(format!(
            "Line {number} has no code of its own, so this is at the next line that has."
        ));
    }
    Ok(())
}

pub fn catch(prompt: &mut Prompt, text: &str) -> Outcome {
    match text {
        "throw" => add_breakpoint(prompt, "__cxa_throw", false),
        "catch" => add_breakpoint(prompt, "__cxa_begin_catch", false),
        "panic" => add_breakpoint(prompt, "rust_panic", false),
        _ => {
            refuse("The events are throw, catch and panic. For system calls, see `replay events`.")
        }
    }
}

pub fn add_watchpoint(prompt: &mut Prompt, text: &str, kind: WatchKind) -> Outcome {
    let (of_location, text) = match first_word(text) {
        ("-l" | "-location", rest) => (true, rest),
        _ => (false, text),
    };
    let point = add(prompt, text, false, |prompt, text| {
        Ok(PointKind::Watch(prompt.session.new_watch(
            required(text, "an expression")?,
            kind,
            of_location,
        )?))
    })?;
    if let PointKind::Watch(watch) = &point.kind {
        prompt.say(watch_title(watch, point.number));
    }
    Ok(())
}

fn numbers(prompt: &mut Prompt, text: &str) -> Result<Vec<u32>, Error> {
    let text = match first_word(text) {
        (word, rest) if !word.is_empty() && "breakpoints".starts_with(word) => rest,
        _ => text,
    };
    chosen(text, prompt.session.points()?.iter().map(|point| point.number).collect(), "breakpoint")
}

pub fn delete(prompt: &mut Prompt, text: &str) -> Outcome {
    if let ("display", rest) = first_word(text) {
        return super::data::undisplay(prompt, rest);
    }
    numbers(prompt, text)?.into_iter().for_each(|number| prompt.session.delete_point(number));
    Ok(())
}

pub fn clear(prompt: &mut Prompt, text: &str) -> Outcome {
    let location = prompt.location(text)?;
    let sites = prompt.session.sites(&location)?;
    let is_there = |it: &Resolved| {
        sites.iter().any(|site| {
            site.address == it.site.address
                && (site.statement.is_none() || site.statement == it.site.statement)
        })
    };
    let points = prompt.session.points()?.iter().filter(|point| point.sites().iter().any(is_there));
    let numbers: Vec<_> = points.map(|point| point.number).collect();
    for number in &numbers {
        prompt.session.delete_point(*number);
        prompt.say(format!("Deleted breakpoint {number}"));
    }
    if numbers.is_empty() {
        refuse("No breakpoint is there; `info breakpoints` lists them.")
    } else {
        Ok(())
    }
}

pub fn enable(prompt: &mut Prompt, text: &str, is_enabled: bool) -> Outcome {
    for number in numbers(prompt, text)? {
        prompt.session.point_mut(number)?.is_enabled = is_enabled;
    }
    Ok(())
}

pub fn condition(prompt: &mut Prompt, text: &str) -> Outcome {
    let (which, condition) = first_word(text);
    let which = number(which, "a breakpoint's number")?;
    prompt.session.set_condition(which, (!condition.is_empty()).then(|| condition.into()))?;
    if condition.is_empty() {
        prompt.say(format!("Breakpoint {which} now unconditional."));
    }
    Ok(())
}

pub fn ignore(prompt: &mut Prompt, text: &str) -> Outcome {
    let (which, count) = first_word(text);
    let (which, count) = (number(which, "a breakpoint's number")?, number(count, "a count")?);
    prompt.session.point_mut(which)?.ignored = count;
    prompt.say(format!("Will ignore next {count} crossings of breakpoint {which}."));
    Ok(())
}

fn row(number: &str, kind: &str, fate: &str, state: &str, rest: &str) -> String {
    format!("{number:<7} {kind:<15} {fate:<4} {state:<3} {rest}").trim_end().into()
}

fn describe_site(resolved: &Resolved) -> String {
    let function = resolved.function.as_ref().map_or(String::new(), |name| format!(" in {name}"));
    let line = resolved.line().map_or(String::new(), |line| format!(" at {}", place(line)));
    format!("{:#018x}{function}{line}", resolved.site.address)
}

pub fn list(prompt: &mut Prompt, text: &str) -> Outcome {
    let numbers = numbers(prompt, text)?;
    prompt.say(match numbers.is_empty() {
        true => "No breakpoints or watchpoints.".into(),
        false => row("Num", "Type", "Disp", "Enb", "Address            What"),
    });
    for number in numbers {
        let point = prompt.session.point_mut(number)?.clone();
        let (kind, rest) = match (&point.kind, point.sites()) {
            (PointKind::Watch(watch), _) => {
                let kind = match watch.kind {
                    WatchKind::Read => "read watchpoint",
                    WatchKind::Access => "acc watchpoint",
                    _ => "watchpoint",
                };
                (kind, format!("{:18} {}", "", watch_subject(watch)))
            }
            (_, []) => ("breakpoint", "<not in this program>".into()),
            (_, [only]) => ("breakpoint", describe_site(only)),
            _ => ("breakpoint", "<MULTIPLE>".into()),
        };
        let (fate, state) = (
            if point.is_temporary { "del" } else { "keep" },
            if point.is_enabled { "y" } else { "n" },
        );
        prompt.say(row(&number.to_string(), kind, fate, state, &rest));
        let details = [
            point.condition.as_ref().map(|condition| format!("stop only if {condition}")),
            point
                .task
                .map(|task| format!("stop only in thread {}", prompt.session.thread_number(task))),
            (point.hits > 0).then(|| {
                format!(
                    "breakpoint already hit {} time{}",
                    point.hits,
                    if point.hits == 1 { "" } else { "s" }
                )
            }),
            (point.ignored > 0).then(|| format!("ignore next {} hits", point.ignored)),
        ];
        details.into_iter().flatten().for_each(|detail| prompt.say(format!("\t{detail}")));
        for (index, site) in point.sites().iter().enumerate().filter(|_| point.sites().len() > 1) {
            prompt.say(row(
                &format!("{number}.{}", index + 1),
                "",
                "",
                state,
                &describe_site(site),
            ));
        }
    }
    Ok(())
}
