//! Names the memory at an address, as a thread's frames would spell it.

use crate::Error;
use crate::source::{Effort, Session, is_of_system};
use retake_symbols::Line;
use retake_trace_format::{Range, TaskId};
pub use retake_values::Named;
use retake_values::Wanted;

/// Of one thread.
const MAX_FRAMES: usize = 48;
/// Pointers are followed from this many of the user's frames.
const MAX_OWN_FRAMES: usize = 3;
const MAX_WORDS: usize = 16;
const MAX_THREADS: usize = 64;
/// A variable on the stack lies at most this far above the stack pointer.
const STACK_REACH: u64 = 8 << 20;
/// A leaf function may keep variables this far below it.
const RED_ZONE: u64 = 128;

/// The identifiers in some source text.
pub(crate) fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !(it.is_alphanumeric() || it == '_'));
    words.filter(|word| word.starts_with(|it: char| !it.is_ascii_digit()))
}

impl Session<'_> {
    /// `block` is the allocation that holds `address`, if that is known. The name ends at a member
    /// whose type has a name that `is_whole` accepts, such as a lock.
    pub fn name_address(
        &mut self,
        task: TaskId,
        address: u64,
        block: Option<Range>,
        is_whole: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Named>, Error> {
        let wanted = Wanted { address, block, globals: &[], is_whole };
        // A variable on any stack goes by its own name.
        for thread in self.debugger.threads()?.iter().take(MAX_THREADS) {
            let pointer =
                self.innermost_frame(thread.task.id)?.gpr[retake_trace_format::Gpr::Rsp as usize];
            let stack = Range::new(pointer.unwrap_or(0).saturating_sub(RED_ZONE), STACK_REACH);
            if stack.contains(address)
                && let Some(named) = self.name_in_frames(thread.task.id, &wanted, MAX_FRAMES)?
                && named.indirection == 0
            {
                return Ok(Some(named));
            }
        }
        self.name_in_frames(task, &wanted, MAX_OWN_FRAMES)
    }

    /// The most direct name in the first `count` of the user's frames.
    fn name_in_frames(
        &mut self,
        task: TaskId,
        wanted: &Wanted,
        count: usize,
    ) -> Result<Option<Named>, Error> {
        let (mut best, mut searched): (Option<Named>, _) = (None, 0);
        for number in 0..MAX_FRAMES {
            let Some(frame) = self.frame(task, number)? else { break };
            let Some(line) = frame.line.clone().filter(|it| !is_of_system(it)) else { continue };
            let globals = &self.words_of(&line);
            let named = self.inspect(&frame, Effort::None, |context| {
                Ok(context.name_address(&Wanted { globals, ..*wanted }))
            })?;
            // An outer frame's name is better only if it is that of the variable itself.
            best = named.clone().filter(|it| it.indirection == 0).or(best).or(named);
            searched += 1;
            if searched == count || best.as_ref().is_some_and(|it| it.indirection == 0) {
                break;
            }
        }
        match self.frame(task, 0)? {
            // Without debug information there are still symbols.
            Some(frame) if searched == 0 => {
                let is_static = self.program()?.symbol_at(wanted.address).is_some();
                self.inspect(&frame, Effort::None, |context| {
                    Ok(is_static.then(|| context.name_address(wanted)).flatten())
                })
            }
            _ => Ok(best),
        }
    }

    fn words_of(&self, line: &Line) -> Vec<String> {
        let text = self.sources.text(&line.file).ok();
        let text =
            text.as_ref().and_then(|it| it.lines.get((line.number as usize).checked_sub(1)?));
        text.map_or(Vec::new(), |it| identifiers(it).take(MAX_WORDS).map(String::from).collect())
    }
}
