//! The many ways in which an API says "try again", and what is known of a call that has failed for good.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Answers the first request on each connection, and closes the connection as the next one comes. To the client, that
/// is an idle connection whose time ran out just as it was used. Returns the URL, and how often that has happened.
async fn closing_server() -> (String, Arc<AtomicUsize>, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, closed) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counted = closed.clone();
    let server = tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let (mut connection, counted) = (BufReader::new(connection), counted.clone());
            tokio::spawn(async move {
                while connection.read_line(&mut String::new()).await.unwrap() > "\r\n".len() {}
                connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
                if connection.fill_buf().await.is_ok_and(|next| !next.is_empty()) {
                    counted.fetch_add(1, Ordering::SeqCst);
                }
            });
        }
    });
    (url, closed, AbortOnDropHandle::new(server))
}

#[tokio::test]
async fn a_call_that_meets_a_closed_connection_is_sent_again_as_the_same_attempt_if_it_may_be() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    for (resend, phase) in [(true, StepPhase::Succeeded), (false, StepPhase::Failed)] {
        let (url, closed, _server) = closing_server().await;
        let steps = json!([
            {"name": "a", "http": {"url": url}},
            {"name": "idle", "needs": ["a"], "sleep": "1s"},
            {"name": "b", "needs": ["idle"], "http": {"method": "POST", "url": url, "resend": resend}},
        ]);
        let step = run(&world, json!({"steps": steps})).await.steps.remove(2);
        assert_eq!((step.phase, step.attempts, closed.load(Ordering::SeqCst)), (phase, 1, 1), "{}", step.message);
    }
}

#[tokio::test]
async fn any_failure_with_retry_after_is_retried_once_that_time_has_passed() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match (request.path.as_str(), request.earlier) {
        ("/limited", 0) => ([("retry-after", "1")], reply(403, json!("slow down"))).into_response(),
        ("/limited", _) => reply(200, json!({})),
        _ => reply(403, json!("no")),
    })
    .await;
    let _operator = world.operator(&[]).await;
    let get = |path| step(&world, json!({"retry": {}, "http": {"url": format!("{}/{path}", endpoint.url)}}));
    let (limited, forbidden) = (get("limited").await, get("forbidden").await);
    assert_eq!((limited.phase, limited.attempts), (StepPhase::Succeeded, 2));
    assert_eq!((forbidden.phase, forbidden.attempts), (StepPhase::Failed, 1));
    let calls = endpoint.at("/limited");
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(1));
}

/// Never answers the first request for a path but `/conflict`, and says that it is still running to the second.
async fn slow_at_first() -> Endpoint {
    let is_held = |request: &Received| request.earlier == 0 && request.path != "/conflict";
    Endpoint::gated_with(&Gate::default(), is_held, |request| {
        reply(if request.earlier < 2 { 409 } else { 200 }, json!({}))
    })
    .await
}

#[tokio::test]
async fn a_409_is_retried_only_if_it_answers_a_key_that_may_still_be_running() {
    let (world, endpoint) = (World::new().await, slow_at_first().await);
    let operator = world.operator(&[]).await;
    let post = |path: &str, timeout: &str| {
        let http = json!({"url": format!("{}/{path}", endpoint.url), "body": "b"});
        json!({"name": "a", "timeout": timeout, "retry": {}, "http": http})
    };
    let conflict = step(&world, post("conflict", "1m")).await;
    assert_eq!((conflict.phase, conflict.attempts), (StepPhase::Failed, 1));
    let timed_out = step(&world, post("timeout", "3s")).await;
    assert_eq!((timed_out.phase, timed_out.attempts), (StepPhase::Succeeded, 3));

    world.try_create("crash", json!({"steps": [post("crash", "10m")]})).await.unwrap();
    endpoint.receives(5).await;
    operator.kill().await;
    let _operator = world.operator(&[]).await;
    world.reaches("crash", Phase::Succeeded).await;
    for calls in [endpoint.at("/timeout"), endpoint.at("/crash")] {
        assert_eq!((calls.len(), keys(&calls).len()), (3, 1));
    }
}

#[tokio::test]
async fn retry_if_of_a_step_or_its_policy_adds_to_what_is_retried() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match (request.body.as_str(), request.earlier) {
        (_, 1..) => reply(200, json!({})),
        ("busy", _) => reply(503, json!({})),
        ("page", _) => reply(400, json!("<html>")),
        (code, _) => reply(400, json!({"code": code})),
    })
    .await;
    let retry = json!({"if": "response.status == 400 && response.body.code == 'locked'"});
    world.try_policy("p", &json!({"retry": retry}).to_string()).await.unwrap();
    let _operator = world.operator(&[]).await;
    for (field, value) in [("retry", retry), ("policy", json!("p"))] {
        for (code, attempts) in [("locked", 2), ("busy", 2), ("invalid", 1), ("page", 1)] {
            let http = json!({"url": format!("{}/{field}/{code}", endpoint.url), "body": code});
            let step = step(&world, json!({field: value, "http": http})).await;
            assert_eq!(
                (step.attempts, step.phase == StepPhase::Succeeded),
                (attempts, attempts == 2),
                "{field} {code}"
            );
        }
    }
}

#[tokio::test]
async fn finally_can_post_why_a_step_failed() {
    let world = World::new().await;
    let endpoint =
        Endpoint::start(async |request| reply(if request.path == "/tell" { 200 } else { 422 }, json!({"bad": "iban"})))
            .await;
    let _operator = world.operator(&[]).await;
    let body = json!({"text": "${{ steps.pay.message }}", "field": "${{ steps.pay.output.body.bad }}"});
    let tell = json!({"name": "tell", "http": {"url": format!("{}/tell", endpoint.url), "body": body}});
    run(&world, json!({"steps": [{"name": "pay", "http": {"url": endpoint.url}}], "finally": [tell]})).await;
    let text = format!(r#"GET {}/ answered 422: {{"bad":"iban"}}"#, endpoint.url);
    assert_eq!(yaml(&endpoint.at("/tell")[0].body), json!({"text": text, "field": "iban"}));
}
