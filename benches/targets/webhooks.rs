//! Runs that signed deliveries start, beside a bare client that creates the same Executions.
//!
//! Both sides create theirs in one namespace, so the operator reconciles them alike while they are being created.

use std::sync::atomic::{AtomicUsize, Ordering};

use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{
    figures::{Rounds, Target},
    floor::{BURSTS, burst, per_second},
    harness::eventually_equals,
    namespace::Namespace,
};

const ROUNDS: usize = 5;
const SECRET: &str = "whsec_benchmark";

async fn apply(namespace: &Namespace, kind: &str, metadata: Value, spec: Value) {
    let path = format!("/apis/redrive.dev/v1alpha1/namespaces/{}/{}s", namespace.name, kind.to_lowercase());
    let object = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
    namespace.client.write(Method::POST, &path, &object).await;
}

/// An event of about the size of Stripe's own.
fn event(type_: &str, number: usize) -> String {
    let mut object: serde_json::Map<_, _> =
        (0..80).map(|n| (format!("field_{n}"), json!("some ordinary text"))).collect();
    object.insert("number".to_owned(), number.into());
    json!({"id": format!("evt_{number}"), "type": type_, "data": {"object": object}}).to_string()
}

pub async fn measure() {
    let namespace = Namespace::new("Execution").await;
    let secret = json!({"metadata": {"name": "stripe"}, "stringData": {"secret": SECRET}});
    namespace.client.write(Method::POST, &format!("/api/v1/namespaces/{}/secrets", namespace.name), &secret).await;
    apply(&namespace, "ExecutionTemplate", json!({"name": "order"}), json!({"steps": [{"name": "a", "sleep": "0"}]}))
        .await;
    let start = json!({"template": "order", "params": {"order": "${{ request.body.data.object.number }}"}});
    let rules = json!([{"when": "request.body.type == 'placed'", "start": start}]);
    let spec = json!({"verify": {"scheme": "Stripe", "secretRef": {"name": "stripe"}}, "rules": rules});
    apply(&namespace, "Webhook", json!({"name": "shop"}), spec).await;
    let operator = namespace.operator(&[]).await;

    let url = format!("{}/v1/namespaces/{}/webhooks/shop", operator.url, namespace.name);
    let post = async |body: String| {
        let time = jiff::Timestamp::now().as_second();
        let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).unwrap().chain_update(format!("{time}.{body}"));
        let signature = format!("t={time},v1={}", hex::encode(mac.finalize().into_bytes()));
        operator.http.post(&url).header("stripe-signature", signature).body(body).send().await.unwrap()
    };
    eventually_equals(202, async || post(event("other", 0)).await.status().as_u16()).await;

    let (count, started) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let deliver = async || {
        let answer = post(event("placed", count.fetch_add(1, Ordering::Relaxed))).await;
        assert_eq!(answer.status(), 201);
        let answer: Value = serde_json::from_str(&answer.text().await.unwrap()).unwrap();
        started.lock().push(answer["execution"].as_str().unwrap().to_owned());
    };
    let create = async || {
        let number = count.fetch_add(1, Ordering::Relaxed);
        let (name, labels) =
            (format!("bare-{number:016}"), json!({"redrive.dev/template": "order", "redrive.dev/webhook": "shop"}));
        let spec = json!({"template": "order", "params": {"order": number}});
        apply(&namespace, "Execution", json!({"name": name, "labels": labels}), spec).await;
        started.lock().push(name);
    };
    // Otherwise one side would pay for the reconciles that the other has left behind.
    let settle = async || {
        let names = std::mem::take(&mut *started.lock());
        for name in names {
            namespace.reaches(&name, "Succeeded").await;
        }
    };

    let mut rate = Rounds::default();
    for _ in 0..ROUNDS {
        let (mut ours, mut bare) = (Vec::new(), Vec::new());
        for _ in 0..BURSTS {
            ours.push(burst(&deliver).await);
            settle().await;
            bare.push(burst(&create).await);
            settle().await;
        }
        rate.0.push((per_second(&ours), per_second(&bare)));
    }
    rate.print(
        "runs that signed deliveries start, 16 at a time, beside a bare client",
        "a second",
        Target::AtLeast(0.8),
    );
}
