//! What the forms do. Each returns the URL of the page that shows the result.
//!
//! A form names its object by UID as well, so it never reaches a later object of the same name.

use std::{collections::HashMap, sync::Arc};

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    PageProblem, Section, SentForm, links,
    pages::{bulk, start_form},
    tasks::TaskObject,
    visit::Visit,
};
use crate::{
    actions::{self, ActionError, Applied, BulkAction, Obstacle, Retrier, RetryChanges},
    api::{Event, Execution, ExecutionTemplate, Override, marks},
    engine::{EventOrigin, json},
    runtime::CheckedEvent,
    view::{ObjectSummary, WorkKind},
};

/// Objects a second, as on the command line.
const RATE: u32 = 20;

/// The action that a URL names.
pub fn bulk_action<'a>(word: &str, retrier: &'a Retrier) -> Result<BulkAction<'a>, PageProblem> {
    Ok(match word {
        "wake" => BulkAction::Wake,
        "retry" => BulkAction::Retry(retrier),
        "rerun" => BulkAction::Rerun,
        "suspend" => BulkAction::Suspend,
        "resume" => BulkAction::Resume,
        "cancel" => BulkAction::Cancel,
        _ => return Err(PageProblem::no_such_page()),
    })
}

pub async fn change_run(visit: Arc<Visit>, sent: SentForm) -> Result<String, PageProblem> {
    let cluster = visit.cluster();
    let found = cluster.find_run(&visit.name, sent.filled("uid")).await?;
    let (past_tense, applied) = match visit.action.as_str() {
        "skip" => {
            let (output, note) = (sent.json("output", "The output")?, sent.filled("note").map(str::to_owned));
            let entry = Override { step: sent.text("step").to_owned(), output, note };
            ("changed", actions::skip(cluster, &found.decode()?, &entry).await?.unwrap_or_default())
        }
        "send" => {
            actions::send(cluster, &visit.name, sent.filled("uid"), &event(&visit, &sent)?).await?;
            ("changed", Applied::default())
        }
        word => {
            let changes =
                if word == "retry" { retry_changes(&found.decode()?, &sent) } else { RetryChanges::default() };
            let retrier = Retrier::new(changes)?;
            let action = bulk_action(word, &retrier)?;
            let is_wanted = |summary: &ObjectSummary| action.obstacle(summary).is_none();
            (action.past_tense(), action.apply(cluster, &found.summary()?, is_wanted, false).await?)
        }
    };
    if applied.warnings.is_empty() {
        return Ok(links::run(&cluster.namespace, applied.started.as_ref().unwrap_or(&visit.name)));
    }
    // A warning must not be lost on the way to the next page.
    let task = visit.console.tasks.add(&visit, past_tense, WorkKind::Execution, 1)?;
    task.record(TaskObject { namespace: cluster.namespace.clone(), name: visit.name.clone() }, Ok(applied));
    task.report.lock().has_ended = true;
    Ok(task.url(&visit))
}

/// An answer to a question has the fields of its schema, and any other event has JSON.
fn event(visit: &Visit, sent: &SentForm) -> Result<CheckedEvent, PageProblem> {
    let (data, origin) = match sent.filled("question") {
        Some(question) => (Some(sent.schema_fields().into()), EventOrigin::Page(question.to_owned())),
        None => (sent.json("data", "The data")?, EventOrigin::Json),
    };
    let id = sent.filled("event").map(str::to_owned).map_or_else(actions::random_event_id, Ok)?;
    let event =
        Event { id, type_: sent.text("type").trim().to_owned(), data, by: visit.user.clone(), ..Event::default() };
    Ok(CheckedEvent::new(event).map_err(ActionError::Append)?.with_origin(origin))
}

/// Only the params that differ from the source's are corrections.
fn retry_changes(source: &Execution, sent: &SentForm) -> RetryChanges {
    let before = source.params();
    let edited = sent.schema_fields().into_iter().filter_map(|(name, text)| {
        let text = text.as_str().filter(|text| before.get(&name).is_none_or(|value| json::spell(value) != *text))?;
        Some(format!("{name}={text}"))
    });
    let more = sent.text("params").lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned);
    RetryChanges { params: edited.chain(more).collect(), skip: sent.all("skip"), from: sent.all("from") }
}

pub async fn change_catalog(visit: Arc<Visit>, sent: SentForm) -> Result<String, PageProblem> {
    let cluster = visit.cluster();
    let summary: ObjectSummary =
        cluster.get(WorkKind::PackReconcile, &visit.name).await.map_err(|error| cluster.explain(error))?;
    if summary.metadata.uid != sent.text("uid") {
        return Err(PageProblem::refused(
            "It has been deleted and created again since this page was opened. Reload the page.",
        ));
    }
    let retrier = Retrier::new(RetryChanges::default())?;
    bulk_action(&visit.action, &retrier)?.apply(cluster, &summary, |_| true, false).await?;
    Ok(links::object(Section::Catalogs, &cluster.namespace, &visit.name))
}

pub async fn start_run(visit: Arc<Visit>, sent: SentForm) -> Result<String, PageProblem> {
    let template = visit.get::<ExecutionTemplate>().await?;
    // The form holds the old defaults, which would be sent as if someone had chosen them.
    if start_form::form_version(&template) != sent.text("version") {
        return Err(PageProblem::refused(
            "The template's params have changed since this page was opened. Reload the page.",
        ));
    }
    let mut params = start_form::chosen_params(sent.schema_fields(), &template.spec);
    match sent.json("params", "The field for other params")? {
        None => {}
        Some(Value::Object(more)) => params.extend(more),
        Some(_) => {
            return Err(PageProblem::refused("Write the other params as one JSON object, such as {\"order\": 17}."));
        }
    }
    let mut object = actions::from_template(&visit.name);
    object["spec"]["params"] = params.into();
    if let Some(name) = sent.filled("run") {
        if !marks::is_name(name) {
            return Err(PageProblem::refused(
                "A name has lower-case letters and digits, with hyphens and dots between them.",
            ));
        }
        (object["metadata"]["name"], object["metadata"]["generateName"]) = (name.into(), Value::Null);
    }
    actions::check_params(&object, json!(template.spec))?;
    Ok(links::run(&visit.cluster().namespace, &actions::create(visit.cluster(), &object).await?.name_any()))
}

/// Changes only the objects that the preview has listed, and only those of them that are still selected.
pub async fn start_bulk(visit: Arc<Visit>, sent: SentForm) -> Result<String, PageProblem> {
    let retrier = Retrier::new(RetryChanges::default())?;
    let action = bulk_action(&visit.action, &retrier)?;
    let selection = bulk::BulkSelection::of(&visit, action).await?;
    let selected: HashMap<_, _> = selection.objects.iter().map(|it| (bulk::token(it), it.clone())).collect();
    let shown = sent.text("objects").split_whitespace().filter_map(|token| {
        let (namespace, rest) = token.split_once('/').filter(|(namespace, _)| marks::is_name(namespace))?;
        let object = TaskObject { namespace: namespace.to_owned(), name: rest.split_once('/')?.0.to_owned() };
        Some((object, selected.get(token).cloned()))
    });
    let shown = Vec::from_iter(shown.take(bulk::MAX_OBJECTS));
    let task = visit.console.tasks.add(&visit, action.past_tense(), selection.kind, shown.len())?;
    let url = task.url(&visit);
    tokio::spawn(async move {
        let Ok(action) = bulk_action(&visit.action, &retrier) else { return };
        let (visit, task, selection) = (&visit, &task, &selection);
        let apply = |(object, listed): (TaskObject, Option<Arc<ObjectSummary>>)| async move {
            if task.stop.is_cancelled() {
                return false;
            }
            let result = match listed {
                Some(listed) => apply_if_unchanged(visit, selection, action, &listed).await,
                None => Err(Obstacle::ChangedSinceListed.into()),
            };
            task.record(object, result.map_err(|error| error.to_string()));
            true
        };
        // Results come in order, so every object that was begun before a stop is recorded.
        actions::paced(shown, Some(RATE), apply).boxed().all(std::future::ready).await;
        task.report.lock().has_ended = true;
    });
    Ok(url)
}

/// An object's turn may come minutes after the preview. The actions that cannot be undone read it again by themselves.
async fn apply_if_unchanged(
    visit: &Visit,
    selection: &bulk::BulkSelection,
    action: BulkAction<'_>,
    listed: &ObjectSummary,
) -> Result<Applied, ActionError> {
    let is_wanted = |now: &ObjectSummary| selection.still_holds(action, listed, now);
    if matches!(action, BulkAction::Wake | BulkAction::Suspend | BulkAction::Resume) {
        let cluster = visit.cluster().in_namespace(&listed.metadata.namespace);
        let now: ObjectSummary =
            cluster.get(listed.kind, &listed.metadata.name).await.map_err(|error| cluster.explain(error))?;
        if !is_wanted(&now.with_inner_cause()) {
            return Err(Obstacle::ChangedSinceListed.into());
        }
    }
    action.apply(visit.cluster(), listed, is_wanted, false).await
}

pub async fn stop_bulk(visit: Arc<Visit>, _: SentForm) -> Result<String, PageProblem> {
    let task = visit.console.tasks.find(&visit)?;
    task.stop.cancel();
    Ok(task.url(&visit))
}
