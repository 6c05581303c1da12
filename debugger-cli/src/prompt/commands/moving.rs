//! The motions that gdb has, and their twins backwards.

use super::{Outcome, Prompt, count, no_arguments, required};
use retake_debugger::Start;
use retake_debugger::source::{Command, Effort};
use retake_debugger::timeline::Direction;

fn go(prompt: &mut Prompt, command: &Command, direction: Direction, count: u64) -> Outcome {
    if prompt.session.debugger.timeline.has_scratch() {
        prompt.warn("what the functions that you called have changed is now forgotten");
    }
    let report = prompt.session.run(command, direction, count)?;
    let is_short = !matches!(
        command,
        Command::Continue | Command::Finish | Command::Advance(_) | Command::Until(Some(_))
    );
    prompt.report(&report, is_short)
}

pub fn counted(prompt: &mut Prompt, text: &str, command: Command, direction: Direction) -> Outcome {
    go(prompt, &command, direction, count(text)?)
}

pub fn finish(prompt: &mut Prompt, text: &str, direction: Direction) -> Outcome {
    no_arguments(text)?;
    let frame = prompt.session.selected_frame()?;
    let (number, description) =
        (prompt.session.frame_number(), prompt.describe_frame(&frame, Effort::Glance)?);
    let aim = if direction == Direction::Forward { "till exit from" } else { "back to call of" };
    prompt.say(format!("Run {aim} #{number:<2} {description}"));
    go(prompt, &Command::Finish, direction, 1)
}

pub fn until(prompt: &mut Prompt, text: &str, direction: Direction) -> Outcome {
    let location = (!text.is_empty()).then(|| prompt.location(text)).transpose()?;
    go(prompt, &Command::Until(location), direction, 1)
}

pub fn advance(prompt: &mut Prompt, text: &str, direction: Direction) -> Outcome {
    let location = prompt.location(required(text, "a location")?)?;
    go(prompt, &Command::Advance(location), direction, 1)
}

pub fn run(prompt: &mut Prompt, text: &str) -> Outcome {
    no_arguments(text)?;
    prompt.session.go_to(Start::Beginning)?;
    go(prompt, &Command::Continue, Direction::Forward, 1)
}

pub fn start(prompt: &mut Prompt, text: &str) -> Outcome {
    no_arguments(text)?;
    let report = prompt.session.go_to_main()?;
    prompt.report(&report, false)
}
