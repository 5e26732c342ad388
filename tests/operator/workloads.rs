//! The examples that need no pod, as they are in `examples/workloads`. `e2e/workloads.sh` runs the others.

use redrive::api::{Phase, Reason};
use serde_json::{Value, json};

use crate::{
    callbacks::{PUBLIC_URL, call_back},
    harness::*,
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
async fn an_order_ships_once_though_its_webhooks_come_twice_out_of_order_and_one_late() {
    let (world, shipping) = (World::new().await, Endpoint::never_done().await);
    let operator = world.operator(&[]).await;
    world.try_apply(yaml(include_str!("../../examples/workloads/order.yaml"))).await.unwrap();
    let params = json!({"order": 7, "shipping": shipping.url});
    let spec =
        json!({"template": "order", "params": params, "backoff": {"pollInterval": "50ms"}, "giveUp": {"maxNoops": 2}});
    world.try_create("run", spec).await.unwrap();
    let post_twice = async |event: &str| {
        for expected in [201, 200] {
            let url = format!("{}/v1/namespaces/{}/executions/run/events", operator.url, world.namespace);
            let request =
                operator.http.post(url).bearer_auth(world.cluster.admin_token()).body(yaml(event).to_string());
            assert_eq!(request.send().await.unwrap().status(), expected);
        }
    };

    post_twice("{id: e4, prev: e3, type: payment.settled, data: {amount: 120}}").await;
    post_twice("{id: e3, prev: e2, type: payment.authorised}").await;
    post_twice("{id: e1, type: order.placed, data: {amount: 120}}").await;
    let stuck = world.history.first("run", |status| status.standing.is_tombstoned() && status.done == "1/4").await;
    assert_eq!(
        (stuck.reason, stuck.standing.message.contains("\"e2\""), shipping.all().len()),
        (Some(Reason::ChainGap), true, 0)
    );

    post_twice("{id: e2, prev: e1, type: payment.requested}").await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(shipping.at("/orders/7/ship").len(), 1);
}
