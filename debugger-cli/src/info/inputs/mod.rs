//! `replay info --inputs`: where the data in a trace came from, for whoever is about to share it.

mod environment;
mod peers;
mod scan;

use crate::status::Failure;
use crate::{merge, messages, text};
use retake_trace_format::Trace;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// What one list may take of memory, counting each name and `ENTRY_WEIGHT`.
const LIST_WEIGHT: usize = 64 << 20;
const ENTRY_WEIGHT: usize = 256;

/// Names, each with the ways in which it was used.
#[derive(Default)]
struct List {
    entries: BTreeMap<Vec<u8>, BTreeSet<&'static str>>,
    weight: usize,
}

impl List {
    fn add(&mut self, name: &[u8], uses: &[&'static str]) {
        if let Some(known) = self.entries.get_mut(name) {
            known.extend(uses);
            return;
        }
        self.weight = self.weight.saturating_add(name.len() + ENTRY_WEIGHT);
        if self.is_complete() {
            self.entries.insert(name.into(), uses.iter().copied().collect());
        }
    }

    fn is_complete(&self) -> bool {
        self.weight <= LIST_WEIGHT
    }

    fn print(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{title}:{}", if self.entries.is_empty() { " none" } else { "" })?;
        let joined = |uses: &BTreeSet<&str>| Vec::from_iter(uses.iter().copied()).join(", ");
        let width = self.entries.values().map(|uses| joined(uses).len()).max().unwrap_or(0);
        let width = if width == 0 { 0 } else { width + 2 };
        for (name, uses) in &self.entries {
            writeln!(out, "  {:width$}{}", joined(uses), text::escaped(name))?;
        }
        Ok(())
    }

    fn each<T>(&self, describe: impl Fn(String, Vec<&'static str>) -> T) -> Vec<T> {
        let entries = self.entries.iter();
        let entries = entries.map(|(name, uses)| (String::from_utf8_lossy(name), uses.iter()));
        entries.map(|(name, uses)| describe(name.into(), uses.copied().collect())).collect()
    }
}

#[derive(Default)]
struct Inputs {
    variables: List,
    files: List,
    peers: List,
}

/// Scripts depend on these fields, as on those of `replay info --json`.
#[derive(Serialize)]
struct Json {
    variables: Vec<String>,
    files: Vec<JsonFile>,
    peers: Vec<JsonPeer>,
    complete: bool,
}

#[derive(Serialize)]
struct JsonFile {
    path: String,
    uses: Vec<&'static str>,
}

#[derive(Serialize)]
struct JsonPeer {
    address: String,
    uses: Vec<&'static str>,
}

pub fn print(trace: &Trace, json: bool, out: &mut dyn Write) -> Result<(), Failure> {
    let mut scan = scan::Scan::new(trace);
    for file in trace.files() {
        scan.inputs.files.add(&file.path, &["mapped"]);
    }
    merge::merge(trace, trace.spaces().iter().map(|space| space.id), &mut scan)?;
    let Inputs { variables, files, peers } = scan.inputs;
    let complete = [&variables, &files, &peers].iter().all(|list| list.is_complete());
    if json {
        let json = Json {
            variables: variables.each(|name, _| name),
            files: files.each(|path, uses| JsonFile { path, uses }),
            peers: peers.each(|address, uses| JsonPeer { address, uses }),
            complete,
        };
        writeln!(out, "{}", text::json(&json)?)?;
    } else {
        variables.print("Environment variables (the trace has their values too)", out)?;
        files.print("\nFiles", out)?;
        peers.print("\nPeers", out)?;
    }
    if !complete {
        out.flush()?;
        messages::warning("a list reached its limit of 64 MiB; `replay events` shows every call");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_takes_no_new_name() {
        let mut list = List { weight: LIST_WEIGHT - ENTRY_WEIGHT - 1, ..List::default() };
        list.add(b"a", &["read"]);
        assert!(list.is_complete());
        list.add(b"b", &["read"]);
        list.add(b"a", &["written"]);
        assert!(!list.is_complete());
        assert_eq!(
            list.each(|name, uses| format!("{name} {uses:?}")),
            [r#"a ["read", "written"]"#]
        );
    }
}
