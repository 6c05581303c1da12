//! Backtraces, and choosing a frame or a thread.

use super::{Outcome, Prompt, chosen, count, first_word, info, number, refuse, required};
use retake_debugger::Error;
use retake_debugger::source::{Effort, StackFrame};
use retake_trace_format::TaskId;

impl Prompt<'_> {
    pub(super) fn task_numbered(&self, text: &str) -> Result<TaskId, Error> {
        let task = self.session.task_numbered(number(text, "a thread's number")?);
        task.map_or_else(
            || refuse(format!("Unknown thread {text}; `info threads` lists them.")),
            Ok,
        )
    }

    fn frame_numbered(&mut self, number: usize) -> Result<Option<StackFrame>, Error> {
        self.session.frame(self.session.task(), number)
    }

    fn count_frames(&mut self, limit: usize) -> Result<usize, Error> {
        let mut count = 0;
        while count < limit && self.frame_numbered(count)?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}

pub fn backtrace(prompt: &mut Prompt, text: &str) -> Outcome {
    let (mut is_full, mut limit) = (false, i64::MAX);
    for word in text.split_whitespace() {
        match word {
            "full" | "-full" => is_full = true,
            _ => limit = number(word, "a count of frames, or `full`")?,
        }
    }
    let wanted = limit.unsigned_abs() as usize;
    let first = if limit < 0 { prompt.count_frames(usize::MAX)?.saturating_sub(wanted) } else { 0 };
    let mut incomplete = Vec::new();
    for number in first.. {
        prompt.session.debugger.check_interrupt()?;
        let Some(frame) = prompt.frame_numbered(number)?.filter(|_| !prompt.is_over()) else {
            break;
        };
        if number - first == wanted {
            prompt.say("(More stack frames follow...)");
            break;
        }
        prompt.say_frame(number, &frame)?;
        prompt.say_shared_code(&frame);
        if is_full {
            info::say_locals(prompt, &frame, "        ", Effort::Glance)?;
        }
        // That is known once its caller has been looked for.
        prompt.frame_numbered(number + 1)?;
        if prompt.frame_numbered(number)?.is_some_and(|it| it.may_lack_callers) {
            incomplete.push(format!("#{number}"));
        }
    }
    if let Some(problem) = prompt.session.unwinding_problem(prompt.session.task()) {
        prompt.say(format!("Backtrace stopped: {problem}"));
    }
    if !incomplete.is_empty() {
        prompt.say(format!(
            "Tail calls may be missing after {}: the search ends at 16 in a row, and at `set search-limit`.",
            crate::text::shortened(&incomplete.join(", "), 60)
        ));
    }
    Ok(())
}

/// Whether `name` is `wanted`, with or without its scopes and template arguments.
fn is_named(name: &str, wanted: &str) -> bool {
    let mut depth = 0u32;
    let is_outside_brackets = |character: &char| {
        depth += u32::from(*character == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub((*character == '>').into());
        is_outside
    };
    let plain: String = name.chars().filter(is_outside_brackets).collect();
    [name, &plain].iter().any(|it| {
        it.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"))
    })
}

pub fn frame(prompt: &mut Prompt, text: &str) -> Outcome {
    let chosen = match first_word(text) {
        ("", _) => prompt.session.frame_number(),
        (word, name) if "function".starts_with(word) => {
            let name = required(name, "a function's name")?.trim_matches('\'');
            let mut number = 0;
            loop {
                match prompt.frame_numbered(number)? {
                    Some(frame) if frame.name.as_ref().is_some_and(|it| is_named(it, name)) => {
                        break number;
                    }
                    Some(_) => number += 1,
                    None => {
                        return refuse(format!(
                            "No frame for function \"{name}\"; `backtrace` lists them."
                        ));
                    }
                }
            }
        }
        ("level", text) | (text, _) => number(text, "a frame's number")?,
    };
    prompt.session.select_frame(chosen)?;
    prompt.say_selected_frame()
}

pub fn shift(prompt: &mut Prompt, text: &str, sign: isize) -> Outcome {
    let (current, count) =
        (prompt.session.frame_number(), count(text)?.min(isize::MAX as u64) as isize);
    let wanted = current.saturating_add_signed(sign * count);
    let reached = prompt.count_frames(wanted.saturating_add(1))?.saturating_sub(1);
    match (reached == current && count > 0, sign) {
        (true, 1) => return refuse("Initial frame selected; you can't go up."),
        (true, _) => return refuse("Bottom (innermost) frame selected; you can't go down."),
        _ => prompt.session.select_frame(reached)?,
    };
    prompt.say_selected_frame()
}

pub fn thread(prompt: &mut Prompt, text: &str) -> Outcome {
    let (task, verb) = match first_word(text) {
        ("", _) => (prompt.session.task(), "Current thread is"),
        (word, rest) if "apply".starts_with(word) => return apply(prompt, rest),
        _ => (prompt.task_numbered(text)?, "Switching to thread"),
    };
    if prompt.session.select_task(task).is_err() {
        return refuse(format!(
            "Thread {text} does not exist at this moment; `info threads` lists those that do."
        ));
    }
    prompt.say(format!(
        "[{verb} {} ({})]",
        prompt.session.thread_number(task),
        prompt.target_id(task)
    ));
    if text.is_empty() { Ok(()) } else { prompt.say_selected_frame() }
}

fn apply(prompt: &mut Prompt, text: &str) -> Outcome {
    let (which, command) = match first_word(text) {
        ("all", command) => ("", command),
        _ => text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len())),
    };
    let command = required(command, "threads, or `all`, and then a command")?;
    let threads = prompt.session.debugger.threads()?;
    let numbers: Vec<_> =
        threads.iter().map(|it| prompt.session.thread_number(it.task.id) as u32).collect();
    let (wanted, mark) = (chosen(which, numbers.clone(), "thread")?, prompt.session.mark());
    let outcome = threads.iter().zip(numbers).filter(|(_, it)| wanted.contains(it)).try_for_each(
        |(thread, number)| {
            prompt.session.select_task(thread.task.id)?;
            let (id, name) = (prompt.target_id(thread.task.id), crate::text::escaped(&thread.name));
            prompt.say(format!("\nThread {number} ({id} \"{name}\"):"));
            prompt.execute(command)
        },
    );
    prompt.session.look_as_at(&mark);
    outcome
}

#[cfg(test)]
mod tests {
    use super::is_named;

    #[test]
    fn a_frame_is_found_by_the_end_of_its_name() {
        assert!(["f", "K::f", "ns::K<int>::f"].iter().all(|it| is_named("ns::K<int>::f", it)));
        assert!(is_named("app::run<u8>", "run") && !is_named("app::rerun", "run"));
    }
}
