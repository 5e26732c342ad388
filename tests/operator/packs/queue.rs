//! Notifications from an SQS queue, which moto fills with the events of its own bucket.

use aws_sdk_s3::types::{Event, NotificationConfiguration, QueueConfiguration};
use aws_sdk_sqs::types::QueueAttributeName::{
    ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible, VisibilityTimeout,
};

use super::*;

/// A client of moto, and the URL of the queue that is named after the test's namespace.
fn queue_of(packs: &Packs) -> (aws_sdk_sqs::Client, String) {
    let moto = &packs.bucket.server;
    (moto.sqs(), format!("{}/123456789012/{}", moto.url, packs.world.namespace))
}

#[tokio::test]
async fn a_message_is_deleted_only_once_its_rows_are_stored() {
    let packs = Packs::on(World::new().await, S3::moto(), Database::Postgres).await;
    let (sqs, url) = queue_of(&packs);
    let name = &packs.world.namespace;
    sqs.create_queue().queue_name(name).attributes(VisibilityTimeout, "1").send().await.unwrap();
    let queued = async || {
        let request = sqs.get_queue_attributes().queue_url(&url).attribute_names(ApproximateNumberOfMessages);
        let counts = request.attribute_names(ApproximateNumberOfMessagesNotVisible).send().await.unwrap().attributes;
        counts.unwrap().values().map(|count| count.parse::<u32>().unwrap()).sum::<u32>()
    };
    // This also sends the test event.
    let events = QueueConfiguration::builder().queue_arn(format!("arn:aws:sqs:us-east-1:123456789012:{name}"));
    let events = events.events(Event::S3ObjectCreated).build().unwrap();
    let configure = packs.bucket.client.put_bucket_notification_configuration().bucket(&packs.bucket.name);
    let configuration = NotificationConfiguration::builder().queue_configurations(events).build();
    configure.notification_configuration(configuration).send().await.unwrap();
    assert_eq!(queued().await, 1);
    packs.create(&format!("notifications: {{sqs: {{queueUrl: '{url}'}}}}")).await;
    let _operator = packs.world.operator(&[]).await;
    packs.synced().await;

    packs.bucket.put("k=v/a b", "x").await;
    packs.history.first("packs", |status| status.packs == Some(1)).await;
    packs.bucket.delete("k=v/a b").await;
    let envelope = json!({"Type": "Notification", "Message": json!({"keys": ["k=v/a b"]}).to_string()});
    sqs.send_message().queue_url(&url).message_body(envelope.to_string()).send().await.unwrap();
    eventually_equals(0, queued).await;
    assert_eq!((packs.states().await.concat().as_str(), packs.listings()), ("k=v/a b|missing", 1));

    packs.proxy.inject(|line| line.contains("/forbidden").then(|| s3_error(403, "AccessDenied")));
    packs.bucket.put("forbidden", "x").await;
    packs.bucket.put("fine", "x").await;
    let has_problem = async |reason| {
        packs.history.first("packs", |status| status.queue.as_ref().is_some_and(|queue| queue.reason == reason)).await
    };
    has_problem(PackReason::HeadFailed).await;
    packs.owed(PackReason::HeadFailed).await;
    eventually_equals(1, queued).await;
    packs.proxy.heal();
    eventually_equals(0, queued).await;
    assert_eq!(packs.states().await, ["fine|indexed", "forbidden|indexed", "k=v/a b|missing"]);
    eventually_equals(None, async || packs.api.get("packs").await.unwrap().status.unwrap().queue).await;

    sqs.send_message().queue_url(&url).message_body("hello").send().await.unwrap();
    has_problem(PackReason::QueueFailed).await;
    assert_eq!(queued().await, 1);
}

#[tokio::test]
async fn a_queue_that_cannot_be_read_is_given_up_on_says_why_and_resumes_on_a_wake() {
    let packs = Packs::on(World::new().await, S3::moto(), Database::Postgres).await;
    let (sqs, url) = queue_of(&packs);
    packs.create(&format!("{{notifications: {{sqs: {{queueUrl: '{url}'}}}}, giveUp: {{maxNoops: 2}}}}")).await;
    let _operator = packs.world.operator(&[]).await;
    let is_paused =
        |status: &PackReconcileStatus| status.queue.as_ref().is_some_and(|it| it.message.starts_with("paused"));
    packs.history.first("packs", |status| is_paused(status) && !status.owed).await;
    let why = packs.world.redrive(&["why", "packreconcile/packs"]).await;
    assert!(why.contains("does not exist") && why.contains("redrive wake"), "{why}");
    assert!(packs.world.redrive(&["stuck"]).await.contains("QueueFailed"));

    sqs.create_queue().queue_name(&packs.world.namespace).send().await.unwrap();
    sqs.send_message().queue_url(&url).message_body(r#"{"keys": []}"#).send().await.unwrap();
    packs.pass().await;
    eventually_equals(None, async || packs.api.get("packs").await.unwrap().status.unwrap().queue).await;
}
