//! Draws the graph of steps in SVG. `view::diagram` has decided what goes where.

use maud::{Markup, html};

use crate::{
    api::{Execution, StepPhase},
    ui::{Visit, links, parts},
    view::{self, Diagram, DiagramBox},
};

/// A graph up to this size is shrunk to fit its card. A larger one scrolls, since its names would be too small to read.
const MAX_FITTED: (f64, f64) = (1150.0, 640.0);

/// Without `has_run`, it is a template's graph, whose steps have no phase.
pub fn card(visit: &Visit, execution: &Execution, has_run: bool) -> Markup {
    let may_fold = visit.term("graph") != Some("all");
    let diagram = tokio::task::block_in_place(|| view::diagram(execution, may_fold));
    let is_folded = diagram.boxes.iter().any(|it| it.steps.len() > 1);
    let other_view =
        |graph| links::with_terms(&visit.path, visit.terms_without(&["graph"]).chain([("graph", graph)])) + "#graph";
    let fits = diagram.width <= MAX_FITTED.0 && diagram.height <= MAX_FITTED.1;
    html! {
        section #graph.card.flush {
            div.bar {
                h2 { "Graph" }
                div.buttons.hint {
                    @if is_folded { a href=(other_view("all")) { "Show every step" } }
                    @if !may_fold { a href=(other_view("")) { "Fold the quiet steps" } }
                    form.fit { label.field { input type="checkbox"; "Fit all" } }
                }
            }
            div.graph.fits[fits] tabindex="0" role="group" aria-label="The graph of the steps" {
                svg width=(diagram.width) height=(diagram.height) viewBox={ "0 0 " (diagram.width) " " (diagram.height) } {
                    defs { marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0 8 4 0 8z" {} } }
                    @for line in &diagram.lines { path.dashed[line.is_dashed] d=(path(&line.points, diagram.is_horizontal)) marker-end="url(#arrow)" {} }
                    @for drawn in &diagram.boxes {
                        @match drawn.steps.first().filter(|_| has_run) {
                            Some(first) => a href={ "#step-" (first) } { (step(&diagram, drawn, execution, has_run)) },
                            None => (step(&diagram, drawn, execution, has_run)),
                        }
                    }
                }
            }
        }
    }
}

fn step(diagram: &Diagram, drawn: &DiagramBox, execution: &Execution, has_run: bool) -> Markup {
    let (width, height) = (diagram.box_width, diagram.box_height);
    let (tone, shape) = parts::look(drawn.phase.map_or("", StepPhase::as_str));
    let detail = match drawn.steps[..] {
        _ if has_run => drawn.detail.clone(),
        [only] => execution.step(only).kind().to_owned(),
        _ => parts::counted(drawn.steps.len(), "step"),
    };
    let left = if has_run { 34 } else { 14 };
    html! {
        g.box.(tone).section[drawn.phase.is_none()] transform={ "translate(" (drawn.x) " " (drawn.y) ")" } {
            @if drawn.phase.is_none() {
                rect width=(width) height=(height) rx=(height / 2.0) {}
                text x=(width / 2.0) y="28" text-anchor="middle" { (drawn.title) }
            } @else {
                title { (drawn.tooltip) }
                @if drawn.steps.len() > 1 { rect x="4" y="4" width=(width) height=(height) rx="8" {} }
                rect width=(width) height=(height) rx="8" {}
                @if has_run { use href={ "#i-" (shape) } x="10" y="16" width="16" height="16" {} }
                text x=(left) y="21" { (drawn.title) }
                text x=(left) y="37" { (detail) }
            }
        }
    }
}

/// A curve through each pair of points that leaves and arrives in the direction of the flow.
fn path(points: &[(f64, f64)], is_horizontal: bool) -> String {
    let curves = points.windows(2).map(|pair| {
        let [(x0, y0), (x1, y1)] = [pair[0], pair[1]];
        let (x, y) = ((x0 + x1) / 2.0, (y0 + y1) / 2.0);
        if is_horizontal { format!("C{x} {y0} {x} {y1} {x1} {y1}") } else { format!("C{x0} {y} {x1} {y} {x1} {y1}") }
    });
    points.first().map(|(x, y)| format!("M{x} {y}")).into_iter().chain(curves).collect()
}
