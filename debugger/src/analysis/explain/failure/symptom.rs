//! What failed, in the words of a claim, and the question that leads back from it.

use super::chain::{own_links, values_of};
use crate::analysis::explain::sites::{Site, is_own};
use crate::analysis::explain::trail::has_word;
use crate::analysis::explain::{Claim, Inquiry};
use crate::analysis::why::{self, Chain, Link, Role};
use crate::source::{Failure, FailureKind, Mark};
use crate::timeline::Place;
use crate::{Error, Start};
use retake_symbols::Line;
use retake_trace_format::index::Ending;
use retake_trace_format::record::Stream;

const MAX_MESSAGE: usize = 300;
/// The first page is never mapped, so a fault there is a null pointer and a member's offset.
const NULL_PAGE: u64 = 4096;
/// Between the end of `main` and that of the process.
const EXIT_STRETCHES: usize = 20_000;

pub struct Symptom {
    pub claim: Claim,
    pub site: Site,
    /// Where to ask why.
    pub mark: Mark,
    pub place: Place,
    pub kind: Option<FailureKind>,
    /// The address of a fault, if the kernel gave one.
    pub address: Option<u64>,
    /// The last line of error output, if that is all that marks the failure.
    pub output: Option<Vec<u8>>,
}

fn words_for_signal(signal: i32, address: Option<u64>) -> String {
    let name =
        retake_syscalls::signal_name(signal).map_or(format!("signal {signal}"), String::from);
    match (signal, address) {
        (libc::SIGSEGV, Some(..NULL_PAGE)) => format!("uses a null pointer, and gets {name}"),
        (libc::SIGSEGV | libc::SIGBUS, _) => format!("uses a bad address, and gets {name}"),
        (libc::SIGFPE, _) => format!("divides by zero, or overflows a division, and gets {name}"),
        (libc::SIGABRT, _) => "aborts".into(),
        _ => format!("gets {name}"),
    }
}

/// Rust's has its crate's name in front.
fn is_main(function: &str) -> bool {
    function.split_once("::").map_or(function, |(_, rest)| rest) == "main"
}

impl Symptom {
    pub fn is_refused_allocation(&self) -> bool {
        self.kind == Some(FailureKind::Exception)
            && self.claim.values.as_deref().is_some_and(|it| it.starts_with("'std::bad_alloc'"))
    }

    pub fn is_allocator_message(&self) -> bool {
        const WORDS: [&str; 6] =
            ["free()", "malloc", "realloc()", "double free", "corrupted", "munmap_chunk"];
        let message = self.claim.values.as_deref().unwrap_or_default();
        self.kind == Some(FailureKind::Signal(libc::SIGABRT))
            && WORDS.iter().any(|it| message.starts_with(it))
    }
}

impl Inquiry<'_, '_> {
    /// Adds what only the chain knows: the values on the failing line, and where a wild jump was.
    pub(super) fn complete(&self, symptom: &mut Symptom, chain: &Chain) {
        let Some(link) = chain.links.iter().find(|it| it.role == Role::Symptom) else { return };
        if let why::Symptom::BadJump { target } = chain.symptom {
            let claim = self.claim_of(link, "jumps to a bad address, and crashes");
            symptom.claim = claim.with_values(Some(format!("address {target:#x}")));
        }
        if let Some(values) = values_of(link).filter(|_| link.line == symptom.claim.line) {
            let message = symptom.claim.values.take();
            symptom.claim.values =
                Some(message.map_or(values.clone(), |it| format!("{it}; here {values}")));
        }
    }

    /// A process that returns from `main` has none of the user's frames left when it exits.
    pub(super) fn place_exit(&mut self, symptom: &mut Symptom, chain: &Chain) -> Result<(), Error> {
        let has_exited =
            matches!(self.session.debugger.process().ending, Some(Ending::Exited { .. }));
        if symptom.kind.is_some() || symptom.claim.line.is_some() || !has_exited {
            return Ok(());
        }
        // The optimiser merges returns, and then only the status tells them apart.
        let returns_status = |link: &&Link| {
            (link.role, link.feeds) == (Role::Value, None)
                && link.function.as_deref().is_some_and(is_main)
                && link.line.as_ref().is_some_and(|it| self.is_return(it))
        };
        let claim = match own_links(chain).find(returns_status) {
            Some(link) => Some(self.claim_of(link, "")),
            None => self.end_of_main(symptom)?,
        };
        if let Some(Claim { moment, function, line, .. }) = claim {
            symptom.claim = Claim { moment, function, line, ..symptom.claim.clone() };
        }
        Ok(())
    }

    fn end_of_main(&mut self, symptom: &Symptom) -> Result<Option<Claim>, Error> {
        self.go_to_symptom(symptom)?;
        let trail = self.trail_behind(symptom.site.task(), EXIT_STRETCHES)?;
        let mut passages = self.passages(&trail)?;
        passages.retain(|it| matches!(&it.scopes[..], [only] if is_main(&only.name())));
        // An optimised return may have left no trace, and the line before it did not exit.
        let exit = self.way_out(&passages).map(|it| it.0).filter(|it| self.is_return(&it.line));
        let exit = exit.or_else(|| passages.pop().filter(|it| self.is_brace(&it.line)));
        Ok(exit.map(|it| self.claim_at(&it, "")))
    }

    fn is_return(&self, line: &Line) -> bool {
        let text = self.source_text(line, 0);
        ["return", "ExitCode"].iter().any(|word| has_word(&text, word)) && !has_word(&text, "main")
    }

    pub(super) fn go_to_symptom(&mut self, symptom: &Symptom) -> Result<(), Error> {
        self.session.go_quietly_to(symptom.place)?;
        self.session.look_as_at(&symptom.mark);
        Ok(())
    }

    /// The last line that the process wrote to its standard error.
    fn last_error_line(&self) -> Option<Vec<u8>> {
        let writes = self.session.debugger.timeline.journal().output().rev();
        let mut tail: Vec<u8> = Vec::new();
        for printed in writes.filter(|it| it.stream == Stream::Stderr) {
            let start = printed.bytes.len().saturating_sub(MAX_MESSAGE);
            tail.splice(..0, printed.bytes[start..].iter().copied());
            if tail.len() >= MAX_MESSAGE {
                break;
            }
        }
        let line = tail.trim_ascii_end().rsplit(|byte| *byte == b'\n').next()?;
        Some(line.to_vec()).filter(|it| !it.is_empty())
    }

    pub(super) fn symptom(&mut self, failure: Option<&Failure>) -> Result<Symptom, Error> {
        let Some(failure) = failure else { return self.symptom_of_exit() };
        self.go_to(failure.mark.moment)?;
        self.session.look_as_at(&failure.mark);
        let (mark, place) = (self.session.mark(), self.place());
        let info = self.session.debugger.state(failure.task)?.signal.unwrap_or_default();
        let word = |at: usize| {
            u64::from_le_bytes(std::array::from_fn(|it| *info.get(at + it).unwrap_or(&0)))
        };
        let is_fault = matches!(failure.kind, FailureKind::Signal(libc::SIGSEGV | libc::SIGBUS));
        let address =
            (is_fault && (1..libc::SI_KERNEL).contains(&(word(8) as i32))).then(|| word(16));
        let mut message = Some(failure.message.clone()).filter(|it| !it.is_empty());
        let text = match failure.kind {
            FailureKind::Signal(signal) => {
                let said = self.last_error_line().filter(|_| signal == libc::SIGABRT);
                message = said.map(|it| String::from_utf8_lossy(&it).into());
                message = message.or(address.map(|it| format!("address {it:#x}")));
                words_for_signal(signal, address)
            }
            FailureKind::Timeout => "times out".into(),
            FailureKind::Assertion => "fails an assertion".into(),
            FailureKind::Panic => "panics".into(),
            FailureKind::ReturnedError => "returns an error".into(),
            FailureKind::Exception => "throws an exception that nothing catches".into(),
            FailureKind::Terminate => "calls std::terminate".into(),
            FailureKind::Expectation => "fails an expectation".into(),
            FailureKind::Sanitizer => "gets a sanitizer's report".into(),
        };
        let site = self.site_of(failure.task)?;
        let mut claim = site.claim(text).with_values(message);
        // The failure's line was found with a longer look at the history.
        if failure.line.as_ref().is_some_and(is_own) {
            (claim.line, claim.function) = (failure.line.clone(), failure.function.clone());
        }
        if claim.line.is_none() && failure.kind == FailureKind::ReturnedError {
            claim.function = None;
        }
        Ok(Symptom { claim, site, mark, place, kind: Some(failure.kind), address, output: None })
    }

    fn symptom_of_exit(&mut self) -> Result<Symptom, Error> {
        self.go(Start::End)?;
        let (mark, place, output) = (self.session.mark(), self.place(), self.last_error_line());
        let text = match self.session.debugger.process().ending {
            Some(Ending::Exited { status }) => format!("exits with status {status}"),
            _ => "ends".into(),
        };
        let site = self.site_of(self.session.task())?;
        let said = output
            .as_ref()
            .map(|it| format!("its last error output is \"{}\"", String::from_utf8_lossy(it)));
        let mut claim = site.claim(text).with_values(said);
        if claim.line.is_none() {
            claim.function = None;
        }
        Ok(Symptom { claim, site, mark, place, kind: None, address: None, output })
    }
}
