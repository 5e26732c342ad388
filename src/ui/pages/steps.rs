//! A run's steps as a timeline. Each opens to show its attempts, its output and its items.

use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};

use super::run_forms::RunForms;
use crate::{
    api::{Execution, Step, StepPhase, StepStatus},
    ui::{Section, Visit, links, parts},
    view::{self, clean},
};

/// In a longer list, the steps that need attention come first.
const MAX_IN_ORDER: usize = 20;
const MAX_ITEMS: usize = 50;

/// The time that the bars span: from the first start to the last end, or to now.
struct TimeSpan {
    start: Timestamp,
    end: Timestamp,
}

impl TimeSpan {
    /// Where a time lies, in percent.
    fn percent(&self, at: Timestamp) -> f64 {
        let whole = self.end.duration_since(self.start).as_secs_f64().max(0.001);
        (at.duration_since(self.start).as_secs_f64() / whole * 100.0).clamp(0.0, 100.0)
    }
}

/// A step that is inherited has run in another Execution, at another time.
fn period(step: &StepStatus, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
    Some((step.started_at.filter(|_| !step.inherited)?, step.finished_at.unwrap_or(now)))
}

pub fn card(visit: &Visit, execution: &Execution, forms: &RunForms, is_deleted: bool) -> Markup {
    let now = execution.status.as_ref().and_then(|status| status.finished_at).unwrap_or(visit.now);
    let steps = Vec::from_iter(execution.all_steps().zip(execution.stored_steps().iter()));
    let periods = || steps.iter().filter_map(|(_, step)| period(step, now));
    let span = TimeSpan {
        start: periods().map(|it| it.0).min().unwrap_or(now),
        end: periods().map(|it| it.1).max().unwrap_or(now),
    };
    let mut listed = Vec::from_iter(steps.iter().enumerate());
    if steps.len() > MAX_IN_ORDER {
        listed.sort_by_key(|(_, (_, step))| !matches!(step.phase, StepPhase::Failed | StepPhase::Blocked));
    }
    html! {
        section #steps.card.flush {
            div.bar { h2 { "Steps" } span.hint { "Over " (view::elapsed(span.start, span.end)) } }
            @for (position, (spec, step)) in listed {
                @let (tone, _) = parts::look(step.phase.as_str());
                details.step.(tone) id={ "step-" (position) } open[step.phase == StepPhase::Failed && steps.len() <= MAX_IN_ORDER] {
                    summary {
                        span { (clean(&step.name)) " " span.chip { (spec.kind()) } @if step.inherited { " " span.chip { "inherited" } } }
                        span { (parts::badge(step.phase.as_str())) }
                        svg.span aria-hidden="true" {
                            @if let Some((start, end)) = period(step, now) {
                                @let left = span.percent(start).min(99.0);
                                rect x=(format!("{left:.1}%")) width=(format!("{:.1}%", (span.percent(end) - left).max(1.0))) height="100%" rx="3" {}
                            }
                        }
                        span.took { @if let Some((start, end)) = period(step, now) { (view::elapsed(start, end)) } }
                    }
                    div.more {
                        (facts(visit, execution, spec, step))
                        (items(execution, step))
                        @if let Some(output) = &step.output { (parts::value(output)) }
                        @for omitted in &step.omitted { p.hint { "Not kept: " (clean(&omitted.message)) } }
                        (parts::definition(&serde_json::json!(spec)))
                        div.buttons id={ "step-buttons-" (position) } {
                            @if spec.job.is_some() && step.started_at.is_some() && !is_deleted && !step.inherited {
                                a.button href=(forms.logs_url(&step.name)) { "Logs" }
                            }
                            @if matches!(step.phase, StepPhase::Waiting | StepPhase::Blocked) && !execution.has_ended() {
                                (forms.skip(&format!("skip-{position}"), &step.name, view::is_output_read(execution, position)))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn child_link(execution: &Execution, step: &StepStatus) -> Option<Markup> {
    let name = &step.child.as_ref()?.name;
    Some(html! { a href=(links::run(&execution.namespace()?, name)) { (clean(name)) } })
}

fn facts(visit: &Visit, execution: &Execution, spec: &Step, step: &StepStatus) -> Markup {
    let time = |at: Timestamp| html! { (parts::when(at, visit.now)) span.hint { " · " (parts::exact(at)) } };
    let needs = Vec::from_iter(spec.needs.iter().chain(&spec.needs_any).map(String::as_str)).join(", ");
    let last = step.last_status.map(|status| status.to_string()).or(step.last_error.clone());
    let last = last.map(|last| format!("; the last failure was {last}")).unwrap_or_default();
    let policy = |name: &String| html! { a href=(links::object(Section::Policies, &visit.cluster().namespace, name)) { (name) } };
    let facts = [
        ("Cause", step.reason.map(|reason| parts::plain(format!("{}: {}", reason.as_str(), step.message)))),
        ("Note", (step.reason.is_none() && !step.message.is_empty()).then(|| parts::plain(&step.message))),
        ("Attempts", (step.attempts > 0).then(|| parts::plain(format!("{}{last}", step.attempts)))),
        ("Started", step.started_at.map(time)),
        ("Ended", step.finished_at.map(time)),
        ("Goes on", step.wake_at.filter(|_| !step.phase.is_final()).map(time)),
        ("Needs", (!needs.is_empty()).then(|| parts::plain(needs))),
        ("Policy", spec.policy.as_ref().map(policy)),
        ("Job", step.job.as_ref().map(|job| parts::plain(&job.name))),
        ("Child", child_link(execution, step)),
        ("Pages", step.page.as_ref().map(|page| parts::plain(page.done.to_string()))),
        ("Items", step.for_each.as_ref().map(|it| parts::plain(format!("{} of {} succeeded", it.succeeded, it.total)))),
    ];
    let facts = Vec::from_iter(facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))));
    if facts.is_empty() {
        html! { p.hint { "It has not started." } }
    } else {
        parts::facts(facts)
    }
}

/// Status lists only the items that have not simply succeeded. Those in trouble come first.
fn items(execution: &Execution, step: &StepStatus) -> Markup {
    let mut items = Vec::from_iter(step.for_each.iter().flat_map(|for_each| &for_each.items));
    items.sort_by_key(|item| !matches!(item.phase, StepPhase::Failed | StepPhase::Blocked));
    html! {
        @if !items.is_empty() {
            ul.items {
                @for item in items.iter().take(MAX_ITEMS) {
                    li {
                        (parts::badge(item.phase.as_str())) " " (clean(&item.name)) " " (child_link(execution, item).unwrap_or_default())
                        span.hint {
                            @if item.attempts > 1 { " " (item.attempts) " attempts" }
                            @if let Some(reason) = item.reason { " " (reason.as_str()) ": " (clean(&item.message)) }
                        }
                    }
                }
                @if items.len() > MAX_ITEMS { li.hint { "And " (items.len() - MAX_ITEMS) " more." } }
            }
        }
    }
}
