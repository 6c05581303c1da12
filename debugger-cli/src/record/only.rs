//! `record --only`: a recorder of its own for each program that matches.

use super::arguments::{self, Cli};
use super::{FAILED, command, naming};
use crate::{messages, store};
use anyhow::Context;
use clap::ArgMatches;
use glob::{MatchOptions, Pattern};
use retake_recorder::{Error, Selection, Status};
use retake_trace_format::cpu::Features;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// Against as many of the path's last components as the pattern needs.
fn matches(pattern: &Pattern, path: &[u8]) -> bool {
    let (path, options) = (
        String::from_utf8_lossy(path),
        MatchOptions { require_literal_separator: true, ..MatchOptions::new() },
    );
    let starts = [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1));
    starts.into_iter().any(|start| pattern.matches_with(&path[start..], options))
}

/// What each recorder's `-o` begins with. They run in other folders, and with other variables.
fn template(cli: &Cli) -> anyhow::Result<Vec<u8>> {
    let folder = match &cli.output {
        Some(folder) => naming::expand(folder, &cli.command[0], |name| std::env::var_os(name))?,
        None => store::folder()?,
    };
    naming::check_folder_for_traces(&folder, "--only")?;
    let folder = std::path::absolute(folder).context("cannot use that folder for traces")?;
    let escaped = folder
        .as_os_str()
        .as_bytes()
        .iter()
        .flat_map(|byte| vec![*byte; 1 + usize::from(b"{}".contains(byte))]);
    Ok(b"--output=".iter().copied().chain(escaped).collect())
}

pub fn run(cli: &Cli, given: &ArgMatches) -> Result<Status, Error> {
    arguments::features(&cli.cpu, Features::host()).map_err(Error::Refused)?;
    let own_path =
        std::env::current_exe().context("cannot find the path of `record`; is /proc mounted?")?;
    let (mut words, output) =
        (vec![own_path.into_os_string().into_vec()], template(cli).map_err(Error::Refused)?);
    let repeated = arguments::repeated(given, &["only", "output", "chaos_from"]);
    words.extend(repeated.into_iter().map(OsStringExt::into_vec));
    if let Some(trace) = &cli.chaos_from {
        let trace = std::path::absolute(store::resolve(trace)).context("cannot use that trace")?;
        words.push([b"--chaos-from=", trace.as_os_str().as_bytes()].concat());
    }
    // A test can itself be a call of `record`, which needs no other in front of it.
    let is_recorder =
        |path: &[u8]| Path::new(OsStr::from_bytes(path)).file_name() == Some("record".as_ref());
    let selection = Selection {
        is_wanted: &|path| {
            !is_recorder(path) && cli.only.iter().any(|pattern| matches(pattern, path))
        },
        recorder: &|wanted| {
            let name = format!("/{}-{{pid}}", naming::name_of(OsStr::from_bytes(wanted.name)));
            let own = [
                [&output, name.as_bytes()].concat(),
                [b"--exec-path=", wanted.path].concat(),
                b"--".into(),
            ];
            [&words[..], &own].concat()
        },
    };
    let selected = retake_recorder::select(&command(cli, |_| true), &selection, cli.strict)?;
    selected.problems.iter().for_each(messages::warning);
    if selected.count == 0 && selected.problems.is_empty() {
        let patterns: Vec<_> = cli.only.iter().map(Pattern::as_str).collect();
        messages::warning(format_args!(
            "no program matched --only {}, so nothing was recorded",
            patterns.join(" or ")
        ));
    }
    Ok(if cli.strict && !selected.problems.is_empty() {
        Status::Exited(FAILED)
    } else {
        selected.status
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_the_end_of_a_path() {
        let is_match =
            |pattern| matches(&Pattern::new(pattern).unwrap(), b"/build/test_dir/unit/check_sums");
        assert!(["check_*", "unit/*", "/build/**/check_sums", "*"].into_iter().all(is_match));
        assert!(!["test_*", "sums", "/unit/*", "build/*"].into_iter().any(is_match));
    }
}
