//! The places in the code that a user names: `main`, `list.c:20`, `*0x401136`.

use super::stack::is_marked_main;
use super::{Effort, Session, failed};
use crate::Error;
use retake_symbols::{Line, Program, Site};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Address(u64),
    Line { file: String, number: u32 },
    Function { file: Option<String>, name: String },
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inner = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inner('\'').or(inner('"')).unwrap_or(text)
}

/// At the first colon that is no part of a `::`.
fn split_off_file(text: &str) -> Option<(&str, &str)> {
    let is_single = |at: &usize| !text[..*at].ends_with(':') && !text[at + 1..].starts_with(':');
    let at = text.match_indices(':').map(|(at, _)| at).find(is_single)?;
    Some((unquoted(&text[..at]), unquoted(&text[at + 1..])))
}

impl Location {
    /// Line numbers and offsets count in `current`. Addresses are not for this function.
    fn parse(text: &str, current: Option<&Line>) -> Result<Self, String> {
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let number = |text: &str| {
            let number = text.parse().ok().filter(|number| *number > 0);
            number.ok_or(format!("There is no line {text}; lines count from 1."))
        };
        let whole = unquoted(text);
        let whole = if whole.contains(['\'', '"']) { text.trim() } else { whole };
        if is_number(whole.strip_prefix(['+', '-']).unwrap_or(whole)) {
            let current = current.ok_or("There is no current source file; write FILE:LINE.")?;
            let number = match whole.starts_with(['+', '-']) {
                true => {
                    current.number.saturating_add_signed(whole.parse().unwrap_or(i32::MAX)).max(1)
                }
                false => number(whole)?,
            };
            return Ok(Self::Line { file: current.file.path.to_string_lossy().into(), number });
        }
        Ok(match split_off_file(whole) {
            Some((file, line)) if is_number(line) && !file.is_empty() => {
                Self::Line { file: file.into(), number: number(line)? }
            }
            Some(("", _) | (_, "")) => {
                return Err(format!(
                    "\"{whole}\" is no location; write FUNCTION, FILE:LINE or *ADDRESS."
                ));
            }
            Some((file, name)) => Self::Function { file: Some(file.into()), name: name.into() },
            None => Self::Function { file: None, name: whole.into() },
        })
    }

    pub(super) fn sites(&self, program: &Program) -> Vec<Site> {
        match self {
            Self::Address(address) => vec![Site { address: *address, statement: None }],
            Self::Line { file, number } => program.sites_of_line(file, *number),
            Self::Function { file, name } => {
                let mut sites = program.sites_of_function(name);
                if let Some(file) = file {
                    sites.retain(|site| {
                        site.statement.as_ref().is_some_and(|it| it.line.file.path.ends_with(file))
                    });
                }
                sites
            }
        }
    }
}

impl Session<'_> {
    /// No text means the selected frame's next instruction.
    pub fn parse_location(
        &mut self,
        text: &str,
        current: Option<&Line>,
    ) -> Result<Location, Error> {
        let frame = self.selected_frame()?;
        if text.trim().is_empty() {
            return Ok(Location::Address(frame.registers.pc));
        }
        let Some(expression) = text.trim().strip_prefix('*') else {
            return Location::parse(text, current.or(frame.line.as_ref())).or_else(failed);
        };
        self.address_of(expression).map(Location::Address)
    }

    /// Evaluates `expression` in the selected frame, as an address.
    pub fn address_of(&mut self, expression: &str) -> Result<u64, Error> {
        let frame = self.selected_frame()?;
        self.inspect(&frame, Effort::Unlimited, |context| {
            let value = context.evaluate(expression)?;
            context.as_address(&value)
        })
    }

    /// In everything that this process ever maps. It is an error if there is none.
    pub fn sites(&mut self, location: &Location) -> Result<Vec<Site>, Error> {
        let programs = self.programs_of_all_time()?;
        let sites: Vec<_> = programs.iter().flat_map(|it| location.sites(it)).collect();
        if sites.is_empty() { Err(self.explain_absence(location)?) } else { Ok(sites) }
    }

    /// Where the program's own code begins.
    pub fn main_site(&mut self) -> Result<Site, Error> {
        let mut sites = self.sites(&Location::Function { file: None, name: "main".into() })?;
        sites.sort_by_key(|site| {
            let scope = site.statement.as_ref().and_then(|it| it.scopes.last());
            (!scope.is_some_and(is_marked_main), scope.is_some_and(|it| it.name() != "main"))
        });
        Ok(sites.swap_remove(0))
    }

    pub(super) fn explain_absence(&mut self, location: &Location) -> Result<Error, Error> {
        let programs = self.programs_of_all_time()?;
        let lacks = |file: &str| programs.iter().all(|it| it.source_files(file).is_empty());
        let elsewhere = match self.debugger.trace().spaces().len() {
            1 => "",
            _ => " If it is in another program, change to that with `process`.",
        };
        Ok(Error::Failed(match location {
            Location::Line { file, .. } | Location::Function { file: Some(file), .. }
                if lacks(file) =>
            {
                format!("No source file named {file}. Was it compiled with -g?{elsewhere}")
            }
            Location::Line { file, number } => {
                format!("No line {number} in file \"{file}\" has code; `list` shows the file.")
            }
            Location::Function { file: Some(file), name } => {
                format!("Function \"{name}\" not defined in \"{file}\".")
            }
            Location::Function { name, .. } => {
                format!("Function \"{name}\" not defined.{elsewhere}")
            }
            Location::Address(address) => format!("There is no code at {address:#x}."),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colons_of_paths_and_of_scopes_are_told_apart() {
        let parse = |text| Location::parse(text, None);
        let function = |file: Option<&str>, name: &str| {
            Ok(Location::Function { file: file.map(String::from), name: name.into() })
        };
        assert_eq!(parse("a::b::f"), function(None, "a::b::f"));
        assert_eq!(parse("'K::f(int)'"), function(None, "K::f(int)"));
        assert_eq!(parse("k.cc:K::f"), function(Some("k.cc"), "K::f"));
        for text in ["my dir/a.c:12", "'my dir/a.c':12", "\"my dir/a.c:12\"", "my dir/a.c : 12"] {
            assert_eq!(parse(text), Ok(Location::Line { file: "my dir/a.c".into(), number: 12 }));
        }
        for text in ["12", "+1", "a.c:0", "a.c:99999999999", "a.c:", ":3"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
