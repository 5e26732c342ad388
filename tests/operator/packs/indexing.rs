//! What ends up in the catalog.

use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, StorageClass};
use parquet::{
    basic::Type::{self as PhysicalType, DOUBLE, INT64},
    file::writer::SerializedFileWriter,
    schema::types::Type,
};

use super::*;

on_both!(
    rows_and_entries_follow_uploads_overwrites_and_deletions,
    a_corrupt_pack_is_rejected_for_good_and_the_pass_finishes,
    keys_are_exact_and_a_second_pass_only_lists,
    a_dmi_pack_gives_an_entry_for_each_tensor,
    each_column_of_a_parquet_pack_has_a_row_so_that_drift_shows,
);

async fn rows_and_entries_follow_uploads_overwrites_and_deletions(database: Database) {
    let packs = Packs::new(database).await;
    let entries = async || packs.sql("SELECT key, ordinal, records FROM {t}_entries").await;
    let bytes = samples::parquet(&[&[1, 2], &[7]]);
    let etag = packs.bucket.put("v1/m.parquet", bytes.clone()).await;
    for ignored in ["v1/m.txt", "v2/m.parquet"] {
        packs.bucket.put(ignored, "x").await;
    }
    packs.create("{format: Parquet, source: {prefix: v1/}}").await;
    let _operator = packs.world.operator(&[]).await;
    assert!(packs.synced().await.standing.holds("Ready"));
    let row = format!("{}|v1/m.parquet|{etag}|{}|indexed|3", packs.bucket.name, bytes.len());
    assert_eq!(
        packs.sql("SELECT bucket, key, etag, size, state, records FROM {t} WHERE last_modified <= indexed_at").await,
        [row]
    );
    assert_eq!(entries().await, ["v1/m.parquet|0|2", "v1/m.parquet|1|1"]);
    let attributes = packs.sql("SELECT attributes FROM {t}_entries WHERE byte_offset = 4").await;
    assert_eq!(yaml(&attributes[0]), json!({"n": {"min": 1, "max": 2, "null_count": 0}}));

    // This key sorts before all that are indexed.
    packs.bucket.put("v1/a.parquet", samples::parquet(&[&[5]])).await;
    packs.bucket.put("v1/m.parquet", samples::parquet(&[&[1, 2, 3, 4]])).await;
    packs.pass().await;
    assert_eq!(entries().await, ["v1/a.parquet|0|1", "v1/m.parquet|0|4"]);

    packs.bucket.delete("v1/m.parquet").await;
    let status = packs.pass().await;
    assert_eq!((status.packs, status.last_pass.unwrap().tally.missing), (Some(1), 1));
    assert_eq!(packs.states().await, ["v1/a.parquet|indexed", "v1/m.parquet|missing"]);
    assert_eq!(entries().await, ["v1/a.parquet|0|1"]);
    assert_eq!(packs.proxy.count(|line| !line.starts_with("GET") && !line.starts_with("HEAD")), 0);
}

/// A Parquet file with no rows, and a column of each name and type.
fn parquet_with_columns(columns: &[(&str, PhysicalType)]) -> Vec<u8> {
    let field = |(name, physical): &(&str, _)| Type::primitive_type_builder(name, *physical).build().unwrap().into();
    let schema = Type::group_type_builder("pack").with_fields(columns.iter().map(field).collect()).build().unwrap();
    SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap().into_inner().unwrap()
}

async fn each_column_of_a_parquet_pack_has_a_row_so_that_drift_shows(database: Database) {
    const ODD: &str = r#"é ☃,{"name":"x","type":"y"}\"#;
    let packs = Packs::new(database).await;
    let looks_like_a_column = [("name", "user"), ("type", "metadata")].map(|(name, value)| (name.into(), value.into()));
    let first = parquet_with_columns(&[("amount", INT64), (ODD, INT64)]);
    packs.bucket.put_with("a", first, looks_like_a_column.into()).await;
    packs.bucket.put("b", parquet_with_columns(&[("amount", DOUBLE)])).await;
    packs.bucket.put("junk", "junk").await;
    packs.create("{format: Parquet, source: {suffix: ''}}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    let hex =
        if database == Database::Postgres { "encode(convert_to(name, 'UTF8'), 'hex')" } else { "lower(hex(name))" };
    let row = |key, name, kind| format!("{key}|{}|{kind}", hex::encode(name));
    let expected = [row("a", "amount", "int64"), row("a", ODD, "int64"), row("b", "amount", "double")];
    assert_eq!(packs.sql(&format!("SELECT key, {hex}, type FROM {{t}}_columns")).await, expected);

    let drift = "SELECT name, min(type), max(type) FROM {t}_columns GROUP BY name HAVING count(DISTINCT type) > 1";
    assert_eq!(packs.sql(drift).await, ["amount|double|int64"]);
    packs.bucket.delete("b").await;
    packs.pass().await;
    assert_eq!(packs.sql(drift).await, [""; 0]);
}

async fn a_corrupt_pack_is_rejected_for_good_and_the_pass_finishes(database: Database) {
    let packs = Packs::new(database).await;
    let good = samples::parquet(&[&[1]]);
    for (key, bytes) in [("cut.parquet", &good[..50]), ("empty.parquet", &[]), ("good.parquet", &good)] {
        packs.bucket.put(key, bytes).await;
    }
    packs.create("{format: Parquet, source: {suffix: .parquet}}").await;
    let _operator = packs.world.operator(&[]).await;
    let status = packs.synced().await;
    assert_eq!((status.packs, status.rejected, status.standing.budget.noops()), (Some(1), Some(2), 0));
    let reasons = packs.sql("SELECT reason FROM {t} WHERE state = 'rejected'").await;
    assert!(reasons[0].starts_with("BadMagic: ") && reasons[1].starts_with("Empty: "), "{reasons:?}");

    let reads = packs.proxy.count(|line| !is_list(line));
    assert_eq!(packs.pass().await.problems, status.problems);
    assert_eq!(packs.proxy.count(|line| !is_list(line)), reads);
    packs.bucket.put("cut.parquet", good).await;
    assert_eq!(packs.pass().await.rejected, Some(1));
    packs.patch(yaml("spec: {format: Opaque}")).await;
    assert_eq!(packs.pass().await.packs, Some(3));
    assert_eq!(packs.sql("SELECT key FROM {t}_entries").await, [""; 0]);
}

async fn keys_are_exact_and_a_second_pass_only_lists(database: Database) {
    let packs = Packs::on(World::new().await, S3::moto(), database).await;
    let mut expected = Vec::new();
    for key in ["a b", "a+b", "a%2Fb", "k=v/x", "a//b", "é", "trailing ", "\u{4}", "B", "a-b", "a/b", "it's", "a?b#c"]
    {
        expected.push(format!("{key}|{}", packs.bucket.put(key, key).await));
    }
    for marker in ["dir/", "dir_$folder$"] {
        packs.bucket.put(marker, "").await;
    }
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    expected.sort();
    assert_eq!(packs.sql("SELECT key, etag FROM {t}").await, expected);

    let written =
        if database == Database::Postgres { "SELECT key, xmin FROM {t}" } else { "SELECT key, version FROM {t}_rows" };
    let cost = async || (packs.proxy.count(|line| !is_list(line)), packs.sql(written).await);
    let before = cost().await;
    assert_eq!(packs.pass().await.last_pass.unwrap().tally.listed, 13);
    assert_eq!(cost().await, before);
}

async fn a_dmi_pack_gives_an_entry_for_each_tensor(database: Database) {
    let packs = Packs::new(database).await;
    let (bytes, user) = samples::dmi(|_| ());
    let key = format!("run=a%2Fb/{}.dmi-pack", samples::DMI_ID);
    packs.bucket.put(&key, bytes.clone()).await;
    packs.create("format: DmiPack").await;
    let _operator = packs.world.operator(&[]).await;
    assert!(packs.synced().await.problems[0].message.starts_with("BadMetadata"));
    // Mending the user metadata changes only the time, which has whole seconds.
    eventually_equals(Some(1), async || {
        (packs.bucket.put_with(&key, bytes.clone(), user.clone()).await, packs.pass().await.packs).1
    })
    .await;
    assert_eq!(packs.sql("SELECT ordinal, byte_offset, byte_length FROM {t}_entries").await, ["0|64|16", "1|128|16"]);
    let metadata = yaml(&packs.sql("SELECT metadata FROM {t}").await[0]);
    assert_eq!((&metadata["pack_id"], &metadata["user"]["dmi-record-count"]), (&json!(samples::DMI_ID), &json!("2")));
}

#[tokio::test]
async fn an_object_overwritten_between_two_range_reads_is_read_again() {
    let packs = Packs::new(Database::Postgres).await;
    // Both footers are too long for the first read.
    let with_groups = |count| samples::parquet(&vec![&[1][..]; count]);
    packs.bucket.put("a.parquet", with_groups(1500)).await;
    let (client, bucket, (is_first, is_second)) =
        (packs.bucket.client.clone(), packs.bucket.name.clone(), (once(), once()));
    packs.proxy.inject_async(move |line| {
        let overwrites = line.starts_with("GET") && line.contains("a.parquet") && !is_first() && is_second();
        let put = client.put_object().bucket(&bucket).key("a.parquet");
        async move {
            if overwrites {
                put.body(with_groups(1600).into()).send().await.unwrap();
            }
            None
        }
    });
    packs.create("format: Parquet").await;
    let _operator = packs.world.operator(&[]).await;
    let status = packs.history.first("packs", |status| status.last_pass.is_some()).await;
    assert_eq!((status.owed, status.rejected, packs.proxy.count(|line| line.starts_with("HEAD"))), (false, Some(0), 2));
    assert_eq!(
        packs.sql("SELECT count(*), max(records) FROM {t} JOIN (SELECT key FROM {t}_entries) e USING (key)").await,
        ["1600|1600"]
    );
}

#[tokio::test]
async fn a_multipart_etag_is_just_a_string() {
    let packs = Packs::new(Database::Postgres).await;
    let (client, bucket) = (&packs.bucket.client, &packs.bucket.name);
    let id = client.create_multipart_upload().bucket(bucket).key("a").send().await.unwrap().upload_id.unwrap();
    let part = client
        .upload_part()
        .bucket(bucket)
        .key("a")
        .upload_id(&id)
        .part_number(1)
        .body(vec![1].into())
        .send()
        .await
        .unwrap();
    let parts = CompletedMultipartUpload::builder()
        .parts(CompletedPart::builder().part_number(1).set_e_tag(part.e_tag).build());
    client
        .complete_multipart_upload()
        .bucket(bucket)
        .key("a")
        .upload_id(&id)
        .multipart_upload(parts.build())
        .send()
        .await
        .unwrap();
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.pass().await;
    assert!(packs.sql("SELECT etag FROM {t}").await[0].ends_with("-1"));
    assert_eq!(packs.proxy.count(|line| line.starts_with("HEAD")), 1);
}

#[tokio::test]
async fn an_archived_object_is_recorded_and_indexed_once_it_is_restored() {
    let packs = Packs::on(World::new().await, S3::moto(), Database::Postgres).await;
    let (client, bucket) = (&packs.bucket.client, &packs.bucket.name);
    let put = client.put_object().bucket(bucket).key("a.parquet").storage_class(StorageClass::Glacier);
    put.body(samples::parquet(&[&[1]]).into()).send().await.unwrap();
    packs.create("format: Parquet").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    assert_eq!(packs.states().await, ["a.parquet|archived"]);
    assert_eq!(packs.pass().await.last_pass.unwrap().tally.archived, 0, "it was written again");
    let request = aws_sdk_s3::types::RestoreRequest::builder().days(1).build();
    client.restore_object().bucket(bucket).key("a.parquet").restore_request(request).send().await.unwrap();
    packs.pass().await;
    assert_eq!(packs.states().await, ["a.parquet|indexed"]);
}
