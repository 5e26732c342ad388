//! `POST /v1/namespaces/NS/executions/NAME/events`.

use futures::future::join_all;
use redrive::api::Phase;
use serde_json::{Value, json};

use crate::harness::*;

const WAITING: &str = "steps: [{name: a, event: {type: go}}]";

struct Route {
    world: World,
    operator: Operator,
}

impl Route {
    async fn new() -> Self {
        let world = World::new().await;
        world.create("run", WAITING).await;
        Self { operator: world.operator(&[]).await, world }
    }

    fn post(&self, name: &str) -> reqwest::RequestBuilder {
        self.operator
            .http
            .post(format!("{}/v1/namespaces/{}/executions/{name}/events", self.operator.url, self.world.namespace))
    }

    async fn send(&self, headers: &[(&str, &str)], body: impl ToString) -> (u16, String) {
        let request = self.post("run").bearer_auth(self.world.cluster.admin_token()).body(body.to_string());
        let response =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Sends a structured CloudEvent of the type `go`. Gives the status, and the id under which it is stored.
    async fn send_from(&self, source: &str, id: &str, prev: Option<&str>) -> (u16, String) {
        let event = json!({"specversion": "1.0", "source": source, "id": id, "type": "go", "prev": prev});
        let (status, body) = self.send(&[("content-type", "application/cloudevents+json")], event).await;
        (status, yaml(&body)["id"].as_str().unwrap_or(&body).to_owned())
    }

    async fn stored(&self) -> Value {
        json!(self.world.executions.get("run").await.unwrap().spec.events)
    }
}

#[tokio::test]
async fn an_event_is_stored_once_and_only_a_new_one_is_refused_after_the_end() {
    let route = Route::new().await;
    let event = json!({"id": "e1", "type": "go", "data": {"n": 1}});
    assert_eq!(route.send(&[], format!("\u{feff}{event}\r\n")).await.0, 201);
    route.world.reaches("run", Phase::Succeeded).await;
    assert_eq!(route.send(&[], &event).await.0, 200);
    assert_eq!(route.send(&[], json!({"id": "e2", "type": "go"})).await.0, 409);
    assert_eq!(route.stored().await, yaml("[{id: e1, type: go, data: {n: 1}, by: admin}]"));
}

#[tokio::test]
async fn events_sent_at_once_and_twice_to_two_replicas_are_each_stored_once() {
    let first = Route::new().await;
    let second = first.world.operator(&[]).await;
    let send = async |n: usize, url: &str| {
        let url = format!("{url}/v1/namespaces/{}/executions/run/events", first.world.namespace);
        let request = second.http.post(url).bearer_auth(first.world.cluster.admin_token());
        request.body(json!({"id": n.to_string(), "type": "noise"}).to_string()).send().await.unwrap().status().as_u16()
    };
    let statuses = join_all((0..20).flat_map(|n| [send(n, &first.operator.url), send(n, &second.url)])).await;
    assert_eq!(
        [201, 200].map(|status| statuses.iter().filter(|own| **own == status).count()),
        [20, 20],
        "{statuses:?}"
    );
    assert_eq!(first.stored().await.as_array().unwrap().len(), 20);
}

#[tokio::test]
async fn cloud_events_are_taken_in_both_modes() {
    let route = Route::new().await;
    let structured = [("content-type", "application/cloudevents+json; charset=utf-8")];
    let binary = |id, content_type| {
        [
            ("ce-specversion", "1.0"),
            ("ce-id", id),
            ("ce-type", "t"),
            ("ce-prev", "a%20b"),
            ("content-type", content_type),
        ]
    };
    route.send(&structured, json!({"specversion": "1.0", "source": "/s", "id": "a b", "type": "t", "data": [1]})).await;
    route
        .send(
            &structured,
            json!({"id": "2", "type": "t", "datacontenttype": "application/json", "data_base64": "WzJd"}),
        )
        .await;
    route.send(&binary("3", "application/json"), "[3]").await;
    route.send(&binary("4", "text/plain"), "[4]").await;
    let expected = yaml(
        "[{id: a b, type: t, source: /s, data: [1], by: admin}, {id: '2', type: t, data: [2], by: admin},
          {id: '3', type: t, prev: a b, data: [3], by: admin}, {id: '4', type: t, prev: a b, data: '[4]', by: admin}]",
    );
    assert_eq!(route.stored().await, expected);
}

#[tokio::test]
async fn a_bad_event_is_refused_with_its_field_and_nothing_is_stored() {
    let route = Route::new().await;
    let deep = (0..64).fold(json!(1), |inner, _| json!([inner]));
    for (body, status, words) in [
        ("id: e1".to_owned(), 400, "not JSON"),
        (json!({"id": "e1"}).to_string(), 400, "missing field `type`"),
        (json!({"id": 1, "type": "t"}).to_string(), 400, "id: invalid type"),
        (json!({"id": "", "type": "t"}).to_string(), 400, "id: it must have 1 to 256"),
        (json!({"id": "e1", "type": "t", "payload": 1}).to_string(), 400, "unknown field `payload`"),
        (json!({"id": "e1", "type": "t", "by": "ann"}).to_string(), 400, "unknown field `by`"),
        (json!({"id": "e1", "type": "t", "data": deep}).to_string(), 400, "data: "),
        (json!({"id": "e1", "type": "t", "data": "x".repeat(525_000)}).to_string(), 413, "512 KiB"),
    ] {
        let answer = route.send(&[], body).await;
        assert!(answer.0 == status && answer.1.contains(words), "{answer:?}");
    }
    assert_eq!(route.stored().await, json!([]));
    let large = |id: &str| json!({"id": id, "type": "noise", "data": "x".repeat(300_000)});
    assert_eq!([route.send(&[], large("1")).await.0, route.send(&[], large("2")).await.0], [201, 413]);
}

#[tokio::test]
async fn only_a_token_whose_owner_may_patch_that_execution_is_let_in() {
    let route = Route::new().await;
    let world = &route.world;
    world.create("other", WAITING).await;
    for command in [
        "create serviceaccount sender".to_owned(),
        "create role sender --verb=patch --resource=executions --resource-name=run --resource-name=absent".to_owned(),
        format!("create rolebinding sender --role=sender --serviceaccount={}:sender", world.namespace),
    ] {
        world.kubectl(&command.split(' ').collect::<Vec<_>>()).await.unwrap();
    }
    let token = async |flags: &[&str]| world.kubectl(&[&["create", "token", "sender"], flags].concat()).await.unwrap();
    let status = async |name: &str, token: &str| {
        route
            .post(name)
            .bearer_auth(token.trim())
            .body(r#"{"id": "e1", "type": "t"}"#)
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    let (plain, ours, foreign) =
        (token(&[]).await, token(&["--audience=redrive"]).await, token(&["--audience=vault"]).await);
    eventually_equals(201, async || status("run", &plain).await).await;
    assert_eq!(status("run", &ours).await, 200);
    assert_eq!(route.stored().await[0]["by"], format!("system:serviceaccount:{}:sender", world.namespace));
    assert_eq!([status("run", &foreign).await, status("run", "forged").await], [401, 401]);
    assert_eq!(route.post("run").send().await.unwrap().status(), 401);
    assert_eq!(
        [status("other", &plain).await, status("absent", &plain).await, status("run%2Fstatus", &plain).await],
        [403, 404, 404]
    );
}

#[tokio::test]
async fn two_sources_that_send_the_same_ids_lose_no_event_and_keep_their_own_chains() {
    let world = World::new().await;
    let steps = "[{name: a, event: {match: \"event.source == '/a' && event.id == '1'\"}},
                  {name: b, event: {match: \"event.source == '/b' && has(event.prev)\"}},
                  {name: end, event: {type: end}}]";
    world.create("run", &format!("steps: {steps}")).await;
    let route = Route { operator: world.operator(&[]).await, world };

    assert_eq!(route.send_from("/a", "1", None).await, (201, "1".to_owned()));
    let (status, of_b) = route.send_from("/b", "1", None).await;
    assert!(status == 201 && of_b.starts_with("1@"), "{status} {of_b}");
    assert_eq!(route.send_from("/b", "2", Some("1")).await, (201, "2".to_owned()));
    assert_eq!(route.stored().await[2]["prev"], of_b);
    let binary = [("ce-specversion", "1.0"), ("ce-source", "/b"), ("ce-id", "1"), ("ce-type", "go")];
    assert_eq!([route.send_from("/a", "1", None).await.0, route.send(&binary, "").await.0], [200, 200]);
    let taken = |status: &redrive::api::ExecutionStatus| {
        Vec::from_iter(status.steps.iter().flat_map(|step| step.event_id.clone()))
    };
    route.world.history.first("run", |status| taken(status) == ["1", "2"]).await;

    // A taken event that has been removed is still told from another source's.
    route.world.try_patch("run", json!([{"op": "remove", "path": "/spec/events/0"}])).await.unwrap();
    assert_eq!(route.send_from("/a", "1", None).await.0, 200);
    assert_eq!(route.send_from("/b", "1", None).await, (200, of_b));
    assert_eq!(route.send_from("/c", "1", None).await.0, 201);
}

#[tokio::test]
async fn an_event_that_an_item_took_is_told_from_another_sources_after_its_removal() {
    let world = World::new().await;
    let steps = "[{name: each, forEach: {items: '[0, 1]'}, event: {type: go}}, {name: end, event: {type: end}}]";
    world.create("run", &format!("steps: {steps}")).await;
    let route = Route { operator: world.operator(&[]).await, world };
    assert_eq!(route.send_from("/a", "1", None).await.0, 201);
    let is_taken = |output: &Value| output[0]["id"] == "1";
    route.world.history.first("run", |status| status.steps.iter().flat_map(|step| &step.output).any(is_taken)).await;
    route.world.try_patch("run", json!([{"op": "remove", "path": "/spec/events/0"}])).await.unwrap();
    assert_eq!([route.send_from("/a", "1", None).await.0, route.send_from("/b", "1", None).await.0], [200, 201]);
}

#[tokio::test]
async fn an_event_stored_without_a_source_is_not_stored_again_with_one() {
    let route = Route::new().await;
    route.world.append("run", "{id: '1', type: noise}").await;
    assert_eq!(route.send_from("/a", "1", None).await, (200, "1".to_owned()));
}

#[tokio::test]
async fn the_longest_ids_from_long_sources_stay_apart() {
    let world = World::new().await;
    world.create("run", "steps: [{name: a, event: {type: end}}]").await;
    let route = Route { operator: world.operator(&[]).await, world };
    for expected in [201, 200] {
        for (source, id) in [("a", "1"), ("b", "1"), ("a", "2"), ("b", "2")] {
            let sent = route.send_from(&("/".repeat(1000) + source), &("é".repeat(255) + id), None).await;
            assert_eq!(sent.0, expected, "{sent:?}");
        }
    }
}
