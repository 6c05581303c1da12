//! `set`, `handle`, and the commands that only scripts need.

use super::{Outcome, Prompt, number, refuse, required, unescaped};
use crate::describe;
use crate::prompt::table;
use retake_debugger::source::Effort;
use retake_debugger::source::symbols::Syntax;

pub fn set(prompt: &mut Prompt, text: &str) -> Outcome {
    let (word, rest) = table::split(required(text, "a setting; `help set` lists them")?);
    let is_assignment = text.contains('=') && !matches!(word, "var" | "variable");
    if is_assignment {
        return variable(prompt, text);
    }
    (table::find(table::SETTINGS.iter(), word, "setting").or_else(refuse)?.run)(prompt, rest)
}

pub fn variable(prompt: &mut Prompt, text: &str) -> Outcome {
    let (text, frame) =
        (required(text, "an assignment such as `$count = 1`")?, prompt.session.selected_frame()?);
    prompt.session.inspect(&frame, Effort::Unlimited, |context| context.evaluate(text).map(drop))
}

pub fn search_limit(prompt: &mut Prompt, text: &str) -> Outcome {
    let ticks = if text == "unlimited" {
        u64::MAX
    } else {
        number(text, "a number of ticks, or `unlimited`")?
    };
    prompt.session.set_search_limit(ticks);
    Ok(())
}

pub fn flavor(prompt: &mut Prompt, text: &str) -> Outcome {
    prompt.syntax = match text {
        "att" => Syntax::Att,
        "intel" => Syntax::Intel,
        _ => return refuse("The flavors are att and intel."),
    };
    Ok(())
}

pub fn handle(prompt: &mut Prompt, text: &str) -> Outcome {
    let (mut signals, mut stops) = (Vec::new(), None);
    for word in required(text, "signals, and then stop or nostop")?.split_whitespace() {
        let is_it = |signal: &i32| {
            word == "all"
                || word.parse() == Ok(*signal)
                || describe::signal(*signal).eq_ignore_ascii_case(word)
        };
        match word {
            "stop" => stops = Some(true),
            "nostop" | "noprint" => stops = Some(false),
            "print" | "pass" | "noignore" => {}
            "nopass" | "ignore" => {
                return refuse("The recording decides which signals are delivered; use `nostop`.");
            }
            _ if (1..=64).any(|signal| is_it(&signal)) => signals.extend((1..=64).filter(is_it)),
            _ => {
                return refuse(format!(
                    "\"{word}\" is neither a signal such as SIGUSR1, nor stop or nostop."
                ));
            }
        }
    }
    let mut rows = vec![vec!["Signal".into(), "Stop".into()]];
    for signal in signals {
        let (mask, bit) = (&mut prompt.session.signals, 1 << (signal - 1));
        let stops = stops.unwrap_or(*mask & bit != 0);
        *mask = if stops { *mask | bit } else { *mask & !bit };
        rows.push(vec![describe::signal(signal), if stops { "Yes" } else { "No" }.into()]);
    }
    prompt.say_table(&rows);
    Ok(())
}

pub fn echo(prompt: &mut Prompt, text: &str) -> Outcome {
    let text = unescaped(text);
    prompt.say(text.strip_suffix('\n').unwrap_or(&text));
    Ok(())
}

pub fn quit(prompt: &mut Prompt, text: &str) -> Outcome {
    prompt.quit = Some(if text.is_empty() { 0 } else { number(text, "an exit status")? });
    Ok(())
}
