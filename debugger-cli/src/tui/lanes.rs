//! The timeline: one lane for each thread, and a mark at this moment.

use super::scene::Scene;
use crate::text;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use retake_debugger::source::Session;

const LABEL_WIDTH: usize = 20;

/// If the threads do not all fit, those around the selected one are shown.
pub fn lanes(session: &Session, scene: &Scene, width: usize, height: usize) -> Vec<Line<'static>> {
    let Some((_, activity)) = &scene.activity else { return Vec::new() };
    let (columns, total) = (
        width.saturating_sub(LABEL_WIDTH + 1).max(1) as u128,
        u128::from(activity.total_work.max(1)),
    );
    let work_at = |column: u128| (column * total / columns) as u64;
    let now =
        (u128::from(session.debugger.timeline.place().work) * columns / total).min(columns - 1);
    let selected = activity.lanes.keys().position(|task| *task == session.task()).unwrap_or(0);
    let first =
        selected.saturating_sub(height / 2).min(activity.lanes.len().saturating_sub(height));
    let lane_lines = activity.lanes.iter().skip(first).take(height).map(|(task, lane)| {
        let is_selected = *task == session.task();
        let absent = if lane.life.start < session.debugger.timeline.place().work {
            "(ended)"
        } else {
            "(not begun)"
        };
        let name = scene.names.iter().find(|(it, _)| it == task).map_or(absent, |(_, name)| name);
        let label = format!(
            "{}{} {name}",
            if is_selected { '*' } else { ' ' },
            session.thread_number(*task)
        );
        let label = Span::raw(format!("{:LABEL_WIDTH$} ", text::shortened(&label, LABEL_WIDTH)));
        let cells = (0..columns).map(|column| {
            let work = work_at(column)..work_at(column + 1).max(work_at(column) + 1);
            let is_alive = lane.life.start < work.end && work.start < lane.life.end;
            match () {
                _ if column == now => if is_selected { "◆" } else { "│" }.yellow().bold(),
                _ if !is_alive => " ".into(),
                _ if activity.runs_during(lane, work) => {
                    if column < now {
                        "━".cyan()
                    } else {
                        "━".blue()
                    }
                }
                _ => "·".dark_gray(),
            }
        });
        Line::from_iter([if is_selected { label.bold() } else { label }].into_iter().chain(cells))
    });
    lane_lines.collect()
}
