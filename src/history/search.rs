//! Reads the history: lists of runs, counts of outcomes, and the sources of retries.

use jiff::Timestamp;
use kube::{ResourceExt, core::Expression};
use serde_json::{Value, json, value::RawValue};
use tokio_postgres::{Row, types::Type};

use super::{
    HistoryError, OutcomeCount, OutcomeQuery, RunEntry, RunHistory, RunPage, RunQuery,
    database::{SEARCH_TIMEOUT, SqlParams},
    query::{MAX_LISTED_PARAM_BYTES, meanings},
    rows::without_nul,
};
use crate::api::Execution;

/// It must be spelt as in the index on it.
const NAME_WORDS: &str = "array_to_tsvector(array_remove(string_to_array(translate(name, '.', '-'), '-'), ''))";
const NEWEST_FIRST: &str = "ORDER BY created_at DESC, name DESC, uid DESC";
/// How many of the newest runs a search for words, labels or params looks through before it turns to their indexes.
const NEWEST_RUNS: usize = 5000;

/// A short param may still be nested so deeply that a JSON parser would refuse the whole list for it.
const MAX_BRACKETS: usize = 64;

impl RunHistory {
    /// One page of the runs of a namespace, or of all that this operator serves.
    pub async fn search(&self, namespace: Option<&str>, query: &RunQuery) -> Result<RunPage, HistoryError> {
        let mut params = SqlParams::default();
        let mut ordered = vec![self.within(namespace, &mut params)];
        ordered.extend(ordered_conditions(query, &mut params));
        let (ordered, contents) = (ordered.join(" AND "), content_conditions(query, &mut params).join(" AND "));
        let limit = query.page_size() + 1;
        let places = "SELECT created_at, name, uid";
        // PostgreSQL cannot tell a common word or value from a rare one. It would walk a million rows in their order to
        // find a rare one, or sort them all to list a common one. So a common one is found among the newest rows, and only
        // if that does not fill the page are the indexes of contents asked.
        let page = match contents.is_empty() {
            true => format!("page AS ({places} FROM redrive_executions WHERE {ordered} {NEWEST_FIRST} LIMIT {limit})"),
            false => format!(
                "newest AS MATERIALIZED (
                    {places} FROM ({places}, labels, params FROM redrive_executions WHERE {ordered} {NEWEST_FIRST} LIMIT {NEWEST_RUNS}) AS run
                    WHERE {contents} {NEWEST_FIRST} LIMIT {limit}
                ), indexed AS MATERIALIZED (
                    {places} FROM redrive_executions WHERE (SELECT count(*) FROM newest) < {limit} AND {ordered} AND {contents}
                ), page AS (TABLE newest UNION (TABLE indexed {NEWEST_FIRST} LIMIT {limit}))"
            ),
        };
        let object = if query.with_objects { "object::text" } else { "NULL::text" };
        let sql = format!(
            "WITH {page}
            SELECT jsonb_build_object(
                'namespace', namespace, 'name', name, 'uid', uid, 'template', template, 'phase', phase, 'reason', reason,
                'step', step, 'message', message, 'done', done, 'labels', labels, 'retriedAs', retried_as,
                'createdAt', created_at, 'finishedAt', finished_at,
                'params', (SELECT coalesce(jsonb_object_agg(key, value), '{{}}') FROM jsonb_each(params)
                    WHERE octet_length(value::text) <= {MAX_LISTED_PARAM_BYTES} AND length(value::text) - length(translate(value::text, '[{{', '')) <= {MAX_BRACKETS})
            )::text, {object}
            FROM redrive_executions WHERE uid = ANY(ARRAY(SELECT uid FROM page))"
        );
        let rows = self.database.query(&sql, &params, SEARCH_TIMEOUT).await?;
        let items = rows.iter().map(entry).collect::<Result<_, _>>()?;
        Ok(RunPage::merged([RunPage { items, next: None }], query.page_size()))
    }

    pub async fn outcomes(
        &self,
        namespace: Option<&str>,
        query: &OutcomeQuery,
    ) -> Result<Vec<OutcomeCount>, HistoryError> {
        let mut params = SqlParams::default();
        let since = params.time(query.since.max(Timestamp::UNIX_EPOCH));
        let mut conditions = vec![self.within(namespace, &mut params), format!("hour >= {since}")];
        conditions.extend(query.template.iter().map(|template| format!("template = {}", params.text(template))));
        let groups = if query.by_template { "namespace, template, phase" } else { "hour, phase" };
        let sql = format!(
            "SELECT to_jsonb(counts)::text FROM (
                SELECT {groups}, sum(count) AS count FROM redrive_outcomes WHERE {} GROUP BY {groups} ORDER BY {groups}
            ) AS counts",
            conditions.join(" AND "),
        );
        let rows = self.database.query(&sql, &params, SEARCH_TIMEOUT).await?;
        rows.iter().map(|row| Ok(serde_json::from_str(row.try_get(0)?)?)).collect()
    }

    /// The last run of this name, or the one with this UID, for a retry to take over from.
    pub async fn find(
        &self,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Result<Option<Execution>, HistoryError> {
        if self.backlog.has(namespace, name) {
            return Err(HistoryError::NotYetRecorded);
        }
        let search = |query| async move { self.search(Some(namespace), &query).await };
        let object = RunQuery::find_object(name, uid, search).await?;
        Ok(object.map(|object| serde_json::from_str(object.get())).transpose()?)
    }

    /// Stores a deleted run's claim by a retry, or its withdrawal. Returns false if the run is no longer as `before`.
    pub async fn replace_claim(&self, before: &Execution, after: &Execution) -> Result<bool, HistoryError> {
        let mut params = SqlParams::default();
        params.text(before.uid().unwrap_or_default());
        for execution in [before, after] {
            params.add(execution.successor().map(str::to_owned), Type::TEXT);
        }
        params.text(serde_json::to_string(after)?);
        let sql = "UPDATE redrive_executions SET (retried_as, object, resource_version) = ($3, $4::json, NULL)
            WHERE uid = $1 AND retried_as IS NOT DISTINCT FROM $2 RETURNING 1";
        Ok(!self.database.query(sql, &params, SEARCH_TIMEOUT).await?.is_empty())
    }

    fn within(&self, namespace: Option<&str>, params: &mut SqlParams) -> String {
        match namespace {
            Some(namespace) => format!("namespace = {}", params.text(namespace)),
            None => self.served(params),
        }
    }

    /// The condition for the rows of the namespaces that this operator serves.
    pub(super) fn served(&self, params: &mut SqlParams) -> String {
        match self.config.namespaces.is_empty() {
            true => "true".to_owned(),
            false => format!("namespace = ANY({})", params.add(self.config.namespaces.clone(), Type::TEXT_ARRAY)),
        }
    }
}

fn entry(row: &Row) -> Result<RunEntry, HistoryError> {
    let object = row.try_get::<_, Option<String>>(1)?.map(RawValue::from_string).transpose()?;
    Ok(RunEntry { object, ..serde_json::from_str(row.try_get(0)?)? })
}

/// The conditions on plain columns, of which PostgreSQL knows how many rows they leave.
fn ordered_conditions(query: &RunQuery, params: &mut SqlParams) -> Vec<String> {
    let equal = [
        ("name", query.name.as_deref()),
        ("uid", query.uid.as_deref()),
        ("template", query.template.as_deref()),
        ("phase", query.phase),
        ("reason", query.reason.as_deref()),
    ];
    let mut conditions = Vec::from_iter(
        equal.into_iter().filter_map(|(column, value)| Some(format!("{column} = {}", params.text(value?)))),
    );
    conditions.extend(query.since.map(|since| format!("finished_at >= {}", params.time(since))));
    conditions.extend(query.after.as_ref().map(|after| {
        let (time, name, uid) = (params.time(after.created_at), params.text(&after.name), params.text(&after.uid));
        format!("(created_at, name, uid) < ({time}, {name}, {uid})")
    }));
    conditions
}

/// The conditions on the words of the name, the labels and the params.
fn content_conditions(query: &RunQuery, params: &mut SqlParams) -> Vec<String> {
    let mut conditions = Vec::new();
    // A word has only letters and digits, so it cannot change the meaning of a tsquery.
    conditions.extend(
        query.words.iter().map(|word| format!("{NAME_WORDS} @@ {}::tsquery", params.text(format!("'{word}':*")))),
    );
    conditions.extend(query.params.iter().map(|(name, text)| holds_any("params", name, meanings(text), params)));
    conditions.extend(query.labels.iter().map(|label| {
        let mut any =
            |key: &str, values: Vec<&String>| holds_any("labels", key, values.iter().map(|it| json!(it)), params);
        match label {
            Expression::In(key, values) => any(key, values.iter().collect()),
            Expression::Equal(key, value) => any(key, vec![value]),
            Expression::NotIn(key, values) => format!("NOT {}", any(key, values.iter().collect())),
            Expression::NotEqual(key, value) => format!("NOT {}", any(key, vec![value])),
            Expression::Exists(key) => format!("labels ? {}", params.text(key)),
            Expression::DoesNotExist(key) => format!("NOT labels ? {}", params.text(key)),
        }
    }));
    conditions
}

fn holds_any(column: &str, name: &str, values: impl IntoIterator<Item = Value>, params: &mut SqlParams) -> String {
    let fields = Vec::from_iter(values.into_iter().map(|value| without_nul(json!({name: value})).to_string()));
    format!("{column} @> ANY({}::jsonb[])", params.add(fields, Type::TEXT_ARRAY))
}
