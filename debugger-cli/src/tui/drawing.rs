//! Lays the panes out.

use super::entry::Entry;
use super::scene::{Code, Local, Scene, plain};
use super::{View, lanes};
use crate::prompt::{PROMPT, Prompt, Tone};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph};
use retake_trace_format::record::Stream;

const KEYS: &str =
    "F5 continue  F6 next  F7 step  F8 finish  F9 stepi  +Shift backwards  F2 code  F3/F4 scroll";
const MAX_LANES: usize = 8;

/// `lines_for` gets the width and height that there are.
fn pane(
    frame: &mut Frame,
    area: Rect,
    title: &str,
    lines_for: impl FnOnce(usize, usize) -> Vec<Line<'static>>,
) {
    let block = Block::bordered()
        .border_style(Style::new().dark_gray())
        .title(format!(" {title} ").reset().bold());
    let inner = block.inner(area);
    frame.render_widget(
        Paragraph::new(lines_for(inner.width.into(), inner.height.into())).block(block),
        area,
    );
}

fn code_lines(code: &Code, scroll: i32, height: usize) -> Vec<Line<'static>> {
    let centre = code.centre.saturating_add_signed(scroll as isize);
    let first = centre.saturating_sub(height / 2).min(code.rows.len().saturating_sub(height));
    let rows = code.rows.iter().enumerate().skip(first).take(height).map(|(index, row)| {
        let is_current = Some(index) == code.current;
        Line::from_iter([
            if row.has_breakpoint { "●" } else { " " }.red(),
            if is_current { "▶" } else { " " }.yellow(),
            format!("{} ", row.label).dark_gray(),
            if is_current { row.text.clone().black().on_yellow() } else { row.text.clone().into() },
        ])
    });
    rows.collect()
}

fn local_line(local: &Local) -> Line<'static> {
    let text =
        format!("{}{} = {}", if local.has_changed { '*' } else { ' ' }, local.name, local.text);
    let note = if local.is_recovered { " <earlier>" } else { "" };
    Line::from_iter([
        if local.has_changed { text.yellow().bold() } else { text.into() },
        note.dark_gray(),
    ])
}

fn console_lines(
    prompt: &Prompt,
    scroll: usize,
    width: usize,
    height: usize,
) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (tone, text) in prompt.console.last_lines(height, scroll) {
        let style = match tone {
            Tone::Plain => Style::new(),
            Tone::Complaint => Style::new().red(),
            Tone::Command => Style::new().cyan(),
        };
        let characters: Vec<_> = plain(text).chars().collect();
        lines.extend(
            characters
                .chunks(width.max(1))
                .map(|part| Line::styled(String::from_iter(part), style)),
        );
    }
    lines.split_off(lines.len().saturating_sub(height))
}

pub fn draw(frame: &mut Frame, prompt: &Prompt, scene: &Scene, view: &View, entry: &Entry) {
    let threads = scene.activity.as_ref().map_or(1, |(_, activity)| activity.lanes.len());
    let lane_count = threads.min(MAX_LANES).min(usize::from(frame.area().height / 6).max(1));
    let rows = [Fill(5), Length(lane_count as u16 + 2), Fill(3), Length(1), Length(1)];
    let [top, timeline, bottom, input, keys] = Layout::vertical(rows).areas(frame.area());
    let columns = Layout::horizontal([Fill(3), Fill(2)]);
    let ([code, side], [console, output]) = (columns.areas(top), columns.areas(bottom));
    let [stack, locals] = Layout::vertical([Fill(2), Fill(3)]).areas(side);

    pane(frame, code, &scene.code.title, |_, height| {
        code_lines(&scene.code, view.code_scroll, height)
    });
    pane(frame, stack, "Stack", |_, height| {
        let selected = scene.frames.iter().position(|(_, is_selected)| *is_selected).unwrap_or(0);
        let frames = scene.frames.iter().skip((selected + 1).saturating_sub(height));
        frames
            .map(
                |(text, is_selected)| {
                    if *is_selected { text.clone().reversed().into() } else { text.clone().into() }
                },
            )
            .collect()
    });
    pane(frame, locals, "Locals", |_, height| {
        // If they do not all fit, the ones that have changed must.
        let mut spare =
            height.saturating_sub(scene.locals.iter().filter(|it| it.has_changed).count());
        let fits = |local: &&Local| {
            local.has_changed || spare.checked_sub(1).map(|left| spare = left).is_some()
        };
        scene.locals.iter().filter(fits).map(local_line).collect()
    });
    let session = &prompt.session;
    let title = format!("Process {} at {}", session.debugger.process().pid, session.moment());
    pane(frame, timeline, &title, |width, height| lanes::lanes(session, scene, width, height));
    pane(frame, console, "Commands", |width, height| {
        console_lines(prompt, view.console_scroll, width, height)
    });
    pane(frame, output, "Output so far", |_, height| {
        let last = &scene.output[scene.output.len().saturating_sub(height)..];
        last.iter()
            .map(|(stream, text)| {
                if *stream == Stream::Stderr {
                    text.clone().magenta().into()
                } else {
                    text.clone().into()
                }
            })
            .collect()
    });

    frame.render_widget(KEYS.dark_gray(), keys);
    if view.is_busy {
        return frame.render_widget("Working; Ctrl-C interrupts.".yellow(), input);
    }
    let [label, field] = Layout::horizontal([Length(PROMPT.len() as u16), Fill(1)]).areas(input);
    let scroll = entry.input.visual_scroll(usize::from(field.width.saturating_sub(1)));
    frame.render_widget(PROMPT.cyan(), label);
    frame.render_widget(Paragraph::new(entry.input.value()).scroll((0, scroll as u16)), field);
    frame.set_cursor_position((
        field.x + entry.input.visual_cursor().saturating_sub(scroll) as u16,
        field.y,
    ));
}
