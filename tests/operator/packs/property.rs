//! After any mix of uploads, overwrites, deletions, faults and crashes, a pass makes the catalog equal to the bucket.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use proptest::{
    collection::vec,
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::*;

on_both!(a_pass_brings_the_catalog_equal_to_the_bucket);

#[derive(Clone, Debug)]
enum Happening {
    /// With no row groups, it is corrupt.
    Upload {
        key: u8,
        row_groups: usize,
    },
    Delete(u8),
    Notify(u8),
    /// Every so-manyth request fails with this status.
    Faults {
        every: usize,
        status: u16,
    },
    /// A pass is asked for, and the operator is killed after so many milliseconds.
    Crash(u64),
    Pass,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        6 => (0..8u8, 0..4usize).prop_map(|(key, row_groups)| Happening::Upload { key, row_groups }),
        2 => (0..8u8).prop_map(Happening::Delete),
        2 => (0..8u8).prop_map(Happening::Notify),
        1 => (1..4usize, prop::sample::select(&[403, 404, 412, 500][..])).prop_map(|(every, status)| Happening::Faults { every, status }),
        1 => (0..300u64).prop_map(Happening::Crash),
        2 => Just(Happening::Pass),
    ]
}

async fn a_pass_brings_the_catalog_equal_to_the_bucket(database: Database) {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(53) } else { config.rng_seed };
    let rounds = vec(vec(happening(), 5..25), 8)
        .new_tree(&mut TestRunner::new(Config { rng_seed, ..config }))
        .unwrap()
        .current();

    let packs = Packs::new(database).await;
    packs.create("format: Parquet").await;
    let (mut operator, mut bucket) = (packs.world.operator(&[]).await, BTreeMap::new());
    let name = |key| format!("{key}.parquet");
    for round in rounds {
        for happening in &round {
            match *happening {
                Happening::Upload { key, row_groups } => {
                    let bytes = if row_groups == 0 {
                        vec![key]
                    } else {
                        samples::parquet(&vec![&[key.into()][..]; row_groups])
                    };
                    bucket.insert(name(key), (packs.bucket.put(&name(key), bytes).await, row_groups));
                }
                Happening::Delete(key) => (packs.bucket.delete(&name(key)).await, bucket.remove(&name(key))).0,
                Happening::Notify(key) => _ = packs.notify(&operator, json!({"keys": [name(key)]})).await,
                Happening::Faults { every, status } => {
                    let count = AtomicUsize::new(0);
                    packs.proxy.inject(move |_| {
                        count
                            .fetch_add(1, Ordering::Relaxed)
                            .is_multiple_of(every)
                            .then(|| s3_error(status, "Injected"))
                    });
                }
                Happening::Crash(millis) => {
                    packs.patch(new_request()).await;
                    tokio::time::sleep(Duration::from_millis(millis)).await;
                    operator.kill().await;
                    operator = packs.world.operator(&[]).await;
                }
                Happening::Pass => _ = packs.patch(new_request()).await,
            }
        }
        packs.proxy.heal();
        packs.pass().await;

        let (mut rows, mut entries) = (Vec::new(), Vec::new());
        for (key, (etag, row_groups)) in &bucket {
            rows.push(format!("{key}|{etag}|{}", if *row_groups == 0 { "rejected" } else { "indexed" }));
            entries.extend((0..*row_groups).map(|ordinal| format!("{key}|{etag}|{ordinal}")));
        }
        assert_eq!(packs.sql("SELECT key, etag, state FROM {t} WHERE state != 'missing'").await, rows, "{round:?}");
        assert_eq!(packs.sql("SELECT key, etag, ordinal FROM {t}_entries").await, entries, "{round:?}");
    }
}
