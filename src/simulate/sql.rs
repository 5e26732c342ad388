//! Plays the database for a `sql` step.

use serde_json::json;

use super::{answers::unanswered, path::WorkPath, script::Scripts};
use crate::{
    api::Duration,
    engine::{
        Answer, InvalidSpec, Outcome,
        steps::sql::{SqlAnswer, SqlFailure, SqlFault, SqlRows},
    },
};

/// How long a statement takes, and what comes of it.
pub fn run(
    timeout: Option<Duration>,
    path: &WorkPath,
    scripts: &mut Scripts,
) -> Result<(Duration, Outcome), InvalidSpec> {
    let (result, _) = scripts.take(path, "sql")?;
    if let Some(end) = unanswered(result, "the statement", timeout) {
        return Ok(end);
    }
    let answer = match result.fail.clone() {
        Some(message) => {
            SqlAnswer::Failed(SqlFailure { fault: SqlFault::Rejected, code: None, message, was_refused: true })
        }
        None => {
            let rows = json!({"rows": result.rows, "rowCount": result.row_count.unwrap_or(result.rows.len())});
            SqlAnswer::Rows(SqlRows::new(rows.to_string().into(), false))
        }
    };
    Ok((result.after, Outcome::Answered(Answer::Sql(answer))))
}
