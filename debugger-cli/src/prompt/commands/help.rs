//! `help`, from the table of commands.

use super::{Outcome, Prompt, refuse};
use crate::prompt::table::{self, Command};

const LOCATIONS: &str =
    "A location is FUNCTION, FILE:FUNCTION, FILE:LINE, LINE, +LINES or *ADDRESS.";
const EXPRESSIONS: &str = "An expression is in the selected frame's language, with $registers, and $1 for the first value printed.";

fn usage(prefix: &str, command: &Command) -> String {
    format!("{prefix}{} {}", command.name(), command.usage).trim_end().into()
}

pub fn show(prompt: &mut Prompt, text: &str) -> Outcome {
    if text.is_empty() {
        for (title, commands) in table::GROUPS {
            prompt.say(format!("{title}:"));
            commands
                .iter()
                .for_each(|it| prompt.say(format!("  {:<17} {}", it.name(), it.summary)));
        }
        prompt.say(
            "`help COMMAND` says more. Any unambiguous prefix will do, and Enter repeats a motion.",
        );
        return Ok(());
    }
    let command =
        table::find(table::commands(), table::split(text).0, "command").or_else(refuse)?;
    prompt.say(format!("{}\n{}.", usage("", command), command.summary));
    if command.names.len() > 1 {
        prompt.say(format!("Also: {}", command.names[1..].join(", ")));
    }
    let (prefix, parts) = match command.name() {
        "info" => ("  info ", table::TOPICS),
        "set" => ("  set ", table::SETTINGS),
        _ => ("", &[][..]),
    };
    prompt.say_table(
        &parts.iter().map(|it| vec![usage(prefix, it), it.summary.into()]).collect::<Vec<_>>(),
    );
    let terms = [("LOCATION", LOCATIONS), ("EXPR", EXPRESSIONS)];
    terms
        .iter()
        .filter(|(word, _)| command.usage.contains(word))
        .for_each(|(_, meaning)| prompt.say(meaning));
    Ok(())
}
