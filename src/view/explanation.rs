//! Explains one object, as `redrive why` does: its phase, its steps, its cause, its budget, and what to do next.

use std::fmt;

use console::style;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    CommandBuilder, WorkKind,
    advice::{self, Advice, Offer},
    graph, pack_cause,
    text::{clean, elapsed, painted},
    webhook_cause, webhook_phase,
};
use crate::{
    api::{
        BackoffConfig, Budget, CommonStatus, Execution, ExecutionStatus, GiveUp, PackReconcile, StepStatus, Webhook,
        marks, text,
    },
    engine::json,
};

/// What `redrive why` says about one object. It displays as text, and serializes as `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    kind: WorkKind,
    namespace: String,
    pub name: String,
    pub phase: Option<&'static str>,
    pub reason: Option<&'static str>,
    pub message: String,
    budget: Budget,
    tombstoned_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<StepStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    undo: Vec<StepStatus>,
    /// The Execution that this one retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    /// The Execution that retries this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    successor: Option<String>,
    pub advice: Vec<Advice>,
    /// The child, or the holder of its concurrency key, in which the real cause is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<Box<Self>>,
    /// Whether it is gone from the cluster, and comes from the history.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    tree: Vec<String>,
    /// Further lines to show, each as a label and a sentence.
    #[serde(skip)]
    pub facts: Vec<(&'static str, String)>,
    /// The Executions that it belongs with, each as a label and a name.
    #[serde(skip)]
    pub relatives: Vec<(&'static str, String)>,
}

pub fn explain_execution(execution: &Execution, commands: &CommandBuilder, now: Timestamp) -> Explanation {
    let status = execution.status.clone().unwrap_or_default();
    let is_set = |field: fn(&GiveUp) -> bool| {
        execution.specs().any(|spec| field(&spec.give_up))
            || execution.template().is_some_and(|shared| field(&shared.give_up))
    };
    let assumes_defaults = !is_set(|own| own.max_noops.is_some()) || !is_set(|own| own.max_stall.is_some());
    let mut facts =
        budget_facts(&status.standing, &execution.backoff_config(BackoffConfig::EXECUTION), assumes_defaults, now);
    let deadline = execution.deadline_at().filter(|_| status.outcome.is_none());
    facts.extend(deadline.map(|at| ("Deadline", format!("in {}", elapsed(now, at)))));
    facts.extend(retry_after_fact(&status, now));
    facts.extend(healing_fact(&status.standing));
    facts.extend(status.ignored_overrides.iter().map(|why| ("Ignored", why.clone())));
    let source = execution.spec.resume_from.as_ref().map(|source| source.name.clone());
    let mut relatives = Vec::from_iter(execution.parent_name().map(|name| ("Child of", name.to_owned())));
    facts.extend(status.output.as_ref().map(|output| ("Output", text::message(&json::to_string(output)))));
    facts.extend(execution.labels().get(marks::WEBHOOK).map(|name| ("Started by", format!("webhook/{name}"))));
    relatives.extend(source.clone().map(|name| ("Retry of", name)));
    relatives.extend(execution.annotations().get(marks::RERUN_AS).map(|name| ("Rerun as", name.clone())));
    Explanation {
        headline: graph::headline(execution, now),
        tree: graph::tree(execution, now).into_iter().map(|line| line.text).collect(),
        advice: advice::for_execution(execution, commands),
        phase: status.phase.map(|phase| phase.as_str()),
        reason: status.reason.map(|reason| reason.as_str()),
        steps: status.steps,
        undo: status.undo,
        source,
        successor: execution.successor().or(execution.superseded_by()).map(str::to_owned),
        facts,
        relatives,
        ..Explanation::new(WorkKind::Execution, execution, status.standing)
    }
}

pub fn explain_pack(pack: &PackReconcile, commands: &CommandBuilder, now: Timestamp) -> Explanation {
    let status = pack.status.clone().unwrap_or_default();
    let mut facts = budget_facts(&status.standing, &pack.spec.backoff_config(), false, now);
    facts.extend(healing_fact(&status.standing));
    let packs = status.packs.unwrap_or_default();
    let rejected = status.rejected.unwrap_or_default();
    let finished = |at| format!("{packs} packs and {rejected} rejected; a pass last finished {} ago", elapsed(at, now));
    facts.push(("Catalog", status.last_finished_at.map_or("no pass has finished".to_owned(), finished)));
    facts.extend(status.current_pass.as_ref().map(|pass| {
        (
            "Pass",
            format!(
                "{} listed and {} indexed in {}",
                pass.tally.listed,
                pass.tally.indexed,
                elapsed(pass.started_at, now)
            ),
        )
    }));
    facts.extend(
        status.problems.iter().map(|it| ("Problem", format!("{}: {}: {}", it.key, it.reason.as_str(), it.message))),
    );
    facts.extend(status.trigger.as_ref().map(|it| {
        let pause =
            it.reason.map(|reason| format!("; paused as {}: {}", reason.as_str(), it.message)).unwrap_or_default();
        let aside = [(it.awaiting_marker, "awaiting a marker"), (it.skipped_work_files, "left out as work files")];
        let aside = aside.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        let aside = String::from_iter(aside);
        ("Trigger", format!("{} pending, {} active, {} stuck{aside}{pause}", it.pending, it.active, it.stuck))
    }));
    facts.extend(status.queue.as_ref().map(|it| ("Queue", format!("{}: {}", it.reason.as_str(), it.message))));
    let phase = status.phase.map(|phase| phase.as_str());
    let (reason, message) = pack_cause(&status).unzip();
    Explanation {
        headline: format!(
            "{}  {}",
            style(format!("packreconcile/{}", pack.name_any())).bold(),
            painted(phase.unwrap_or("New"))
        ),
        advice: advice::for_pack(pack, commands),
        reason,
        message: message.unwrap_or(&status.standing.message).to_owned(),
        phase,
        facts,
        ..Explanation::new(WorkKind::PackReconcile, pack, status.standing)
    }
}

pub fn explain_webhook(webhook: &Webhook, commands: &CommandBuilder, now: Timestamp) -> Explanation {
    let status = webhook.status.clone().unwrap_or_default();
    let verify = &webhook.spec.verify;
    let mut facts = Vec::from_iter(status.url.clone().map(|url| ("URL", url)));
    facts.push(("Verifies", format!("{}, with the Secret {:?}", verify.scheme.as_str(), verify.secret_ref.name)));
    let phase = webhook_phase(&status);
    let (reason, message) = webhook_cause(&status, now).unzip();
    facts.extend(status.last_error.as_ref().map(|error| {
        let words = if message == Some(&error.message) { String::new() } else { format!(": {}", error.message) };
        ("Last error", format!("{} ago{words}", elapsed(error.at, now)))
    }));
    let name = style(format!("webhook/{}", webhook.name_any())).bold();
    Explanation {
        headline: format!("{name}  {}", painted(phase.unwrap_or("New"))),
        advice: advice::for_webhook(webhook, commands, now),
        phase,
        reason,
        message: message.unwrap_or(&status.message).to_owned(),
        facts,
        ..Explanation::new(WorkKind::Webhook, webhook, CommonStatus::default())
    }
}

/// Says for how long endpoints have asked not to be called, since polls pass without a call until then.
fn retry_after_fact(status: &ExecutionStatus, now: Timestamp) -> Option<(&'static str, String)> {
    let until = status.work().filter_map(|(_, step)| step.retry_after).filter(|at| *at > now).max()?;
    Some(("Held", format!("by Retry-After for another {}; redrive wake calls at once", elapsed(now, until))))
}

/// Names the Secrets whose change would resume the work.
fn healing_fact(common: &CommonStatus) -> Option<(&'static str, String)> {
    let names = Vec::from_iter(common.healing.as_ref()?.secrets.keys().map(|name| format!("{name:?}")));
    (!names.is_empty()).then(|| ("Heals", format!("when the Secret {} changes", names.join(" or "))))
}

/// Describes the give-up budget. `assumes_defaults` says that the spec leaves a bound to the operator's flags, which
/// cannot be seen from here.
fn budget_facts(
    common: &CommonStatus,
    backoff_config: &BackoffConfig,
    assumes_defaults: bool,
    now: Timestamp,
) -> Vec<(&'static str, String)> {
    let budget = &common.budget;
    if let Some(at) = common.tombstoned_at {
        let bound = common.condition("Tombstoned").map_or("", |condition| &condition.reason);
        let again = if budget.give_ups() > 1 { format!(", {} times in all", budget.give_ups()) } else { String::new() };
        return vec![("Budget", format!("ran out {} ago ({bound}){again}; it is no longer polled", elapsed(at, now)))];
    }
    let Some(since) = budget.since() else { return Vec::new() };
    let of = |bound: String| if bound == "0" { String::new() } else { format!(" of {bound}") };
    let polls = of(backoff_config.max_noops.to_string());
    let stall = of(backoff_config.max_stall.to_string());
    let caveat = if assumes_defaults { " (unset bounds at the operator's defaults)" } else { "" };
    let next = match budget.next_poll_at() {
        Some(at) if at > now => format!("in {}", elapsed(now, at)),
        Some(at) => format!("due for {}", elapsed(at, now)),
        None => "under way".to_owned(),
    };
    vec![
        ("Budget", format!("{}{polls} polls and {}{stall} used{caveat}", budget.noops(), elapsed(since, now))),
        ("Next poll", next),
    ]
}

impl Explanation {
    fn new(kind: WorkKind, object: &impl ResourceExt, common: CommonStatus) -> Self {
        let CommonStatus { message, budget, tombstoned_at, .. } = common;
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
            undo: Vec::new(),
            source: None,
            successor: None,
            advice: Vec::new(),
            caused_by: None,
            headline: String::new(),
            tree: Vec::new(),
            deleted: false,
            facts: Vec::new(),
            relatives: Vec::new(),
        }
    }

    /// Adds the Execution in which the real cause is. One that has ended is repaired through this one, so its advice goes.
    pub fn caused_by(self, cause: &Execution, commands: &CommandBuilder, now: Timestamp) -> Self {
        let mut explanation = explain_execution(cause, commands, now);
        explanation.advice.retain(|advice| !cause.has_ended() || matches!(advice.offer, Some(Offer::Logs(_))));
        Self { caused_by: Some(Box::new(explanation)), ..self }
    }

    /// Says so if the Execution has been deleted. Its pods, and so its logs, have gone with it.
    pub fn deleted(mut self, is_deleted: bool) -> Self {
        if is_deleted {
            self.facts.push(("Deleted", "from the cluster; this is its record in the history".to_owned()));
            self.advice.retain(|advice| !matches!(advice.offer, Some(Offer::Logs(_))));
        }
        Self { deleted: is_deleted, ..self }
    }

    /// Leaves out the tree, for a reader who has already seen each step.
    pub fn without_steps(self) -> Self {
        Self { tree: Vec::new(), ..self }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.reason.map(|reason| ("Cause", format!("{reason}: {}", self.message)));
        let facts = cause
            .iter()
            .chain(&self.facts)
            .chain(&self.relatives)
            .map(|(label, fact)| format!("{:10} {}", style(label).bold(), clean(fact)));
        let advice = self.advice.iter().flat_map(|advice| {
            [clean(&advice.text)]
                .into_iter()
                .chain(advice.command.iter().map(|command| format!("  {}", style(command).bold())))
        });
        let cause = Vec::from_iter(self.caused_by.iter().map(|cause| format!("The cause is in {cause}")));
        let blocks = [vec![self.headline.clone()], self.tree.clone(), facts.collect(), advice.collect(), cause];
        f.write_str(
            &Vec::from_iter(blocks.iter().filter(|block| !block.is_empty()).map(|block| block.join("\n"))).join("\n\n"),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::simulate::{Simulation, answer_with_headers};

    #[test]
    fn a_retry_after_is_shown_until_it_ends() {
        let mut run = Simulation::start("steps: [{name: a, retry: {}, http: {url: 'http://h'}}]");
        run.answer(&answer_with_headers(429, json!({"retry-after": "600"}), json!("")));
        assert!(retry_after_fact(run.status(), run.now).unwrap().1.starts_with("by Retry-After for another 10m;"));
        assert_eq!(retry_after_fact(run.status(), Timestamp::from_second(600).unwrap()), None);
    }

    #[test]
    fn a_large_integer_in_the_output_is_shown_as_a_number() {
        let output = json::from_text(r#"{"id":18446744073709551616}"#);
        let execution = serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": {"output": output}}));
        let why = explain_execution(&execution.unwrap(), &CommandBuilder::default(), Timestamp::UNIX_EPOCH);
        assert!(why.facts.contains(&("Output", r#"{"id":18446744073709551616}"#.to_owned())), "{:?}", why.facts);
    }
}
