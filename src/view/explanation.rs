//! Puts a stored object into words and pictures. Pure: the time is given.

use std::fmt;

use console::{StyledObject, style};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    advice::{self, Advice},
    graph,
};
use crate::api::{BackoffConfig, CommonStatus, Execution, GiveUp, PackReconcile, StepStatus};
use crate::cli::{
    access::Access,
    listing::Kind,
    output::{clean, span},
};

/// What `why` says. Its fields are those of `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    kind: Kind,
    namespace: String,
    name: String,
    phase: Option<&'static str>,
    reason: Option<&'static str>,
    message: String,
    budget: crate::api::Budget,
    tombstoned_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<StepStatus>,
    advice: Vec<Advice>,
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    tree: Vec<String>,
    /// Each with its label.
    #[serde(skip)]
    facts: Vec<(&'static str, String)>,
}

pub fn execution(execution: &Execution, access: &Access, now: Timestamp) -> Explanation {
    let status = execution.status.clone().unwrap_or_default();
    let is_set = |field: fn(&GiveUp) -> bool| {
        field(&execution.spec.give_up) || execution.template().is_some_and(|shared| field(&shared.give_up))
    };
    let is_assumed = !is_set(|own| own.max_noops.is_some()) || !is_set(|own| own.max_stall.is_some());
    let mut facts = account(&status.standing, &execution.backoff_config(BackoffConfig::EXECUTION), is_assumed, now);
    let deadline = execution.deadline_at().filter(|_| status.outcome.is_none());
    facts.extend(deadline.map(|at| ("Deadline", format!("in {}", span(now, at)))));
    Explanation {
        headline: graph::headline(execution, now),
        tree: graph::tree(execution, now).into_iter().map(|(line, _)| line).collect(),
        advice: advice::execution(execution, access),
        phase: status.phase.map(|phase| phase.as_str()),
        reason: status.reason.map(|reason| reason.as_str()),
        steps: status.steps,
        facts,
        ..Explanation::of(Kind::Execution, execution, status.standing)
    }
}

pub fn pack(pack: &PackReconcile, access: &Access, now: Timestamp) -> Explanation {
    let status = pack.status.clone().unwrap_or_default();
    let mut facts = account(&status.standing, &pack.spec.backoff_config(), false, now);
    let (packs, rejected) = (status.packs.unwrap_or_default(), status.rejected.unwrap_or_default());
    let finished = |at| format!("{packs} packs and {rejected} rejected; a pass last finished {} ago", span(at, now));
    facts.push(("Catalog", status.last_finished_at.map_or("no pass has finished".to_owned(), finished)));
    facts.extend(status.current_pass.as_ref().map(|pass| {
        (
            "Pass",
            format!(
                "{} listed and {} indexed in {}",
                pass.tally.listed,
                pass.tally.indexed,
                span(pass.started_at, now)
            ),
        )
    }));
    facts.extend(
        status.problems.iter().map(|it| ("Problem", format!("{}: {}: {}", it.key, it.reason.as_str(), it.message))),
    );
    facts.extend(status.trigger.as_ref().map(|it| {
        let pause =
            it.reason.map(|reason| format!("; paused as {}: {}", reason.as_str(), it.message)).unwrap_or_default();
        ("Trigger", format!("{} pending, {} active, {} stuck{pause}", it.pending, it.active, it.stuck))
    }));
    let phase = status.phase.map(|phase| phase.as_str());
    Explanation {
        headline: format!(
            "{}  {}",
            style(format!("packreconcile/{}", pack.name_any())).bold(),
            painted(phase.unwrap_or("New"))
        ),
        advice: advice::pack(pack, access),
        reason: status.reason.map(|reason| reason.as_str()),
        phase,
        facts,
        ..Explanation::of(Kind::PackReconcile, pack, status.standing)
    }
}

/// `is_assumed` if the operator's flags may have changed the terms.
fn account(
    standing: &CommonStatus,
    backoff_config: &BackoffConfig,
    is_assumed: bool,
    now: Timestamp,
) -> Vec<(&'static str, String)> {
    let budget = &standing.budget;
    if let Some(at) = standing.tombstoned_at {
        let bound = standing.condition("Tombstoned").map_or("", |condition| &condition.reason);
        let again = if budget.give_ups() > 1 { format!(", {} times in all", budget.give_ups()) } else { String::new() };
        return vec![("Budget", format!("ran out {} ago ({bound}){again}; it is no longer polled", span(at, now)))];
    }
    let Some(since) = budget.since() else { return Vec::new() };
    let of = |bound: String| if bound == "0" { String::new() } else { format!(" of {bound}") };
    let (polls, stall) = (of(backoff_config.max_noops.to_string()), of(backoff_config.max_stall.to_string()));
    let caveat = if is_assumed { " (unset bounds at the operator's defaults)" } else { "" };
    let next = match budget.next_poll_at() {
        Some(at) if at > now => format!("in {}", span(now, at)),
        Some(at) => format!("due for {}", span(at, now)),
        None => "under way".to_owned(),
    };
    vec![
        ("Budget", format!("{}{polls} polls and {}{stall} used{caveat}", budget.noops(), span(since, now))),
        ("Next poll", next),
    ]
}

/// A phase in its colour.
pub fn paint<T>(phase: &str, text: T) -> StyledObject<T> {
    match phase {
        "Succeeded" | "Synced" => style(text).green(),
        "Failed" | "Tombstoned" => style(text).red(),
        "Blocked" | "Owed" => style(text).yellow(),
        "Running" | "Waiting" | "Reconciling" => style(text).cyan(),
        _ => style(text).dim(),
    }
}

pub fn painted(phase: &str) -> StyledObject<&str> {
    paint(phase, phase)
}

impl Explanation {
    fn of(kind: Kind, object: &impl ResourceExt, standing: CommonStatus) -> Self {
        let CommonStatus { message, budget, tombstoned_at, .. } = standing;
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            kind,
            message,
            budget,
            tombstoned_at,
            phase: None,
            reason: None,
            steps: Vec::new(),
            advice: Vec::new(),
            headline: String::new(),
            tree: Vec::new(),
            facts: Vec::new(),
        }
    }

    pub fn without_steps(self) -> Self {
        Self { tree: Vec::new(), ..self }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.reason.map(|reason| ("Cause", format!("{reason}: {}", self.message)));
        let facts =
            cause.iter().chain(&self.facts).map(|(label, fact)| format!("{:10} {}", style(label).bold(), clean(fact)));
        let advice = self.advice.iter().flat_map(|advice| {
            [clean(&advice.text)]
                .into_iter()
                .chain(advice.command.iter().map(|command| format!("  {}", style(command).bold())))
        });
        let blocks = [vec![self.headline.clone()], self.tree.clone(), facts.collect(), advice.collect()];
        f.write_str(
            &Vec::from_iter(blocks.iter().filter(|block| !block.is_empty()).map(|block| block.join("\n"))).join("\n\n"),
        )
    }
}
