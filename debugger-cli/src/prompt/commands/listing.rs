//! `list` and `disassemble`.

use super::{Outcome, Prompt, modifiers, number, refuse};
use retake_debugger::Error;
use retake_debugger::source::Location;
use retake_debugger::source::symbols::{self, Instruction, Line, SourceFile};
use retake_trace_format::Range;
use std::rc::Rc;

const LIST_SIZE: u32 = 10;
const MAX_DISASSEMBLY: u64 = 4 << 20;

/// The lines that were listed last.
#[derive(Clone)]
pub struct Listing {
    pub file: Rc<SourceFile>,
    pub first: u32,
    pub last: u32,
}

impl Listing {
    fn around(line: Line) -> Self {
        Self::from(line.file, line.number.saturating_sub(LIST_SIZE / 2).max(1))
    }

    fn from(file: Rc<SourceFile>, first: u32) -> Self {
        Self { file, first, last: first.saturating_add(LIST_SIZE - 1) }
    }
}

impl Prompt<'_> {
    /// The line that a bare number's file is taken from.
    pub fn current_line(&mut self) -> Result<Option<Line>, Error> {
        let own = self.session.selected_frame()?.line;
        Ok(match (&self.listing, own) {
            (Some(listing), own)
                if own.as_ref().is_none_or(|it| it.file.path != listing.file.path) =>
            {
                Some(Line { file: Rc::clone(&listing.file), number: listing.first, column: 0 })
            }
            // A distribution's libraries have relative paths, and their sources are elsewhere.
            (_, Some(own)) if own.file.path.is_absolute() => Some(own),
            (_, own) => {
                let main = self.session.main_site().ok().and_then(|site| site.statement);
                main.map(|statement| statement.line).or(own)
            }
        })
    }

    pub(super) fn location(&mut self, text: &str) -> Result<Location, Error> {
        let is_bare_number = text.trim_start_matches(['+', '-']).parse::<u64>().is_ok();
        let current = if is_bare_number { self.current_line()? } else { None };
        self.session.parse_location(text, current.as_ref())
    }

    fn line_named(&mut self, text: &str) -> Result<Line, Error> {
        let location = self.location(text)?;
        if let Location::Line { file, number } = &location
            && let Some(file) = self
                .session
                .programs_of_all_time()?
                .iter()
                .find_map(|it| it.source_files(file).into_iter().next())
        {
            return Ok(Line { file, number: *number, column: 0 });
        }
        let (sites, program) = (self.session.sites(&location)?, self.session.program()?);
        let line = sites.into_iter().find_map(|site| {
            let Some(statement) = site.statement else {
                return Some(program.row_at(site.address)?.line);
            };
            // A function is listed around its opening brace.
            let function =
                program.function_at(site.address).filter(|_| statement.scopes.len() <= 1);
            let opening =
                function.and_then(|it| Some(it.statements_at(it.entry).first()?.line.clone()));
            opening.or(Some(statement.line))
        });
        line.map_or_else(|| refuse(format!("No line is known for {text}; try `disassemble`.")), Ok)
    }

    /// At most `limit` that begin within `length` bytes, with the symbols that they refer to.
    pub fn instructions(
        &mut self,
        address: u64,
        length: u64,
        limit: usize,
    ) -> Result<Vec<Instruction>, Error> {
        const LONGEST: usize = 15;
        let code = self.session.read(address, length.min(MAX_DISASSEMBLY) as usize + LONGEST);
        let mut instructions = symbols::disassemble(&code, address, self.syntax, limit);
        instructions.retain(|it| it.address.wrapping_sub(address) < length);
        for instruction in &mut instructions {
            if let Some(target) = instruction.target {
                if instruction.text.contains("rip") {
                    instruction.text += &format!("        # {target:#x}");
                }
                instruction.text += &self.symbolic(target)?;
            }
        }
        Ok(instructions)
    }
}

pub fn list(prompt: &mut Prompt, text: &str) -> Outcome {
    let listing = match (text, prompt.listing.clone(), text.rsplit_once(',')) {
        ("" | "+", Some(previous), _) => {
            Listing::from(previous.file, previous.last.saturating_add(1))
        }
        ("-", Some(Listing { first: 1, file, .. }), _) => {
            return refuse(format!("Already at the start of {}.", file.name));
        }
        ("-", Some(Listing { file, first, .. }), _) => {
            Listing { file, first: first.saturating_sub(LIST_SIZE).max(1), last: first - 1 }
        }
        ("" | "+" | "-" | ".", ..) => match prompt.current_line()? {
            Some(line) => Listing::around(line),
            None => {
                return refuse(
                    "No line is known here. Was the program compiled with -g? Try `disassemble`.",
                );
            }
        },
        (_, _, Some(("", last))) => {
            let last = prompt.line_named(last.trim())?;
            Listing {
                file: last.file,
                first: last.number.saturating_sub(LIST_SIZE - 1).max(1),
                last: last.number,
            }
        }
        (_, _, Some((first, last))) if !last.contains([')', '>']) => {
            let first = prompt.line_named(first.trim())?;
            let listing = Listing::from(first.file, first.number.max(1));
            if last.is_empty() {
                listing
            } else {
                Listing { last: number(last, "a line's number")?, ..listing }
            }
        }
        _ => Listing::around(prompt.line_named(text)?),
    };
    let source = prompt.session.sources.text(&listing.file).or_else(refuse)?;
    prompt.pass_on_warnings();
    let (count, name) = (source.lines.len() as u32, &listing.file.name);
    if listing.first > count.min(listing.last) {
        return refuse(format!(
            "Line number {} out of range; \"{name}\" has {count} lines.",
            listing.first
        ));
    }
    let listing = Listing { last: listing.last.min(count), ..listing };
    (listing.first..=listing.last)
        .for_each(|number| prompt.say(format!("{number}\t{}", source.lines[number as usize - 1])));
    prompt.listing = Some(listing);
    Ok(())
}

/// A title, the code, and the address from which offsets count.
fn code_named(prompt: &mut Prompt, text: &str) -> Result<(String, Vec<Range>, Option<u64>), Error> {
    if let Some((start, end)) = text.rsplit_once(',').filter(|(_, end)| !end.contains('>')) {
        let start = prompt.session.address_of(start)?;
        let range = match end.trim().strip_prefix('+') {
            Some(length) => Range::new(start, prompt.session.address_of(length)?),
            None => Range::between(start, prompt.session.address_of(end)?),
        };
        if range.length > MAX_DISASSEMBLY {
            return refuse("That is more than 4 MiB of code; give a shorter range.");
        }
        return Ok((format!("from {start:#x} to {:#x}", range.end()), vec![range], None));
    }
    let address = match text {
        "" => prompt.session.selected_frame()?.registers.lookup_pc(),
        _ => prompt.session.address_of(text).or_else(|error| {
            let sites = prompt.location(text).and_then(|location| prompt.session.sites(&location));
            sites.map(|sites| sites[0].address).map_err(|_| error)
        })?,
    };
    let Some(function) = prompt.session.program()?.function_at(address) else {
        return refuse(format!(
            "No function contains {address:#x}; try `disassemble {address:#x},+64`."
        ));
    };
    Ok((
        format!("for function {}", function.name.as_deref().unwrap_or("??")),
        function.ranges.clone(),
        Some(function.entry),
    ))
}

pub fn disassemble(prompt: &mut Prompt, text: &str) -> Outcome {
    let (letters, text) = modifiers(text);
    if let Some(letter) = letters.chars().find(|it| !"rsm".contains(*it)) {
        return refuse(format!("Invalid disassembly modifier \"{letter}\"; use /r or /s."));
    }
    let (title, ranges, entry) = code_named(prompt, text)?;
    let (pc, program, mut shown) =
        (prompt.session.selected_frame()?.registers.pc, prompt.session.program()?, None);
    prompt.say(format!("Dump of assembler code {title}:"));
    for range in ranges {
        let instructions = prompt.instructions(range.start, range.length, usize::MAX)?;
        if instructions.is_empty() && !range.is_empty() {
            return refuse(format!("Cannot access memory at address {:#x}", range.start));
        }
        for Instruction { address, length, text, .. } in instructions {
            prompt.session.debugger.check_interrupt()?;
            let row = letters.contains(['s', 'm']).then(|| program.row_at(address)).flatten();
            if let Some(line) = row
                .map(|row| row.line)
                .filter(|line| line.number > 0 && Some(line) != shown.as_ref())
            {
                if shown.is_none_or(|it: Line| it.file.path != line.file.path) {
                    prompt.say(format!("{}:", line.file.name));
                }
                let source = prompt.session.sources.text(&line.file).ok();
                let text = source.as_ref().and_then(|it| it.lines.get(line.number as usize - 1));
                prompt.say(format!("{}\t{}", line.number, text.map_or("", String::as_str)));
                shown = Some(line);
            }
            let offset = match entry {
                Some(entry) => format!(" <{:+}>", address.wrapping_sub(entry) as i64),
                None => prompt.symbolic(address)?,
            };
            let bytes = if letters.contains('r') {
                prompt.session.read(address, length.into())
            } else {
                Vec::new()
            };
            let bytes: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
            let bytes = if bytes.is_empty() { bytes } else { format!("{bytes:21}\t") };
            prompt.say(format!(
                "{} {address:#018x}{offset}:\t{bytes}{text}",
                if address == pc { "=>" } else { "  " }
            ));
        }
    }
    prompt.say("End of assembler dump.");
    Ok(())
}
