//! `examples/workloads/partitions.yaml`, as it is, on real Parquet files.

use super::*;

const EXAMPLE: &str = include_str!("../../../examples/workloads/partitions.yaml");

#[tokio::test]
#[ignore = "it needs REDRIVE_TEST_CLICKHOUSE_URL to name a ClickHouse that has the table function s3"]
async fn a_day_is_replaced_when_it_is_rewritten_and_sql_shows_what_is_not_loaded() {
    let packs = Packs::new(Database::ClickHouse).await;
    let (table, bucket) = (&packs.table, &packs.bucket);
    let own_names = regex_lite::Regex::new(r"(TABLE|INTO|FROM|AS|COLLECTION|table:|s3\() ?(events|lake)").unwrap();
    let example = own_names
        .replace_all(EXAMPLE, format!("$1 {table}_$2"))
        .replace("http://minio.data.svc:9000/lake", &format!("{}/{}", bucket.server.url, bucket.name))
        .replace("http://minio.data.svc:9000", &bucket.server.url)
        .replace("bucket: lake", &format!("bucket: {}", bucket.name))
        .replace("name: lake", "name: packs")
        .replace("reader'", "redrive'")
        .replace("change-me", &server("S3_SECRET"));
    let statements = Vec::from_iter(example.lines().filter_map(|line| line.strip_prefix("#   ")?.strip_suffix(';')));
    let (why_not, setup) = statements.split_last().unwrap();
    for statement in setup {
        packs.sql(statement).await;
    }
    packs.world.secret("warehouse", json!({"url": packs.database.url()})).await;
    for object in serde_saphyr::from_multiple::<Value>(&example).unwrap() {
        packs.world.try_apply(object).await.unwrap();
    }
    let key = |day: u8, name: &str| format!("events/dt=2030-01-0{day}/{name}");
    let put = async |day, name, values: &[i64]| _ = bucket.put(&key(day, name), samples::parquet(&[values])).await;
    let events = async || packs.sql("SELECT toDayOfMonth(dt), n FROM {t}_events").await.join(" ");
    put(1, "a.parquet", &[1, 2]).await;
    put(1, "b.parquet", &[3]).await;
    put(2, "a.parquet", &[4]).await;
    put(3, "unmarked.parquet", &[5]).await;
    for day in [1, 2] {
        bucket.put(&key(day, "_SUCCESS"), "").await;
    }
    let _operator = packs.world.operator(&[]).await;
    eventually_equals("1|1 1|2 1|3 2|4".to_owned(), events).await;

    bucket.delete(&key(1, "b.parquet")).await;
    put(1, "a.parquet", &[6]).await;
    put(1, "c.parquet", &[7]).await;
    bucket.delete(&key(2, "a.parquet")).await;
    bucket.put("events/dt=never/a.parquet", samples::parquet(&[&[8]])).await;
    bucket.put("events/dt=never/_SUCCESS", "").await;
    packs.pass().await;
    eventually_equals("1|6 1|7".to_owned(), events).await;
    let expected = [
        format!("{}|pending|", key(3, "unmarked.parquet")),
        "events/dt=never/a.parquet|failed|InvalidParams".to_owned(),
    ];
    let first_three = |row: &String| Vec::from_iter(row.split('|').take(3)).join("|");
    eventually_equals(expected.to_vec(), async || packs.sql(why_not).await.iter().map(first_three).collect()).await;
}
