//! For every key, the last load that succeeded is of the content that the bucket holds now, or SQL shows why not.

use std::{collections::BTreeMap, time::Duration};

use proptest::{
    collection::vec,
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{warehouse::Warehouse, *};

on_both!(the_last_load_is_of_the_current_content_or_sql_shows_why_not);

#[derive(Clone, Debug)]
enum Happening {
    /// There are only two contents, so many an upload restores an earlier one. Without content, it is a deletion.
    Change {
        key: u8,
        content: Option<bool>,
        is_notified: bool,
    },
    LoadsFail(bool),
    /// Loads take until this is undone, so that later changes meet them under way.
    LoadsHang(bool),
    Retry,
    Reload,
    Pass,
    /// The operator is killed after so many milliseconds.
    Crash(u64),
}

fn happening() -> impl Strategy<Value = Happening> {
    let change = (0..3u8, prop::option::weighted(0.75, any::<bool>()), prop::bool::weighted(0.7));
    prop_oneof![
        9 => change.prop_map(|(key, content, is_notified)| Happening::Change { key, content, is_notified }),
        2 => any::<bool>().prop_map(Happening::LoadsFail),
        2 => any::<bool>().prop_map(Happening::LoadsHang),
        1 => Just(Happening::Retry),
        1 => Just(Happening::Reload),
        1 => Just(Happening::Pass),
        1 => (0..300u64).prop_map(Happening::Crash),
    ]
}

/// The trigger may let an earlier retry go just now, whose source is then no longer there to be retried.
async fn retry_all(shell: &Shell) {
    let stderr = shell.quietly("redrive retry --all").await.stderr;
    let mut errors = stderr.lines().filter(|line| line.starts_with("error"));
    assert!(errors.all(|line| line.ends_with("it has moved on since it was listed")), "{stderr}");
}

/// Checks the promise once the trigger has nothing under way.
async fn check(packs: &Packs, warehouse: &Warehouse, bucket: &BTreeMap<String, String>) -> Result<(), String> {
    let unloaded = packs.sql("SELECT key, etag, state FROM {t}_unloaded").await;
    let loads = packs.sql("SELECT key, ordinal + 1000, template, state FROM {t}_loads").await;
    let loaded = warehouse.state.lock().contents.clone();
    let has_failed =
        |key: &String| loads.iter().rfind(|row| row.starts_with(key)).is_some_and(|row| row.ends_with("|failed"));
    let is_explained = |key: &String| match bucket.get(key) {
        Some(etag) => unloaded.contains(&format!("{key}|{etag}|failed")),
        None => has_failed(key),
    };
    let holds = bucket.keys().chain(loaded.keys()).all(|key| bucket.get(key) == loaded.get(key) || is_explained(key));
    let is_at_rest =
        unloaded.iter().all(|row| row.ends_with("|failed")) && !loads.iter().any(|row| row.ends_with("|running"));
    (holds && is_at_rest).then_some(()).ok_or_else(|| format!("{bucket:?}\n{loaded:?}\n{unloaded:?}\n{loads:?}"))
}

async fn the_last_load_is_of_the_current_content_or_sql_shows_why_not(database: Database) {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(20) } else { config.rng_seed };
    let mut runner = TestRunner::new(Config { rng_seed, ..config });
    let rounds = vec(vec(happening(), 10..16), 4).new_tree(&mut runner).unwrap().current();

    let packs = Packs::new(database).await;
    let warehouse = Warehouse::of(&packs, json!({"succeeded": 0})).await;
    let shell = Shell::of(&packs.world);
    packs.create("trigger: {template: load, onDelete: unload, maxActive: 2}").await;
    let (mut operator, mut bucket) = (packs.world.operator(&[]).await, BTreeMap::new());
    for (number, round) in rounds.iter().enumerate() {
        if number == rounds.len() / 2 {
            packs.patch(yaml("spec: {trigger: {batch: {maxPacks: 2, maxWait: 200ms}}}")).await;
        }
        for happening in round {
            match *happening {
                Happening::Change { key, content, is_notified } => {
                    let key = format!("k{key}");
                    match content {
                        Some(content) => {
                            _ = bucket.insert(key.clone(), packs.bucket.put(&key, content.to_string()).await)
                        }
                        None => (packs.bucket.delete(&key).await, bucket.remove(&key)).0,
                    }
                    if is_notified {
                        packs.notify(&operator, json!({"keys": [key]})).await;
                    }
                }
                Happening::LoadsFail(is_broken) => warehouse.state.lock().is_broken = is_broken,
                Happening::LoadsHang(is_held) => _ = warehouse.is_held.send_replace(is_held),
                Happening::Retry => retry_all(&shell).await,
                Happening::Reload => _ = packs.world.redrive(&["reload", "packs"]).await,
                Happening::Pass => _ = packs.patch(new_request()).await,
                Happening::Crash(millis) => {
                    tokio::time::sleep(Duration::from_millis(millis)).await;
                    operator.kill().await;
                    operator = packs.world.operator(&[]).await;
                }
            }
        }
        warehouse.is_held.send_replace(false);
        packs.pass().await;
        eventually(async || check(&packs, &warehouse, &bucket).await.map_err(|seen| (round, seen))).await;
    }

    // Retries of older content run too, and must not have the last word.
    warehouse.state.lock().is_broken = false;
    eventually(async || {
        // A run that began before the warehouse was mended may fail only now.
        retry_all(&shell).await;
        let runs = packs.world.executions.list(&Default::default()).await.unwrap();
        let is_at_rest = runs.iter().all(|run| run.has_ended());
        let loaded = warehouse.state.lock().contents.clone();
        (is_at_rest && loaded == bucket && packs.sql("SELECT key FROM {t}_unloaded").await.is_empty())
            .then_some(())
            .ok_or((bucket.clone(), loaded))
    })
    .await;
    assert_eq!(warehouse.state.lock().overtaken, [""; 0]);
}
