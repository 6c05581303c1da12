//! Edges as a Graphviz graph. Each thread is a lane, down which its positions rise.

use super::edges::Edge;
use super::walk::Place;
use retake_trace_format::{Position, TaskId, Trace};
use std::collections::BTreeMap;
use std::io::{self, Write};

pub fn draw(trace: &Trace, edges: &[Edge], out: &mut dyn Write) -> io::Result<()> {
    let mut lanes = BTreeMap::<TaskId, BTreeMap<Position, &Place>>::new();
    for place in edges.iter().flat_map(|edge| [&edge.release, &edge.acquire]) {
        lanes.entry(place.task).or_default().insert(place.at, place);
    }
    writeln!(out, "digraph order {{\n  newrank=true;\n  node [shape=box, fontsize=10];")?;
    for (task, places) in &lanes {
        let pid = trace.task(*task).map_or(0, |task| task.pid);
        writeln!(out, "  subgraph cluster_{task} {{")?;
        writeln!(out, "    label=\"thread {} of process {pid}\";", super::thread(trace, *task))?;
        for place in places.values() {
            let code = super::code(trace, place).map(|code| format!("\\n{}", escaped(&code)));
            let label = format!("{}{}", place.at, code.unwrap_or_default());
            writeln!(out, "    {} [label=\"{label}\", group=t{task}];", node(place))?;
        }
        for (earlier, later) in places.values().zip(places.values().skip(1)) {
            let style = "color=gray, arrowhead=none, weight=100";
            writeln!(out, "    {} -> {} [{style}];", node(earlier), node(later))?;
        }
        writeln!(out, "  }}")?;
    }
    for Edge { stamp, release, acquire } in edges {
        writeln!(out, "  {} -> {} [tooltip=\"stamp {stamp}\"];", node(release), node(acquire))?;
    }
    writeln!(out, "}}")
}

fn node(place: &Place) -> String {
    format!("t{}_{}_{:x}", place.task, place.at.tick, place.at.pc)
}

/// Graphviz expands both backslashes and HTML entities in a label.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
