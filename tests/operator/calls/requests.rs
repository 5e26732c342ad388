//! Forms, queries and hosts as the endpoint receives them, and where redirects take a request.

use http::StatusCode;

use super::*;

#[tokio::test]
async fn a_value_stays_data_in_a_form_a_query_and_a_string_of_json() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let _operator = world.operator(&[]).await;
    let (text, form_type) = ("${{ params.text }}", "application/x-www-form-urlencoded");
    let json_text = format!(r#"{{"text": "{text}"}}"#);
    for (mut http, content_type, body) in [
        (json!({"headers": {"Content-Type": form_type}, "body": {"text": "a&b"}}), form_type, "text=a%26b"),
        (json!({"headers": {"Content-Type": form_type}, "body": format!("text={text}")}), form_type, "text=a%26%22b"),
        (json!({"form": {"text": text, "n": [1, 2]}}), form_type, "n=1&n=2&text=a%26%22b"),
        (
            json!({"headers": {"Content-Type": "application/json"}, "body": json_text}),
            "application/json",
            r#"{"text": "a&\"b"}"#,
        ),
    ] {
        http["url"] = "http://${{ params.host }}/x?page=1".into();
        http["query"] = json!({"q": text});
        let params = json!({"host": endpoint.host(), "text": "a&\"b"});
        let status = run(&world, json!({"params": params, "steps": [{"name": "a", "http": http}]})).await;
        assert_eq!(status.phase, Some(Phase::Succeeded), "{}", status.standing.message);
        let sent = endpoint.all().pop().unwrap();
        assert_eq!((sent.method.as_str(), sent.path.as_str()), ("POST", "/x?page=1&q=a%26%22b"));
        assert_eq!((sent.header("content-type"), sent.body.as_str()), (Some(content_type), body));
    }
}

/// Answers `/STATUS` with that status, which leads to `/new`, or to `/STATUS/` if there is a query.
async fn redirecting() -> Endpoint {
    Endpoint::start(async |request| {
        let (path, location) = match request.path.split_once('?') {
            Some((path, _)) => (path, format!("{path}/")),
            None => (request.path.as_str(), "/new".to_owned()),
        };
        match StatusCode::from_bytes(&path.as_bytes()[1..]) {
            Ok(status) => (status, [("location", location)]).into_response(),
            Err(_) => reply(200, json!([request.method, request.body])),
        }
    })
    .await
}

#[tokio::test]
async fn a_post_to_an_address_that_has_moved_fails_and_names_the_new_one() {
    let (world, endpoint) = (World::new().await, redirecting().await);
    let _operator = world.operator(&[]).await;
    for (path, location) in [("301", "new"), ("302?slash", "302/")] {
        let step = call(&world, json!({"url": format!("{}/{path}", endpoint.url), "body": "b"})).await;
        assert_failed(&step, Reason::CallFailed, &format!("has moved to {}/{location}", endpoint.url));
    }
    assert_eq!(Vec::from_iter(endpoint.all().into_iter().map(|request| request.method)), ["POST", "POST"]);
}

#[tokio::test]
async fn other_redirects_are_followed_and_the_message_says_if_the_method_changed() {
    let (world, endpoint) = (World::new().await, redirecting().await);
    let _operator = world.operator(&[]).await;
    for (status, arrives) in [(302, ["GET", ""]), (303, ["GET", ""]), (307, ["POST", "b"]), (308, ["POST", "b"])] {
        let http = json!({"url": format!("{}/{status}", endpoint.url), "body": "b", "output": "response.body"});
        let step = call(&world, http).await;
        assert_eq!(step.output, Some(json!(arrives)));
        assert_eq!(step.message.contains("turned the POST into a GET"), arrives[0] == "GET", "{}", step.message);
    }
}

#[tokio::test]
async fn a_redirect_that_is_not_followed_is_judged_by_success_if() {
    let (world, endpoint) = (World::new().await, redirecting().await);
    let _operator = world.operator(&[]).await;
    let mut http = json!({"url": format!("{}/301", endpoint.url), "body": "b", "followRedirects": false});
    assert_failed(&call(&world, http.clone()).await, Reason::CallFailed, "answered 301");
    http["successIf"] = "response.status == 301".into();
    http["output"] = "response.headers.location".into();
    assert_eq!((call(&world, http).await.output, endpoint.all().len()), (Some(json!("/new")), 2));
}
