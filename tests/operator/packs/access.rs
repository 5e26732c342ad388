//! What cannot be reached leaves the pass owed, with a message that names the cause and holds no secret.

use super::*;

on_both!(a_table_of_another_shape_or_a_newer_version_is_left_alone);

async fn a_table_of_another_shape_or_a_newer_version_is_left_alone(database: Database) {
    let packs = Packs::new(database).await;
    let engine = if database == Database::Postgres { "" } else { "ENGINE = Memory" };
    packs
        .sql(&format!("CREATE TABLE {{t}} (theirs {}) {engine}", if engine.is_empty() { "int" } else { "UInt8" }))
        .await;
    packs.create("{}").await;
    let _operator = packs.world.operator(&[]).await;
    assert!(packs.owed(PackReason::CatalogFailed).await.standing.message.contains("that redrive did not create"));
    packs.sql("DROP TABLE {t}").await;
    packs.synced().await;
    packs.sql("INSERT INTO {t}_schema SELECT 99").await;
    packs.patch(new_request()).await;
    packs.history.first("packs", |status| status.standing.message.contains("schema version 99")).await;
}

#[tokio::test]
async fn each_cause_is_named_and_no_secret_is_shown() {
    let packs = Packs::new(Database::Postgres).await;
    let (world, closed) = (&packs.world, std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let with_password = |database: Database| {
        let mut url: url::Url = database.url().parse().unwrap();
        url.set_password(Some("hunter2")).unwrap();
        url.to_string()
    };
    world.secret("wrong-keys", json!({"AWS_ACCESS_KEY_ID": "redrive", "AWS_SECRET_ACCESS_KEY": "hunter2"})).await;
    world.secret("half-keys", json!({"AWS_ACCESS_KEY_ID": "hunter2"})).await;
    world.secret("bad-ca", json!({"ca.crt": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"})).await;
    world.secret("wrong-pg", json!({"url": with_password(Database::Postgres)})).await;
    world.secret("wrong-ch", json!({"url": with_password(Database::ClickHouse)})).await;
    world.secret("down", json!({"url": format!("postgres://me:hunter2@{closed}/db")})).await;
    world.secret("unescaped", json!({"url": format!("postgres://me:a@hunter2/x@{closed}/db")})).await;
    let keys = |name: &str| format!("source: {{secretRef: {{name: {name}}}}}");
    let catalog = |name: &str| format!("catalog: {{postgres: {{secretRef: {{name: {name}}}}}}}");
    let cases = [
        (keys("wrong-keys"), PackReason::ListFailed, "SignatureDoesNotMatch"),
        (keys("absent"), PackReason::SecretMissing, r#""absent" does not exist"#),
        (keys("half-keys"), PackReason::SecretMissing, "AWS_SECRET_ACCESS_KEY"),
        (keys("bad-ca"), PackReason::SecretMissing, "ca.crt"),
        ("source: {bucket: absent}".to_owned(), PackReason::ListFailed, "NoSuchBucket"),
        ("source: {endpoint: 'http://127.0.0.2:1'}".to_owned(), PackReason::EgressDenied, "127.0.0.2"),
        (catalog("wrong-pg"), PackReason::CatalogFailed, "password authentication failed"),
        (catalog("down"), PackReason::CatalogFailed, "Connection refused"),
        (catalog("unescaped"), PackReason::CatalogFailed, "percent-encoded"),
        (
            "catalog: {postgres: null, clickhouse: {secretRef: {name: wrong-ch}}}".to_owned(),
            PackReason::CatalogFailed,
            "password",
        ),
    ];
    let operator = world.operator(&["--deny-egress", "127.0.0.2"]).await;
    for (number, (more, reason, words)) in cases.into_iter().enumerate() {
        let name = format!("case-{number}");
        packs.create_named(&name, &format!("{more}\ngiveUp: {{maxNoops: 1}}")).await;
        let status = packs.history.first(&name, |status| status.last_pass.is_some()).await;
        assert!(status.owed && status.reason == Some(reason) && status.standing.message.contains(words), "{status:#?}");
        assert!(!format!("{status:?}{}", operator.log()).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_tombstoned_pass_resumes_as_each_of_its_secrets_is_mended() {
    let packs = Packs::new(Database::Postgres).await;
    let (world, mut url) = (&packs.world, Database::Postgres.url().parse::<url::Url>().unwrap());
    url.set_password(Some("expired")).unwrap();
    world.change_secret("s3", json!({"AWS_SECRET_ACCESS_KEY": "expired"})).await;
    packs.create("catalog: {postgres: {secretRef: {name: late}}}\ngiveUp: {maxNoops: 1}").await;
    let _operator = world.operator(&["--heal-interval", "50ms"]).await;
    let gives_up = async |reason| {
        packs.history.first("packs", |it| it.phase == Some(PackPhase::Tombstoned) && it.reason == Some(reason)).await
    };
    gives_up(PackReason::SecretMissing).await;
    world.secret("late", json!({"url": url.as_str()})).await;
    gives_up(PackReason::CatalogFailed).await;
    world.change_secret("late", json!({"url": Database::Postgres.url()})).await;
    gives_up(PackReason::ListFailed).await;
    world.change_secret("s3", S3::keys()).await;
    assert_eq!(packs.synced().await.standing.healing, None);
}

#[tokio::test]
async fn a_bucket_named_by_a_host_passes_the_guard() {
    let packs = Packs::new(Database::Postgres).await;
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    packs.create(&format!("source: {{endpoint: 'http://localhost:{port}'}}")).await;
    let _operator = Operator::start(&packs.world.cluster.kubeconfig, &["--namespace", &packs.world.namespace]).await;
    packs.owed(PackReason::EgressDenied).await;
}

#[tokio::test]
async fn a_bucket_is_reached_through_the_egress_proxy_and_the_catalog_directly() {
    let packs = Packs::on(World::new().await, S3::private_minio(&[]), Database::Postgres).await;
    let with_authority = json!({"stringData": {"ca.crt": S3::authority()}}).to_string();
    packs.world.kubectl(&["patch", "secret", "s3", "--patch", &with_authority]).await.unwrap();
    packs.bucket.put("a", "x").await;
    let (endpoint, relay) = (&packs.bucket.server.url, Relay::start(&packs.bucket.server.url).await);
    packs.create(&format!("source: {{endpoint: '{endpoint}'}}")).await;
    let _operator = packs.world.operator(&["--egress-proxy", &format!("http://{}", relay.address)]).await;
    assert_eq!(packs.synced().await.packs, Some(1));
    let (tunnel, heads) = (endpoint.replace("https://", "CONNECT "), relay.heads());
    assert!(!heads.is_empty() && heads.iter().all(|head| head.starts_with(&tunnel)), "{heads:?}");
}

#[tokio::test]
async fn with_an_endpoint_and_no_secret_access_is_anonymous_even_with_ambient_credentials() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("a", "x").await;
    packs.create("source: {secretRef: null}").await;
    let mut command = redrive(&packs.world.cluster.kubeconfig);
    command
        .env("AWS_ACCESS_KEY_ID", "redrive")
        .env("AWS_SECRET_ACCESS_KEY", server("S3_SECRET"))
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let flags = ["--namespace", &packs.world.namespace, "--allow-egress=127.0.0.1", "--ambient-credentials"];
    let _operator = Operator::launch(command, &flags).await;
    assert!(packs.owed(PackReason::ListFailed).await.standing.message.contains("AccessDenied"));

    let bucket = &packs.bucket.name;
    let resources = [format!("arn:aws:s3:::{bucket}"), format!("arn:aws:s3:::{bucket}/*")];
    let public = json!({"Effect": "Allow", "Principal": "*", "Action": ["s3:ListBucket", "s3:GetObject"], "Resource": resources});
    let policy = json!({"Version": "2012-10-17", "Statement": [public]}).to_string();
    packs.bucket.client.put_bucket_policy().bucket(bucket).policy(policy).send().await.unwrap();
    assert_eq!(packs.synced().await.packs, Some(1));
}

#[tokio::test]
async fn the_api_server_refuses_a_table_name_that_is_not_an_identifier_and_two_catalogs() {
    let world = World::new().await;
    for (catalog, words) in [
        ("postgres: {secretRef: {name: s}, table: 'a; b'}", "spec.catalog.postgres.table"),
        ("{postgres: {secretRef: {name: s}}, clickhouse: {secretRef: {name: s}}}", "spec.catalog"),
        ("{}", "spec.catalog"),
    ] {
        let spec = json!({"source": {"bucket": "b"}, "format": "Opaque", "catalog": yaml(catalog)});
        let object = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "PackReconcile", "metadata": {"name": "p"}, "spec": spec});
        let refusal = world.try_apply(object).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}
