//! What tells one trace from another: its path, and its labels.

use super::arguments::Cli;
use crate::store;
use anyhow::{Context, Result, bail};
use retake_recorder::checkout::{Checkout, REVISION_LABEL};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Several of them fit in the 255 bytes of a file's name.
const MAX_PART: usize = 80;
const MAX_NAME: usize = 240;
/// The first of each label's variables that is set gives it.
const FROM_VARIABLES: [(&str, &[&str]); 4] = [
    (REVISION_LABEL, &["GITHUB_SHA", "CI_COMMIT_SHA"]),
    ("nextest.test", &["NEXTEST_TEST_NAME"]),
    ("nextest.binary", &["NEXTEST_BINARY_ID"]),
    ("nextest.attempt", &["NEXTEST_ATTEMPT"]),
];

/// Whether the user has left some of the trace's name open.
pub fn is_chosen_by_us(cli: &Cli) -> bool {
    cli.output.as_deref().is_none_or(is_template)
}

fn is_template(path: &Path) -> bool {
    path.as_os_str().as_bytes().contains(&b'{')
}

/// As a part of one name that any file system and artifact store takes.
fn tamed(value: &OsStr) -> String {
    let tame = |byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"+-._".contains(byte) { char::from(*byte) } else { '_' }
    };
    let text: String = value.as_bytes().iter().map(tame).take(MAX_PART).collect();
    if text.bytes().all(|byte| byte == b'.') { "unset".into() } else { text }
}

pub fn name_of(program: &OsStr) -> String {
    tamed(Path::new(program).file_name().unwrap_or_default())
}

/// A variable that begins the template and is followed by a slash is a folder, and stays as it is.
pub fn expand(
    template: &Path,
    program: &OsStr,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<PathBuf> {
    let (mut rest, mut path) = (template.as_os_str().as_bytes(), Vec::new());
    while let Some((first, after)) = rest.split_first() {
        if *first != b'{' || after.starts_with(b"{") {
            path.push(*first);
            rest = after.strip_prefix(&[*first]).filter(|_| b"{}".contains(first)).unwrap_or(after);
            continue;
        }
        let end = after.iter().position(|byte| *byte == b'}').unwrap_or(after.len());
        let (name, is_closed) = (String::from_utf8_lossy(&after[..end]), end < after.len());
        rest = after.get(end + 1..).unwrap_or_default();
        let is_folder = path.is_empty() && rest.starts_with(b"/");
        path.extend(match (&*name, name.strip_prefix("env:").map(&variable)) {
            ("exe", _) if is_closed => name_of(program).into_bytes(),
            ("pid", _) if is_closed => std::process::id().to_string().into_bytes(),
            (_, Some(Some(folder))) if is_folder && !folder.is_empty() => folder.into_vec(),
            (_, Some(value)) if is_closed => tamed(&value.unwrap_or_default()).into_bytes(),
            _ => bail!("-o has `{{{name}`, but knows only {{exe}}, {{pid}} and {{env:NAME}}; `{{{{` is a brace"),
        });
    }
    Ok(OsString::from_vec(path).into())
}

pub fn path_of_trace(cli: &Cli) -> Result<PathBuf> {
    let program = cli.exec_path.as_ref().unwrap_or(&cli.command[0]);
    let path = match &cli.output {
        None => store::folder()?.join(store::fresh_name(program)),
        Some(template) if is_template(template) => {
            let path = expand(template, program, |name| env::var_os(name))?;
            let name = path.file_name().unwrap_or_default().as_bytes();
            path.with_file_name(OsStr::from_bytes(&name[..name.len().min(MAX_NAME)]))
        }
        Some(path) => path.clone(),
    };
    std::path::absolute(&path).with_context(|| format!("cannot use {path:?} for the trace"))
}

/// With some options, `-o` names a folder that gets many traces. It need not exist yet.
pub fn check_folder_for_traces(folder: &Path, option: &str) -> Result<()> {
    let exists = folder.symlink_metadata().is_ok();
    if exists && (!folder.is_dir() || retake_trace_format::is_trace(folder)) {
        bail!(
            "with {option}, -o is a folder for traces, and {} is something else",
            folder.display()
        );
    }
    Ok(())
}

/// Folders that are about to be made. Those that stay empty are removed with this.
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn up_to(folder: &Path) -> Self {
        Self(folder.ancestors().take_while(|it| !it.exists()).map(Into::into).collect())
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
}

/// The user's have the last word.
pub fn labels(cli: &Cli) -> Vec<(String, String)> {
    let known = FROM_VARIABLES.iter().filter_map(|(key, names)| {
        Some((
            key.to_string(),
            names.iter().find_map(|name| env::var(name).ok().filter(|it| !it.is_empty()))?,
        ))
    });
    // Older versions of nextest name the test only in its arguments.
    let mut after_exact = cli.command.iter().skip_while(|word| *word != "--exact").skip(1);
    let test = after_exact
        .find(|word| !word.as_bytes().starts_with(b"-"))
        .filter(|_| env::var_os("NEXTEST").is_some());
    let test = test.map(|name| ("nextest.test".into(), name.to_string_lossy().into()));
    let checkout = Checkout::around(".".as_ref()).map_or(Vec::new(), Checkout::into_labels);
    let all = test.into_iter().chain(known).chain(checkout).chain(cli.label.iter().cloned());
    all.collect::<std::collections::BTreeMap<_, _>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_cannot_lead_a_trace_elsewhere() {
        let variable = |name: &str| {
            ["TEMP=/tmp/a b", "TEST=../a::b", "UP=.."]
                .iter()
                .find_map(|it| Some(it.strip_prefix(name)?[1..].into()))
        };
        let fill = |template: &str| {
            expand(template.as_ref(), "bin/my test".as_ref(), variable)
                .map(|it| it.display().to_string())
                .ok()
        };
        assert_eq!(fill("{env:TEMP}/{exe}.{env:TEST}").unwrap(), "/tmp/a b/my_test..._a__b");
        assert_eq!(fill("{env:NONE}/{env:UP}/{{x}}").unwrap(), "unset/unset/{x}");
        assert_eq!(["{name}", "a{pid", "{env:TEMP"].map(fill), [None, None, None]);
    }
}
