//! Stores that differ from AWS, and archival storage.

use aws_sdk_s3::types::{RestoreRequest, StorageClass};
use http::{HeaderValue, header};

use super::*;

async fn on_moto() -> Packs {
    Packs::on(World::new().await, S3::moto(), Database::Postgres).await
}

#[tokio::test]
async fn requests_keep_the_path_of_their_endpoint() {
    let packs = on_moto().await;
    packs.bucket.put("a.parquet", samples::parquet(&[&[1]])).await;
    packs.proxy.mount_at("/storage/v1/s3");
    packs.create(&format!("{{format: Parquet, source: {{endpoint: '{}/storage/v1/s3'}}}}", packs.proxy.url)).await;
    let _operator = packs.world.operator(&[]).await;
    assert_eq!(packs.synced().await.packs, Some(1));
    assert_eq!(packs.proxy.count(|line| !line.contains(&format!(" /storage/v1/s3/{}", packs.bucket.name))), 0);
}

#[tokio::test]
async fn a_virtual_host_has_the_bucket_in_its_name() {
    let packs = on_moto().await;
    packs.bucket.put("a.parquet", samples::parquet(&[&[1]])).await;
    packs.create("{format: Parquet, source: {addressing: VirtualHost}}").await;
    // The name is never resolved: the relay passes each request to moto, which takes the host's first part as the bucket.
    let relay = Relay::start(packs.bucket.server.url.trim_start_matches("http://")).await;
    let _operator = packs.world.operator(&["--egress-proxy", &format!("http://{}", relay.address)]).await;
    assert!(packs.owed(PackReason::ListFailed).await.standing.message.contains("needs an endpoint with a host name"));
    packs.patch(yaml("spec: {source: {endpoint: 'http://store.invalid'}}")).await;
    assert_eq!(packs.synced().await.packs, Some(1));
}

#[tokio::test]
async fn a_head_may_lack_its_length_and_have_metadata_in_any_encoding() {
    let packs = Packs::new(Database::Postgres).await;
    let bytes = samples::parquet(&[&[1]]);
    let etag = packs.bucket.put("a b.parquet", bytes.clone()).await;
    let weak = HeaderValue::from_str(&format!("W/\"{etag}\"")).unwrap();
    packs.proxy.edit_headers(move |line, headers| {
        for (name, value) in [
            ("x-amz-meta-latin", &b"Z\xfcrich"[..]),
            ("x-amz-meta-words", b"=?UTF-8?B?WsO8cmljaA==?="),
            ("x-amz-meta-twice", b"a"),
            ("x-amz-meta-twice", b"b"),
            ("content-disposition", b"attachment; filename=\xe9"),
        ] {
            headers.append(name, HeaderValue::from_bytes(value).unwrap());
        }
        headers.insert(header::ETAG, weak.clone());
        if line.starts_with("HEAD") {
            headers.remove(header::CONTENT_LENGTH);
        }
    });
    packs.create("format: Parquet").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    assert_eq!(packs.sql("SELECT etag, size, state FROM {t}").await, [format!("{etag}|{}|indexed", bytes.len())]);
    let user = yaml(&packs.sql("SELECT metadata -> 'user' FROM {t}").await[0]);
    assert_eq!(user, json!({"latin": "Zürich", "words": "Zürich", "twice": "a,b"}));
}

#[tokio::test]
async fn keys_are_exact_however_much_of_them_a_store_encodes() {
    let packs = Packs::new(Database::Postgres).await;
    let keys = ["100%", "a b", "a%2Bb", "a+b", "t=1+2"];
    let mut etag = String::new();
    for key in keys {
        etag = packs.bucket.put(key, "x").await;
    }
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    for listed in [keys, ["100%25", "a%20b", "a%252Bb", "a+b", "t%3D1+2"]] {
        let entries =
            listed.map(|key| format!("<Contents><Key>{key}</Key><ETag>{etag}</ETag><Size>1</Size></Contents>"));
        let head = "<EncodingType>url</EncodingType><IsTruncated>false</IsTruncated>";
        let page = format!("<ListBucketResult>{head}{}</ListBucketResult>", entries.concat());
        packs.proxy.inject(move |line| is_list(line).then(|| page.clone().into_response()));
        packs.sql("TRUNCATE {t}").await;
        packs.pass().await;
        assert_eq!(packs.sql("SELECT key FROM {t}").await, keys);
    }
}

#[tokio::test]
async fn an_object_that_cannot_be_read_does_not_decide_how_other_keys_are_spelled() {
    let packs = Packs::new(Database::Postgres).await;
    let etag = packs.bucket.put("c%20d.csv", "x").await;
    let entries = ["a%20b.tmp", "c%20d.csv"]
        .map(|key| format!("<Contents><Key>{key}</Key><ETag>{etag}</ETag><Size>1</Size></Contents>"));
    let head = "<EncodingType>url</EncodingType><IsTruncated>false</IsTruncated>";
    let page = format!("<ListBucketResult>{head}{}</ListBucketResult>", entries.concat());
    packs.proxy.inject(move |line| match line {
        _ if is_list(line) => Some(page.clone().into_response()),
        _ => line.contains(".tmp").then(|| s3_error(403, "AccessDenied")),
    });
    packs.create("source: {suffix: .csv}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    assert_eq!(packs.states().await, ["c%20d.csv|indexed"]);
}

#[tokio::test]
async fn an_opaque_pack_is_archived_if_only_the_listing_gives_its_class() {
    let packs = on_moto().await;
    let put = packs.bucket.client.put_object().bucket(&packs.bucket.name).key("cold").body(b"x".to_vec().into());
    put.storage_class(StorageClass::Glacier).send().await.unwrap();
    packs.proxy.edit_headers(|_, headers| _ = headers.remove("x-amz-storage-class"));
    packs.create("{}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    assert_eq!(packs.states().await, ["cold|archived"]);
    packs.notify(&operator, json!({"keys": ["cold"]})).await;
    assert_eq!(packs.states().await, ["cold|archived"]);
}

#[tokio::test]
async fn an_archived_opaque_pack_costs_few_heads_and_gets_its_one_run_once_it_is_restored() {
    let packs = on_moto().await;
    let (client, bucket) = (&packs.bucket.client, &packs.bucket.name);
    let archive = async |key: &str| {
        let put = client.put_object().bucket(bucket).key(key).storage_class(StorageClass::Glacier);
        put.body(b"x".to_vec().into()).send().await.unwrap();
    };
    archive("cold").await;
    packs.bucket.put("warm", "x").await;
    packs.world.template("load", "steps: [{name: load, sleep: 1ms}]").await;
    packs.create("{interval: 100ms, trigger: {template: load}}").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    let runs = async || packs.sql("SELECT key FROM {t}_runs").await.join(" ");
    eventually_equals("warm".to_owned(), runs).await;
    eventually_equals(true, async || packs.listings() >= 6).await;
    let heads = packs.proxy.count(|line| line.starts_with("HEAD") && line.contains("/cold"));
    assert!(heads <= 1 + packs.listings() / 10, "{heads} HEADs");
    assert_eq!(packs.states().await, ["cold|archived", "warm|indexed"]);
    assert_eq!(packs.world.names().await.len(), 1);

    archive("warm").await;
    packs.pass().await;
    assert_eq!(packs.states().await, ["cold|archived", "warm|archived"]);
    for key in ["warm", "cold"] {
        let request = RestoreRequest::builder().days(1).build();
        client.restore_object().bucket(bucket).key(key).restore_request(request).send().await.unwrap();
        packs.pass().await;
    }
    assert_eq!(packs.states().await, ["cold|indexed", "warm|indexed"]);
    eventually_equals("cold warm".to_owned(), runs).await;
    // A run's rows are stored before its Execution is created.
    eventually_equals(true, async || packs.world.names().await.len() >= 2).await;
    assert_eq!(packs.world.names().await.len(), 2, "a pack was loaded again for being restored");
}

#[tokio::test]
async fn a_listing_that_shows_a_restored_copy_has_the_pack_indexed_at_the_next_pass() {
    let packs = Packs::new(Database::Postgres).await;
    let etag = packs.bucket.put("a.parquet", samples::parquet(&[&[1]])).await;
    let size = samples::parquet(&[&[1]]).len();
    let list_with = |restore: &str| {
        let page = format!(
            "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>a.parquet</Key><ETag>{etag}</ETag>\
             <Size>{size}</Size><StorageClass>DEEP_ARCHIVE</StorageClass>{restore}</Contents></ListBucketResult>"
        );
        let is_restored = restore.contains("Expiry");
        packs.proxy.inject(move |line| match line {
            _ if is_list(line) => Some(page.clone().into_response()),
            _ => (line.starts_with("GET") && !is_restored).then(|| s3_error(403, "InvalidObjectState")),
        });
    };
    list_with("<RestoreStatus><IsRestoreInProgress>true</IsRestoreInProgress></RestoreStatus>");
    packs.create("format: Parquet").await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;
    // A change of the spec brings a pass that is not one of those which look at each archived pack.
    let pass = async |generation: i64| {
        packs.patch(json!({"spec": {"giveUp": {"maxNoops": generation}}})).await;
        packs.history.first("packs", |it| !it.owed && it.standing.observed_generation == generation).await;
        (packs.states().await.concat(), packs.proxy.count(|line| line.starts_with("HEAD")))
    };
    assert_eq!(pass(2).await, ("a.parquet|archived".to_owned(), 1));
    list_with("<RestoreStatus><RestoreExpiryDate>2999-01-01T00:00:00Z</RestoreExpiryDate></RestoreStatus>");
    assert_eq!(pass(3).await, ("a.parquet|indexed".to_owned(), 2));
}
