//! What the forms for one object do. Each returns the URL of the page that shows the result.
//!
//! A form names its object by UID as well, so it never reaches a later object of the same name.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{PageProblem, Section, SentForm, bulk, links, pages::start_form, tasks::TaskObject, visit::Visit};
use crate::{
    actions::{self, ActionError, Applied, Retrier, RetryChanges},
    api::{Event, Execution, ExecutionTemplate, Override, marks},
    engine::{EventOrigin, json},
    runtime::CheckedEvent,
    view::{ObjectSummary, WorkKind},
};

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
            let action = bulk::action(word)?;
            let is_wanted = |summary: &ObjectSummary| action.obstacle(summary).is_none();
            (action.past_tense(), action.apply(cluster, &retrier, &found.summary()?, is_wanted, false).await?)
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
    bulk::action(&visit.action)?.apply(cluster, &Retrier::default(), &summary, |_| true, false).await?;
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
