//! Turns Executions into the history's rows, and writes them in one statement that is safe to repeat.

use kube::ResourceExt;
use serde_json::{Value, json};
use tokio_postgres::types::Type;

use super::{RunEntry, database::SqlParams};
use crate::api::Execution;

/// A run's steps and its outcome are written only with its first version, since neither changes after its end. `xmax` is
/// 0 in a row that was inserted, and not updated. A row without a `resource_version` has been claimed by a retry after
/// the deletion of its Execution, and no version from the cluster replaces it.
const UPSERT: &str = "
    WITH written AS (
        INSERT INTO redrive_executions AS old
        SELECT run.namespace, run.name, run.uid, run.template, run.phase, run.reason, run.step, run.message, run.done,
            run.labels, run.params, run.created_at, run.finished_at, run.retried_as, run.resource_version, new.object::json
        FROM unnest($1, $2) AS new (columns, object), jsonb_populate_record(NULL::redrive_executions, new.columns::jsonb) AS run
        ON CONFLICT (uid) DO UPDATE SET (labels, retried_as, resource_version, object) =
            (excluded.labels, excluded.retried_as, excluded.resource_version, excluded.object)
        WHERE old.resource_version <> excluded.resource_version
        RETURNING uid, namespace, template, phase, finished_at, xmax = 0 AS is_new
    ), steps AS (
        INSERT INTO redrive_step_runs
        SELECT * FROM jsonb_populate_recordset(NULL::redrive_step_runs, $3::jsonb)
        WHERE uid IN (SELECT uid FROM written WHERE is_new)
    )
    INSERT INTO redrive_outcomes AS old
    SELECT to_timestamp(floor(extract(epoch FROM finished_at) / 3600) * 3600), namespace, coalesce(template, ''), phase, count(*)
    FROM written WHERE is_new GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    ON CONFLICT (hour, namespace, template, phase) DO UPDATE SET count = old.count + excluded.count";

/// One Execution, as the text that the statement takes.
pub struct RunRows {
    columns: String,
    object: String,
    steps: Vec<String>,
}

impl RunRows {
    /// `object` is the Execution as JSON.
    pub fn of(execution: &Execution, object: String) -> Self {
        let RunEntry { namespace, name, uid, template, phase, reason, step, message, done, labels, .. } =
            RunEntry::of(execution);
        let columns = json!({
            "namespace": namespace, "name": name, "uid": uid, "template": template, "phase": phase, "reason": reason,
            "step": step, "message": message, "done": done, "labels": labels, "params": execution.params(),
            "created_at": execution.creation_timestamp(),
            "finished_at": execution.status.as_ref().and_then(|status| status.finished_at),
            "retried_as": execution.successor(),
            "resource_version": execution.resource_version(),
        });
        let kinds = Vec::from_iter(execution.all_steps().map(|step| step.kind()));
        let steps = execution.stored_steps().with_items().zip(0..).map(|((key, step), ordinal)| {
            without_nul(json!({
                "uid": uid, "ordinal": ordinal, "name": step.name, "item": key.item, "kind": kinds.get(key.step),
                "phase": step.phase, "reason": step.reason, "message": step.message, "attempts": step.attempts,
                "inherited": step.inherited, "started_at": step.started_at, "finished_at": step.finished_at,
            }))
        });
        Self { steps: steps.map(|step| step.to_string()).collect(), columns: without_nul(columns).to_string(), object }
    }

    pub fn bytes(&self) -> usize {
        self.columns.len() + self.object.len() + self.steps.iter().map(String::len).sum::<usize>()
    }
}

/// The statement that records these runs.
pub fn upsert<'a>(runs: impl Iterator<Item = &'a RunRows> + Clone) -> (&'static str, SqlParams) {
    let mut params = SqlParams::default();
    params.add(Vec::from_iter(runs.clone().map(|run| run.columns.clone())), Type::TEXT_ARRAY);
    params.add(Vec::from_iter(runs.clone().map(|run| run.object.clone())), Type::TEXT_ARRAY);
    params.text(format!("[{}]", Vec::from_iter(runs.flat_map(|run| &run.steps).map(String::as_str)).join(",")));
    (UPSERT, params)
}

/// Neither `text` nor `jsonb` can hold NUL, so it becomes U+FFFD.
pub fn without_nul(value: Value) -> Value {
    let replace = |text: String| text.replace('\0', "\u{fffd}");
    match value {
        Value::String(text) => replace(text).into(),
        Value::Array(items) => items.into_iter().map(without_nul).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (replace(name), without_nul(value))).collect(),
        other => other,
    }
}
