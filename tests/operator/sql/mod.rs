//! `sql` steps against real databases. What holds for both is here, and each has a file for what is its own.

mod clickhouse;
mod postgres;

use redrive::api::{ExecutionStatus, Phase, Reason};
use serde_json::{Value, json};

use crate::{harness::*, healing::OFTEN};

/// A namespace whose Secret `db` names a database. In a statement, `TBL` stands for a table of this test's own.
struct Books {
    world: World,
    database: Database,
    table: String,
}

impl Books {
    async fn new(database: Database) -> Self {
        Self::at(database, &database.url()).await
    }

    async fn at(database: Database, url: &str) -> Self {
        let world = World::new().await;
        world.secret("db", json!({"url": url})).await;
        Self { table: world.namespace.replace('-', "_"), world, database }
    }

    async fn sql(&self, query: &str) -> Vec<String> {
        self.database.sql(&query.replace("TBL", &self.table)).await
    }

    /// A step whose `sql` has the fields in `more` too, given in YAML.
    fn step(&self, name: &str, query: &str, more: &str) -> Value {
        let mut sql = yaml(&format!("{{{more}}}"));
        sql["query"] = query.replace("TBL", &self.table).into();
        sql[self.database.field()] = json!({"secretRef": {"name": "db"}});
        json!({"name": name, "sql": sql})
    }

    async fn start(&self, name: &str, mut spec: Value) {
        spec["backoff"] = json!({"pollInterval": "20ms", "maxBackoff": "100ms"});
        self.world.try_create(name, spec).await.unwrap();
    }

    async fn end_of(&self, name: &str) -> ExecutionStatus {
        self.world.history.first(name, |status| matches!(status.phase, Some(Phase::Succeeded | Phase::Failed))).await
    }

    /// Runs one step to its end, and returns its status.
    async fn run(&self, name: &str, step: Value) -> Value {
        self.start(name, json!({"steps": [step]})).await;
        json!(self.end_of(name).await)["steps"][0].take()
    }
}

fn with(mut step: Value, more: &str) -> Value {
    step.as_object_mut().unwrap().append(yaml(&format!("{{{more}}}")).as_object_mut().unwrap());
    step
}

#[track_caller]
fn assert_failed(step: &Value, reason: &str, words: &str) {
    assert!(step["reason"] == reason && step["message"].as_str().unwrap().contains(words), "{step:#}");
}

async fn values_stay_values(database: Database, create: &str) {
    let books = Books::new(database).await;
    let _operator = books.world.operator(&[]).await;
    books.sql(create).await;
    let texts = ["it's", "'); DROP TABLE t; --", "a\\", "\\'", "$1 $2 ?", "\"\n\t`", "naïve 😀", "007", ""];
    let insert = books.step("put", "INSERT INTO TBL VALUES ($1, $2)", "args: ['${{ index }}', '${{ item }}']");
    let wait = "args: [9], until: 'result.rows[0].n == 9', output: result.rowCount";
    let steps = [
        books.step("wait", "SELECT n FROM TBL WHERE n = $1", wait),
        with(insert, "forEach: {items: params.texts}"),
        with(
            books.step("get", "SELECT t FROM TBL ORDER BY n", "output: 'result.rows.map(row, row.t)'"),
            "needs: [put]",
        ),
    ];
    books.start("run", json!({"params": {"texts": texts}, "steps": steps})).await;
    let waiting = |status: &ExecutionStatus| {
        let steps = &json!(status)["steps"];
        (steps[0]["reason"] == "UntilFalse" && steps[2]["phase"] == "Succeeded") || status.phase == Some(Phase::Failed)
    };
    let status = json!(books.world.history.first("run", waiting).await);
    assert_eq!(status["steps"][2]["output"], json!(texts), "{status:#}");
    books.sql("INSERT INTO TBL VALUES (9, 'late')").await;
    books.world.request("run").await;
    assert_eq!(json!(books.end_of("run").await)["steps"][0]["output"], 1);

    let wrong = books.run("wrong", with(books.step("a", "SELECT n FROM TBL_nope", ""), "retry: {}")).await;
    assert_failed(&wrong, "QueryFailed", "_nope");
    let code = if database == Database::Postgres { "42P01" } else { "60" };
    assert_eq!(json!([wrong["attempts"], wrong["output"], wrong["mayHaveActed"]]), json!([1, {"code": code}, false]));
}

#[tokio::test]
async fn postgres_binds_values_waits_and_fails_a_wrong_query() {
    values_stay_values(Database::Postgres, "CREATE TABLE TBL (n int, t text)").await;
}

#[tokio::test]
async fn clickhouse_binds_values_waits_and_fails_a_wrong_query() {
    values_stay_values(Database::ClickHouse, "CREATE TABLE TBL (n Int32, t String) ENGINE = MergeTree() ORDER BY n")
        .await;
}

/// `numbers` selects so many rows with the column `n`.
async fn results_are_bounded(database: Database, numbers: impl Fn(usize) -> String) {
    let books = Books::new(database).await;
    let _operator = books.world.operator(&[]).await;
    let last = books.run("most", books.step("a", &numbers(10_000), "output: 'result.rows[9999].n'")).await;
    assert_eq!(last["output"], 9999, "{last:#}");
    let whole = books.run("whole", books.step("a", &numbers(10_000), "")).await;
    assert_eq!(json!([whole["phase"], whole["output"]]), json!(["Succeeded", {"rowCount": 10_000}]));
    for rows in [10_001, 1_000_000] {
        let step = books.run(&format!("rows-{rows}"), books.step("a", &numbers(rows), "")).await;
        assert_failed(&step, "ResponseTooLarge", "select fewer");
    }
}

#[tokio::test]
async fn postgres_results_are_bounded() {
    results_are_bounded(Database::Postgres, |rows| format!("SELECT generate_series(0, {rows} - 1) AS n")).await;
}

#[tokio::test]
async fn clickhouse_results_are_bounded() {
    results_are_bounded(Database::ClickHouse, |rows| format!("SELECT number AS n FROM system.numbers LIMIT {rows}"))
        .await;
}

#[tokio::test]
async fn a_refused_login_heals_when_its_secret_changes_and_no_password_is_shown() {
    for database in [Database::Postgres, Database::ClickHouse] {
        let mut wrong: url::Url = database.url().parse().unwrap();
        wrong.set_password(Some("hunter2")).unwrap();
        let books = Books::at(database, wrong.as_str()).await;
        let operator = books.world.operator(OFTEN).await;
        books.start("run", json!({"giveUp": {"maxNoops": 1}, "steps": [books.step("a", "SELECT 1 AS n", "")]})).await;
        let status = books.world.reaches("run", Phase::Tombstoned).await;
        assert_eq!(status.reason, Some(Reason::SecretMissing), "{}", status.standing.message);
        books.world.change_secret("db", json!({"url": database.url()})).await;
        assert_eq!(json!(books.end_of("run").await)["steps"][0]["output"], json!({"rows": [{"n": 1}], "rowCount": 1}));
        assert!(!format!("{}{}", json!(books.world.history.of("run")), operator.log()).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_database_that_is_down_is_tried_again_and_one_that_is_denied_is_not() {
    for database in [Database::Postgres, Database::ClickHouse] {
        // This port is ours, and nothing listens on it.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let mut url: url::Url = database.url().parse().unwrap();
        url.set_port(Some(socket.local_addr().unwrap().port())).unwrap();
        let books = Books::at(database, url.as_str()).await;
        let step = with(books.step("a", "SELECT 1", ""), "retry: {attempts: 2, initialDelay: 1ms}");
        let operator = books.world.operator(&[]).await;
        let down = books.run("down", step.clone()).await;
        assert_failed(&down, "CallFailed", "attempt 2 was the last");
        assert_eq!(down["mayHaveActed"], false);
        operator.kill().await;

        let _operator = books.world.operator(&["--deny-egress", "127.0.0.1/32"]).await;
        assert_failed(&books.run("denied", step).await, "EgressDenied", "may not connect");
    }
}
