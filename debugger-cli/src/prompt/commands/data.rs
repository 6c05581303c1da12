//! `print` and `display`.

use super::{Outcome, Prompt, chosen, memory, modifiers, refuse, required};
use crate::prompt::reports::{annotated, origin, outdated};
use retake_debugger::Error;
use retake_debugger::source::Effort;
use retake_debugger::source::symbols::Scope;
use retake_debugger::source::values::Style;

#[derive(Clone)]
pub struct Display {
    number: u32,
    letters: String,
    expression: String,
    /// The function in which alone it makes sense.
    function: Option<String>,
}

fn style_of(letters: &str) -> Result<Style, Error> {
    let mut style = Style::default();
    for letter in letters.chars() {
        match letter {
            'r' => style.is_raw = true,
            'x' | 'o' | 't' | 'd' | 'u' | 'c' | 'a' | 'f' | 's' | 'z' => {
                style.format = Some(letter)
            }
            '0'..='9' | 'b' | 'h' | 'w' | 'g' | 'i' => {
                return refuse(format!(
                    "\"/{letters}\" is a format for `x`; `print` takes one of x o t d u c a f s z r."
                ));
            }
            _ => {
                return refuse(format!(
                    "Undefined output format \"{letter}\"; use one of x o t d u c a f s z r."
                ));
            }
        }
    }
    Ok(style)
}

pub fn print(prompt: &mut Prompt, text: &str) -> Outcome {
    let (letters, expression) = modifiers(text);
    let (style, frame) = (style_of(letters)?, prompt.session.selected_frame()?);
    let expression = if expression.is_empty() { "$" } else { expression };
    let (value, shown) = prompt.session.show(&frame, expression, style, Effort::Unlimited)?;
    let number = prompt.session.remember(value);
    prompt.say(format!("${number} = {}", shown.text));
    for recovery in &shown.recoveries {
        if let Some(words) = outdated(recovery) {
            prompt.say(format!("    {words}."));
            continue;
        }
        prompt.say(format!(
            "    {} is optimized out here; this is as it was last seen, {}.",
            recovery.name,
            origin(recovery)
        ));
    }
    Ok(())
}

pub fn show_type(prompt: &mut Prompt, text: &str, is_expanded: bool) -> Outcome {
    let (text, frame) =
        (required(text, "an expression or a type")?, prompt.session.selected_frame()?);
    let name = prompt
        .session
        .inspect(&frame, Effort::None, |context| context.type_of(text, is_expanded))?;
    prompt.say(format!("type = {name}"));
    Ok(())
}

impl Display {
    fn is_of_memory(&self) -> bool {
        self.letters.contains(|it: char| it.is_ascii_digit() || "isbhwg".contains(it))
    }

    fn label(&self) -> String {
        let format =
            if self.letters.is_empty() { String::new() } else { format!("/{} ", self.letters) };
        format!(
            "{}: {}{format}{}",
            self.number,
            if self.is_of_memory() { "x" } else { "" },
            self.expression
        )
    }

    fn show(&self, prompt: &mut Prompt) -> Outcome {
        if self.is_of_memory() {
            let address = prompt.session.address_of(&self.expression)?;
            prompt.say(self.label());
            return memory::show(prompt, &self.letters, address);
        }
        let frame = prompt.session.selected_frame()?;
        let (_, shown) = prompt.session.show(
            &frame,
            &self.expression,
            style_of(&self.letters)?,
            Effort::Limited,
        )?;
        prompt.say(format!("{} = {}", self.label(), annotated(&shown)));
        Ok(())
    }
}

pub fn display(prompt: &mut Prompt, text: &str) -> Outcome {
    let (letters, expression) = modifiers(text);
    if expression.is_empty() {
        return show_displays(prompt);
    }
    let frame = prompt.session.selected_frame()?;
    let is_local =
        prompt.session.inspect(&frame, Effort::None, |it| Ok(it.uses_frame(expression)))?;
    let function =
        frame.scopes.last().filter(|_| is_local && !expression.contains('$')).map(Scope::name);
    let display = Display {
        number: prompt.latest_display + 1,
        letters: letters.into(),
        expression: expression.into(),
        function,
    };
    display.show(prompt)?;
    prompt.latest_display += 1;
    prompt.displays.push(display);
    Ok(())
}

pub fn show_displays(prompt: &mut Prompt) -> Outcome {
    let function = prompt.session.selected_frame()?.name;
    for display in
        prompt.displays.clone().iter().filter(|it| it.function.is_none() || it.function == function)
    {
        match display.show(prompt) {
            Err(Error::Failed(problem)) => {
                prompt.say(format!("{} = <error: {problem}>", display.label()))
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

pub fn undisplay(prompt: &mut Prompt, text: &str) -> Outcome {
    let numbers = chosen(text, prompt.displays.iter().map(|it| it.number).collect(), "display")?;
    prompt.displays.retain(|display| !numbers.contains(&display.number));
    Ok(())
}

pub fn list_displays(prompt: &mut Prompt, _: &str) -> Outcome {
    prompt.displays.iter().for_each(|display| prompt.say(display.label()));
    if prompt.displays.is_empty() {
        prompt.say("There are no auto-display expressions now.");
    }
    Ok(())
}
