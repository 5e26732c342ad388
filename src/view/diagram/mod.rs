//! Lays an Execution's steps out as boxes and lines, for the console to draw.
//!
//! Two hundred boxes are readable only if most of them are out of the way. So in a large graph, `shape` folds quiet steps
//! that stand side by side or in a row into one box, and `layout` places what is left.

mod layout;
mod shape;
#[cfg(test)]
mod tests;

use self::shape::GraphShape;
use super::graph::{self, StepNode};
use crate::api::{Execution, StepPhase, text};

/// A graph with no more steps than this is never folded.
const MAX_UNFOLDED: usize = 16;
const MAX_TITLE_BYTES: usize = 26;
const BOX_HEIGHT: f64 = 48.0;
/// About how wide a character of a title is, and what a box needs besides.
const CHARACTER_WIDTH: f64 = 7.6;
const BOX_PADDING: f64 = 50.0;

/// A graph that is ready to draw. All lengths are in pixels.
#[derive(Default)]
pub struct Diagram {
    pub width: f64,
    pub height: f64,
    pub box_width: f64,
    pub box_height: f64,
    /// Whether work flows to the right, and not down.
    pub is_horizontal: bool,
    pub boxes: Vec<DiagramBox>,
    pub lines: Vec<DiagramLine>,
}

/// One step, several folded ones, or the heading of `undo` or `finally`.
pub struct DiagramBox {
    /// Its top left corner.
    pub x: f64,
    pub y: f64,
    pub title: String,
    pub detail: String,
    /// All of its names.
    pub tooltip: String,
    /// A heading has none.
    pub phase: Option<StepPhase>,
    /// The positions of its steps.
    pub steps: Vec<usize>,
}

/// A line from a box to one that needs it.
pub struct DiagramLine {
    pub points: Vec<(f64, f64)>,
    /// Whether it leads to a heading, and so means "afterwards, whatever has happened".
    pub is_dashed: bool,
}

pub fn diagram(execution: &Execution, may_fold: bool) -> Diagram {
    let nodes = graph::nodes(execution);
    let mut shape = GraphShape::of(&nodes);
    if may_fold && nodes.len() > MAX_UNFOLDED {
        shape.fold();
    }
    let mut boxes = Vec::from_iter(shape.vertices.iter().map(|vertex| describe(vertex, &nodes)));
    // A detail is in smaller type.
    let longest =
        boxes.iter().map(|it| it.title.chars().count().max(it.detail.len() * 6 / 7)).max().unwrap_or_default();
    let box_width = (longest as f64 * CHARACTER_WIDTH + BOX_PADDING).round();
    let needs = Vec::from_iter(shape.vertices.iter().map(|vertex| Vec::from_iter(vertex.needs.iter().copied())));
    let placed = layout::place(&needs, (box_width, BOX_HEIGHT));
    for (drawn, corner) in boxes.iter_mut().zip(placed.corners) {
        (drawn.x, drawn.y) = corner;
    }
    let lines =
        placed.routes.into_iter().map(|(to, points)| DiagramLine { points, is_dashed: boxes[to].phase.is_none() });
    let (lines, (width, height)) = (lines.collect(), placed.size);
    Diagram { width, height, box_width, box_height: BOX_HEIGHT, is_horizontal: placed.is_horizontal, boxes, lines }
}

fn describe(vertex: &shape::ShapeVertex, nodes: &[StepNode]) -> DiagramBox {
    let names = Vec::from_iter(vertex.steps.iter().map(|at| nodes[*at].spec.name.as_str()));
    let phase = vertex.phase.map_or("", StepPhase::as_str);
    let is_uniform = vertex.steps.iter().all(|at| Some(nodes[*at].status.phase) == vertex.phase);
    let (title, detail) = match vertex.steps[..] {
        [] => (vertex.section.unwrap_or_default().to_owned(), String::new()),
        [at] => {
            let step = &nodes[at].status;
            let items = step.for_each.as_ref().map(|items| format!("{}/{}", items.succeeded, items.total));
            let more = items.or(step.inherited.then(|| "inherited".to_owned())).map(|more| format!(", {more}"));
            (text::excerpt(names[0], MAX_TITLE_BYTES), format!("{phase}{}", more.unwrap_or_default()))
        }
        _ => (
            format!("{} +{}", text::excerpt(names[0], MAX_TITLE_BYTES - 5), names.len() - 1),
            format!("{} {}", names.len(), if is_uniform { phase } else { "steps" }),
        ),
    };
    let tooltip = text::message(&names.join(", "));
    DiagramBox { x: 0.0, y: 0.0, title, detail, tooltip, phase: vertex.phase, steps: vertex.steps.clone() }
}
