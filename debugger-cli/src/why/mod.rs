//! `replay why`, and what it shares with the prompt's `why`.

mod model;
pub mod wording;

use crate::opening::{self, At, Opening};
use crate::status::Failure;
use crate::{messages, progress, replay, run, text};
use clap::{Args, ValueHint};
use model::{Answer, Beginning, Entry, Source, When};
use retake_debugger::Error;
use retake_debugger::analysis::why::{Bounds, Chain, Question};
use retake_debugger::source::Session;
use std::io::Write;
use std::path::PathBuf;

pub const MAX_ENTRIES: u16 = 1000;
const FUNCTION_WIDTH: usize = 50;

#[derive(Debug, Args)]
pub struct Options {
    /// Follow this value, not the symptom of the failure
    #[arg(short, long, value_name = "EXPR", allow_hyphen_values = true)]
    expression: Option<String>,
    /// Where to ask: failure, end or a moment
    #[arg(long, value_name = "WHERE", default_value = "failure", value_parser = opening::parse_at)]
    at: At,
    /// The process to look at [default: the one whose end led to the command's failure]
    #[arg(short, long, value_name = "PID")]
    process: Option<u32>,
    /// List at most this many lines
    #[arg(long, value_name = "N", default_value_t = Bounds::default().links as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_ENTRIES)))]
    limit: u16,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[arg(help = replay::TRACE_HELP, value_hint = ValueHint::AnyPath)]
    trace: Option<PathBuf>,
}

/// `opening` has the options that every command accepts.
pub fn print(options: &Options, opening: &Opening, out: &mut dyn Write) -> Result<(), Failure> {
    let (trace, process, at) = (options.trace.clone(), options.process, options.at);
    let opening = Opening { trace, process, at, ..opening.clone() };
    let trace = opening.trace()?;
    let (mut session, _) = opening.open(&trace, &Default::default())?;
    let chain = ask(&mut session, options.expression.as_deref(), options.limit.into());
    session.take_warnings().iter().for_each(messages::warning);
    let chain = chain.map_err(|it| run::failure(&trace, it))?;
    if options.json {
        return Ok(writeln!(out, "{}", text::json(&Answer::new(&mut session, &chain))?)?);
    }
    Ok(render(&mut session, &chain).iter().try_for_each(|line| writeln!(out, "{line}"))?)
}

/// About the symptom, unless there is an expression.
pub fn ask(session: &mut Session, expression: Option<&str>, links: usize) -> Result<Chain, Error> {
    let question = expression.map_or(Question::Symptom, |it| Question::Expression(it.into()));
    let bounds = Bounds { links, ..session.bounds_of_why() };
    progress::in_stages("following the value", |tell| {
        session.why(&question, bounds, &mut |done, total| tell("going back", done, total))
    })
}

fn heading(answer: &Answer, entry: &Entry) -> String {
    let place = entry.short_location.as_ref().unwrap_or(&entry.pc);
    let function = entry.function.as_ref().map(|name| text::shortened(name, FUNCTION_WIDTH));
    let function = function.map_or(String::new(), |name| format!(" in {name}"));
    let When { pid, thread, moment } = &entry.when;
    let process = match *pid == answer.symptom.when.pid {
        true => String::new(),
        false => format!(" of process {pid}"),
    };
    let values = entry.values.iter().map(|value| match &value.name {
        Some(name) => format!("{name} = {}", value.text),
        None => value.text.clone(),
    });
    let values = values.collect::<Vec<_>>().join(", ");
    let (action, colon) = (&entry.action, if values.is_empty() { "" } else { ": " });
    format!("{place}{function}: thread {thread}{process} {action}{colon}{values}  [{moment}]")
}

/// The lines have no control characters.
pub fn render(session: &mut Session, chain: &Chain) -> Vec<String> {
    let answer = Answer::new(session, chain);
    let origin = |source: &Source| format!("       <- {}", source.description);
    let Beginning { description, when, origins, .. } = &answer.symptom;
    let mut lines = vec![format!("What led to {description}  [{}]", when.moment)];
    lines.extend(origins.iter().map(origin));
    for (entry, number) in answer.entries.iter().zip(1..) {
        lines.push(format!("{:>4} {}", format!("#{number}"), heading(&answer, entry)));
        lines.extend(entry.source.as_ref().map(|it| format!("       | {}", it.replace('\t', " "))));
        lines.extend(entry.origins.iter().map(origin));
    }
    if lines.len() == 1 {
        lines.push("No line of the program's own was found to have a part in it.".into());
    } else if answer.has_more_entries {
        lines.push("Lines that lie further from it are left out.".into());
    }
    lines.iter().map(text::escaped).collect()
}
