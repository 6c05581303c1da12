//! The threads and their frames, at the moment at which a session stands.

use super::model::{Frame, Thread};
use super::project::Project;
use crate::text;
use retake_debugger::Error;
use retake_debugger::source::{FrameKind, Session};
use retake_trace_format::TaskId;

const MAX_FRAMES: usize = 64;
const MAX_THREADS: usize = 64;
const NAME_WIDTH: usize = 200;

/// Those of the session's process, with `first` first, and how many are left out.
pub fn threads(
    session: &mut Session,
    project: &Project,
    first: Option<TaskId>,
) -> Result<(Vec<(TaskId, Thread)>, usize), Error> {
    let mut all = session.debugger.threads()?;
    // A vfork child shares its parent's address space.
    all.retain(|it| it.task.pid == session.debugger.process().pid);
    all.sort_by_key(|it| (Some(it.task.id) != first, it.task.id));
    let mut threads = Vec::new();
    for it in all.iter().take(MAX_THREADS) {
        let thread = Thread {
            number: session.thread_number(it.task.id),
            tid: it.task.tid,
            name: String::from_utf8_lossy(&it.name).into(),
            activity: None,
            frames: frames(session, project, it.task.id)?,
            has_more_frames: session.frame(it.task.id, MAX_FRAMES)?.is_some(),
        };
        threads.push((it.task.id, thread));
    }
    Ok((threads, all.len().saturating_sub(MAX_THREADS)))
}

/// Arguments are left out: a CI log has more readers than a trace, and they may be secrets.
fn frames(session: &mut Session, project: &Project, task: TaskId) -> Result<Vec<Frame>, Error> {
    let (program, mut frames) = (session.program()?, Vec::new());
    while frames.len() < MAX_FRAMES
        && let Some(frame) = session.frame(task, frames.len())?
    {
        let module = program.module_at(frame.registers.lookup_pc());
        // The compiler writes the `main` of a Rust test, and gives it the crate's first line.
        let callee = frames.last().and_then(|it: &Frame| it.function.as_deref());
        let is_generated = callee == Some("test::test_main_static");
        frames.push(Frame {
            function: match frame.kind {
                FrameKind::Signal => Some("<signal handler called>".into()),
                _ => frame.name.map(|name| text::shortened(&name, NAME_WIDTH)),
            },
            location: frame.line.as_ref().map(|line| project.locate(line, &session.sources)),
            module: module.map(|it| it.module.path().to_string_lossy().into()),
            own: !is_generated && frame.line.is_some_and(|line| project.may_be_own(&line)),
        });
    }
    // Toolchains are installed anywhere, so the surest sign that any frame has is asked of all.
    let signs: [fn(&Frame) -> bool; 2] = [
        |frame| frame.location.as_ref().is_some_and(|it| it.in_checkout),
        |frame| frame.location.as_ref().is_some_and(|it| it.source.is_some()),
    ];
    let sign = signs.into_iter().find(|sign| frames.iter().any(|it| it.own && sign(it)));
    for frame in &mut frames {
        frame.own &= sign.map_or(!project.root.is_dir(), |sign| sign(frame));
    }
    Ok(frames)
}
