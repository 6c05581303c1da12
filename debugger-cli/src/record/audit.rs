//! The variable that turns on the test mode for the system call table.

use crate::text;
use anyhow::{Result, anyhow};
use retake_recorder::{AUDIT_NOTICE, Audit};
use retake_trace_format::index::Notice;
use std::os::unix::ffi::OsStrExt;

/// A variable and not an option, so that it reaches `record` through any script.
pub fn requested() -> Result<Audit> {
    let value = std::env::var_os("RETAKE_AUDIT").unwrap_or_default();
    let audit = value.to_str().and_then(|value| match value {
        "" => Some(Audit::Off),
        "all" => Some(Audit::All),
        "sample" => Some(Audit::Sample),
        _ => retake_syscalls::number(value.strip_prefix("understate:")?).map(Audit::Understate),
    });
    audit.ok_or_else(|| {
        anyhow!(
            "RETAKE_AUDIT is `{}`; set it to `all`, `sample` or `understate:` and the name of a \
             system call, or unset it",
            text::escaped(value.as_bytes())
        )
    })
}

pub fn is_finding(notice: &Notice) -> bool {
    notice.kind == AUDIT_NOTICE
}
