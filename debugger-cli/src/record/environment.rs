//! The variables that the program gets, all of which end up in its trace.

use crate::{messages, text};
use glob::Pattern;
use std::env;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

const MAX_NAMED: usize = 12;

/// What `--scrub-env` keeps, by who needs it. A `*` stands for any rest of a name.
const KEPT: [(&str, &str); 7] = [
    (
        "Any program",
        "PATH HOME USER LOGNAME SHELL PWD TMPDIR TZ LANG LANGUAGE LC_* TERM COLORTERM NO_COLOR COLUMNS LINES CI",
    ),
    ("The loader and libc", "LD_* GLIBC_TUNABLES MALLOC_* LOCPATH GCONV_PATH"),
    ("Sanitizers and coverage", "ASAN_* LSAN_* MSAN_* TSAN_* UBSAN_* LLVM_PROFILE_FILE GCOV_*"),
    (
        "Rust",
        "RUST_* RUSTC RUSTDOC RUSTFLAGS RUSTUP_HOME RUSTUP_TOOLCHAIN CARGO CARGO_HOME CARGO_TARGET_* CARGO_MANIFEST_* CARGO_PKG_* CARGO_BIN_* CARGO_CRATE_NAME OUT_DIR NEXTEST NEXTEST_* __NEXTEST_*",
    ),
    (
        "C and C++",
        "GTEST_* CTEST_* TEST_* XML_OUTPUT_FILE MAKEFLAGS MAKELEVEL MFLAGS srcdir MESON_*",
    ),
    ("Python", "PYTHON* PYTEST_* VIRTUAL_ENV"),
    (
        "Go",
        "GOROOT GOPATH GOCACHE GOMODCACHE GOFLAGS GODEBUG GOGC GOMAXPROCS GOMEMLIMIT GOTRACEBACK GORACE GOCOVERDIR GOTMPDIR",
    ),
];

fn looks_secret(name: &str) -> bool {
    const PARTS: [&str; 7] =
        ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY"];
    const WORDS: [&str; 8] = ["KEY", "PASS", "AUTH", "PAT", "JWT", "DSN", "COOKIE", "WEBHOOK"];
    const HARMLESS: [&str; 3] = ["SSH_AUTH_SOCK", "GPG_KEY", "TOKENIZERS_PARALLELISM"];
    let name = name.to_uppercase();
    !HARMLESS.contains(&&*name)
        && (PARTS.iter().any(|it| name.contains(it))
            || name.split('_').any(|it| WORDS.contains(&it)))
}

/// Such as `postgres://ann:password@host`.
fn has_password(value: &str) -> bool {
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    authority.and_then(|it| it.rsplit_once('@')).is_some_and(|(user, _)| user.contains(':'))
}

/// The list is too wide to vouch for a name such as `TEST_API_TOKEN`, so only the user can.
pub fn is_passed(name: &str, chosen: &[Pattern]) -> bool {
    let matches =
        |kept: &str| kept.strip_suffix('*').map_or(kept == name, |prefix| name.starts_with(prefix));
    let is_listed = KEPT.iter().flat_map(|(_, names)| names.split(' ')).any(matches);
    let is_secret = || looks_secret(name) || env::var(name).is_ok_and(|value| has_password(&value));
    (is_listed && !is_secret()) || chosen.iter().any(|pattern| pattern.matches(name))
}

/// As they are, in their order, even those that are malformed.
pub fn variables(is_kept: impl Fn(&str) -> bool) -> Vec<CString> {
    unsafe extern "C" {
        static environ: *const *const std::ffi::c_char;
    }
    // SAFETY: it is a list of strings that ends in null, and nothing in this process changes it.
    let entries = (0..).map_while(|index| unsafe {
        (*environ.add(index)).as_ref().map(|it| std::ffi::CStr::from_ptr(it))
    });
    entries
        .filter(|entry| entry.to_string_lossy().split('=').next().is_some_and(&is_kept))
        .map(CString::from)
        .collect()
}

pub fn warn_of_secrets() {
    let is_secret =
        |name: &str, value: &str| !value.is_empty() && (looks_secret(name) || has_password(value));
    let secrets = env::vars_os()
        .filter(|(name, value)| is_secret(&name.to_string_lossy(), &value.to_string_lossy()));
    let mut names: Vec<_> = secrets.map(|(name, _)| text::escaped(name.as_bytes())).collect();
    names.sort();
    if names.len() > MAX_NAMED {
        let rest = names.split_off(MAX_NAMED);
        names.push(format!("and {} more", rest.len()));
    }
    if !names.is_empty() {
        messages::warning(format_args!(
            "the trace holds variables that look like secrets: {}; use --scrub-env, or encrypt it with `replay pack --encrypt-to`",
            names.join(", ")
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_lookalikes() {
        assert!(
            ["GITHUB_TOKEN", "aws_secret_access_key", "DB_PASS", "API_KEY"]
                .into_iter()
                .all(looks_secret)
        );
        assert!(
            !["PATH", "PWD", "KEYBOARD", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK"]
                .into_iter()
                .any(looks_secret)
        );
        assert!(
            has_password("postgres://ann:pw@db/x") && !has_password("https://ann@host:80/a:b@c")
        );
        assert!(
            is_passed("LD_PRELOAD", &[])
                && !is_passed("TEST_TOKEN", &[])
                && !is_passed("CARGO_REGISTRY_TOKEN", &[])
        );
    }

    #[test]
    fn the_manual_lists_what_is_kept() {
        let manual = include_str!("../../../docs/capture.md");
        let rows =
            KEPT.map(|(who, names)| format!("| {who} | `{}` |\n", names.replace(' ', "` `")));
        assert!(manual.contains(&rows.concat()), "docs/capture.md lacks:\n{}", rows.concat());
    }
}
