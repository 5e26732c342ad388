//! What is particular to ClickHouse. These run on an old server and on a current engine.

use super::*;

#[tokio::test]
async fn values_keep_their_digits_and_types() {
    let books = Books::new(Database::ClickHouse).await;
    let _operator = books.world.operator(&[]).await;
    let query = "SELECT toInt64($1) AS i, toUInt64('18446744073709551615') AS u, toDecimal64($2, 2) AS d, 1-$3 AS m, \
        [toInt64(1), NULL] AS a, [toDecimal64('0.25', 2)] AS ds, $4 AS l, $5 AS o, 0.1 AS f, toDate('2026-01-02') AS day";
    let args = "args: [9007199254740993, '1234567890123456.78', -5, [a, b], {k: 1}]";
    let step = books.run("run", books.step("a", query, args)).await;
    let expected = json!({
        "i": 9007199254740993_i64, "u": {"redrive.dev/integer": "18446744073709551615"}, "d": "1234567890123456.78",
        "m": 6, "a": [1, null], "ds": ["0.25"], "l": ["a", "b"], "o": r#"{"k":1}"#, "f": 0.1, "day": "2026-01-02",
    });
    assert_eq!(step["output"]["rows"][0], expected, "{step:#}");
}

#[tokio::test]
async fn an_error_after_the_first_rows_fails_the_step() {
    let books = Books::new(Database::ClickHouse).await;
    let _operator = books.world.operator(&[]).await;
    let query = "SELECT throwIf(number = 50) AS n FROM system.numbers LIMIT 100 SETTINGS max_block_size = 1";
    assert_failed(&books.run("run", books.step("a", query, "")).await, "QueryFailed", "Code: 395");
}

#[tokio::test]
async fn an_insert_that_is_sent_again_is_deduplicated_or_else_refused() {
    let books = Books::new(Database::ClickHouse).await;
    let _operator = books.world.operator(&[]).await;
    let has_tokens =
        books.sql("SELECT count() FROM system.settings WHERE name = 'insert_deduplication_token'").await == ["1"];
    let window = if has_tokens { "SETTINGS non_replicated_deduplication_window = 100" } else { "" };
    books.sql(&format!("CREATE TABLE TBL (n Int32) ENGINE = MergeTree() ORDER BY n {window}")).await;
    let insert = books.step("a", "INSERT INTO TBL VALUES ($1)", "args: ['${{ params.n }}'], exactlyOnce: true");
    // The step fails after it has acted, so its retry sends it again under the same key.
    books.start("run", json!({"params": {"n": 1}, "steps": [with(insert, "failIf: params.n == 1")]})).await;
    let first = json!(books.end_of("run").await)["steps"][0].take();
    if !has_tokens {
        assert_failed(&first, "QueryFailed", "exactlyOnce needs ClickHouse 22.2");
        assert_eq!(books.sql("SELECT count() FROM TBL").await, ["0"]);
        return;
    }
    assert_failed(&first, "FailIfTrue", "");
    books.start("retry", json!({"resumeFrom": {"name": "run"}, "params": {"n": 2}})).await;
    assert_eq!(books.end_of("retry").await.phase, Some(Phase::Succeeded));
    assert_eq!(books.sql("SELECT n FROM TBL").await, ["1"]);

    // The same row from another step is no duplicate.
    let other = books.run("other", books.step("a", "INSERT INTO TBL VALUES (1)", "exactlyOnce: true")).await;
    assert_eq!(other["output"]["rows"], json!([]));
    assert_eq!(books.sql("SELECT n FROM TBL").await, ["1", "1"]);
}

#[tokio::test]
async fn an_error_without_end_is_cut_off_and_keeps_its_code() {
    let url: url::Url = Database::ClickHouse.url().parse().unwrap();
    let proxy = Proxy::start(&url.origin().ascii_serialization(), None).await;
    let books = Books::at(Database::ClickHouse, &proxy.url).await;
    let _operator = books.world.operator(&[]).await;
    for status in [500, 200] {
        proxy.inject(move |_| {
            let endless = futures::stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b'x'; 4096]));
            let response = http::Response::builder().status(status).header("X-ClickHouse-Exception-Code", "395");
            response.body(axum::body::Body::from_stream(endless)).ok()
        });
        let step = books.run(&format!("run-{status}"), books.step("a", "SELECT 1", "")).await;
        assert_failed(&step, "QueryFailed", "Code: 395");
    }
}
