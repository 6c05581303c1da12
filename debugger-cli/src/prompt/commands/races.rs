//! `races`.

use super::no_arguments;
use crate::prompt::interpreter::{Outcome, Prompt};
use crate::races;

pub fn races(prompt: &mut Prompt, text: &str) -> Outcome {
    no_arguments(text)?;
    let debugger = &prompt.session.debugger;
    let processes = races::threaded(debugger.trace(), &[debugger.process().pid]);
    let listing = races::find(&mut prompt.session, &processes)?;
    races::render(&listing).iter().for_each(|line| prompt.say(line));
    let accesses = listing.races.iter().flat_map(|race| &race.accesses);
    prompt.entries = accesses.map(|access| access.moment).collect();
    if !prompt.entries.is_empty() {
        prompt.say("`goto #N` goes to one of these accesses.");
    }
    Ok(())
}
