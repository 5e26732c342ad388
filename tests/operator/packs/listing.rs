//! Listings that are long, broken or out of order.

use super::*;

fn page(inner: &str) -> Response {
    format!("<ListBucketResult>{inner}</ListBucketResult>").into_response()
}

#[tokio::test]
async fn a_truncated_page_with_no_token_is_owed_and_marks_nothing_missing() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("a", "x").await;
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.bucket.delete("a").await;
    packs.proxy.inject(|line| is_list(line).then(|| page("<IsTruncated>true</IsTruncated>")));
    packs.patch(new_request()).await;
    assert!(packs.owed(PackReason::ListFailed).await.standing.message.contains("no token"));
    assert_eq!(packs.states().await, ["a|indexed"]);
}

#[tokio::test]
async fn a_row_is_not_missing_while_its_head_answers() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("a", "x").await;
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.proxy.inject(|line| is_list(line).then(|| page("<IsTruncated>false</IsTruncated>")));
    packs.pass().await;
    assert_eq!(packs.states().await, ["a|indexed"]);
}

#[tokio::test]
async fn a_listing_out_of_order_indexes_everything_and_marks_nothing_missing() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("gone", "x").await;
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.bucket.delete("gone").await;
    // As a store lists that walks its directories.
    let mut contents = String::from("<IsTruncated>false</IsTruncated>");
    for key in ["a/b", "a-b"] {
        contents += &format!(
            "<Contents><Key>{key}</Key><ETag>{}</ETag><Size>1</Size></Contents>",
            packs.bucket.put(key, "x").await
        );
    }
    packs.proxy.inject(move |line| is_list(line).then(|| page(&contents)));
    assert!(packs.pass().await.standing.message.contains("does not list keys in order"));
    packs.pass().await;
    assert_eq!(packs.states().await, ["a-b|indexed", "a/b|indexed", "gone|indexed"]);
    assert_eq!(packs.proxy.count(|line| line.starts_with("HEAD")), 3);
}

#[tokio::test]
async fn a_large_bucket_survives_a_slow_down_and_an_empty_page_and_is_then_listed_in_ranges() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.fill(0..4100).await;
    let first_page = packs.bucket.client.list_objects_v2().bucket(&packs.bucket.name).send().await.unwrap();
    let slows = once();
    packs.proxy.inject(move |line| (line.contains("continuation-token") && slows()).then(|| s3_error(503, "SlowDown")));
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    // On a busy machine this pass takes longer than one wait may, so each part of it gets a wait of its own.
    for heads in (100..=4100).step_by(500) {
        eventually_equals(true, async || packs.proxy.count(|line| line.starts_with("HEAD")) >= heads).await;
    }
    let status = packs.history.first("packs", |status| status.last_pass.is_some()).await;
    assert_eq!((status.owed, status.packs, packs.listings()), (false, Some(4100), 5 + 1), "{status:?}");

    for key in ["000000", "001999", "002000", "004099"] {
        packs.bucket.delete(key).await;
    }
    for key in ["0", "001999a", "9"] {
        packs.bucket.put(key, "x").await;
    }
    let tally = packs.pass().await.last_pass.unwrap().tally;
    assert_eq!((tally.listed, tally.indexed, tally.missing), (4099, 3, 4));
    assert_eq!(packs.proxy.count(|line| line.contains("start-after=001999")), 1);

    // An empty page whose token leads on: the keys before it are not listed, and those after it are.
    let empty = format!(
        "<IsTruncated>true</IsTruncated><NextContinuationToken>{}</NextContinuationToken>",
        first_page.next_continuation_token.unwrap()
    );
    packs.proxy.inject(move |line| {
        (is_list(line) && !line.contains("start-after") && !line.contains("continuation")).then(|| page(&empty))
    });
    let tally = packs.pass().await.last_pass.unwrap().tally;
    assert_eq!((tally.listed, tally.missing), (3099, 0));
}

#[tokio::test]
async fn a_pass_lists_again_for_rows_that_it_had_no_room_for_but_only_while_that_helps() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("{giveUp: {maxNoops: 1}}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    // 12 MB of rows without objects, where a listing holds 8 MiB. No write wins against a version from the far future.
    let bucket = &packs.bucket.name;
    packs
        .sql(&format!(
            "INSERT INTO {{t}} SELECT '{bucket}', n::text, 'e', 1, now(), 'rejected', repeat('x', 300000), NULL, '{{}}', \
             now(), 'Opaque', {} FROM generate_series(1, 40) AS n",
            i64::MAX
        ))
        .await;
    packs.patch(new_request()).await;
    let status = packs.history.first("packs", |status| status.phase == Some(PackPhase::Tombstoned)).await;
    assert_eq!(status.reason, Some(PackReason::CatalogFailed));
    assert!(status.standing.message.contains("marked as missing"), "{}", status.standing.message);

    packs.sql("UPDATE {t} SET version = 0").await;
    let listings_before = packs.listings();
    assert_eq!(packs.pass().await.last_pass.unwrap().tally.missing, 40);
    assert_eq!(packs.listings() - listings_before, 2);
}
