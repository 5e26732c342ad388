//! The `sql` step. This file builds the statement, and `answer` says what the database's answer means.

mod answer;
pub(crate) mod clickhouse;
#[cfg(test)]
mod tests;

use kube::ResourceExt;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::answer::{SqlAnswer, SqlFailure, SqlFault, SqlRows};
use self::clickhouse::ClickHouseQuery;
use super::{Answer, AnswerContext, AttemptId, CallStep, Effect, StepKind};
use crate::{
    api::{Reason, SqlStep},
    engine::{
        Cause, InvalidSpec,
        expr::{Expr, JsonTemplate, Scope},
        outcome::{Output, Verdict},
        sizes,
    },
};

/// The variable through which `until` and `output` read the answer.
const RESULT: &str = "result";

/// A `sql` step, compiled.
#[derive(Debug)]
pub struct SqlCall {
    query: SqlQuery,
    secret: String,
    args: Vec<JsonTemplate>,
    is_exactly_once: bool,
    until: Option<Expr>,
    output: Option<Expr>,
}

/// A step's `query`, in the form that its database needs.
#[derive(Debug)]
enum SqlQuery {
    Postgres(String),
    ClickHouse(ClickHouseQuery),
}

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SqlDialect {
    Postgres,
    ClickHouse,
}

/// What the controller runs for one attempt.
#[derive(Debug)]
pub struct SqlStatement {
    pub dialect: SqlDialect,
    /// The name of the Secret that has the database's URL.
    pub secret: String,
    pub text: String,
    /// The values that PostgreSQL binds. For ClickHouse they are in `text`.
    pub args: Vec<Value>,
    /// Present if the step has `exactlyOnce`.
    pub once: Option<StatementKey>,
}

/// What a database recognises a repeated statement by.
#[derive(Debug, PartialEq)]
pub struct StatementKey {
    /// The same for all attempts of a step or an item, and for a retry that does not know whether it has acted.
    pub key: String,
    /// The namespace, the Execution and the step, for people who read the table.
    pub origin: String,
}

impl SqlStatement {
    /// About how much memory it takes until its call has ended.
    pub fn bytes(&self) -> usize {
        self.text.len() + sizes::parsed_bytes(&serde_json::to_vec(&self.args).unwrap_or_default())
    }
}

impl SqlCall {
    pub fn compile(step: &SqlStep, path: &str) -> Result<Self, InvalidSpec> {
        let invalid = |field: &str, problem: String| InvalidSpec::new(&format!("{path}.{field}"), problem);
        if step.query.contains("${{") {
            let problem = "a value must not become SQL; write $1 in place of the ${{ }}, and move that to args";
            return Err(invalid("query", problem.to_owned()));
        }
        // A query may have been pasted in from a file of its own, with that file's byte order mark.
        let text = step.query.trim_start_matches('\u{feff}');
        if text.trim().is_empty() || text.contains('\0') {
            return Err(invalid("query", "it is empty, or holds U+0000; write one statement".to_owned()));
        }
        let (query, database) = match (&step.postgres, &step.clickhouse) {
            (Some(database), None) => (SqlQuery::Postgres(text.to_owned()), database),
            (None, Some(database)) => {
                let query = ClickHouseQuery::parse(text, step.args.len());
                (SqlQuery::ClickHouse(query.map_err(|problem| invalid("query", problem))?), database)
            }
            _ => return Err(InvalidSpec::new(path, SqlStep::ONE_DATABASE)),
        };
        if let Some(index) = (0..step.args.len()).find(|index| !query.may_use(*index)) {
            let problem = format!("the query does not use it; write ${} there, with no quotes around it", index + 1);
            return Err(invalid(&format!("args[{index}]"), problem));
        }
        if step.exactly_once && step.until.is_some() {
            let problem = "until repeats the statement; wait in one step, and write in the next";
            return Err(invalid("exactlyOnce", problem.to_owned()));
        }
        if step.exactly_once && matches!(&query, SqlQuery::ClickHouse(query) if !query.is_insert) {
            return Err(invalid("exactlyOnce", "ClickHouse deduplicates only an INSERT; leave this out".to_owned()));
        }
        let args = step.args.iter().enumerate();
        let args = args.map(|(index, arg)| JsonTemplate::compile(arg, &format!("{path}.args[{index}]")));
        Ok(Self {
            query,
            secret: database.secret_ref.name.clone(),
            args: args.collect::<Result<_, _>>()?,
            is_exactly_once: step.exactly_once,
            until: Expr::compile_optional(step.until.as_deref(), path, "until")?,
            output: Expr::compile_optional(step.output.as_deref(), path, "output")?,
        })
    }
}

impl SqlQuery {
    /// PostgreSQL parses its query itself, and has the last word when the step runs.
    fn may_use(&self, arg: usize) -> bool {
        match self {
            Self::Postgres(text) => text.contains(&format!("${}", arg + 1)),
            Self::ClickHouse(query) => query.uses(arg),
        }
    }
}

impl StepKind for SqlCall {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        let of_args = self.args.iter().flat_map(JsonTemplate::exprs).map(|expr| (expr, None));
        of_args.chain(self.until.iter().chain(&self.output).map(|expr| (expr, Some(RESULT)))).collect()
    }

    fn omittable_field(&self) -> Option<&'static str> {
        self.output.is_none().then_some("rows")
    }

    fn large_output_advice(&self) -> &'static str {
        "select fewer rows or columns, or use sql.output to keep only what later steps need"
    }
}

impl CallStep for SqlCall {
    fn request(&self, scope: Scope, attempt: &AttemptId) -> Result<Effect, Cause> {
        let args = self.args.iter().map(|arg| arg.json(&scope)).collect::<Result<Vec<_>, _>>()?;
        let too_large = || Cause::new(Reason::InvalidRequest, "sql.args take more than 1 MiB; send less in one step");
        if sizes::stored_bytes(&args) > sizes::REQUEST_BYTES {
            return Err(too_large());
        }
        let (dialect, text, args) = match &self.query {
            SqlQuery::Postgres(text) => (SqlDialect::Postgres, text.clone(), args),
            SqlQuery::ClickHouse(query) => {
                (SqlDialect::ClickHouse, query.with_values(&args).ok_or_else(too_large)?, Vec::new())
            }
        };
        let once = self.is_exactly_once.then(|| {
            let execution = attempt.execution;
            let step = &execution.step(attempt.key.step).name;
            let item = attempt.key.item.map(|index| format!("[{index}]")).unwrap_or_default();
            StatementKey {
                key: hex::encode(&Sha256::digest(attempt.key_id.as_bytes())[..16]),
                origin: format!("{}/{}/{step}{item}", execution.namespace().unwrap_or_default(), execution.name_any()),
            }
        });
        Ok(Effect::Sql(Box::new(SqlStatement { dialect, secret: self.secret.clone(), text, args, once })))
    }

    fn judge(&self, answer: &Answer, scope: Scope, _: &AnswerContext) -> Result<Verdict, Cause> {
        let Answer::Sql(answer) = answer else { unreachable!("a sql step runs only statements") };
        match answer {
            SqlAnswer::Rows(rows) => self.judge_rows(rows, scope),
            SqlAnswer::Failed(failure) => Ok(failure.verdict()),
        }
    }

    fn failure_output(&self, answer: &Answer) -> Output {
        let Answer::Sql(answer) = answer else { return Output::default() };
        answer.failure_output()
    }

    fn is_polled(&self) -> bool {
        self.until.is_some()
    }
}
