//! The lines that would have given a variable its value, and why they had not.
//!
//! What did not run left nothing in the recording, so they are found in the text of the source.

use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::sites::Site;
use crate::analysis::explain::trail::has_word;
use crate::analysis::explain::{Claim, Inquiry, Section};
use crate::analysis::naming::identifiers;
use crate::analysis::why::{Chain, Hop, Origin};
use crate::source::activation::instruction;
use crate::source::history::Horizon;
use crate::timeline::{Breakpoint, Moment};
use retake_symbols::{Line, Statement};
use std::rc::Rc;

pub const MISSED: &str = "What might have set it";
const MAX_FILES: usize = 4;
const MAX_ASSIGNMENTS: usize = 8;

/// The last member of `name`, or else its variable, whatever the index.
fn last_word(name: &str) -> Option<&str> {
    identifiers(
        name.rsplit_once('[')
            .filter(|it| it.1.trim_end_matches('`').ends_with(']'))
            .map_or(name, |it| it.0),
    )
    .last()
}

fn assigns(text: &str, word: &str) -> bool {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    has_word(text, word)
        && text.match_indices(word).any(|(start, _)| {
            let rest = &text[start + word.len()..];
            let rest = rest
                .strip_prefix('[')
                .and_then(|it| it.split_once(']'))
                .map_or(rest, |it| it.1)
                .trim_start();
            let sets = ["++", "--", "+=", "-=", "|=", ".store(", ".reset(", ".set("]
                .iter()
                .any(|it| rest.starts_with(it));
            !text[..start].ends_with(is_letter)
                && (sets
                    || (rest.starts_with('=')
                        && !rest.starts_with("==")
                        && !rest.starts_with("=>")))
        })
}

impl Inquiry<'_, '_> {
    /// The statements that assign to `name`, in the files of `sites`.
    fn assignments_to(&mut self, name: &str, sites: &[&Site]) -> Result<Vec<Statement>, Error> {
        let Some(word) = last_word(name) else { return Ok(Vec::new()) };
        let (program, mut files, mut found) = (self.session.program()?, Vec::new(), Vec::new());
        for line in sites.iter().flat_map(|it| &it.frames).filter_map(|it| it.line.as_ref()) {
            if files.len() == MAX_FILES || files.contains(&line.file.path) {
                continue;
            }
            files.push(line.file.path.clone());
            let Ok(text) = self.session.sources.text(&line.file) else { continue };
            let numbers = text.lines.iter().zip(1..).filter(|(text, _)| assigns(text, word));
            for (_, number) in numbers.take(MAX_ASSIGNMENTS) {
                let sites = program.sites_of_line(&line.file.path.to_string_lossy(), number);
                found.extend(
                    sites
                        .into_iter()
                        .filter_map(|it| it.statement)
                        .filter(|it| it.line.number == number),
                );
            }
        }
        Ok(found)
    }

    /// Those further down in a function that another thread was in at the symptom.
    pub(super) fn assignments_ahead(
        &mut self,
        symptom: &Symptom,
        name: &str,
        others: &[Site],
    ) -> Result<Vec<Claim>, Error> {
        self.go_to_symptom(symptom)?;
        let mut claims = Vec::new();
        for statement in self.assignments_to(name, &others.iter().collect::<Vec<_>>())? {
            let function = statement.scopes.last().map(|it| it.name());
            let is_before = |line: &Line| {
                line.file.path == statement.line.file.path && line.number <= statement.line.number
            };
            let is_on_way = |site: &&Site| {
                site.frames.iter().any(|it| {
                    it.scopes.last().map(|it| it.name()) == function
                        && it.line.as_ref().is_some_and(is_before)
                })
            };
            if let Some(site) = others.iter().find(is_on_way).filter(|_| {
                claims.iter().all(|it: &Claim| it.line.as_ref() != Some(&statement.line))
            }) {
                let claim =
                    site.claim(format!("had yet to finish this line, which seems to set {name}"));
                claims.push(Claim { line: Some(statement.line), function, ..claim });
            }
        }
        Ok(claims)
    }

    /// What last happened near an assignment between `since` and `read`: a test above it after
    /// which it did not run, or else that it wrote somewhere else.
    pub(super) fn assignment_missed(
        &mut self,
        since: Option<Moment>,
        read: Moment,
        name: &str,
    ) -> Result<Vec<Claim>, Error> {
        since.into_iter().try_for_each(|it| self.go_to(it))?;
        let since = since.map(|_| self.place());
        self.go_to(read)?;
        let (program, reader) = (self.session.program()?, self.glance_at(read.task)?);
        let mut stops = Vec::<(Statement, Option<Rc<Statement>>)>::new();
        for assignment in self.assignments_to(name, &[&reader])?.into_iter().map(Rc::new) {
            let function = program.function_at(assignment.address);
            let Some(function) = function.filter(|_| Some(&assignment.line) != reader.line())
            else {
                continue;
            };
            let is_test = |it: &&Statement| {
                let text = self.source_text(&it.line, 0);
                it.scopes == assignment.scopes
                    && it.line.number < assignment.line.number
                    && ["if", "switch", "match"].iter().any(|word| has_word(&text, word))
            };
            stops.extend(
                function
                    .statements()
                    .iter()
                    .filter(is_test)
                    .map(|it| (it.clone(), Some(Rc::clone(&assignment)))),
            );
            stops.push((Statement::clone(&assignment), None));
        }
        let breakpoint = |((it, _), id): (&(Statement, _), u32)| Breakpoint {
            id,
            range: instruction(it.address),
            task: None,
            condition: Vec::new(),
        };
        if stops.is_empty() {
            return Ok(Vec::new());
        }
        let hits = self
            .session
            .go_back_to(stops.iter().zip(0..).map(breakpoint).collect(), Horizon::NONE)?;
        let Some((stop, skipped)) =
            hits.last().map(|id| &stops[*id as usize]).filter(|_| since < Some(self.place()))
        else {
            return Ok(Vec::new());
        };
        let site = self.bare_site(self.session.moment());
        let claim = |statement: &Statement, text: String| Claim {
            line: Some(statement.line.clone()),
            function: statement.scopes.last().map(|it| it.name()),
            ..site.claim(text)
        };
        // The read can be on its way to the assignment.
        let is_under_way = |it: &Statement| {
            reader.frames.iter().any(|frame| {
                frame.scopes == it.scopes
                    && frame.line.as_ref().is_some_and(|line| line.number <= it.line.number)
            })
        };
        Ok(match skipped {
            Some(it) if is_under_way(it) => Vec::new(),
            Some(it) => vec![
                claim(stop, "makes this test".into()),
                claim(it, format!("then does not come to this line, which seems to set {name}")),
            ],
            None if since.is_none() && name.ends_with("]`") => {
                vec![claim(stop, format!("sets another element here, and never {name}"))]
            }
            None => Vec::new(),
        })
    }

    /// What may have been meant to replace a constant that came straight to the symptom.
    pub(super) fn missed_updates(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
        others: &[Site],
    ) -> Result<Option<Section>, Error> {
        const ASKED: usize = 4;
        let initial =
            chain.ends.iter().filter(|it| it.origin == Origin::Initial).filter_map(|end| {
                let (range, read) = end.read?;
                Some(Hop {
                    range,
                    read,
                    write: None,
                    distance: end.distance,
                    is_direct: end.is_direct,
                })
            });
        let hops = chain.hops.iter().copied().chain(initial);
        let hops = hops.filter(|it| it.is_direct && self.is_here(it.read.moment));
        for hop in hops.take(ASKED).collect::<Vec<_>>() {
            let is_constant = |link| {
                chain.ends.iter().any(|it| it.origin == Origin::Constant && it.link == Some(link))
            };
            let write =
                hop.write.filter(|it| it.link.is_some_and(is_constant) && self.is_here(it.moment));
            if hop.write.is_some() && write.is_none() {
                continue;
            }
            self.go_to(hop.read.moment)?;
            let Some(name) = self.name_of(hop.range.start)? else { continue };
            if let Some(ahead) = self.assignments_ahead(symptom, &name, others)?.into_iter().next()
            {
                return Ok(Some(Section::new(
                    "Another thread may have been too late",
                    vec![ahead],
                )));
            }
            let Some(write) = write else { continue };
            let missed = self.assignment_missed(Some(write.moment), hop.read.moment, &name)?;
            if !missed.is_empty() {
                return Ok(Some(Section::new(MISSED, missed)));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_known_by_the_last_word_of_a_name() {
        let words = ["`pool->jobs[3]`", "`rows[i].key`", "`total`"].map(last_word);
        assert_eq!(words, [Some("jobs"), Some("key"), Some("total")]);
        let sets = |text| assigns(text, "key");
        assert_eq!(["a->key = 1;", "key[i + 1] = 0;", "key.store(1);"].map(sets), [true; 3]);
        assert_eq!(
            ["if (key == 1)", "monkey = key;", "f(); // key = 2", "key => 1,"].map(sets),
            [false; 4]
        );
    }
}
