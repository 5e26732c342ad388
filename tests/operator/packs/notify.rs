//! `POST /v1/namespaces/NS/packreconciles/NAME/notify`.

use aws_sdk_s3::types::{Event, NotificationConfiguration, QueueConfiguration};

use super::*;

on_both!(each_shape_is_indexed_by_the_time_of_its_answer_and_none_lists);

async fn each_shape_is_indexed_by_the_time_of_its_answer_and_none_lists(database: Database) {
    let packs = Packs::new(database).await;
    packs.create("source: {prefix: v1/}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    for key in ["v1/plain+a", "v1/record a+b", "v1/bridge a+b", "v1/foreign", "v2/outside"] {
        packs.bucket.put(key, "x").await;
    }
    let change = |bucket: &str, key: &str| json!({"bucket": {"name": bucket}, "object": {"key": key}});
    let ours = packs.bucket.name.as_str();
    for body in [
        json!({"keys": ["v1/plain+a", "v1/plain+a", "v2/outside", "v1/never-there"]}),
        json!({"Records": [{"s3": change(ours, "v1%2Frecord+a%2Bb")}, {"s3": change("other", "v1/foreign")}]}),
        json!({"detail-type": "Object Created", "detail": change(ours, "v1/bridge a+b")}),
    ] {
        let (status, answer) = packs.notify(&operator, body).await;
        assert_eq!((status, &yaml(&answer)["indexed"]), (200, &json!(1)), "{answer}");
    }
    packs.bucket.delete("v1/plain+a").await;
    packs.notify(&operator, json!({"keys": ["v1/plain+a"]})).await;
    assert_eq!(packs.states().await, ["v1/bridge a+b|indexed", "v1/plain+a|missing", "v1/record a+b|indexed"]);
    let counted = async || packs.api.get("packs").await.unwrap().status.unwrap().packs;
    eventually_equals(Some(2), counted).await;
    assert_eq!(packs.notify(&operator, json!({"Service": "Amazon S3", "Event": "s3:TestEvent"})).await.0, 200);
    assert_eq!(packs.listings(), 1);
    assert_eq!(packs.notify(&operator, json!({"key": "v1/a"})).await.0, 400);
}

#[tokio::test]
async fn a_notification_that_fails_tells_its_sender_and_makes_a_pass_owed() {
    let packs = Packs::new(Database::Postgres).await;
    packs.create("{}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    packs.bucket.put("a", "x").await;
    let fails = once();
    packs.proxy.inject(move |_| fails().then(|| s3_error(403, "AccessDenied")));
    let (status, answer) = packs.notify(&operator, json!({"keys": ["a"]})).await;
    assert!(status == 503 && answer.contains("a pass is owed"), "{answer}");
    packs.owed(PackReason::NotifyFailed).await;
    packs.history.first("packs", |status| !status.owed && status.packs == Some(1)).await;
}

#[tokio::test]
async fn minios_own_webhook_gets_in_with_the_fixed_token_and_a_custom_authority_is_trusted() {
    let world = World::new().await;
    let operator = world.operator(&[]).await;
    let route = format!("{}/v1/namespaces/{}/packreconciles/packs/notify", operator.url, world.namespace);
    let minio = S3::private_minio(&[
        ("MINIO_NOTIFY_WEBHOOK_ENABLE_HOOK", "on"),
        ("MINIO_NOTIFY_WEBHOOK_ENDPOINT_HOOK", &route),
        ("MINIO_NOTIFY_WEBHOOK_AUTH_TOKEN_HOOK", "fixed-token"),
    ]);
    let packs = Packs::on(world, minio, Database::Postgres).await;
    packs.world.secret("hook", json!({"token": "fixed-token\n"})).await;
    packs
        .create(&format!(
            "{{notifications: {{secretRef: {{name: hook}}}}, source: {{endpoint: '{}'}}}}",
            packs.bucket.server.url
        ))
        .await;
    assert!(packs.owed(PackReason::ListFailed).await.standing.message.contains("UnknownIssuer"));
    let with_authority = json!({"stringData": {"ca.crt": S3::authority()}}).to_string();
    packs.world.kubectl(&["patch", "secret", "s3", "--patch", &with_authority]).await.unwrap();
    packs.synced().await;

    let events = vec![Event::S3ObjectCreated, Event::S3ObjectRemoved];
    let queue = QueueConfiguration::builder()
        .queue_arn("arn:minio:sqs::HOOK:webhook")
        .set_events(Some(events))
        .build()
        .unwrap();
    let configure = packs.bucket.client.put_bucket_notification_configuration().bucket(&packs.bucket.name);
    configure
        .notification_configuration(NotificationConfiguration::builder().queue_configurations(queue).build())
        .send()
        .await
        .unwrap();
    packs.bucket.put("k=v/a b+c%d", "x").await;
    eventually_equals(vec!["k=v/a b+c%d|indexed".to_owned()], async || packs.states().await).await;
    packs.bucket.delete("k=v/a b+c%d").await;
    eventually_equals(vec!["k=v/a b+c%d|missing".to_owned()], async || packs.states().await).await;
    assert_eq!(operator.http.post(route).bearer_auth("other-token").body("{}").send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn a_late_404_does_not_leave_a_pack_missing_that_was_uploaded_again() {
    let packs = Packs::new(Database::Postgres).await;
    packs.bucket.put("a", "x").await;
    packs.create("{}").await;
    let operator = packs.world.operator(&[]).await;
    packs.synced().await;
    // To the operator, this is a deletion that was undone after its HEAD.
    let is_first = once();
    packs.proxy.inject(move |_| is_first().then(|| s3_error(404, "NoSuchKey")));
    assert_eq!(packs.notify(&operator, json!({"keys": ["a"]})).await.0, 200);
    assert_eq!(packs.states().await, ["a|indexed"]);

    packs.proxy.inject(|_| Some(s3_error(404, "NoSuchBucket")));
    assert_eq!(packs.notify(&operator, json!({"keys": ["a"]})).await.0, 503);
    assert_eq!(packs.states().await, ["a|indexed"]);
}
