//! What is particular to PostgreSQL: its types, its transactions, `exactlyOnce` and the pool.

use super::*;

const BOOK: &str = "INSERT INTO TBL DEFAULT VALUES RETURNING id";

async fn ledger() -> Books {
    let books = Books::new(Database::Postgres).await;
    books.sql("CREATE TABLE TBL (id serial)").await;
    books
}

#[tokio::test]
async fn values_keep_their_digits_and_types() {
    let books = Books::new(Database::Postgres).await;
    let _operator = books.world.operator(&[]).await;
    books.sql("CREATE TYPE TBL AS ENUM ('on', 'off')").await;
    let (uuid, huge) =
        ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", json!({"redrive.dev/integer": "123456789012345678901234"}));
    let same = |type_: &'static str, value: Value| (type_, value.clone(), value);
    let cases = [
        same("bigint", json!(i64::MAX)),
        same("numeric", json!("12345678901234567890.123456789010")),
        same("numeric[]", json!(["1.10", null])),
        same("float8", json!(0.1)),
        same("float8", json!("NaN")),
        same("bool", json!(true)),
        same("int", json!(null)),
        same("text", json!("1.10")),
        same("text[]", json!([["a,\"b\\", "NULL"], [null, "{}"]])),
        same("int[]", json!([])),
        same("jsonb", json!({"a": [1, "b"], "big": huge})),
        same("jsonb", json!("text")),
        same("uuid", json!(uuid)),
        same("date", json!("2026-01-02")),
        same("timestamp", json!("2026-01-02T03:04:05.123456")),
        same("interval", json!("1 day")),
        same("bytea", json!("\\x00ff")),
        same("TBL", json!("off")),
        ("numeric", huge.clone(), json!("123456789012345678901234")),
        ("int", json!("7"), json!(7)),
        ("int", json!("${{ 6.0 / 2.0 }}"), json!(3)),
    ];
    let columns = cases.iter().enumerate().map(|(at, case)| format!("${}::{} AS c{at}", at + 1, case.0));
    let mut step = books.step("a", &format!("SELECT {}, pg_sleep(0)", Vec::from_iter(columns).join(", ")), "");
    step["sql"]["args"] = cases.iter().map(|case| case.1.clone()).collect();
    let step = books.run("run", step).await;
    assert_eq!(step["phase"], "Succeeded", "{step:#}");
    for (at, (type_, _, expected)) in cases.iter().enumerate() {
        assert_eq!(step["output"]["rows"][0][format!("c{at}")], *expected, "{type_}");
    }
}

#[tokio::test]
async fn a_statement_that_fails_in_any_way_has_no_effect_and_is_not_undone() {
    let books = ledger().await;
    let _operator = books.world.operator(&[]).await;
    books.sql("ALTER TABLE TBL ADD UNIQUE (id) DEFERRABLE INITIALLY DEFERRED").await;
    let returning = |what: &str| format!("INSERT INTO TBL DEFAULT VALUES RETURNING {what}");
    let cases = [
        (returning("id, id"), "", "QueryFailed", "two columns are named \"id\""),
        (returning("(id, id) AS pair"), "", "QueryFailed", "\"pair\" is a record"),
        (returning("'$1'"), "args: [1]", "QueryFailed", "has 0 placeholders, and args has 1"),
        (returning("$1::int"), "args: [1.5]", "QueryFailed", "22P02"),
        (returning("id; SELECT 1"), "", "QueryFailed", "multiple commands"),
        (returning("repeat('x', 20000000)"), "", "ResponseTooLarge", "1 MiB"),
        (returning("pg_sleep(100)"), "exactlyOnce: true", "TimedOut", ""),
        ("INSERT INTO TBL VALUES (1), (1)".to_owned(), "exactlyOnce: true", "QueryFailed", "23505"),
        ("COPY TBL FROM STDIN".to_owned(), "", "QueryFailed", ""),
    ];
    for (number, (query, more, reason, words)) in cases.into_iter().enumerate() {
        let mut step = with(books.step("a", &query, more), if reason == "TimedOut" { "timeout: 1s" } else { "" });
        step["undo"] = json!({"sql": books.step("", BOOK, "")["sql"]});
        assert_failed(&books.run(&format!("run-{number}"), step).await, reason, words);
    }
    assert_eq!(books.sql("SELECT count(*) FROM TBL").await, ["0"]);
}

#[tokio::test]
async fn a_serialization_failure_is_tried_again_under_a_policy_and_a_statement_is_undone() {
    let books = ledger().await;
    let _operator = books.world.operator(&[]).await;
    let flaky = "CREATE FUNCTION TBL_flaky() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.id < 3 THEN RAISE serialization_failure; END IF; RETURN NEW; END $$;
        CREATE TRIGGER flaky BEFORE INSERT ON TBL FOR EACH ROW EXECUTE FUNCTION TBL_flaky()";
    books.sql(flaky).await;
    books.world.try_policy("db", "retry: {attempts: 3, initialDelay: 1ms}").await.unwrap();
    let mut book = with(books.step("a", BOOK, "exactlyOnce: true, output: 'result.rows[0].id'"), "policy: db");
    let undo = books.step("", "UPDATE TBL SET id = -id WHERE id = $1", "args: ['${{ output }}'], exactlyOnce: true");
    book["undo"] = json!({"sql": undo["sql"]});
    let fail = with(books.step("b", "SELECT 1 / 0", ""), "needs: [a], when: steps.a.output == 3");
    books.start("run", json!({"steps": [book, fail]})).await;
    let status = json!(books.end_of("run").await);
    let step = &status["steps"][0];
    assert_eq!(json!([status["reason"], step["attempts"], step["lastError"]]), json!(["QueryFailed", 3, "conflict"]));
    assert_eq!(books.sql("SELECT id FROM TBL").await, ["-3"]);
}

#[tokio::test]
async fn only_exactly_once_keeps_a_crash_during_the_commit_from_repeating_a_statement() {
    let books = ledger().await;
    // A commit does not end until the table of gates has a row.
    let slow_commit = "CREATE TABLE TBL_gate (); ALTER TABLE TBL ADD kind text;
        CREATE FUNCTION TBL_wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM set_config('application_name', 'TBL', true);
        FOR i IN 1..6000 LOOP EXIT WHEN EXISTS (SELECT FROM TBL_gate); PERFORM pg_sleep(0.02); END LOOP; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON TBL INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION TBL_wait()";
    books.sql(slow_commit).await;
    let operator = books.world.operator(&[]).await;
    let insert = "INSERT INTO TBL (kind) VALUES ($1) RETURNING id";
    let steps =
        [books.step("once", insert, "args: [once], exactlyOnce: true"), books.step("plain", insert, "args: [plain]")];
    books.start("run", json!({"steps": steps})).await;
    let are_running = async |count: &str, which: &str| {
        let query = format!("SELECT count(*) FROM pg_stat_activity WHERE {which}");
        eventually_equals(vec![count.to_owned()], async || books.sql(&query).await).await;
    };
    are_running("2", "application_name = 'TBL'").await;
    operator.kill().await;

    // The new attempt meets the old one while that is still committing.
    let _operator = books.world.operator(&[]).await;
    let is_blocked = "pg_blocking_pids(pid) && ARRAY(SELECT pid FROM pg_stat_activity WHERE application_name = 'TBL')";
    are_running("1", is_blocked).await;
    books.sql("INSERT INTO TBL_gate DEFAULT VALUES").await;
    let once = json!(books.end_of("run").await)["steps"][0].take();
    assert!(once["message"].as_str().unwrap().contains("an earlier attempt had committed"), "{once:#}");
    assert_eq!(
        books.sql("SELECT id FROM TBL WHERE kind = 'once'").await,
        [once["output"]["rows"][0]["id"].to_string()]
    );
    eventually_equals(2, async || books.sql("SELECT id FROM TBL WHERE kind = 'plain'").await.len()).await;
    let recorded = format!("SELECT count(*) FROM redrive_steps WHERE step = '{}/run/once'", books.world.namespace);
    assert_eq!(books.sql(&recorded).await, ["1"]);
}

#[tokio::test]
async fn connections_are_few_are_reset_and_are_replaced_when_the_server_has_closed_them() {
    let books = ledger().await;
    let _operator = books.world.operator(&[]).await;
    let query = "SELECT pg_backend_pid() AS pid, current_setting('search_path') AS path, set_config('search_path', 'left', false)";
    let items = with(
        books.step("a", query, "output: 'result.rows[0]'"),
        "forEach: {items: 'lists.range(40)', parallelism: 40}",
    );
    let step = books.run("many", items).await;
    let rows = step["output"].as_array().unwrap();
    assert!(rows.len() == 40 && rows.iter().all(|row| row["path"] == "\"$user\", public"), "{step:#}");
    let pids = std::collections::BTreeSet::from_iter(rows.iter().map(|row| row["pid"].to_string()));
    assert!(pids.len() < 20, "{pids:?}");

    let pids = Vec::from_iter(pids).join(",");
    books.sql(&format!("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE pid IN ({pids})")).await;
    let items = with(books.step("a", BOOK, "exactlyOnce: true"), "forEach: {items: 'lists.range(20)'}");
    assert_eq!(books.run("after", items).await["phase"], "Succeeded");
    assert_eq!(books.sql("SELECT count(*) FROM TBL").await, ["20"]);
}

#[tokio::test]
async fn a_prepared_statement_does_not_outlive_its_step() {
    let books = Books::new(Database::Postgres).await;
    let _operator = books.world.operator(&[]).await;
    let step = books.step("a", "PREPARE mine AS SELECT 1", "");
    let step = books.run("run", with(step, "forEach: {items: 'lists.range(12)', parallelism: 1}")).await;
    assert_eq!(step["phase"], "Succeeded", "{step:#}");
}
