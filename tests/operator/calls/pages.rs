//! `http.pages`.

use axum::response::Response;

use super::*;

const BY_LINK: &str = "response.links.?next.orValue('')";

/// Page 1, 2 or 3 of the numbers up to 6. It names the next page in a `Link` header and in its body.
fn page(request: &Received) -> Response {
    let number: u32 = request.query("page").map_or(1, |page| page.parse().unwrap());
    let next = (number < 3).then_some(number + 1);
    let key = request.query("key").map(|key| format!("&key={key}")).unwrap_or_default();
    let link = next.map(|next| [("link", format!("<?page=1>; rel=first, <?page={next}{key}>; rel=\"next\""))]);
    (link, reply(200, json!({"items": [2 * number - 1, 2 * number], "next": next}))).into_response()
}

fn listing(url: &str, next: &str, max: u32) -> Value {
    json!({"url": url, "pages": {"next": next, "max": max}, "output": "response.body.items"})
}

fn paths(endpoint: &Endpoint) -> Vec<String> {
    endpoint.all().into_iter().map(|request| request.path).collect()
}

#[tokio::test]
async fn pages_are_joined_whether_a_link_or_a_parameter_leads_to_the_next() {
    let world = World::new().await;
    let _operator = world.operator(&[]).await;
    for (next, later) in [(BY_LINK, "/l?page="), ("{'page': response.body.next}", "/l?size=2&page=")] {
        let endpoint = Endpoint::start(async |request| page(&request)).await;
        let step = call(&world, listing(&format!("{}/l?size=2", endpoint.url), next, 3)).await;
        assert_eq!(step.output, Some(json!([1, 2, 3, 4, 5, 6])), "{}", step.message);
        assert_eq!(paths(&endpoint), ["/l?size=2".to_owned(), format!("{later}2"), format!("{later}3")]);
        assert_eq!(keys(&endpoint.all()).len(), 3);
    }
}

#[tokio::test]
async fn each_item_of_a_for_each_has_pages_of_its_own() {
    let (world, endpoint) = (World::new().await, Endpoint::start(async |request| page(&request)).await);
    let _operator = world.operator(&[]).await;
    let http = listing(&format!("{}/?page=${{{{ item }}}}", endpoint.url), BY_LINK, 3);
    let step = step(&world, json!({"forEach": {"items": "[1, 3, 2]", "parallelism": 3}, "http": http})).await;
    assert_eq!(step.output, Some(json!([[1, 2, 3, 4, 5, 6], [5, 6], [3, 4, 5, 6]])), "{}", step.message);
    assert_eq!((endpoint.all().len(), keys(&endpoint.all()).len()), (6, 6));
}

#[tokio::test]
async fn each_page_has_its_own_attempts_and_a_restart_goes_on_from_the_page_that_was_cut_off() {
    let world = World::new().await;
    let is_held = |request: &Received| request.path == "/?page=2" && request.earlier == 1;
    let answer = |request: &Received| if request.earlier == 0 { reply(503, json!({})) } else { page(request) };
    let endpoint = Endpoint::gated_with(&Gate::default(), is_held, answer).await;
    let operator = world.operator(&[]).await;
    let step = json!({"name": "a", "retry": {"attempts": 2}, "http": listing(&endpoint.url, BY_LINK, 9)});
    world.try_create("run", json!({"steps": [step]})).await.unwrap();
    endpoint.receives(4).await;
    operator.kill().await;

    let _operator = world.operator(&[]).await;
    assert_eq!(world.reaches("run", Phase::Succeeded).await.steps[0].output, Some(json!([1, 2, 3, 4, 5, 6])));
    assert_eq!(paths(&endpoint), ["/", "/", "/?page=2", "/?page=2", "/?page=2", "/?page=3", "/?page=3"]);
    assert_eq!((keys(&endpoint.at("/?page=2")).len(), keys(&endpoint.all()).len()), (1, 3));
}

#[tokio::test]
async fn a_listing_that_cannot_be_read_to_its_end_fails_and_says_why() {
    let (world, elsewhere) = (World::new().await, Endpoint::never_done().await);
    let endpoint = Endpoint::start(async |request| page(&request)).await;
    let _operator = world.operator(&[]).await;
    for (next, reason, words) in [
        (BY_LINK, Reason::TooManyPages, "more than 2 pages; raise pages.max"),
        (&format!("'{}/next'", elsewhere.url), Reason::InvalidRequest, "another scheme, host or port"),
        ("'c3Vyc29y'", Reason::InvalidRequest, "to send it as a query parameter"),
        ("response.body.next", Reason::ExpressionFailed, "must be a URL, a map of query parameters, or null"),
        ("response.body.nxt", Reason::ExpressionFailed, "http.pages.next"),
    ] {
        assert_failed(&call(&world, listing(&endpoint.url, next, 2)).await, reason, words);
    }
    let mut large = listing(&endpoint.url, BY_LINK, 3);
    large["output"] = "[params.text]".into();
    let spec = json!({"params": {"text": "x".repeat(12_000)}, "steps": [{"name": "a", "http": large}]});
    assert_failed(&run(&world, spec).await.steps[0], Reason::OutputTooLarge, "use http.output");
    assert_eq!(elsewhere.all().len(), 0);
}

#[tokio::test]
async fn a_secret_that_the_link_to_the_next_page_repeats_is_sent_and_not_stored() {
    let (world, endpoint) = (World::new().await, Endpoint::start(async |request| page(&request)).await);
    world.secret("api", json!({"key": "hunter22"})).await;
    let _operator = world.operator(&[]).await;
    let mut http = listing(&format!("{}/?key=${{{{ secrets.key }}}}", endpoint.url), BY_LINK, 3);
    http["secrets"] = json!({"key": {"name": "api", "key": "key"}});
    world.try_create("run", json!({"steps": [{"name": "a", "http": http}]})).await.unwrap();
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(paths(&endpoint), ["/?key=hunter22", "/?page=2&key=hunter22", "/?page=3&key=hunter22"]);
    assert!(!format!("{:?}", world.history.of("run")).contains("hunter"));
}
