//! The example `contact-sync.yaml`, against a CRM and a mailing list that do all that real ones do to their callers.

use std::{collections::BTreeMap, sync::Arc};

use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use redrive::api::Phase;
use serde_json::{Value, json};

use crate::harness::*;

const PAGES: usize = 4;
const PER_PAGE: usize = 3;

fn email(number: usize) -> String {
    format!("contact+{number}@example.com")
}

fn name(number: usize) -> String {
    format!("R&D = Büro {number}")
}

/// Pages its contacts, and limits its callers at the second page. Its first token expires at the third.
fn crm(request: &Received) -> Response {
    if request.path == "/oauth/token" {
        let token = format!("crm-token-{}", request.earlier);
        return reply(200, json!({"access_token": token, "token_type": "bearer", "expires_in": 3600}));
    }
    let page: usize = request.query("page").map_or(0, |page| page.parse().unwrap());
    let token = request.header("authorization").and_then(|header| header.strip_prefix("Bearer crm-token-"));
    if token.is_none() || (token == Some("0") && page >= 2) {
        return reply(401, json!({"error": "invalid_token"}));
    }
    if page == 1 && request.earlier == 0 {
        return ([("retry-after", "1")], reply(403, json!({"error": "rate limit exceeded"}))).into_response();
    }
    let numbers = page * PER_PAGE..(page + 1) * PER_PAGE;
    let items = Vec::from_iter(numbers.map(|number| json!({"email": email(number), "name": name(number), "age": 1})));
    let link = (page + 1 < PAGES).then(|| [("link", format!("</v1/contacts?page={}>; rel=\"next\"", page + 1))]);
    (link, reply(200, json!({"items": items}))).into_response()
}

#[tokio::test]
async fn contacts_are_synced_through_restarts_and_an_expired_token_and_nothing_is_repeated_under_a_new_key() {
    let world = World::new().await;
    let is_last_page = |request: &Received| request.query("page").as_deref() == Some("3") && request.earlier == 0;
    let crm = Endpoint::gated_with(&Gate::default(), is_last_page, crm).await;
    // Adds a member for each key that it has not seen, and says so only after it has done it.
    let members = Arc::new(Mutex::new(BTreeMap::new()));
    let (added, sixth_was_added) = (members.clone(), Gate::default());
    let (tell, never) = (sixth_was_added.clone(), Gate::default());
    let list = Endpoint::start(move |request: Received| {
        let (added, tell, never) = (added.clone(), tell.clone(), never.clone());
        async move {
            if request.earlier == 1 {
                return reply(400, json!({"code": "list_locked"}));
            }
            let member = ["api_key", "email", "name"].map(|field| request.form(field).unwrap());
            let key = request.header("idempotency-key").unwrap().to_owned();
            let is_new = added.lock().insert(key, member.clone()).is_none();
            if is_new && member[1] == email(5) {
                tell.open();
                never.opened().await;
            }
            reply(201, json!({"id": member[1]}))
        }
    })
    .await;

    world.secret("crm", json!({"clientId": "sync", "clientSecret": "crm-secret"})).await;
    world.secret("mailing-list", json!({"key": "list-secret"})).await;
    let example = include_str!("../../examples/workloads/contact-sync.yaml")
        .replace("https://crm.example.com", &crm.url)
        .replace("crm.example.com", &format!("'{}'", crm.host()))
        .replace("https://lists.example.com", &list.url);
    assert!(!example.contains("example.com"));
    for manifest in serde_saphyr::from_multiple::<Value>(&example).unwrap() {
        world.try_apply(manifest).await.unwrap();
    }
    let operator = world.operator(&[]).await;
    world.create("run", "{template: contact-sync, params: {since: '2030-01-31'}}").await;
    eventually_equals(1, async || crm.at("/v1/contacts?page=3").len()).await;
    let mut logs = operator.log();
    operator.kill().await;
    let operator = world.operator(&[]).await;
    eventually_equals(true, async || sixth_was_added.is_open()).await;
    logs += &operator.log();
    operator.kill().await;
    let operator = world.operator(&[]).await;
    let status = world.reaches("run", Phase::Succeeded).await;

    let numbers = 0..PAGES * PER_PAGE;
    assert_eq!(status.steps[1].output, Some(numbers.clone().map(email).collect()));
    let mut expected = Vec::from_iter(numbers.map(|number| ["list-secret".to_owned(), email(number), name(number)]));
    let mut members = Vec::from_iter(members.lock().values().cloned());
    expected.sort();
    members.sort();
    assert_eq!(members, expected);
    assert_eq!(keys(&list.all()).len(), expected.len());
    assert!(list.all().len() >= expected.len() + 2, "the locked call and the one that was cut off were made again");

    // The pages after the first met the rate limit, the expiry and the restart, in that order.
    let pages = ["updated_since=2030-01-31", "page=1", "page=2", "page=3"];
    let pages = pages.map(|query| crm.at(&format!("/v1/contacts?{query}")));
    assert_eq!(pages.each_ref().map(|calls| (calls.len(), keys(calls).len())), [(1, 1), (2, 1), (2, 1), (2, 1)]);
    assert_eq!((keys(&pages.concat()).len(), crm.at("/oauth/token").len()), (PAGES, 3));
    let shown = format!("{:?}{logs}{}", world.history.of("run"), operator.log());
    assert!(["crm-token", "crm-secret", "list-secret"].iter().all(|secret| !shown.contains(secret)));
}
