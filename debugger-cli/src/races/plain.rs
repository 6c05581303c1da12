//! Races as text.

use super::model::{Access, Listing, Race};
use crate::text;

const SOURCE_WIDTH: usize = 110;
/// Of the user's frames above an access.
const MAX_CALLERS: usize = 3;

fn heading(race: &Race, names_process: bool) -> String {
    let what = match (&race.variable, &race.allocation) {
        (Some(name), _) => format!("`{name}`"),
        (None, Some(_)) => "heap memory".into(),
        (None, None) => format!("the memory at {}", race.address),
    };
    let process = if names_process { format!(" in process {}", race.pid) } else { String::new() };
    let weight = if race.feeds_failure { ", which feeds the failure" } else { "" };
    format!("Race on {what}{process}{weight}")
}

fn access(number: usize, access: &Access, lines: &mut Vec<String>) {
    let within =
        |name: &Option<String>| name.as_ref().map_or(String::new(), |it| format!(" in {it}"));
    let (inner, outer) = access.stack.split_at(access.own);
    let through = inner.iter().rev().find_map(|frame| frame.function.as_ref());
    lines.push(format!(
        "  #{number:<3}thread {} {}{}s at {}{}{}  [{}]",
        access.thread,
        if access.atomic { "atomically " } else { "" },
        access.kind,
        outer[0].place(),
        within(&access.function),
        through.map_or(String::new(), |name| format!(", through {name}")),
        access.moment
    ));
    let source =
        access.source.as_ref().map(|it| text::shortened(&it.replace('\t', " "), SOURCE_WIDTH));
    lines.extend(source.map(|source| format!("      |  {source}")));
    let is_telling = |frame: &&super::model::Frame| {
        frame.own || access.location.is_none() && frame.module == outer[0].module
    };
    // A compiler may split a function, and make the one part call the other.
    let callers = outer.iter().skip_while(|frame| frame.function == access.function);
    for frame in callers.filter(is_telling).take(MAX_CALLERS) {
        lines.push(format!("      called from {}{}", frame.place(), within(&frame.function)));
    }
}

/// The lines have no control characters. Accesses are numbered from 1, two for each race.
pub fn render(listing: &Listing) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, race) in listing.races.iter().enumerate() {
        lines.push(heading(race, listing.processes.len() > 1));
        access(2 * index + 1, &race.accesses[0], &mut lines);
        access(2 * index + 2, &race.accesses[1], &mut lines);
        if let Some(block) = &race.allocation {
            let place = block.location.as_ref().map_or(String::new(), |it| format!(" at {it}"));
            lines.push(format!(
                "  It is at offset {} of the {} bytes that thread {} allocated{place}  [{}]",
                block.offset, block.bytes, block.thread, block.moment
            ));
        }
        if race.judged_by_use {
            lines.push("  This code has no debug information, so it was judged by its use.".into());
        }
        lines.push(String::new());
    }
    lines.push(match (listing.races.len(), listing.processes.len()) {
        (_, 0) => "No races: there is no second thread.".into(),
        (0, _) => "No races were found in this run.".into(),
        (1, _) => "1 race was found.".into(),
        (count, _) => format!("{count} races were found."),
    });
    lines.iter().chain(&listing.notes).map(text::escaped).collect()
}
