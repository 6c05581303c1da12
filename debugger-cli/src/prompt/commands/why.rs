//! `why`, and the way to the entries that it lists.

use super::{Outcome, Prompt, first_word, number, refuse};
use crate::why::{self, MAX_ENTRIES};
use retake_debugger::Start;
use retake_debugger::analysis::why::Bounds;

pub fn why(prompt: &mut Prompt, text: &str) -> Outcome {
    let (links, text) = match first_word(text) {
        ("-n", rest) => (number(first_word(rest).0, "a number of lines")?, first_word(rest).1),
        _ => (Bounds::default().links, text),
    };
    if !(1..=MAX_ENTRIES.into()).contains(&links) {
        return refuse(format!("Give -n from 1 to {MAX_ENTRIES}."));
    }
    let chain = why::ask(&mut prompt.session, Some(text).filter(|it| !it.is_empty()), links)?;
    why::render(&mut prompt.session, &chain).iter().for_each(|line| prompt.say(line));
    if !chain.links.is_empty() {
        prompt.say("`goto #N` goes to one of these.");
    }
    prompt.entries = chain.links.iter().map(|link| link.place.moment).collect();
    Ok(())
}

/// `text` follows the `#`.
pub fn go_to_entry(prompt: &mut Prompt, text: &str) -> Outcome {
    let wanted: usize = number(text, "the number of an entry")?;
    let Some(moment) = prompt.entries.get(wanted.wrapping_sub(1)).copied() else {
        return refuse(match prompt.entries.len() {
            0 => "There are no entries to go to; `why` lists some.".into(),
            count => format!("There is no entry #{wanted}; the latest list has {count}."),
        });
    };
    let report = prompt.session.go_to(Start::Moment(moment))?;
    let own = prompt.session.own_frame(prompt.session.task())?;
    prompt.session.select_frame(own)?;
    prompt.report(&report, false)
}
