//! `replay order --sync`.

use super::edges::Selection;
use crate::opening::Opening;
use crate::report::Project;
use crate::status::Failure;
use crate::{messages, progress, races, run, text};
use retake_debugger::analysis::explain::short_name;
use retake_debugger::analysis::races::Operation;
use retake_debugger::source::Session;
use retake_trace_format::Trace;
use std::io::Write;

const NAME_WIDTH: usize = 80;

pub fn print(
    trace: &Trace,
    selection: &Selection,
    opening: &Opening,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    let processes = races::threaded(trace, selection.processes);
    let Some(first) = processes.first() else {
        messages::note("there is no second thread, and so nothing to synchronise");
        return Ok(());
    };
    let (mut session, project) = (races::open(trace, first, opening)?, Project::of(trace));
    let mut left = selection.limit as usize;
    for process in &processes {
        // One more than is wanted shows that there are more.
        let found = progress::in_stages("looking for synchronisation", |tell| {
            session.operations_of(process, &selection.stamps, left + 1, tell)
        });
        session.take_warnings().iter().for_each(messages::warning);
        let operations = found.map_err(|it| run::failure(trace, it))?;
        if processes.len() > 1 {
            writeln!(out, "process {}", process.pid)?;
        }
        writeln!(out, "{:<7} {:<6} {:<26} OPERATION", "STAMP", "THREAD", "MOMENT")?;
        for operation in operations.iter().take(left) {
            writeln!(out, "{}", text::escaped(line(&session, &project, operation)))?;
        }
        if let Some(next) = operations.get(left) {
            out.flush()?;
            let stamp = next.stamp;
            messages::note(format!("more follow, from stamp {stamp}; raise --limit to see them"));
            break;
        }
        left -= operations.len();
    }
    Ok(())
}

fn line(session: &Session, project: &Project, operation: &Operation) -> String {
    let mut text = operation.verb.to_owned();
    match (operation.other, &operation.name, operation.object) {
        (Some(task), ..) => text += &format!(" thread {}", session.thread_number(task)),
        (_, Some(name), _) => text += &format!(" {}", text::shortened(name, NAME_WIDTH)),
        (.., Some(address)) => text += &format!(" {address:#x}"),
        _ => {}
    }
    if let Some(line) = &operation.line {
        text += &format!(" at {}:{}", project.locate(line, &session.sources).file, line.number);
    }
    if let Some(function) = &operation.through {
        text += &format!(", through {}", text::shortened(&short_name(function), NAME_WIDTH));
    }
    if operation.count > 1 {
        text += &format!(" ({} times)", operation.count);
    }
    let (thread, moment) =
        (session.thread_number(operation.moment.task), operation.moment.to_string());
    format!("{:<7} {thread:<6} {moment:<26} {text}", operation.stamp)
}
