//! An Execution's steps as a tree, as lines for a log, and as a Mermaid chart.

use console::{measure_text_width, style};
use jiff::Timestamp;
use kube::ResourceExt;

use super::{paint, painted};
use crate::{
    api::{Execution, Step, StepPhase, StepStatus},
    cli::output::{clean, span},
};

/// Past this depth the tree is not indented further, or a long chain would leave the screen.
const DEPTH: usize = 8;

struct Node<'a> {
    spec: &'a Step,
    status: StepStatus,
    is_finally: bool,
    needs: Vec<usize>,
}

/// An Execution that was refused may name steps that do not exist, or need itself.
fn nodes(execution: &Execution) -> Vec<Node<'_>> {
    let (steps, finally) = execution.sections();
    let stored = execution.stored_steps();
    let position = |name: &String| steps.iter().chain(finally).position(|step| step.name == *name);
    let node = |(at, spec): (usize, _)| {
        let spec: &Step = spec;
        let status = stored.get(at).cloned().unwrap_or_else(|| StepStatus::pending(&spec.name));
        Node { spec, status, is_finally: at >= steps.len(), needs: spec.needs.iter().filter_map(position).collect() }
    };
    steps.iter().chain(finally).enumerate().map(node).collect()
}

pub fn headline(execution: &Execution, now: Timestamp) -> String {
    let status = execution.status.as_ref();
    let phase = status.and_then(|status| status.phase).map_or("New", |phase| phase.as_str());
    let done =
        status.filter(|status| !status.done.is_empty()).map(|status| format!("{} steps in ", clean(&status.done)));
    let end = status.and_then(|status| status.finished_at).unwrap_or(now);
    let took = span(execution.creation_timestamp().map_or(end, |at| at.0), end);
    let name = style(format!("execution/{}", execution.name_any())).bold();
    format!("{name}  {}  {}{took}", painted(phase), done.unwrap_or_default())
}

/// Each step stands under the last one that it needs. Each line comes with whether its step is under way or has failed.
pub fn tree(execution: &Execution, now: Timestamp) -> Vec<(String, bool)> {
    let (nodes, mut order) = (nodes(execution), Vec::new());
    let parent = |at: usize| nodes[at].needs.iter().max().copied();
    let mut stack: Vec<_> =
        (0..nodes.len()).rev().filter(|at| parent(*at).is_none()).map(|at| (at, Vec::new())).collect();
    while let Some((at, lasts)) = stack.pop() {
        let children = (0..nodes.len()).rev().filter(|child| parent(*child) == Some(at)).enumerate();
        stack.extend(children.map(|(from_end, child)| (child, [&lasts[..], &[from_end == 0]].concat())));
        order.push((&nodes[at], format!("{}{}", branch(&lasts), label(&nodes[at].status))));
    }
    let width = order.iter().map(|(_, label)| measure_text_width(label)).max().unwrap_or_default();
    let (mut lines, mut is_in_finally) = (Vec::new(), false);
    for (node, label) in order {
        if node.is_finally && !std::mem::replace(&mut is_in_finally, true) {
            lines.push((style("finally").dim().to_string(), false));
        }
        let (step, padding) = (&node.status, " ".repeat(width - measure_text_width(&label)));
        let took = step.started_at.map(|start| span(start, step.finished_at.unwrap_or(now))).unwrap_or_default();
        let needs = (node.needs.len() > 1).then(|| format!("needs {}", node.spec.needs.join(", ")));
        let details = clean(&Vec::from_iter(details(step).chain(needs)).join("; "));
        let line = format!("{label}{padding}  {:9}  {took:>6}  {details}", painted(step.phase.as_str()));
        let is_of_note = step.phase == StepPhase::Failed || (step.started_at.is_some() && !step.phase.is_final());
        lines.push((line.trim_end().to_owned(), is_of_note));
    }
    lines
}

/// `lasts` says of the step and of each above it whether it is the last under its own parent.
fn branch(lasts: &[bool]) -> String {
    let Some((own, above)) = lasts.split_last() else { return String::new() };
    let rails: String = above.iter().take(DEPTH).map(|is_last| if *is_last { "  " } else { "│ " }).collect();
    rails + if *own { "└─" } else { "├─" }
}

fn label(step: &StepStatus) -> String {
    let mark = match step.phase {
        StepPhase::Succeeded => "✓",
        StepPhase::Failed => "✗",
        StepPhase::Blocked => "!",
        StepPhase::Running | StepPhase::Waiting => "●",
        StepPhase::Pending => "○",
        StepPhase::Skipped | StepPhase::Cancelled => "-",
    };
    format!("{} {}", paint(step.phase.as_str(), mark), clean(&step.name))
}

fn details(step: &StepStatus) -> impl Iterator<Item = String> {
    let items = step.for_each.as_ref().map(|items| format!("{}/{} items", items.succeeded, items.total));
    let attempts = (step.attempts > 1).then(|| format!("{} attempts", step.attempts));
    [items, attempts, step.reason.map(|reason| format!("{}: {}", reason.as_str(), step.message))].into_iter().flatten()
}

/// At most `rows` lines. Where the tree has more, it begins just above the first step that is under way.
pub fn live(execution: &Execution, rows: usize, now: Timestamp) -> Vec<String> {
    let (tree, room) = (tree(execution, now), rows - 1);
    let first = tree.iter().position(|(_, is_of_note)| *is_of_note).unwrap_or_default();
    let skipped = first.saturating_sub(room / 4).min(tree.len().saturating_sub(room));
    [headline(execution, now)]
        .into_iter()
        .chain(tree.into_iter().skip(skipped).take(room).map(|(line, _)| line))
        .collect()
}

/// The name of each step that is not pending, and a line that changes only when the step does.
pub fn changes(execution: &Execution) -> impl Iterator<Item = (String, String)> {
    let steps = execution.stored_steps().iter();
    steps.filter(|step| step.phase != StepPhase::Pending).map(|step| {
        let details = clean(&Vec::from_iter(details(step)).join("; "));
        (step.name.clone(), format!("{}  {}  {details}", label(step), step.phase.as_str()).trim_end().to_owned())
    })
}

pub fn mermaid(execution: &Execution) -> String {
    let (nodes, mut lines) = (nodes(execution), vec!["flowchart TD".to_owned()]);
    let line = |(at, Node { spec, status, .. }): (usize, &Node)| {
        let (phase, reason) = (status.phase.as_str(), status.reason.map(|reason| format!(": {}", reason.as_str())));
        format!("  s{at}[\"{}<br>{phase}{}\"]:::{phase}", clean(&spec.name), reason.unwrap_or_default())
    };
    let (finally, steps): (Vec<_>, Vec<_>) = nodes.iter().enumerate().partition(|(_, node)| node.is_finally);
    lines.extend(steps.iter().copied().map(line));
    if !finally.is_empty() {
        lines.push("  subgraph finally".to_owned());
        lines.extend(finally.iter().map(|node| format!("  {}", line(*node))));
        lines.push("  end".to_owned());
        let leaves = steps.iter().filter(|(at, _)| !nodes.iter().any(|node| node.needs.contains(at)));
        lines.extend(leaves.map(|(at, _)| format!("  s{at} -.-> finally")));
    }
    lines.extend(
        nodes
            .iter()
            .enumerate()
            .flat_map(|(at, node)| node.needs.iter().map(move |need| format!("  s{need} --> s{at}"))),
    );
    let fills = [
        ("Succeeded", "c8e6c9"),
        ("Failed", "ffcdd2"),
        ("Blocked", "ffe082"),
        ("Running,Waiting", "b3e5fc"),
        ("Pending,Skipped,Cancelled", "eeeeee"),
    ];
    lines.extend(fills.map(|(phases, fill)| format!("  classDef {phases} fill:#{fill},color:#000")));
    lines.join("\n")
}
