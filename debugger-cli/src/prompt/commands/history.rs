//! The commands that only a recording allows.

use super::{Outcome, Prompt, first_word, no_arguments, number, refuse, required, unescaped};
use crate::explain::{self, model::Explained};
use crate::opening::{self, At};
use crate::prompt::reports::place;
use crate::{describe, text};
use retake_debugger::source::symbols::Line;
use retake_debugger::source::{Failure, FailureKind, MAX_FAILURES, Relevance, Session};

pub fn when(prompt: &mut Prompt, text: &str) -> Outcome {
    no_arguments(text)?;
    prompt.say(prompt.session.moment().to_string());
    Ok(())
}

pub fn goto(prompt: &mut Prompt, text: &str) -> Outcome {
    let text = required(text, "a moment, a bookmark, start or end")?;
    if let Some(entry) = text.strip_prefix('#') {
        return super::why::go_to_entry(prompt, entry);
    }
    let report = match (
        prompt.bookmarks.iter().find(|(name, _)| name == text),
        opening::parse_at(text),
    ) {
        (Some((_, mark)), _) => prompt.session.go_to_mark(mark)?,
        (None, Ok(At::Start(goal))) => prompt.session.go_to(goal)?,
        (None, Ok(At::Failure)) => return failures(prompt, "1"),
        (None, Err(_)) => {
            return refuse(format!(
                "\"{text}\" is neither a bookmark nor a moment. A moment looks like 2:1803:401136, as `when` prints it."
            ));
        }
    };
    prompt.report(&report, false)
}

pub fn bookmark(prompt: &mut Prompt, text: &str) -> Outcome {
    if opening::parse_at(text).is_ok() || text.starts_with('#') {
        return refuse(format!("`goto {text}` already means something; choose another name."));
    }
    let mut unused = (1u32..)
        .map(|it| it.to_string())
        .filter(|name| prompt.bookmarks.iter().all(|it| it.0 != *name));
    let name = if text.is_empty() { unused.next().unwrap_or_default() } else { text.into() };
    prompt.say(format!("Bookmark {name} at {}.", prompt.session.moment()));
    prompt.bookmarks.retain(|(other, _)| *other != name);
    prompt.bookmarks.push((name, prompt.session.mark()));
    Ok(())
}

pub fn bookmarks(prompt: &mut Prompt, _: &str) -> Outcome {
    let rows: Vec<_> = prompt
        .bookmarks
        .iter()
        .map(|(name, mark)| vec![name.clone(), mark.moment.to_string()])
        .collect();
    prompt.say_table(&if rows.is_empty() { vec![vec!["No bookmarks.".into()]] } else { rows });
    Ok(())
}

pub fn undo(prompt: &mut Prompt, text: &str) -> Outcome {
    no_arguments(text)?;
    let report = prompt.session.undo()?;
    prompt.report(&report, false)
}

pub fn process(prompt: &mut Prompt, text: &str) -> Outcome {
    let (trace, current) = (prompt.session.debugger.trace(), prompt.session.debugger.process());
    if text.is_empty() {
        let mut rows = vec![["  PID", "Parent", "Ending", "Command"].map(String::from).to_vec()];
        rows.extend(trace.processes().iter().map(|process| {
            vec![
                format!(
                    "{} {}",
                    if std::ptr::eq(process, current) { '*' } else { ' ' },
                    process.pid
                ),
                process.parent.map_or("-".into(), |index| trace.processes()[index].pid.to_string()),
                process.ending.map_or("cut short".into(), describe::ending),
                text::shortened(
                    &text::command_line(retake_debugger::last_arguments(trace, process)),
                    200,
                ),
            ]
        }));
        prompt.say_table(&rows);
        return Ok(());
    }
    let pid: u32 = number(text, "a process id")?;
    let Some(process) = trace.processes().iter().rfind(|it| it.pid == pid) else {
        return refuse(format!("The trace has no process {pid}; `process` lists them."));
    };
    let report = prompt.session.change_process(process)?;
    prompt.report(&report, false)
}

fn code_at(function: Option<&String>, line: Option<&Line>) -> String {
    let function = text::escaped(function.map_or("??", String::as_str));
    line.map_or(function.clone(), |line| format!("{function} at {}", place(line)))
}

/// Such as `Rust panic in thread 2, in check at lib.rs:8: it is odd`.
pub fn describe_failure(session: &Session, failure: &Failure) -> String {
    let kind = match failure.kind {
        FailureKind::Signal(signal) => format!("fatal signal {}", describe::signal(signal)),
        FailureKind::Timeout => "time-out".into(),
        FailureKind::Assertion => "failed assertion".into(),
        FailureKind::Panic => "Rust panic".into(),
        FailureKind::ReturnedError => "returned error".into(),
        FailureKind::Exception => "uncaught exception".into(),
        FailureKind::Terminate => "std::terminate".into(),
        FailureKind::Expectation => "failed GoogleTest expectation".into(),
        FailureKind::Sanitizer => "sanitizer report".into(),
    };
    let process = match session.debugger.trace().processes().len() {
        1 => String::new(),
        _ => format!(" of process {}", failure.pid),
    };
    let message = if failure.message.is_empty() {
        String::new()
    } else {
        format!(": {}", text::escaped(&failure.message))
    };
    let (thread, code) = (
        session.thread_number(failure.task),
        code_at(failure.function.as_ref(), failure.line.as_ref()),
    );
    let doubt = if failure.is_in_shared_code { " [last certain line]" } else { "" };
    format!("{kind} in thread {thread}{process}, in {code}{doubt}{message}")
}

pub fn failures(prompt: &mut Prompt, text: &str) -> Outcome {
    if text.is_empty() {
        return list_failures(prompt);
    }
    let failure = match number::<usize>(text, "a failure's number")? {
        1 => prompt.session.first_failure()?,
        number => prompt.session.failures()?.into_iter().nth(number.wrapping_sub(1)),
    };
    let Some(failure) = failure else {
        return refuse(format!(
            "There is no failure {text}. `failures` lists them, and `goto end` goes to the end."
        ));
    };
    let report = prompt.session.go_to_failure(&failure)?;
    prompt.say(format!("Failure {text}: {}", describe_failure(&prompt.session, &failure)));
    prompt.report(&report, false)
}

fn list_failures(prompt: &mut Prompt) -> Outcome {
    let failures = prompt.session.failures()?;
    if failures.is_empty() {
        prompt.say("No failures: no fatal signal, assertion, panic, exception, expectation or sanitizer report.");
    }
    for (index, failure) in failures.iter().enumerate() {
        if index == 0 || failures[index - 1].relevance != failure.relevance {
            prompt.say(match failure.relevance {
                Relevance::Led => "Led to the command's status:",
                Relevance::Possible => "May have played a part:",
                Relevance::Harmless => "Did not lead to the command's status:",
            });
        }
        prompt.say(format!(
            "{:>3}  {}  {}",
            index + 1,
            failure.mark.moment,
            describe_failure(&prompt.session, failure)
        ));
    }
    if failures.len() >= MAX_FAILURES {
        prompt.say(format!("Of each process, at most {MAX_FAILURES} and its end are listed."));
    }
    Ok(())
}

pub fn explain(prompt: &mut Prompt, text: &str) -> Outcome {
    no_arguments(text)?;
    let process = prompt.session.debugger.process();
    let explanation = explain::with_progress(&mut prompt.session, process)?;
    let explained = Explained::new(&prompt.session, process, &explanation);
    explain::plain::render(&explained).iter().for_each(|line| prompt.say(text::escaped(line)));
    prompt.entries = explanation.claims().map(|claim| claim.moment).collect();
    if !prompt.entries.is_empty() {
        prompt.say("\n`goto #N` goes to one of these.");
    }
    Ok(())
}

pub fn last_write(prompt: &mut Prompt, text: &str) -> Outcome {
    let (report, [before, written]) =
        prompt.session.go_to_last_write(required(text, "an expression")?)?;
    let thread = prompt.session.thread_number(prompt.session.task());
    prompt.say(format!("At {}, thread {thread} writes {text}.", prompt.session.moment()));
    prompt.say(format!("Old value = {before}\nNew value = {written}"));
    prompt.report(&report, false)
}

pub fn history(prompt: &mut Prompt, text: &str) -> Outcome {
    let (console, mut is_past, mut count) = (prompt.console.clone(), true, 0u64);
    prompt.session.history(required(text, "an expression")?, &mut |session, change| {
        if change.is_future && std::mem::take(&mut is_past) && count > 0 {
            console.say("-- now --");
        }
        let code = match change.is_initial {
            true => "from the start".into(),
            false => format!("in {}", code_at(change.function.as_ref(), change.line.as_ref())),
        };
        let thread = session.thread_number(change.moment.task);
        console.say(format!(
            "{:<24} thread {thread} {code}: {}",
            change.moment.to_string(),
            change.text
        ));
        count += 1;
        !console.is_broken()
    })?;
    if count == 0 {
        prompt.say(format!("Nothing changes {text}."));
    }
    Ok(())
}

pub fn goto_output(prompt: &mut Prompt, text: &str) -> Outcome {
    let (wanted, text) = match first_word(text) {
        ("-n", rest) => {
            (number(first_word(rest).0, "the number of an occurrence")?, first_word(rest).1)
        }
        _ => (1, text),
    };
    let quoted = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    let text = quoted.map_or(text.into(), unescaped);
    let (report, count) =
        prompt.session.go_to_output(required(&text, "the text to look for")?.as_bytes(), wanted)?;
    if count > 1 {
        prompt.say(format!("This is {wanted} of the {count} times that it was printed; `goto-output -n N` chooses another."));
    }
    prompt.report(&report, false)
}
