//! Annotations and a job summary for GitHub Actions, and keeping a program's text from passing for
//! either.

use super::model::{Location, Report};
use super::plain;
use crate::status::{Failure, Status};
use crate::text;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

/// GitHub shows no more of one step.
const MAX_ANNOTATIONS: usize = 10;
/// GitHub drops a step's whole summary if it passes 1 MiB.
const MAX_SUMMARY: u64 = 1_000_000;
const TITLE_WIDTH: usize = 200;
/// GitHub, Azure Pipelines and TeamCity obey these anywhere in a line.
const MARKERS: [&str; 3] = ["##[", "##vso[", "##teamcity["];

fn with_markers_broken(text: &str, hash: &str) -> String {
    let broken =
        |text: String, marker: &str| text.replace(marker, &format!("#{hash}{}", &marker[2..]));
    MARKERS.into_iter().fold(text.into(), broken)
}

/// One line that no runner takes for a command. A log gets this with or without `--github`.
pub fn disarmed(line: &str) -> String {
    let line = with_markers_broken(line, r"\x23");
    if line.trim_start().starts_with("::") { line.replacen(':', r"\x3a", 1) } else { line }
}

/// The same JSON value. No line of it can begin with a colon.
pub fn disarmed_json(json: &str) -> String {
    with_markers_broken(json, r"\u0023")
}

fn message(lines: &[&str]) -> String {
    let safe = |line: &&str| disarmed(&text::escaped(line)).replace('%', "%25");
    lines.iter().map(safe).collect::<Vec<_>>().join("%0A")
}

fn property(value: &str) -> String {
    message(&[value]).replace(':', "%3A").replace(',', "%2C")
}

fn annotation(report: &Report, location: Option<&Location>, lines: &[&str]) -> String {
    let level = if report.has_passed && location.is_none() { "notice" } else { "error" };
    let place = location.filter(|it| it.in_checkout).map_or(String::new(), |location| {
        format!("file={},line={},", property(&location.file), location.line)
    });
    let title = property(&text::shortened(&report.title, TITLE_WIDTH));
    format!("::{level} {place}title={title}::{}\n", message(lines))
}

/// Each trace has one before any has a second.
pub fn annotations(reports: &[Report]) -> String {
    let headlines = reports.iter().map(|report| {
        let open = report.open.as_ref().unwrap_or(&report.path);
        annotation(report, report.location.as_ref(), &[&report.headline, open])
    });
    let others = reports.iter().flat_map(|report| {
        let findings = report.failures.iter().filter(|it| it.description != report.headline);
        findings.map(|it| annotation(report, it.location.as_ref(), &[&it.description, &it.open]))
    });
    let causes = reports.iter().filter_map(|report| {
        let explained = report.explanation.as_ref().filter(|it| it.cause.is_some())?;
        let claim =
            explained.claims().find(|it| it.place.is_some() && it.place != report.location)?;
        Some(annotation(
            report,
            claim.place.as_ref(),
            &[&explained.summary, &format!("Here {}.", claim.text)],
        ))
    });
    headlines.chain(causes).chain(others).take(MAX_ANNOTATIONS).collect()
}

/// Backticks that nothing in `text` can close. Only within code does Markdown leave text alone:
/// elsewhere it links addresses and names, however they are escaped.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn inline_code(text: &str) -> String {
    let text = text::escaped(text);
    format!("{0} {text} {0}", fence(&text, 1))
}

fn section(report: &Report) -> String {
    let title = inline_code(&text::shortened(&report.title, TITLE_WIDTH));
    let (headline, page) = (inline_code(&report.headline), plain::render(report));
    let fence = fence(&page, 3);
    format!(
        "\n### {title}\n\n{headline}\n\n\
         <details><summary>Report</summary>\n\n{fence}text\n{page}{fence}\n\n</details>\n"
    )
}

/// `count` includes the traces that have no report. Outside GitHub Actions this does nothing.
pub fn append_summary(reports: &[Report], count: usize) -> Result<(), Failure> {
    let path = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|it| !it.is_empty() && count > 0);
    let Some(path) = path else { return Ok(()) };
    let append = || -> io::Result<()> {
        let mut file = OpenOptions::new().append(true).create(true).open(&path)?;
        let mut size = file.metadata()?.len();
        let fits = |section: &String| {
            size += section.len() as u64;
            size <= MAX_SUMMARY
        };
        let mut sections: Vec<_> = reports.iter().map(section).take_while(fits).collect();
        if sections.len() < count {
            sections.push(format!("\n{} more traces are left out.\n", count - sections.len()));
        }
        file.write_all(sections.concat().as_bytes())
    };
    append().map_err(|error| {
        let path = Path::new(&path).display();
        let message = format!("cannot append to {path}: {error}; check GITHUB_STEP_SUMMARY");
        Failure::new(Status::Failed, message)
    })
}
