//! Plays the database for a `sql` step.

use serde_json::json;

use super::{answers::unanswered, path::WorkPath, script::Scripts};
use crate::{
    api::Duration,
    engine::{
        Answer, InvalidSpec, Outcome, sizes,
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
    let rows = json!({"rows": result.rows, "rowCount": result.row_count.unwrap_or(result.rows.len())}).to_string();
    let failed = |fault, message: &str| {
        let (code, message) = (result.code.clone(), message.to_owned());
        SqlAnswer::Failed(SqlFailure { fault, code, message, was_refused: true })
    };
    let answer = match &result.fail {
        Some(message) => failed(SqlFault::Rejected, message),
        None if result.rows.len() > sizes::RESULT_ROWS || rows.len() > sizes::RESULT_BYTES => {
            failed(SqlFault::TooLarge, SqlFailure::TOO_LARGE)
        }
        None => SqlAnswer::Rows(SqlRows::new(rows.into(), false)),
    };
    Ok((result.after, Outcome::Answered(Answer::Sql(answer))))
}
