//! What a `sql` step refuses, what it sends, and what its answers mean.

use serde_json::json;

use super::*;
use crate::{
    api::Phase,
    engine::Outcome,
    simulate::{Simulation, on_operator_stack},
};

const POSTGRES: &str = "postgres: {secretRef: {name: db}}";

fn failed(fault: SqlFault, was_refused: bool) -> Outcome {
    let failure = SqlFailure { fault, code: Some("1".to_owned()), message: "no".to_owned(), was_refused };
    Outcome::Answered(Answer::Sql(SqlAnswer::Failed(failure)))
}

#[test]
fn each_fault_names_its_field_and_its_cure() {
    for (database, fields, expected) in [
        ("other", json!({"query": "SELECT 1"}), "sql: a sql step needs exactly one of"),
        ("postgres", json!({"query": "SELECT ${{ 1 }}"}), "sql.query: a value must not become SQL"),
        ("postgres", json!({"query": " "}), "sql.query: it is empty"),
        ("postgres", json!({"query": "SELECT ?", "args": [1]}), "sql.args[0]: the query does not use it"),
        ("postgres", json!({"query": "a", "until": "true", "exactlyOnce": true}), "sql.exactlyOnce: until repeats"),
        ("clickhouse", json!({"query": "DROP TABLE t", "exactlyOnce": true}), "sql.exactlyOnce: ClickHouse"),
        ("clickhouse", json!({"query": "SELECT '$1'", "args": [1]}), "sql.args[0]: the query does not use it"),
        ("clickhouse", json!({"query": "SELECT $2", "args": [1]}), "sql.query: it uses $2"),
        ("clickhouse", json!({"query": "SELECT $0", "args": [1]}), "sql.query: it uses $0"),
        ("clickhouse", json!({"query": "SELECT $$ $1 $$", "args": [1]}), "sql.query: write a value as $1"),
        ("clickhouse", json!({"query": "SELECT 1 # $1", "args": [1]}), "sql.query: begin a comment"),
        ("clickhouse", json!({"query": "SELECT /* /* */ $1 */ 1", "args": [1]}), "sql.query: a /* comment"),
        ("clickhouse", json!({"query": "INSERT INTO t VALUES (1);\n(2)"}), "sql.query: something follows the semi"),
        ("clickhouse", json!({"query": "INSERT INTO t VALUES (1); $1", "args": [1]}), "sql.query: something follows"),
        ("postgres", json!({"query": "\u{feff} "}), "sql.query: it is empty"),
        ("clickhouse", json!({"query": "SELECT $1", "args": [1, 2]}), "sql.args[1]: the query does not use it"),
        ("clickhouse", json!({"query": "SELECT ‘a’"}), "sql.query: use straight quotes"),
        ("clickhouse", json!({"query": "SELECT 'a\\'"}), "sql.query: a quote is not closed"),
        ("clickhouse", json!({"query": "INSERT INTO t format CSV $1", "args": [1]}), "sql.query: leave out FORMAT"),
    ] {
        let mut step = fields;
        step[database] = json!({"secretRef": {"name": "db"}});
        let step: SqlStep = serde_json::from_value(step).unwrap();
        let fault = on_operator_stack(|| SqlCall::compile(&step, "sql").unwrap_err().to_string());
        assert!(fault.starts_with(expected), "{fault}");
    }
}

#[test]
fn clickhouse_gets_values_as_literals_and_only_outside_quotes_and_comments() {
    let query = "SELECT 1-$1, '$1\\'$1', `$1`, a$1, format, é /* $1 */ -- $1\n,$2;-- ;";
    let values = [json!(-5), json!(["a'\\", null, true, {"k": "'"}])];
    assert_eq!(
        ClickHouseQuery::parse(query, 2).unwrap().with_values(&values).unwrap(),
        "SELECT 1- -5 , '$1\\'$1', `$1`, a$1, format, é    \n, ['a\\'\\\\',NULL,1,'{\"k\":\"\\'\"}']  "
    );
}

#[test]
fn a_statement_keeps_its_key_through_attempts_crashes_and_a_retry_that_is_in_doubt() {
    let sql = format!("{{{POSTGRES}, query: a, exactlyOnce: true}}");
    let mut run = Simulation::start(&format!("{{steps: [{{name: a, retry: {{attempts: 2}}, sql: {sql}}}]}}"));
    run.restart();
    run.answer(&failed(SqlFault::Conflict, true));
    run.wait(1);
    run.answer(&failed(SqlFault::Unavailable, false));
    assert_eq!(run.phase(), Phase::Failed);
    let retry = run.retry("").unwrap();
    let statements = run.statements.iter().chain(&retry.statements);
    let keys = Vec::from_iter(statements.map(|statement| statement.once.as_ref().unwrap().key.as_str()));
    assert_eq!(keys, [keys[0]; 4]);
}

#[test]
fn a_rejected_statement_is_not_tried_again_and_leaves_its_code() {
    for more in ["retry: {}, sql: {", "sql: {until: 'true', "] {
        let mut run = Simulation::start(&format!("{{steps: [{{name: a, {more}{POSTGRES}, query: a}}}}]}}"));
        run.answer(&failed(SqlFault::Rejected, true));
        let step = run.step("a");
        assert_eq!((run.phase(), step.reason), (Phase::Failed, Some(Reason::QueryFailed)));
        assert_eq!((&step.output, step.may_have_acted), (&Some(json!({"code": "1"})), Some(false)));
    }
}

#[test]
fn only_a_database_that_does_not_answer_counts_against_its_breaker_and_may_have_acted() {
    for (fault, is_answer) in [(SqlFault::Rejected, true), (SqlFault::Conflict, true), (SqlFault::TimedOut, false)] {
        let outcome = failed(fault, is_answer);
        assert_eq!((outcome.is_healthy(), outcome.may_have_acted()), (Some(is_answer), !is_answer), "{fault:?}");
    }
}

fn rows(rows: Value) -> Outcome {
    let result = json!({"rowCount": rows.as_array().unwrap().len(), "rows": rows});
    Outcome::Answered(Answer::Sql(SqlAnswer::Rows(SqlRows::new(result.to_string().into(), false))))
}

#[test]
fn until_polls_through_an_outage_and_a_missing_row() {
    let sql = format!("{{{POSTGRES}, query: a, until: 'result.rows[0].done'}}");
    let mut run = Simulation::start(&format!("steps: [{{name: a, sql: {sql}}}]"));
    for outcome in [failed(SqlFault::Unavailable, true), rows(json!([])), rows(json!([{"done": false}]))] {
        run.answer(&outcome);
        assert_eq!(run.phase(), Phase::Blocked);
        run.poll();
    }
    run.answer(&rows(json!([{"done": true}])));
    assert_eq!(run.phase(), Phase::Succeeded);
}

#[test]
fn rows_that_are_too_large_to_keep_leave_their_count() {
    let mut run = Simulation::start(&format!("steps: [{{name: a, sql: {{{POSTGRES}, query: a}}}}]"));
    run.answer(&rows(json!([{"text": "x".repeat(40_000)}])));
    assert_eq!((run.phase(), &run.step("a").output), (Phase::Succeeded, &Some(json!({"rowCount": 1}))));
    assert!(run.step("a").omitted[0].message.contains("use sql.output"));
}
