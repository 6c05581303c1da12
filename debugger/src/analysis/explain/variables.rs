//! The names and the values of the memory that claims speak of.

use super::Inquiry;
use crate::Error;
use crate::source::Effort;
use crate::timeline::Direction;
use retake_trace_format::Range;
use retake_values::Style;

/// Parts of the names of types whose members mean nothing to their users.
const OPAQUE: [&str; 8] =
    ["pthread_", "sem_t", "mutex", "Mutex<", "RwLock<", "Condvar", "condition_variable", "mtx_t"];

/// Small ones are shown signed, and the rest are taken for addresses.
pub fn number(value: u64, range: Range) -> String {
    let unused = 64 - 8 * range.length.clamp(1, 8);
    match ((value << unused) as i64) >> unused {
        signed if signed.unsigned_abs() < 1 << 32 => signed.to_string(),
        _ => format!("{value:#x}"),
    }
}

/// In backticks. A place within a function's static variable can come as gcc's `text.0+7`.
pub fn quoted(name: &str) -> String {
    let bare = name.split_once('.').filter(|(_, rest)| rest.contains('+'));
    format!("`{}`", bare.map_or(name, |it| it.0))
}

impl Inquiry<'_, '_> {
    /// What the current thread's code calls the memory at `address`, in backticks.
    pub(super) fn name_of(&mut self, address: u64) -> Result<Option<String>, Error> {
        let is_whole = |name: &str| OPAQUE.iter().any(|part| name.contains(part));
        let name = match self.session.name_address(self.session.task(), address, None, &is_whole)? {
            Some(named) => Some(named.text),
            None => self.session.program()?.symbol_at(address).map(|it| it.name),
        };
        Ok(name.as_deref().map(quoted))
    }

    /// Such as ``the mutex `ledger` `` or `the mutex at 0x4040`.
    pub(super) fn object(&mut self, noun: &str, address: u64) -> Result<String, Error> {
        Ok(format!("the {noun} {}", self.name_of(address)?.unwrap_or(format!("at {address:#x}"))))
    }

    /// What the current instruction reads or writes there. A part of a variable that has
    /// no name of its own, such as a container's pointer, has no value that would mean anything.
    pub(super) fn value_of(&mut self, range: Range, writes: bool) -> Result<Option<String>, Error> {
        let (task, style) = (self.session.task(), Style { is_nested: true, ..Style::default() });
        let name = self.name_of(range.start)?;
        let own = self.glance_at(task)?.frames.into_iter().next();
        let variable = name.zip(own.as_ref()).and_then(|(name, frame)| {
            let shown = self.session.show(frame, name.trim_matches('`'), style, Effort::None);
            shown
                .ok()
                .map(|(value, _)| value)
                .filter(|it| it.address().is_some_and(|it| it.overlaps(range)))
        });
        if writes {
            self.session.step_quietly(task, Direction::Forward)?;
        }
        Ok(match variable.zip(own) {
            Some((variable, _))
                if variable.address().is_some_and(|it| it.length > range.length.max(8)) =>
            {
                None
            }
            Some((variable, frame)) => self.session.inspect(&frame, Effort::None, |context| {
                Ok(variable.at_same_place().map(|it| context.render(&it, style)))
            })?,
            None => Some(number(self.number_in(range), range))
                .filter(|it| range.length <= 8 && !it.starts_with("0x")),
        })
    }
}
