//! Responses that hold a Secret, are damaged, or are one page of many.

use serde_json::Value;

use super::*;
use crate::engine::{Answer, HttpResponse, PageUrls, ResponseBody};

const SECRET: &str = "airflow";
const JSON: &str = "application/json";
const BY_CURSOR: &str = "{'c': response.body.?next.orValue(null)}";

/// The response to a call that has sent [`SECRET`].
fn response(status: u16, content_type: &str, body: impl ToString) -> HttpResponse {
    let body = ResponseBody::new(body.to_string().into(), Some(content_type));
    let mut response =
        HttpResponse::new("GET http://host/".to_owned(), status, json!({"set-cookie": "id=c00kie"}), body);
    response.mask.add(SECRET);
    response
}

/// Answers the latest call.
fn give(run: &mut Simulation, mut response: HttpResponse) {
    let request = &run.sent.last().unwrap().1;
    response.pages =
        request.first_page.clone().map(|first| Box::new(PageUrls { first: *first, current: request.url.clone() }));
    response.to = request.describe();
    run.answer(&Outcome::Answered(Answer::Http(response)));
}

/// Starts a step `a` with these `http` fields, and then a step `b` that sends what `reader` gives.
fn start(mut http: Value, reader: &str) -> Simulation {
    http["url"] = "http://host".into();
    let reader = json!({"url": "http://host", "body": [format!("${{{{ {reader} }}}}")]});
    let steps = json!([{"name": "a", "http": http}, {"name": "b", "needs": ["a"], "http": reader}]);
    Simulation::start(&json!({"steps": steps}).to_string())
}

fn listing(next: &str) -> Simulation {
    start(json!({"pages": {"next": next, "max": 9}, "output": "response.body.?items.orValue([])"}), "steps.a.output[1]")
}

/// What `b` has sent, or else the message of the step that has failed.
fn read(run: &Simulation) -> Result<Value, String> {
    let Some((_, sent)) = run.sent.iter().find(|(name, _)| name == "b") else {
        assert_eq!(run.phase(), Phase::Failed);
        return Err(run.status().standing.message.clone());
    };
    Ok(serde_json::from_slice::<Value>(sent.body.as_ref().unwrap()).unwrap()[0].take())
}

#[track_caller]
fn assert_fails(run: &Simulation, words: &str) {
    let result = read(run);
    assert!(result.as_ref().is_err_and(|message| message.contains(words)), "{result:?}");
}

#[test]
fn a_later_step_gets_data_unchanged_or_fails_on_the_part_that_held_a_secret() {
    let after = |reader: &str| {
        let mut run = start(json!({}), &reader.replace('$', "steps.a.output.body"));
        let dags = json!([{"id": 1, "name": "airflow_cleanup"}, {"id": 2, "name": "card ***4"}]);
        give(&mut run, response(200, JSON, json!({"dags": dags, "about": {"airflow_version": 3, "up": true}})));
        assert!(!format!("{:?}", run.status()).contains(SECRET));
        run
    };
    for (reader, expected) in [
        ("$.dags.map(dag, dag.id)", json!([1, 2])),
        ("$.dags.filter(dag, dag.id == 2)[0].name", json!("card ***4")),
        ("[size($.dags), $.keys()]", json!([2, ["about", "dags"]])),
        ("[$.about.up, $.about['up'], $.?about.up.value(), has($.about.up), $.about != null]", json!(vec![true; 5])),
    ] {
        assert_eq!(read(&after(reader)), Ok(expected), "{reader}");
    }
    for reader in [
        "$.dags[0].name",
        "$.dags[0].?name.orValue('')",
        "$.dags.exists(dag, dag.name == 'x' || true)",
        "'x' in $.dags.map(dag, dag.name)",
        "$.dags",
        "json.encode($)",
        "$.about",
        "json.encode($.about)",
        "$.about.?other.orValue(0)",
        "has($.about.other)",
        "'other' in $.about",
        "$.about.map(key, key)",
        "$.about['***_version']",
    ] {
        assert_fails(&after(reader), "held a Secret's value");
    }
    for reader in ["$.about.keys()", "size($.about)", "{}.merge($.about)"] {
        assert_fails(&after(reader), "Secret");
    }
}

#[test]
fn what_was_masked_on_an_earlier_page_stays_unreadable_and_the_step_says_so() {
    for (first, expected) in [(json!([SECRET, "plain"]), Some(json!("plain"))), (json!(["plain", SECRET]), None)] {
        let mut run = listing(BY_CURSOR);
        give(&mut run, response(200, JSON, json!({"items": first, "next": 2})));
        give(&mut run, response(200, JSON, json!({"items": ["last"]})));
        assert_eq!(read(&run).ok(), expected);
        assert!(run.step("a").message.contains("stored as ***"), "{}", run.step("a").message);
    }
}

#[test]
fn a_step_repeats_the_note_of_its_first_item_that_has_one() {
    let mut run =
        Simulation::start("steps: [{name: a, forEach: {items: '[1,2,3,4]', parallelism: 1}, http: {url: 'http://h'}}]");
    for note in [None, Some("a POST became a GET"), Some("again"), None] {
        give(&mut run, HttpResponse { redirect_note: note.map(str::to_owned), ..response(200, JSON, 1) });
    }
    assert_eq!(run.phase(), Phase::Succeeded);
    assert_eq!(run.step("a").message, "item 1 of 4, and perhaps later ones: a POST became a GET");
    assert_eq!(run.step("a").work().len(), 1);
}

#[test]
fn a_failed_step_does_not_store_what_its_output_was_to_keep_out() {
    let kept = |http: Value, status| {
        let mut run = start(http, "1");
        give(&mut run, response(status, JSON, json!({"token": "t0ken"})));
        assert_eq!(run.step("a").phase, StepPhase::Failed);
        run.step("a").output.clone().unwrap()
    };
    assert_eq!(kept(json!({"output": "response.body.usr"}), 200), json!({"status": 200}));
    assert_eq!(kept(json!({"output": "1", "successIf": "false"}), 200), json!({"status": 200}));
    assert_eq!(kept(json!({"output": "1"}), 302), json!({"status": 302}));
    let refusal = kept(json!({"output": "1"}), 404);
    assert!(refusal["body"]["token"] == "t0ken" && !refusal.to_string().contains("c00kie"), "{refusal}");
}

#[test]
fn damaged_json_fails_its_readers_and_other_text_under_that_type_stays_text() {
    for damaged in [r#"{"items": [1, 2"#, r#"{"items": ["\ud83d"]}"#] {
        for (http, reader) in [
            (json!({"output": "response.body.?items.orValue([])"}), "1"),
            (json!({}), "steps.a.output.body.?items.orValue([])"),
        ] {
            let mut run = start(http, reader);
            give(&mut run, response(200, JSON, damaged));
            assert_fails(&run, "the body is damaged JSON");
        }
        let mut run = start(json!({"until": "!has(response.body.busy)"}), "1");
        give(&mut run, response(200, JSON, damaged));
        assert_eq!(run.status().reason, Some(Reason::UntilFalse));
    }
    for (content_type, text, output) in [
        (JSON, "OK", "response.body"),
        (JSON, "", "response.body"),
        (JSON, "{\"a\":1}\n{\"a\":2}\n", "response.body"),
        (JSON, "[1", "response.text"),
        ("text/plain", "[INFO] done", "response.body"),
    ] {
        let mut run = start(json!({"output": output}), "steps.a.output");
        give(&mut run, response(200, content_type, text));
        assert_eq!(read(&run), Ok(json!(text)));
    }
}

#[test]
fn a_page_without_fields_is_not_taken_for_the_last() {
    let second = |status, content_type, text| {
        let mut run = listing(BY_CURSOR);
        give(&mut run, response(200, JSON, json!({"items": [1, 2], "next": "x"})));
        give(&mut run, response(status, content_type, text));
        run
    };
    assert_fails(&second(200, "text/html", "<h1>Back soon</h1>"), "whether the listing is complete (page 2)");
    assert_fails(&second(200, JSON, "\"Back soon\""), "not a JSON object or list");
    assert_fails(&second(200, "text/plain", "{\"items\": ["), "not a JSON object or list");
    assert_fails(&second(200, JSON, "{\"items\": ["), "damaged JSON");
    assert_fails(&second(409, JSON, "{}"), "GET http://host/ (page 2) answered 409");
    assert_eq!(read(&second(204, JSON, "")), Ok(json!(2)));
}

#[test]
fn a_null_cursor_beside_a_constant_does_not_start_the_listing_again() {
    let mut run = listing("{'c': response.body.next, 'version': response.body.version, 'limit': 2}");
    give(&mut run, response(200, JSON, json!({"next": "x", "version": null})));
    assert_eq!(run.sent[1].1.url.query(), Some("c=x&limit=2"));
    give(&mut run, response(200, JSON, json!({"next": null, "version": null})));
    assert_fails(&run, "move the parameters that stay the same to http.query");
}

#[test]
fn a_cursor_with_a_slash_is_not_taken_for_a_url() {
    let after = |next: &str| {
        let mut run = listing("response.body.next");
        give(&mut run, response(200, JSON, json!({"next": next})));
        run
    };
    assert_fails(&after("eyJpZCI6/Mn0="), "to send it as a query parameter");
    for next in ["/l?p=2", "l?p=2", "./l?p=2", "HTTP://host/l?p=2"] {
        assert_eq!(after(next).sent[1].1.url.as_str(), "http://host/l?p=2");
    }
}

#[test]
fn a_refused_redirect_fails_a_step_that_polls() {
    let mut run = start(json!({"until": "true"}), "1");
    give(&mut run, HttpResponse { failure: Some("it has moved".to_owned()), ..response(301, JSON, "") });
    assert_fails(&run, "it has moved");
}

#[test]
fn a_response_past_the_limit_fails_only_its_readers() {
    let after = |http, reader| {
        let mut run = start(http, reader);
        give(&mut run, HttpResponse { body: ResponseBody::past_limit(), ..response(201, JSON, "") });
        run
    };
    assert_eq!(read(&after(json!({}), "steps.a.output.status")), Ok(json!(201)));
    assert_fails(&after(json!({}), "steps.a.output.body"), "larger than 4 MiB");
    for field in ["output", "successIf", "until"] {
        assert_eq!(after(json!({field: "has(response.body.id)"}), "1").status().reason, Some(Reason::ResponseTooLarge));
    }
}

#[test]
fn a_listing_ends_at_null_or_an_empty_link() {
    for end in [json!(null), json!("")] {
        let mut run = listing("response.body.next");
        give(&mut run, response(200, JSON, json!({"items": [1], "next": "/?page=2"})));
        give(&mut run, response(200, JSON, json!({"items": [2], "next": end})));
        assert_eq!(read(&run), Ok(json!(2)));
    }
}

#[test]
fn a_listing_that_reaches_its_limit_says_whether_it_was_going_round() {
    for (next, advice) in [("/?page=2", "it gives the page that was just read"), ("/?page=3", "raise pages.max")] {
        let mut run = start(json!({"pages": {"next": "response.body.next", "max": 2}, "output": "[]"}), "1");
        give(&mut run, response(200, JSON, json!({"next": "/?page=2"})));
        give(&mut run, response(200, JSON, json!({"next": next})));
        assert_fails(&run, advice);
    }
}

#[test]
fn a_next_page_is_not_stored_if_its_url_is_too_long_or_holds_a_secret() {
    let token = "a-long-and-distinctive-token";
    for (cursor, problem) in [("x".repeat(9000), "longer than 8 KiB"), (token.to_owned(), "holds a Secret")] {
        let mut run = listing(BY_CURSOR);
        let mut page = response(200, JSON, json!({"next": cursor}));
        page.mask.add(token);
        give(&mut run, page);
        assert_fails(&run, problem);
        assert!(!format!("{:?}", run.status()).contains(token));
    }
}
