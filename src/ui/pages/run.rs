//! One run: what happened, and what now?

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, core::Expression};
use maud::{Markup, html};

use super::{advice, graph, run_forms::RunForms, runs, steps};
use crate::{
    actions,
    api::{Execution, Phase, marks},
    history::{RunCursor, RunQuery},
    ui::{HtmlPage, PageProblem, Section, Visit, links, parts, rows::LiveRun, selection::RunSelection},
    view::{self, Explanation, clean},
};

const MAX_EVENTS: usize = 100;
const MAX_PARAMS: usize = 100;

pub async fn show(visit: Arc<Visit>) -> Result<HtmlPage, PageProblem> {
    let (cluster, now) = (visit.cluster(), visit.now);
    let found = cluster.find_run(&visit.name, visit.term("uid")).await?;
    let execution = found.decode()?;
    let mut explanation = view::explain_execution(&execution, &cluster.commands, now).deleted(found.is_deleted);
    if let Some(cause) = actions::find_cause(cluster, &execution, |key| holder_of(&visit, key)).await {
        explanation = explanation.caused_by(&cause, &cluster.commands, now);
    }
    let forms = RunForms::new(&visit, &execution, found.summary()?).await?;
    let children = match execution.all_steps().any(|step| step.run.is_some()) {
        true => Some(children(&visit, &execution).await),
        false => None,
    };
    let phase = explanation.phase.unwrap_or("New");
    let status = execution.status.as_ref();
    let body = html! {
        (parts::object_heading(&visit, Section::Runs, phase, forms.toolbar()))
        @if found.is_deleted {
            (parts::notice("deleted", "idle", html! { "This run has been deleted from the cluster. This is its record in the history." }))
        }
        @if forms.is_read_only() && status.is_none_or(|status| status.phase != Some(Phase::Succeeded)) {
            p #read-only.hint { (parts::icon("lock")) " You may look at this run, but not change it." }
        }
        div #columns.columns {
            div.stack {
                (advice::card(&visit, &explanation, |offer, at| forms.for_offer(offer, at)))
                @if execution.all_steps().next().is_some() {
                    (graph::card(&visit, &execution, true))
                    (steps::card(&visit, &execution, &forms, found.is_deleted))
                }
                @if let Some(children) = children { (children) }
                (events(&execution))
            }
            div.stack {
                (details(&visit, &execution, &explanation))
                (params(&execution))
                @if let Some(output) = status.and_then(|status| status.output.as_ref()) { (parts::card("output", "Output", parts::value(output))) }
            }
        }
    };
    // The page goes on showing this very run, even if another takes its name.
    let uid = execution.uid().unwrap_or_default();
    let own_url = links::with_terms(&visit.path, visit.terms_without(&["uid"]).chain([("uid", uid.as_str())]));
    Ok(HtmlPage::new(format!("{} ({phase})", visit.name), body).updated_from(own_url))
}

async fn holder_of(visit: &Visit, key: String) -> Option<String> {
    let runs = visit.list::<LiveRun>().await.ok()?;
    runs.iter().find(|run| run.summary.held_key() == Some(&key)).map(|run| run.entry.name.clone())
}

/// The label has only the parent's name, which other runs may have had. So the times must fit too.
async fn children(visit: &Visit, execution: &Execution) -> Markup {
    let parent = marks::label(&visit.name);
    let since = execution.creation_timestamp().map(|at| at.0);
    let end =
        execution.status.as_ref().and_then(|status| Timestamp::from_second(status.finished_at?.as_second() + 1).ok());
    let after = end.map(|created_at| RunCursor { created_at, name: String::new(), uid: String::new() });
    let query = RunQuery {
        labels: vec![Expression::Equal(marks::PARENT.to_owned(), parent)],
        since,
        after,
        ..RunQuery::default()
    };
    let all_url = format!("{}&{}", visit.link("/runs", []), query.encode());
    runs::recent(visit, "Children", RunSelection { query, ..RunSelection::default() }, all_url).await
}

fn details(visit: &Visit, execution: &Execution, explanation: &Explanation) -> Markup {
    let namespace = &visit.cluster().namespace;
    let link = |url: String, name: &str| html! { a href=(url) { (clean(name)) } };
    let status = execution.status.clone().unwrap_or_default();
    let created_at = execution.creation_timestamp().map_or(visit.now, |at| at.0);
    let mut facts = Vec::new();
    facts.extend(
        execution
            .template_name()
            .map(|name| ("Template", link(links::object(Section::Templates, namespace, name), name))),
    );
    facts
        .push(("Started", html! { (parts::when(created_at, visit.now)) br; span.hint { (parts::exact(created_at)) } }));
    let took = view::elapsed(created_at, status.finished_at.unwrap_or(visit.now));
    facts.push((if status.finished_at.is_some() { "Took" } else { "Age" }, parts::plain(took)));
    facts.extend((!status.done.is_empty()).then(|| ("Steps done", parts::plain(&status.done))));
    // These two have places of their own.
    let shown = explanation.facts.iter().filter(|(label, _)| !["Output", "Deleted"].contains(label));
    facts.extend(shown.map(|(label, fact)| (*label, parts::plain(fact))));
    let source_uid = execution.resumed_from().map_or("", |from| &from.uid);
    let source = execution.spec.resume_from.as_ref().map(|source| &source.name);
    facts.extend(explanation.relatives.iter().map(|(label, name)| {
        (*label, link(links::exact_run(namespace, name, if Some(name) == source { source_uid } else { "" }), name))
    }));
    let origins = execution.resumed_from().map_or(&[][..], |from| &from.origins).iter().rev();
    let earlier = origins.filter(|origin| origin.uid != source_uid);
    facts.extend(
        earlier
            .map(|origin| ("Before that", link(links::exact_run(namespace, &origin.name, &origin.uid), &origin.name))),
    );
    facts.extend(execution.successor().map(|name| ("Retried as", link(links::run(namespace, name), name))));
    facts.extend(
        status.concurrency.as_ref().map(|it| {
            ("Key", parts::plain(format!("{} ({})", it.key, if it.acquired { "acquired" } else { "queued" })))
        }),
    );
    let content = html! {
        (parts::facts(facts))
        @if !execution.labels().is_empty() {
            div.chips { @for (label, value) in execution.labels() { a.chip href=(links::labelled_runs(namespace, label, value)) { (label) "=" (value) } } }
        }
    };
    parts::card("details", "Details", content)
}

fn params(execution: &Execution) -> Markup {
    let params = execution.params();
    let is_brief = params.len() <= MAX_PARAMS && params.values().all(|value| parts::brief(value, 200).len() < 200);
    html! {
        @if !params.is_empty() {
            (parts::card("params", "Params", match is_brief {
                true => parts::facts(params.iter().map(|(name, value)| (name, html! { code { (parts::brief(value, 200)) } }))),
                false => parts::value(&params.into()),
            }))
        }
    }
}

fn events(execution: &Execution) -> Markup {
    let events = &execution.spec.events;
    let steps = Vec::from_iter(
        execution.stored_steps().with_items().filter_map(|(_, step)| Some((step.event_id.as_ref()?, &step.name))),
    );
    html! {
        @if !events.is_empty() {
            section #events.card.flush {
                h2 { "Events" }
                table {
                    thead { tr { th { "Event" } th { "Sent by" } th { "Taken by" } th { "Data" } } }
                    tbody {
                        @for event in &events[events.len().saturating_sub(MAX_EVENTS)..] {
                            tr {
                                td.name { (clean(&event.type_)) span.hint { (clean(&event.id)) @if let Some(prev) = &event.prev { ", after " (clean(prev)) } } }
                                td.word data-label="Sent by" { (clean(event.by.as_deref().unwrap_or_default())) }
                                td.word data-label="Taken by" { @for (_, step) in steps.iter().filter(|(id, _)| **id == event.id) { (clean(step)) } }
                                td.wide { @if let Some(data) = &event.data { code { (parts::brief(data, 400)) } } }
                            }
                        }
                    }
                }
                @if events.len() > MAX_EVENTS { p.hint { "These are the last " (MAX_EVENTS) " of " (events.len()) "." } }
            }
        }
    }
}
