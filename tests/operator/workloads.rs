//! The examples that need no pod, as they are in `examples/workloads`. `e2e/workloads.sh` runs the others.

use redrive::api::Phase;
use serde_json::{Value, json};

use crate::{
    callbacks::{PUBLIC_URL, call_back},
    harness::*,
    webhooks::{post, route, sign, stripe_signature},
};

#[tokio::test]
async fn provisioning_waits_for_its_approval_and_is_undone_when_refused_or_broken() {
    for (is_approved, end, phase, step) in [
        (true, "ready", Phase::Succeeded, None),
        (false, "ready", Phase::Failed, Some("review")),
        (true, "broken", Phase::Failed, Some("ready")),
    ] {
        let world = World::new().await;
        let cloud = Endpoint::start(move |call| async move {
            reply(200, json!({"id": "db-1", "state": if call.earlier < 2 { "starting" } else { end }}))
        })
        .await;
        let operator = world.operator(&["--public-url", PUBLIC_URL, "--callback-secret", &world.namespace]).await;
        world.try_apply(yaml(include_str!("../../examples/workloads/provisioning.yaml"))).await.unwrap();
        let params = json!({"cloud": cloud.url, "approvals": cloud.url});
        let spec = json!({"template": "provision-database", "params": params, "backoff": {"pollInterval": "50ms"}});
        world.try_create("run", spec).await.unwrap();

        let request: Value = serde_json::from_str(&cloud.receives(2).await[1].body).unwrap();
        assert_eq!(
            call_back(&operator, request["answerTo"].as_str().unwrap(), json!({"approved": is_approved})).await,
            201
        );
        assert_eq!(world.reaches("run", phase).await.step.as_deref(), step);
        let count =
            |line: &str| cloud.all().iter().filter(|call| format!("{} {}", call.method, call.path) == line).count();
        let counts = ["POST /databases/db-1/start", "GET /databases/db-1", "DELETE /databases/db-1"].map(count);
        assert_eq!(counts, [usize::from(is_approved), 3 * usize::from(is_approved), usize::from(step.is_some())]);
        if step == Some("ready") {
            let last: Vec<_> = cloud.all().into_iter().rev().take(2).map(|call| call.path).collect();
            assert_eq!(last, ["/databases/db-1", "/databases/db-1/stop"]);
        }
    }
}

#[tokio::test]
async fn signed_webhooks_drive_an_order_from_start_to_end_though_they_come_twice_and_out_of_order() {
    let (world, shipping) = (World::new().await, Endpoint::never_done().await);
    world.secret("stripe", json!({"secret": "whsec_1"})).await;
    world.secret("carrier", json!({"secret": "c"})).await;
    let example = include_str!("../../examples/workloads/order.yaml");
    apply_all(&world, &example.replace("http://shipping.shop.svc", &shipping.url)).await;
    let operator = world.operator(&[]).await;
    let from_stripe = async |id: &str, type_: &str, amount: &str| {
        let body = json!({"id": id, "type": type_, "data": {"object": {"metadata": {"order": "7"}, amount: 120}}});
        let (url, body) = (route(&operator, &world, "payments"), body.to_string());
        post(&operator, &url, stripe_signature("whsec_1", &body, 0), &body).await.0
    };
    let from_carrier = async || {
        let body = r#"{"reference": 7, "status": "delivered"}"#;
        let signature = ("x-signature", format!("sha256={}", hex::encode(sign("c", body))));
        post(&operator, &route(&operator, &world, "carrier"), signature, body).await.0
    };

    eventually_equals(202, async || from_stripe("evt_0", "customer.created", "balance").await).await;
    for expected in [201, 200] {
        assert_eq!(from_stripe("evt_2", "payment_intent.succeeded", "amount_received").await, expected);
        assert_eq!(from_stripe("evt_1", "checkout.session.completed", "amount_total").await, expected);
    }
    shipping.receives(1).await;
    eventually_equals(201, async || from_carrier().await).await;
    world.reaches("order-7", Phase::Succeeded).await;
    assert_eq!((from_carrier().await, world.names().await.len(), shipping.at("/orders/7/ship").len()), (200, 1, 1));
}

/// Applies all the objects in an example.
async fn apply_all(world: &World, example: &str) {
    for object in serde_saphyr::from_multiple::<Value>(example).unwrap() {
        world.try_apply(object).await.unwrap();
    }
}

#[tokio::test]
async fn a_rollout_goes_wave_by_wave_and_rolls_every_region_back_if_one_fails() {
    for (broken, phase, version) in [("none", Phase::Succeeded, "1.10"), ("us-west", Phase::Failed, "1.9")] {
        let world = World::new().await;
        let versions = std::sync::Arc::new(parking_lot::Mutex::new(std::collections::HashMap::new()));
        let deployed = versions.clone();
        let api = Endpoint::start(move |call| {
            let region = call.path.rsplit('/').next().unwrap().to_owned();
            let mut versions = deployed.lock();
            let version = versions.entry(region.clone()).or_insert(json!("1.9"));
            if call.method == "PUT" {
                *version = yaml(&call.body)["version"].take();
            }
            let state = if region == broken && *version == "1.10" { "broken" } else { "healthy" };
            std::future::ready(reply(200, json!({"version": version, "state": state})))
        })
        .await;
        let _operator = world.operator(&[]).await;
        apply_all(&world, include_str!("../../examples/workloads/rollout.yaml")).await;
        world
            .try_create("run", json!({"template": "rollout", "params": {"api": api.url, "version": "1.10"}}))
            .await
            .unwrap();
        world.reaches("run", phase).await;

        assert_eq!(Vec::from_iter(versions.lock().values().cloned()), vec![json!(version); 5]);
        let puts = api.all().into_iter().filter(|call| call.method == "PUT");
        let waves = Vec::from_iter(puts.map(|call| call.path["/services/shop/".len()..][..2].to_owned())).join(" ");
        assert_eq!(waves, if broken == "none" { "ca eu eu us us" } else { "ca eu eu us us us us eu eu ca" });
    }
}

#[tokio::test]
async fn a_backfill_reaches_each_account_once_though_a_batch_fails() {
    let world = World::new().await;
    let is_failure = |call: &Received| call.path == "/accounts/7/reindex" && call.earlier == 0;
    let search =
        Endpoint::start(move |call| async move { reply(if is_failure(&call) { 503 } else { 200 }, json!({})) }).await;
    let _operator = world.operator(&[]).await;
    apply_all(&world, include_str!("../../examples/workloads/backfill.yaml")).await;
    let params = json!({"batches": 3, "batchSize": 30, "search": search.url});
    world.try_create("run", json!({"template": "backfill", "params": params})).await.unwrap();
    assert_eq!(world.reaches("run", Phase::Succeeded).await.output, Some(json!({"accounts": 90})));
    let paths = std::collections::HashSet::<_>::from_iter(search.all().into_iter().map(|call| call.path));
    assert_eq!((paths.len(), search.all().len()), (90, 91));
}
