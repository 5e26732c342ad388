//! What a scrape says.

use redrive::api::Phase;

use crate::harness::*;

#[tokio::test]
async fn the_give_up_series_exist_at_zero_from_the_start() {
    let world = World::new().await;
    let scrape = world.operator(&[]).await.scrape().await;
    for reason in ["max_noops", "max_stall"] {
        assert_eq!(scrape.get("redrive_reconcile_giveup_total", &["Execution", reason]), Some(0.0));
    }
    for stage in ["applied", "noop", "waiting", "backoff_skip", "tombstone_skip", "resumed", "error"] {
        assert_eq!(scrape.get("redrive_drive_total", &["Execution", stage]), Some(0.0));
    }
    for name in ["redrive_poll_lag_seconds_count", "redrive_in_flight", "redrive_in_flight_oldest_seconds"] {
        assert_eq!(scrape.get(name, &["Execution"]), Some(0.0));
    }
    assert_eq!(scrape.get("redrive_build_info", &[env!("CARGO_PKG_VERSION")]), Some(1.0));
}

#[tokio::test]
async fn the_series_follow_an_execution_from_blocked_to_deleted() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    let objects = async |labels: &[&str]| operator.scrape().await.get("redrive_objects", labels);
    world
        .create("run", "{backoff: {pollInterval: 10ms}, giveUp: {maxNoops: 3}, steps: [{name: a, event: {type: go}}]}")
        .await;
    eventually_equals(Some(1.0), async || {
        objects(&["Execution", &world.namespace, "Tombstoned", "AwaitingEvent"]).await
    })
    .await;
    world.append("run", "{id: e1, type: go}").await;
    world.reaches("run", Phase::Succeeded).await;
    eventually_equals(Some(1.0), async || operator.scrape().await.get("redrive_drive_total", &["resumed"])).await;
    eventually_equals((Some(1.0), None), async || (objects(&["Succeeded"]).await, objects(&["Tombstoned"]).await))
        .await;

    let scrape = operator.scrape().await;
    assert_eq!(scrape.get("redrive_drive_total", &["noop"]), Some(3.0));
    assert_eq!(scrape.get("redrive_poll_lag_seconds_count", &[]), Some(3.0));
    assert_eq!(scrape.get("redrive_reconcile_giveup_total", &[]), Some(1.0));
    world.executions.delete("run", &Default::default()).await.unwrap();
    eventually_equals(None, async || objects(&[]).await).await;
}
