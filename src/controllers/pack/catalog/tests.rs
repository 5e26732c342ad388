//! One suite for both catalogs, against the real servers that `make test` starts.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::*;
use crate::{
    api::PackReason,
    connect::{DatabaseAddress, EgressGuard},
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
    keys_are_values_and_scan_in_byte_order,
    the_highest_version_wins_in_whatever_order_they_come,
    buckets_share_a_table_and_large_results_come_in_parts,
    writers_that_start_together_all_get_their_tables,
    a_name_cannot_become_sql_and_the_guard_holds
);

#[test]
fn migrations_run_from_the_stored_version_on() {
    assert_eq!(pending(&["a", "b"], "t", None, None).unwrap(), [(1, &"a"), (2, &"b")]);
    assert_eq!(pending(&["a", "b"], "t", Some(1), Some("t")).unwrap(), [(2, &"b")]);
    assert!(pending(&["a"], "t", Some(2), Some("t")).unwrap_err().message.contains("upgrade"));
}
