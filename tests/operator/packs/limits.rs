//! The limits of footers and notifications, from both sides, under a memory cap.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;

use super::{
    samples::{DMI_ID, dmi},
    *,
};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_footer_or_a_record_at_its_limit_is_indexed_and_one_past_it_is_rejected() {
    let packs = Packs::new(Database::Postgres).await;
    // Pads the JSON object at `part` to this size.
    let put = async |folder: &str, part: &str, bytes: usize| {
        let (pack, user_metadata) = dmi(|footer| {
            let part = footer.pointer_mut(part).unwrap();
            part["pad"] = "".into();
            part["pad"] = "x".repeat(bytes - part.to_string().len()).into();
        });
        packs.bucket.put_with(&format!("{folder}/{DMI_ID}.dmi-pack"), pack, user_metadata).await;
    };
    for (folder, past) in [("at", 0), ("past", 1)] {
        put(&format!("footer-{folder}"), "", 64 * MIB + past).await;
        put(&format!("record-{folder}"), "/records/0/metadata", MIB + past).await;
    }
    // Together, these footers are more than all that the budget allows.
    let name = &packs.bucket.name;
    for number in 0..5 {
        let copy = packs.bucket.client.copy_object().copy_source(format!("{name}/footer-at/{DMI_ID}.dmi-pack"));
        copy.bucket(name).key(format!("copy-{number}/{DMI_ID}.dmi-pack")).send().await.unwrap();
    }
    packs.create(&format!("{{format: DmiPack, source: {{endpoint: '{}'}}}}", packs.bucket.server.url)).await;
    let operator = packs.world.capped_operator().await;
    assert_eq!(packs.synced().await.last_pass.unwrap().tally.indexed, 7);
    assert_eq!(
        packs.sql("SELECT split_part(key, '/', 1), reason FROM {t} WHERE state = 'rejected'").await,
        [
            "footer-past|FooterTooLarge: the footer has 67108865 bytes, and the limit is 64 MiB",
            "record-past|BadFooter: record 0: its metadata is larger than 1 MiB",
        ]
    );
    assert!(operator.peak_mib() < 384.0, "{}", operator.peak_mib());
}

#[tokio::test]
async fn a_notification_at_each_limit_is_carried_out_and_one_past_it_is_refused() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("{}").await;
    let operator = packs.world.capped_operator().await;
    packs.synced().await;
    // MinIO takes at most 255 bytes between two slashes.
    let key = |bytes: usize| (1..=bytes).map(|place| if place % 200 == 0 { '/' } else { 'k' }).collect::<String>();
    packs.bucket.put(&key(1024), "x").await;
    packs.bucket.put("0", "x").await;
    let limits: [(u16, &dyn Fn(usize) -> Value); 3] = [
        (400, &|past| json!({"keys": [key(1024 + past)]})),
        (413, &|past| json!({"keys": Vec::from_iter((0..1000 + past).map(|number| (number % 50).to_string()))})),
        (413, &|past| json!({"keys": [], "pad": "x".repeat(MIB + past - r#"{"keys":[],"pad":""}"#.len())})),
    ];
    for (refusal, body) in limits {
        assert_eq!(
            [packs.notify(&operator, body(1)).await.0, packs.notify(&operator, body(0)).await.0],
            [refusal, 200]
        );
    }
    assert_eq!(packs.states().await, ["0|indexed".to_owned(), format!("{}|indexed", key(1024))]);
}

#[tokio::test]
async fn notifications_past_the_rate_are_turned_away_and_a_pass_finds_what_they_named() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("{}").await;
    let proxy = packs.world.cluster.proxy().await;
    let operator = packs.world.operator_behind(&proxy, &[]).await;
    packs.synced().await;
    packs.bucket.put("a", "x").await;
    let is_mark = |line: &str| line.starts_with("PATCH") && !line.contains("/status");
    let has_failed = AtomicBool::default();
    proxy.inject(move |line| {
        (is_mark(line) && !has_failed.swap(true, Ordering::Relaxed)).then(|| reply(500, json!("")))
    });
    let notify = async || packs.notify(&operator, json!({"keys": []})).await.0;
    eventually_equals(true, async || join_all((0..400).map(|_| notify())).await.contains(&429)).await;
    packs.owed(PackReason::NotifyFailed).await;
    packs.history.first("packs", |status| !status.owed && status.packs == Some(1)).await;
    // A request that is turned away for want of a review could make nothing owed.
    assert!(proxy.count(|line| line.contains("subjectaccessreviews")) < 10, "a burst shares its review");
}

#[tokio::test]
async fn a_page_at_its_limit_is_read_and_a_longer_page_or_error_is_not() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("a", "x").await;
    let answer_with_page_of = |bytes: usize| {
        let page = "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>";
        let padded = page.to_owned() + &" ".repeat(bytes - page.len());
        packs.proxy.inject(move |line| is_list(line).then(|| padded.clone().into_response()));
    };
    answer_with_page_of(8 * MIB + 1);
    packs.create("{format: Parquet, source: {suffix: a}}").await;
    let _operator = packs.world.operator(&[]).await;
    let message = packs.owed(PackReason::ListFailed).await.standing.message;
    assert!(message.ends_with("answered 200 with a body that is too long"), "{message}");
    answer_with_page_of(8 * MIB);
    packs.synced().await;

    packs.proxy.inject(|line| (line.starts_with("GET") && !is_list(line)).then(|| s3_error(403, &"x".repeat(MIB))));
    packs.patch(new_request()).await;
    let message = packs.owed(PackReason::IndexFailed).await.standing.message;
    assert!(message.ends_with("answered 403 with a body that is too long"), "{message}");
}
