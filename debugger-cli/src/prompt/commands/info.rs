//! The topics of `info`.

use super::{Outcome, Prompt, refuse, required};
use crate::prompt::reports::{annotated, place};
use crate::prompt::table;
use crate::text;
use retake_debugger::source::values::Style;
use retake_debugger::source::{Effort, FrameKind, Shown, StackFrame};

const REGISTERS: &str =
    "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags fs_base";
pub const NESTED: Style = Style { format: None, is_brief: false, is_raw: false, is_nested: true };

pub fn show(prompt: &mut Prompt, text: &str) -> Outcome {
    let (word, rest) = table::split(required(text, "a topic; `help info` lists them")?);
    (table::find(table::TOPICS.iter(), word, "info command").or_else(refuse)?.run)(prompt, rest)
}

pub fn threads(prompt: &mut Prompt, _: &str) -> Outcome {
    let mut rows = vec![["  Id", "Target Id", "Frame"].map(String::from).to_vec()];
    for thread in prompt.session.debugger.threads()? {
        let task = thread.task.id;
        let Some(frame) = prompt.session.frame(task, 0)? else { continue };
        rows.push(vec![
            format!(
                "{} {}",
                if task == prompt.session.task() { '*' } else { ' ' },
                prompt.session.thread_number(task)
            ),
            format!("{} \"{}\"", prompt.target_id(task), text::escaped(&thread.name)),
            prompt.describe_frame(&frame, Effort::None)?,
        ]);
    }
    prompt.say_table(&rows);
    Ok(())
}

fn say_variables(
    prompt: &Prompt,
    frame: &StackFrame,
    variables: &[Shown],
    indent: &str,
    none: &str,
) {
    variables.iter().for_each(|it| {
        prompt.say(format!("{indent}{} = {}", text::escaped(&it.name), annotated(it)))
    });
    if variables.is_empty() {
        prompt.say(if frame.scopes.is_empty() { "No symbol table info available." } else { none });
    }
}

pub fn say_locals(
    prompt: &mut Prompt,
    frame: &StackFrame,
    indent: &str,
    effort: Effort,
) -> Outcome {
    let variables = prompt.session.locals(frame, NESTED, effort)?;
    say_variables(prompt, frame, &variables, indent, "No locals.");
    Ok(())
}

pub fn locals(prompt: &mut Prompt, _: &str) -> Outcome {
    let frame = prompt.session.selected_frame()?;
    say_locals(prompt, &frame, "", Effort::Limited)
}

pub fn arguments(prompt: &mut Prompt, _: &str) -> Outcome {
    let frame = prompt.session.selected_frame()?;
    let variables = prompt.session.arguments(&frame, NESTED, Effort::Limited)?;
    say_variables(prompt, &frame, &variables, "", "No arguments.");
    Ok(())
}

pub fn registers(prompt: &mut Prompt, text: &str) -> Outcome {
    let frame = prompt.session.selected_frame()?;
    for name in if text.is_empty() { REGISTERS } else { text }.split_whitespace() {
        let name = name.trim_start_matches(['$', '%']);
        let mut show = |format| {
            let shown = prompt.session.show(
                &frame,
                &format!("${name}"),
                Style { format, ..NESTED },
                Effort::None,
            );
            shown.map(|(_, shown)| shown.text)
        };
        match (show(Some('x'))?, show(None)?) {
            (_, natural) if natural == "void" => {
                return refuse(format!("Invalid register `{name}'."));
            }
            (raw, _) if !raw.starts_with("0x") => prompt.say(format!("{name:<15}{raw}")),
            (raw, natural) => prompt.say(format!("{name:<15}{raw:<19} {natural}")),
        }
    }
    Ok(())
}

pub fn frame(prompt: &mut Prompt, _: &str) -> Outcome {
    let (frame, number) = (prompt.session.selected_frame()?, prompt.session.frame_number());
    let address =
        frame.registers.cfa.map_or("an unknown address".into(), |cfa| format!("{cfa:#x}"));
    let line = frame.line.as_ref().map_or(String::new(), |line| format!(" ({})", place(line)));
    prompt.say(format!("Stack level {number}, frame at {address}:"));
    prompt.say(format!(
        " rip = {:#x} in {}{line}",
        frame.registers.pc,
        frame.name.as_deref().unwrap_or("??")
    ));
    if frame.kind == FrameKind::Inlined {
        prompt.say(format!(" inlined into frame {}", number + 1));
    }
    if let Some(moment) = frame.departure_moment() {
        prompt.say(format!(" left by a tail call at {moment}"));
    }
    prompt.say_shared_code(&frame);
    Ok(())
}

pub fn symbol(prompt: &mut Prompt, text: &str) -> Outcome {
    let address = prompt.session.address_of(required(text, "an address")?)?;
    let program = prompt.session.program()?;
    prompt.say(match program.symbol_at(address).zip(program.module_at(address)) {
        Some((symbol, loaded)) => {
            let offset = address.wrapping_sub(symbol.range.start);
            let offset = if offset == 0 { String::new() } else { format!(" + {offset}") };
            format!("{}{offset} in {}", symbol.name, loaded.module.path().display())
        }
        None => format!("No symbol matches {text}."),
    });
    Ok(())
}

pub fn line(prompt: &mut Prompt, text: &str) -> Outcome {
    let location = prompt.location(text)?;
    for site in prompt.session.sites(&location)? {
        let row = prompt.session.program()?.row_at(site.address);
        let line = site.statement.map(|it| it.line).or(row.map(|row| row.line));
        let address = format!("address {:#x}{}", site.address, prompt.symbolic(site.address)?);
        prompt.say(match line {
            Some(line) => {
                format!("Line {} of \"{}\" is at {address}.", line.number, line.file.name)
            }
            None => format!("No line number information available for {address}."),
        });
    }
    Ok(())
}

pub fn libraries(prompt: &mut Prompt, _: &str) -> Outcome {
    let mut rows = vec![["From", "To", "File"].map(String::from).to_vec()];
    rows.extend(prompt.session.debugger.images()?.iter().map(|image| {
        let extent = image.extent();
        vec![
            format!("{:#018x}", extent.start),
            format!("{:#018x}", extent.end()),
            text::escaped(&image.file.path),
        ]
    }));
    prompt.say_table(&rows);
    Ok(())
}
