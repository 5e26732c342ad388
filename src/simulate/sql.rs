//! Plays the database for a `sql` step.

use serde_json::json;

use super::{answers::unanswered, path::WorkPath, script::Scripts};
use crate::{
    api::Duration,
    engine::{
        Answer, InvalidSpec, Outcome, sizes,
        steps::sql::{SqlAnswer, SqlDialect, SqlFailure, SqlFault, SqlRows},
    },
};

/// How long a statement takes, and what comes of it.
pub fn run(
    dialect: SqlDialect,
    timeout: Option<Duration>,
    path: &WorkPath,
    scripts: &mut Scripts,
) -> Result<(Duration, Outcome), InvalidSpec> {
    let (result, _) = scripts.take(path, "sql")?;
    if let Some(end) = unanswered(result, "the statement", timeout) {
        return Ok(end);
    }
    let rows = json!({"rows": result.rows, "rowCount": result.row_count.unwrap_or(result.rows.len())}).to_string();
    let failed = |fault, message: &str| {
        let (code, message) = (result.code.clone(), message.to_owned());
        SqlAnswer::Failed(SqlFailure { fault, code, message, was_refused: true })
    };
    let answer = match &result.fail {
        Some(message) => failed(SqlFault::of_code(dialect, result.code.as_deref().unwrap_or_default()), message),
        None if result.rows.len() > sizes::RESULT_ROWS || rows.len() > sizes::RESULT_BYTES => {
            failed(SqlFault::TooLarge, SqlFailure::TOO_LARGE)
        }
        None => SqlAnswer::Rows(SqlRows::new(rows.into(), false)),
    };
    Ok((result.after, Outcome::Answered(Answer::Sql(answer))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::{Workflows, on_operator_stack, run_case};

    #[test]
    fn a_scripted_failure_is_retried_if_the_operator_would_retry_its_code() {
        for (database, code, reason, attempts) in [
            ("postgres", "40001", "CallFailed", 2),
            ("postgres", "23505", "QueryFailed", 1),
            ("clickhouse", "252", "CallFailed", 2),
            ("clickhouse", "53", "QueryFailed", 1),
        ] {
            let sql = json!({database: {"secretRef": {"name": "db"}}, "query": "SELECT 1"});
            let steps = json!([{"name": "a", "retry": {"attempts": 2}, "sql": sql}]);
            let mut workflows = Workflows::default();
            let execution = json!({"metadata": {"name": "run"}, "spec": {"steps": steps}});
            workflows.add_execution(serde_json::from_value(execution).unwrap());
            let expect = json!({"phase": "Failed", "reason": reason, "steps": {"a": {"attempts": attempts}}});
            let case = json!({"name": code, "steps": {"a": [{"fail": "no", "code": code}]}, "expect": expect});
            let case = serde_json::from_value(case).unwrap();
            assert_eq!(on_operator_stack(|| run_case(&workflows, &case, 100)), [], "{code}");
        }
    }
}
