//! One suite for both catalogs, against the real servers that `make test` starts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use axum::{
    body::{Body, Bytes},
    response::IntoResponse,
};
use serde_json::json;

use super::*;
use crate::{
    api::PackReason,
    connect::{DatabaseAddress, EgressGuard, LeaseGuard},
};

async fn open_at(
    kind: &str,
    url: &str,
    table: &str,
    bucket: &str,
    authority: Option<&str>,
) -> Result<Box<dyn CatalogClient>, PackError> {
    let spec = serde_json::from_value(json!({kind: {"secretRef": {"name": "s"}, "table": table}})).unwrap();
    let guard = EgressGuard::new(&["127.0.0.1/32".parse().unwrap()], &[]);
    let address = DatabaseAddress { url, authority, identity: None, guard: &guard };
    open(&spec, bucket, &CatalogDialer { pools: &CatalogPools::default(), namespace: "", address }).await
}

fn server(name: &str) -> String {
    std::env::var(format!("REDRIVE_TEST_{name}")).expect("no server: run the tests through `make test`")
}

fn new_table() -> String {
    format!("t{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos())
}

async fn open_in(kind: &str, table: &str, bucket: &str) -> Box<dyn CatalogClient> {
    open_at(kind, &server(&format!("{}_URL", kind.to_uppercase())), table, bucket, None).await.unwrap()
}

fn row(key: &str, etag: &str, version: i64) -> CatalogRow {
    let summary = RowSummary {
        key: key.to_owned(),
        etag: etag.to_owned(),
        size: 5 << 40,
        last_modified: 1_700_000_000,
        state: RowState::Indexed,
        reason: String::new(),
        format: "Opaque".to_owned(),
        writer: "ns/name 0".to_owned(),
    };
    CatalogRow { summary, records: None, metadata: "{}".to_owned(), entries: Vec::new(), version }
}

fn keys(rows: Vec<RowSummary>) -> Vec<String> {
    rows.into_iter().map(|row| row.key).collect()
}

async fn keys_are_values_and_scan_in_byte_order(kind: &str) {
    let catalog = open_in(kind, &new_table(), "b").await;
    let sorted = [
        "\u{4}",
        "\"",
        "$1",
        "'); DROP TABLE x; --",
        "?",
        "B",
        "\\",
        "\\'",
        "a",
        "a ",
        "a\u{7f}",
        "a\u{80}",
        "{t}",
        "é",
        "\u{10ffff}",
    ];
    let rows = sorted.map(|key| row(key, key, 1));
    catalog.write(&rows).await.unwrap();
    assert_eq!(catalog.scan("", "", None).await.unwrap(), rows.clone().map(|row| row.summary));
    assert_eq!(catalog.lookup(&sorted.map(str::to_owned)).await.unwrap().len(), sorted.len());
    assert_eq!(keys(catalog.scan("", "?", Some("a")).await.unwrap()), ["B", "\\", "\\'", "a"]);
    for (prefix, count) in [("a", 4), ("a\u{7f}", 1), ("\\", 2), ("\u{10ffff}", 1), ("%", 0)] {
        assert_eq!(catalog.scan(prefix, "", None).await.unwrap().len(), count, "{prefix:?}");
    }
}

async fn the_highest_version_wins_in_whatever_order_they_come(kind: &str) {
    let catalog = open_in(kind, &new_table(), "b").await;
    let (first, second) = (catalog.clock().await.unwrap(), catalog.clock().await.unwrap());
    assert!(first <= second && (first / 1_000_000 - jiff::Timestamp::now().as_second()).abs() < 3600);
    for (etag, version, stands) in [("new", first + 1, "new"), ("late", first, "new"), ("newer", first + 2, "newer")] {
        catalog.write(&[row("k", etag, version)]).await.unwrap();
        assert_eq!(catalog.lookup(&["k".to_owned()]).await.unwrap()["k"].etag, stands);
    }
}

async fn buckets_share_a_table_and_large_results_come_in_parts(kind: &str) {
    let table = new_table();
    let (ours, theirs) = (open_in(kind, &table, "ours").await, open_in(kind, &table, "theirs").await);
    let all: Vec<_> = (0..1500).map(|number| format!("{number:04}{}", "'".repeat(1000))).collect();
    ours.write(&all.iter().map(|key| row(key, "e", 1)).collect::<Vec<_>>()).await.unwrap();
    assert_eq!(keys(ours.scan("", "", None).await.unwrap()), all[..SCAN_ROWS]);
    assert_eq!((ours.lookup(&all).await.unwrap().len(), theirs.lookup(&all).await.unwrap().len()), (1500, 0));
}

async fn writers_that_start_together_all_get_their_tables(kind: &str) {
    let table = new_table();
    for catalog in futures::future::join_all((0..4).map(|_| open_in(kind, &table, "b"))).await {
        assert_eq!(catalog.scan("", "", None).await.unwrap(), []);
    }
}

async fn a_name_cannot_become_sql_and_the_guard_holds(kind: &str) {
    let url = server(&format!("{}_URL", kind.to_uppercase()));
    assert!(
        open_at(kind, &url, "t\"; --", "b", None).await.is_err_and(|failure| failure.message.contains("table's name"))
    );
    assert_eq!(open_in(kind, "select", "b").await.scan("", "", None).await.unwrap(), []);
    let spec = serde_json::from_value(json!({kind: {"secretRef": {"name": "s"}}})).unwrap();
    for url in [url.replace("127.0.0.1", "localhost"), url] {
        let guard = EgressGuard::new(&[], &["0.0.0.0/0".parse().unwrap()]);
        let address = DatabaseAddress { url: &url, authority: None, identity: None, guard: &guard };
        let refused =
            open(&spec, "b", &CatalogDialer { pools: &CatalogPools::default(), namespace: "", address }).await;
        assert_eq!(refused.err().unwrap().reason, PackReason::EgressDenied);
    }
}

async fn facts_of(catalog: &dyn CatalogClient, selection: KeySelection<'_>) -> Vec<KeyFacts> {
    let mut all = catalog.key_facts("t", selection).await.unwrap();
    all.sort_by(|one, other| one.key.cmp(&other.key));
    all
}

async fn a_generation_rises_only_with_new_content(kind: &str) {
    use RowState::{Archived, Indexed, Missing};
    let catalog = open_in(kind, &new_table(), "b").await;
    let history = [
        ("A", 1, 10, Indexed, 1),
        ("A", 1, 11, Indexed, 1),
        ("B", 1, 12, Indexed, 2),
        ("A", 1, 13, Archived, 3),
        ("A", 1, 13, Indexed, 3),
        ("A", 1, 13, Missing, 3),
        ("A", 1, 14, Indexed, 4),
        ("empty", 0, 15, Indexed, 5),
        ("empty", 0, 15, Indexed, 5),
        ("empty", 0, 16, Indexed, 6),
    ];
    for ((etag, size, last_modified, state, generation), version) in history.into_iter().zip(1..) {
        let mut row = row("k", etag, version);
        row.summary = RowSummary { size, last_modified, state, ..row.summary };
        catalog.write(&[row]).await.unwrap();
        assert_eq!(
            facts_of(&*catalog, KeySelection::Keys(&["k".to_owned()])).await[0].generation,
            generation,
            "{version}"
        );
    }
}

async fn the_ledger_gives_back_the_last_revision_of_the_last_load(kind: &str) {
    let catalog = open_in(kind, &new_table(), "b").await;
    let key = "é'?{t}\\/a";
    catalog.write(&[key, "é'?{t}\\/below/b", "other"].map(|key| row(key, "e", 1))).await.unwrap();
    let first = LoadRow {
        bucket: "b".to_owned(),
        key: key.to_owned(),
        etag: "e".to_owned(),
        generation: 3,
        template: "t".to_owned(),
        load_template: "t".to_owned(),
        execution: "one".to_owned(),
        owner: "ns/p".to_owned(),
        state: LoadState::Running,
        started_micros: 1_700_000_000_000_001,
        ordinal: 1,
        size: 5 << 40,
        records: Some(7),
        modified: 1_600_000_000,
        is_batch: true,
        ..LoadRow::default()
    };
    let ended = LoadRow {
        state: LoadState::Failed,
        reason: "Refused".to_owned(),
        message: "no such table".to_owned(),
        finished_micros: Some(1_700_000_001_999_999),
        revision: 1,
        ..first.clone()
    };
    let second = LoadRow {
        execution: "two".to_owned(),
        template: "undo".to_owned(),
        action: LoadAction::Unload,
        ordinal: 2,
        is_batch: false,
        was_loaded: true,
        reload_micros: Some(1_700_000_002_000_000),
        ..first.clone()
    };

    let deposed = LeaseGuard::default();
    deposed.allow_until(tokio::time::Instant::now());
    let large_batch = Vec::from_iter((0..5000).map(|number| LoadRow { key: number.to_string(), ..first.clone() }));
    let refusal = catalog.save_loads(&large_batch, &deposed).await.unwrap_err();
    assert_eq!(refusal.message, "the Lease has run out");
    assert_eq!(catalog.open_loads("ns/p").await.unwrap(), []);

    for (row, last, is_open) in
        [(&first, &first, true), (&ended, &ended, false), (&first, &ended, false), (&second, &second, true)]
    {
        catalog.save_loads(std::slice::from_ref(row), &LeaseGuard::default()).await.unwrap();
        let [facts] = &facts_of(&*catalog, KeySelection::Directory("é'?{t}\\/")).await[..] else { panic!() };
        assert_eq!((facts.last.as_ref(), facts.has_run), (Some(last), true));
        assert_eq!(catalog.open_loads("ns/p").await.unwrap(), Vec::from_iter(is_open.then(|| last.clone())));
    }
    let page = facts_of(&*catalog, KeySelection::Page { prefix: "", after: "", upto: Some(key) }).await;
    assert_eq!(Vec::from_iter(page.iter().map(|it| (it.has_run, it.last.is_some()))), [(false, false), (true, true)]);

    let now = catalog.clock().await.unwrap();
    catalog.post_notice(u64::MAX, &[key.to_owned()]).await.unwrap();
    assert_eq!(catalog.notices_since(now).await.unwrap(), [u64::MAX]);
    assert_eq!(catalog.noticed_keys(now, &[u64::MAX]).await.unwrap(), [key]);
}

async fn pages_cover_each_key_once(kind: &str) {
    let catalog = open_in(kind, &new_table(), "b").await;
    let all = Vec::from_iter((0..ledger::PAGE_KEYS + 2).map(|number| format!("p/{number:05}")));
    catalog.write(&Vec::from_iter(all.iter().map(|key| row(key, "e", 1)).chain([row("q", "e", 1)]))).await.unwrap();
    let end = catalog.page_end("p/", "").await.unwrap().unwrap();
    assert_eq!(catalog.page_end("p/", &end).await.unwrap(), None);
    let mut found = facts_of(&*catalog, KeySelection::Page { prefix: "p/", after: "", upto: Some(&end) }).await;
    found.extend(facts_of(&*catalog, KeySelection::Page { prefix: "p/", after: &end, upto: None }).await);
    assert_eq!(Vec::from_iter(found.into_iter().map(|facts| facts.key)), all);
    assert_eq!(facts_of(&*catalog, KeySelection::Keys(&all)).await.len(), all.len());
}

macro_rules! on_both {
    ($($test:ident),+) => {$(
        mod $test {
            #[tokio::test]
            async fn postgres() {
                super::$test("postgres").await;
            }

            #[tokio::test]
            async fn clickhouse() {
                super::$test("clickhouse").await;
            }
        }
    )+};
}

on_both!(
    a_generation_rises_only_with_new_content,
    the_ledger_gives_back_the_last_revision_of_the_last_load,
    pages_cover_each_key_once,
    keys_are_values_and_scan_in_byte_order,
    the_highest_version_wins_in_whatever_order_they_come,
    buckets_share_a_table_and_large_results_come_in_parts,
    writers_that_start_together_all_get_their_tables,
    a_name_cannot_become_sql_and_the_guard_holds
);

/// Starts a proxy to ClickHouse that breaks the first insert of loads, and returns the URL to use instead of the server's.
///
/// An old server takes the end of a connection for the end of the data. So the proxy sends it every prefix of the
/// insert's body as a request of its own, but never the whole body.
async fn proxy_that_cuts_loads_short() -> String {
    let mut url = url::Url::parse(&server("CLICKHOUSE_URL")).unwrap();
    let upstream = url.origin().ascii_serialization();
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build_http();
    let has_cut = Arc::new(AtomicBool::new(false));
    let forward = async move |uri: http::Uri, method: http::Method, mut headers: http::HeaderMap, body: Bytes| {
        headers.remove(http::header::TRANSFER_ENCODING);
        let send = async |body: Bytes| {
            let mut request = http::Request::builder().method(&method).uri(format!("{upstream}{uri}"));
            *request.headers_mut().unwrap() = headers.clone();
            client.request(request.body(Body::from(body)).unwrap()).await.unwrap().into_response()
        };
        let inserts_loads = uri.query().is_some_and(|query| query.contains("INSERT") && query.contains("_load_rows"));
        if !inserts_loads || has_cut.swap(true, Ordering::Relaxed) {
            return send(body).await;
        }
        for length in 1..body.len() {
            send(body.slice(..length)).await;
        }
        (http::StatusCode::BAD_GATEWAY, "cut short").into_response()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());
    url.into()
}

#[tokio::test]
async fn clickhouse_stores_no_load_of_an_insert_that_is_cut_short() {
    let catalog = open_at("clickhouse", &proxy_that_cuts_loads_short().await, &new_table(), "b", None).await.unwrap();
    let batch = [("a".to_owned(), None), ("b".repeat(130), Some(7))].map(|(key, records)| LoadRow {
        bucket: "b".to_owned(),
        key,
        records,
        owner: "ns/p".to_owned(),
        state: LoadState::Running,
        ..LoadRow::default()
    });
    let failure = catalog.save_loads(&batch, &LeaseGuard::default()).await.unwrap_err();
    assert!(failure.message.contains("cut short"), "{}", failure.message);
    assert_eq!(catalog.open_loads("ns/p").await.unwrap(), []);

    catalog.save_loads(&batch, &LeaseGuard::default()).await.unwrap();
    let mut stored = catalog.open_loads("ns/p").await.unwrap();
    stored.sort_by_key(|row| row.key.clone());
    assert_eq!(stored, batch);
}

#[test]
fn migrations_run_from_the_stored_version_on() {
    assert_eq!(pending(&["a", "b"], "t", None, None).unwrap(), [(1, &"a"), (2, &"b")]);
    assert_eq!(pending(&["a", "b"], "t", Some(1), Some("t")).unwrap(), [(2, &"b")]);
    assert!(pending(&["a"], "t", Some(2), Some("t")).unwrap_err().message.contains("upgrade"));
}
