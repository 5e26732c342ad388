//! Draws an Execution's steps: as a tree, as lines for a log, and as a Mermaid chart.

use console::{measure_text_width, style};
use jiff::Timestamp;
use kube::ResourceExt;

use super::text::{clean, elapsed, paint, painted};
use crate::api::{Execution, Step, StepPhase, StepStatus};

/// Past this depth the tree is not indented further, or a long chain would leave the screen.
const MAX_INDENT_DEPTH: usize = 8;

/// One step of the graph, with its spec and its status side by side.
pub(super) struct StepNode<'a> {
    pub spec: &'a Step,
    pub status: StepStatus,
    /// The heading that it stands under: `undo`, `finally`, or none.
    pub section: Option<&'static str>,
    /// The positions of the steps that this one needs.
    pub needs: Vec<usize>,
}

/// One line of the tree.
pub struct TreeLine {
    pub text: String,
    /// Whether its step is under way or has failed.
    needs_attention: bool,
}

/// Reads the graph without trusting it: an invalid Execution may need steps that do not exist, or hold a cycle.
pub(super) fn nodes(execution: &Execution) -> Vec<StepNode<'_>> {
    let (steps, finally) = execution.sections();
    let stored = execution.stored_steps();
    let position = |name: &String| steps.iter().chain(finally).position(|step| step.name == *name);
    let node = |(at, spec): (usize, _)| {
        let spec: &Step = spec;
        let status = stored.get(at).cloned().unwrap_or_else(|| StepStatus::pending(&spec.name));
        StepNode {
            spec,
            status,
            section: match at.checked_sub(steps.len()) {
                None => None,
                Some(at) => Some(if at < finally.len() { "finally" } else { "undo" }),
            },
            needs: spec.needs.iter().chain(&spec.needs_any).filter_map(position).collect(),
        }
    };
    // The undos come last, and are shown only once there is something to undo.
    let shown = stored.iter().count().max(steps.len() + finally.len());
    execution.all_steps().take(shown).enumerate().map(node).collect()
}

/// One line with the name, the phase, the progress and the age.
pub fn headline(execution: &Execution, now: Timestamp) -> String {
    let status = execution.status.as_ref();
    let phase = status.and_then(|status| status.phase).map_or("New", |phase| phase.as_str());
    let done =
        status.filter(|status| !status.done.is_empty()).map(|status| format!("{} steps in ", clean(&status.done)));
    let end = status.and_then(|status| status.finished_at).unwrap_or(now);
    let took = elapsed(execution.creation_timestamp().map_or(end, |at| at.0), end);
    let name = style(format!("execution/{}", execution.name_any())).bold();
    format!("{name}  {}  {}{took}", painted(phase), done.unwrap_or_default())
}

/// Draws each step under the last one that it needs.
pub fn tree(execution: &Execution, now: Timestamp) -> Vec<TreeLine> {
    let nodes = nodes(execution);
    let mut order = Vec::new();
    let parent = |at: usize| nodes[at].needs.iter().max().copied();
    let mut stack: Vec<_> =
        (0..nodes.len()).rev().filter(|at| parent(*at).is_none()).map(|at| (at, Vec::new())).collect();
    while let Some((at, lasts)) = stack.pop() {
        let children = (0..nodes.len()).rev().filter(|child| parent(*child) == Some(at)).enumerate();
        stack.extend(children.map(|(from_end, child)| (child, [&lasts[..], &[from_end == 0]].concat())));
        order.push((&nodes[at], format!("{}{}", branch(&lasts), label(&nodes[at].status))));
    }
    // The undos run before `finally`.
    order.sort_by_key(|(node, _)| node.section.map(|section| section == "finally"));
    let width = order.iter().map(|(_, label)| measure_text_width(label)).max().unwrap_or_default();
    let mut lines = Vec::new();
    let mut section = None;
    for (node, label) in order {
        if let Some(heading) = node.section.filter(|heading| section.replace(*heading) != Some(heading)) {
            lines.push(TreeLine { text: style(heading).dim().to_string(), needs_attention: false });
        }
        let step = &node.status;
        let padding = " ".repeat(width - measure_text_width(&label));
        let started_at = step.started_at.filter(|_| !step.inherited);
        let took = started_at.map(|start| elapsed(start, step.finished_at.unwrap_or(now))).unwrap_or_default();
        let needs = [("needs", &node.spec.needs), ("needs any of", &node.spec.needs_any)].into_iter();
        let needs = needs.filter(|(_, names)| node.needs.len() > 1 && !names.is_empty());
        let needs = needs.map(|(words, names)| format!("{words} {}", names.join(", ")));
        let details = clean(&Vec::from_iter(details(step).chain(needs)).join("; "));
        let line = format!("{label}{padding}  {:9}  {took:>6}  {details}", painted(step.phase.as_str()));
        let needs_attention = step.phase == StepPhase::Failed || (step.started_at.is_some() && !step.phase.is_final());
        lines.push(TreeLine { text: line.trim_end().to_owned(), needs_attention });
    }
    lines
}

/// The lines that lead to a step. `lasts` says, for each ancestor and then for the step, whether it is the last child.
fn branch(lasts: &[bool]) -> String {
    let Some((own, above)) = lasts.split_last() else { return String::new() };
    let rails: String = above.iter().take(MAX_INDENT_DEPTH).map(|is_last| if *is_last { "  " } else { "│ " }).collect();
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
    let marks = [(step.inherited, "inherited"), (step.parked, "parked")];
    let marks = marks.into_iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word.to_owned());
    let cause = step.reason.map(|reason| format!("{}: {}", reason.as_str(), step.message));
    marks.chain([items, attempts, cause].into_iter().flatten())
}

/// The headline and the tree in at most `rows` lines. A longer tree is shown from just above the first active step.
pub fn live_tree(execution: &Execution, rows: usize, now: Timestamp) -> Vec<String> {
    let tree = tree(execution, now);
    let room = rows - 1;
    let first = tree.iter().position(|line| line.needs_attention).unwrap_or_default();
    let skipped = first.saturating_sub(room / 4).min(tree.len().saturating_sub(room));
    [headline(execution, now)]
        .into_iter()
        .chain(tree.into_iter().skip(skipped).take(room).map(|line| line.text))
        .collect()
}

/// The name of each step that is not pending, and a line that changes only when the step does.
pub fn step_log_lines(execution: &Execution) -> impl Iterator<Item = (String, String)> {
    let steps = execution.stored_steps().iter();
    steps.filter(|step| step.phase != StepPhase::Pending).map(|step| {
        let details = clean(&Vec::from_iter(details(step)).join("; "));
        (step.name.clone(), format!("{}  {}  {details}", label(step), step.phase.as_str()).trim_end().to_owned())
    })
}

/// The graph as the source of a Mermaid flowchart.
pub fn mermaid(execution: &Execution) -> String {
    let nodes = nodes(execution);
    let mut lines = vec!["flowchart TD".to_owned()];
    let line = |(at, StepNode { spec, status, .. }): (usize, &StepNode)| {
        let phase = status.phase.as_str();
        let reason = status.reason.map(|reason| format!(": {}", reason.as_str()));
        let inherited = if status.inherited { " (inherited)" } else { "" };
        format!("  s{at}[\"{}<br>{phase}{}{inherited}\"]:::{phase}", clean(&spec.name), reason.unwrap_or_default())
    };
    let under = |section| nodes.iter().enumerate().filter(move |(_, node)| node.section == section);
    lines.extend(under(None).map(line));
    let leaves = under(None).filter(|(at, _)| !nodes.iter().any(|node| node.needs.contains(at)));
    let mut before: Vec<_> = leaves.map(|(at, _)| format!("s{at}")).collect();
    for section in ["undo", "finally"].into_iter().filter(|section| under(Some(section)).next().is_some()) {
        lines.push(format!("  subgraph {section}"));
        lines.extend(under(Some(section)).map(|node| format!("  {}", line(node))));
        lines.push("  end".to_owned());
        lines.extend(before.iter().map(|from| format!("  {from} -.-> {section}")));
        before = vec![section.to_owned()];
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
