//! The form at a callback URL, `event.schema`, and `event.by` with the admission policy that guards it.

use redrive::api::{Phase, StepPhase};
use serde_json::{Value, json};

use crate::{callbacks::PUBLIC_URL, chart, harness::*};

const REVIEW: &str = r#"
  - name: review
    event:
      type: review
      prompt: "Provision a database for ${{ params.team }}?\nIt is billed by the hour."
      schema:
        type: object
        required: [approved, replicas]
        properties:
          approved: {type: boolean, title: "Do you approve?"}
          replicas: {type: integer, minimum: 1, default: 2}
          comment: {type: string, description: The team will read this.}
          regions: {type: array, items: {enum: [eu, us]}}
          ticket: {type: string, pattern: "^OPS-[0-9]+$"}"#;
const STAY: &str = "\n  - {name: stay, sleep: 1d}";
const TEAM: &str = "<script>alert(1)</script>&amp;\"><b>aVeryLongNameWithNoPlaceAtWhichToBreakItOnAPhone";
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

/// An Execution named `run`, and its callback URL for the type `review`.
struct Approval {
    world: World,
    operator: Operator,
    url: String,
}

impl Approval {
    async fn of(steps: &str) -> Self {
        let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
        let operator = world.operator(&["--public-url", PUBLIC_URL, "--callback-secret", &world.namespace]).await;
        let ask = json!({"name": "ask", "http": {"url": endpoint.url, "body": "${{ callbackUrl('review') }}"}});
        world.create("run", &format!("params: {}\nsteps:\n  - {ask}{steps}", json!({"team": TEAM}))).await;
        let url = endpoint.receives(1).await.remove(0).body.replace(PUBLIC_URL, &operator.url);
        world.history.first("run", |status| status.steps.first().is_some_and(|ask| ask.phase.is_final())).await;
        Self { world, operator, url }
    }

    async fn get(&self, query: &str) -> (u16, String) {
        let response = self.operator.http.get(format!("{}{query}", self.url)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn post(&self, query: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let request = self.operator.http.post(format!("{}{query}", self.url)).body(body.to_owned());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// One field of each stored event.
    async fn stored(&self, field: &str) -> Value {
        let events = self.world.executions.get("run").await.unwrap().spec.events;
        events.iter().map(|event| json!(event)[field].take()).collect()
    }
}

/// The body that the form on this page sends, with these fields filled in.
fn answer(page: &str, fields: &str) -> String {
    let (_, rest) = page.split_once(r#"name="redrive.dev/question" value=""#).unwrap_or_else(|| panic!("{page}"));
    format!("redrive.dev%2Fquestion={}&{fields}", rest.split('"').next().unwrap())
}

#[track_caller]
fn assert_says((status, body): (u16, String), expected: u16, words: &str) {
    assert!(status == expected && body.contains(words), "{status} {body}");
}

#[tokio::test]
async fn a_person_answers_in_a_browser_on_a_phone() {
    let steps = format!("{REVIEW}{STAY}");
    let (approval, browser) = tokio::join!(Approval::of(&steps), Browser::start());
    let mut backgrounds = Vec::new();
    for (width, scheme) in [(1200, "light"), (360, "dark"), (320, "light")] {
        browser.emulate(width, scheme).await;
        browser.goto(&approval.url).await.unwrap();
        browser.shows(&format!("Provision a database for {TEAM}?")).await;
        let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
        assert_eq!(browser.evaluate(&format!("[innerWidth, {overflow}]")).await, json!([width, 0]));
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
        browser.keep_screenshot(&format!("form-{width}-{scheme}")).await;
    }
    assert_ne!(backgrounds[0], backgrounds[1], "the content policy must let the style sheet through");
    assert_eq!(browser.evaluate("document.querySelectorAll('script, b').length").await, 0);
    assert_eq!(browser.evaluate("document.forms[0].checkValidity()").await, false, "no answer is chosen beforehand");

    // What the schema refuses comes back with all that was entered.
    let comment = "\nZoë says: </textarea> 1 + 1 & more";
    browser.click("[name=approved][value=true]").await;
    browser.click("[name=regions][value=us]").await;
    browser.fill("comment", comment).await;
    browser.fill("ticket", "\"7\"").await;
    browser.click("button").await;
    browser.shows("Your answer was not recorded. data.ticket: ").await;
    browser.keep_screenshot("form-refused").await;
    assert_eq!(approval.stored("data").await, json!([]));

    browser.fill("ticket", "").await;
    browser.click("button").await;
    browser.shows("Your answer has been recorded").await;
    browser.keep_screenshot("form-recorded").await;
    let status =
        approval.world.history.first("run", |status| status.steps.iter().any(|it| it.event_id.is_some())).await;
    let event = status.steps[1].output.as_ref().unwrap();
    assert_eq!(event["data"], json!({"approved": true, "replicas": 2, "comment": comment, "regions": ["us"]}));
    assert_eq!(event["by"], "callback");

    browser.goto(&approval.url).await.unwrap();
    browser.shows("This question has been answered").await;
    assert_eq!(browser.evaluate("document.forms.length").await, 0);
}

#[tokio::test]
async fn opening_the_link_changes_nothing_and_says_how_things_stand() {
    let approval = Approval::of(REVIEW).await;
    let page = approval.operator.http.get(&approval.url).send().await.unwrap();
    let header = |name| page.headers()[name].to_str().unwrap();
    assert_eq!([header("cache-control"), header("referrer-policy")], ["no-store", "no-referrer"]);
    assert!(header("content-security-policy").starts_with("default-src 'none';"));
    let page = page.text().await.unwrap();
    assert_says(approval.get("?approved=true&replicas=1").await, 200, "<form");
    assert_eq!(approval.operator.http.head(&approval.url).send().await.unwrap().status(), 200);
    assert_eq!(approval.world.executions.get("run").await.unwrap().metadata.generation, Some(1));
    assert_says(approval.get("x").await, 403, "This link is not valid");
    let from_browser = [FORM, ("accept", "text/html,application/xhtml+xml")];
    assert_says(approval.post("x", &from_browser, "approved=true").await, 403, "This link is not valid");

    approval.world.redrive(&["cancel", "run"]).await;
    approval.world.reaches("run", Phase::Cancelled).await;
    assert_says(approval.get("").await, 200, "This run has ended");
    let late = approval.post("", &[FORM], &answer(&page, "approved=true&replicas=1")).await;
    assert_says(late, 409, "Your answer was not recorded");

    // The link leads on to a retry.
    approval.world.try_create("again", json!({"resumeFrom": {"name": "run"}})).await.unwrap();
    approval.world.reaches("again", Phase::Blocked).await;
    let fields = answer(&approval.get("").await.1, "approved=true&replicas=1");
    assert_says(approval.post("", &[FORM], &fields).await, 201, "has been recorded");
    approval.world.reaches("again", Phase::Succeeded).await;

    approval.world.kubectl(&["delete", "execution", "run"]).await.unwrap();
    assert_says(approval.get("").await, 404, "This run no longer exists");
}

#[tokio::test]
async fn a_page_that_is_opened_early_shows_the_question_once_its_step_starts() {
    let steps =
        "\n  - {name: gate, event: {type: go}}\n  - {name: a, needs: [gate], event: {type: review, prompt: Ready?}}";
    let (approval, browser) = tokio::join!(Approval::of(steps), Browser::start());
    browser.goto(&approval.url).await.unwrap();
    browser.shows("This question is not open yet").await;
    approval.world.redrive(&["send", "run", "--type", "go"]).await;
    browser.shows("Ready?").await;
}

#[tokio::test]
async fn one_of_several_answers_counts_and_none_goes_to_the_next_question() {
    let next = "\n  - {name: next, needs: [review], event: {type: review, prompt: Delete the old one?}}";
    let approval = Approval::of(&format!("{REVIEW}{next}")).await;
    let page = approval.get("").await.1;
    let answers = Vec::from_iter((1..6).map(|count| answer(&page, &format!("approved=true&replicas={count}"))));
    let sent = futures::future::join_all(answers.iter().map(|body| approval.post("", &[FORM], body))).await;
    let statuses = Vec::from_iter(sent.iter().map(|(status, _)| *status));
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 4, "{statuses:?}");
    let first = statuses.iter().position(|status| *status == 201).unwrap();

    let is_asked = |step: &redrive::api::StepStatus| step.phase == StepPhase::Blocked;
    approval.world.history.first("run", |status| status.steps.get(2).is_some_and(is_asked)).await;
    assert_says(approval.post("", &[FORM], &answers[first]).await, 200, "has been recorded");
    let outdated = approval.post("", &[FORM], &answers[(first + 1) % 5]).await;
    assert_says(outdated.clone(), 409, "Delete the old one?");
    assert_eq!(approval.stored("data").await, json!([{"approved": true, "replicas": first + 1}]));
    assert_says(approval.post("", &[FORM], &answer(&outdated.1, "")).await, 201, "has been recorded");
    approval.world.reaches("run", Phase::Succeeded).await;
}

#[tokio::test]
async fn data_that_does_not_fit_is_refused_by_name_and_each_way_in_records_its_sender() {
    let approval = Approval::of(&format!("{REVIEW}\n    forEach: {{items: '[1, 2, 3]'}}")).await;
    let (world, shell) = (&approval.world, Shell::of(&approval.world));
    let route = async |id: &str, data: &str| {
        let url = format!("{}/v1/namespaces/{}/executions/run/events", approval.operator.url, world.namespace);
        let request = approval.operator.http.post(url).bearer_auth(world.cluster.admin_token());
        let response = request.body(json!({"id": id, "type": "review", "data": yaml(data)}).to_string()).send().await;
        let response = response.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    let wrong = r#"{"approved": "yes", "replicas": 1}"#;
    assert_says(route("1", wrong).await, 422, "data.approved: ");
    assert_says(approval.post("", &[], wrong).await, 422, "data.approved: ");
    assert_says(approval.post("", &[FORM], "approved=true&replicas=many").await, 422, "data.replicas: ");
    assert_says(approval.post("", &[], "").await, 422, r#"\"approved\" is a required property"#);
    let refused = shell.quietly(&format!("redrive send run --type review --data '{wrong}'")).await;
    assert!(refused.code == 1 && refused.stderr.contains("data.approved: "), "{}", refused.stderr);
    assert_eq!(approval.stored("id").await, json!([]));

    let right = r#"{"approved": false, "replicas": 1}"#;
    assert_eq!(route("1", right).await.0, 201);
    assert_eq!(approval.post("", &[FORM], "approved=false&replicas=1").await.0, 201);
    world.redrive(&["send", "run", "--type", "review", "--data", right]).await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(approval.stored("data").await, json!(vec![yaml(right); 3]));
    assert_eq!(approval.stored("by").await, json!(["admin", "callback", "admin"]));
}

#[tokio::test]
async fn a_callback_keeps_its_form_and_its_query_and_tells_deliveries_apart() {
    let approval = Approval::of(&format!("\n  - {{name: wait, event: {{type: review}}}}{STAY}")).await;
    assert_says(approval.get("").await, 200, "This link has no form");
    for expected in [201, 200] {
        for (query, header, body) in [
            ("", FORM, "id=007&to=a&to=b+c"),
            // This is what curl sends with -d.
            ("", FORM, r#"{"sum": "1+1=2"}"#),
            ("?item=1&note=a%20b", FORM, "{}"),
            ("?item=2", FORM, "{}"),
            ("", ("Idempotency-Key", "1"), "{}"),
            ("", ("Idempotency-Key", "2"), "{}"),
            ("", ("webhook-id", "1"), "{}"),
        ] {
            assert_eq!(approval.post(query, &[header], body).await.0, expected, "{query} {header:?} {body}");
        }
    }
    assert_says(approval.post("", &[FORM], r#"{"a": "b=c""#).await, 400, "not JSON");
    let multipart = ("content-type", "multipart/form-data; boundary=b");
    assert_says(approval.post("", &[multipart], "--b--").await, 415, "multipart/form-data is not supported");
    assert_says(approval.post("", &[FORM], "who=Zo%EB").await, 400, "UTF-8");
    assert_says(approval.post(&format!("?{}", "x".repeat(9000)), &[], "").await, 414, "8 KiB");
    let data = json!([{"id": "007", "to": ["a", "b c"]}, {"sum": "1+1=2"}, {}, {}, {}, {}, {}]);
    assert_eq!(approval.stored("data").await, data);
    let queries = json!([null, null, {"item": "1", "note": "a b"}, {"item": "2"}, null, null, null]);
    assert_eq!(approval.stored("query").await, queries);
}

#[tokio::test]
async fn the_charts_policy_lets_nobody_but_the_operator_write_another_name() {
    let (world, unserved) = (World::new().await, World::new().await);
    let shell = Shell::of(&world);
    let values = format!("namespaces={{{}}},eventPolicy.trustedUsers={{backup}}", world.namespace);
    let mut objects = chart::render(&values).unwrap();
    objects.retain(|object| object["kind"].as_str().is_some_and(|kind| kind.starts_with("ValidatingAdmissionPolicy")));
    shell.write("policy.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    let many = Vec::from_iter((0..999).map(|id| json!({"id": id.to_string(), "type": "t", "by": "carol"})));
    let spec = |events: Value| json!({"steps": [{"name": "a", "event": {"type": "t"}}], "events": events});
    world.try_create("full", spec(many.into())).await.unwrap();
    world.try_create("run", spec(json!([]))).await.unwrap();
    world.kubectl(&["create", "--filename", shell.folder.join("policy.json").to_str().unwrap()]).await.unwrap();

    let patch = async |user: &str, name: &str, operation: Value| {
        let patch = json!([operation]).to_string();
        let who = ["--as", user, "--as-group", "system:masters"];
        world
            .kubectl(&[&["patch", "execution", name, "--type=json", "--patch", patch.as_str()][..], &who[..]].concat())
            .await
    };
    let add = |id: &str, by: Value| json!({"op": "add", "path": "/spec/events/-", "value": {"id": id, "type": "t", "data": {"ok": "no"}, "by": by}});
    let forged = spec(json!([{"id": "1", "type": "t", "by": "alice"}]));
    let refusal = eventually(async || {
        let created = world.try_create("forged", forged.clone()).await;
        _ = world.executions.delete("forged", &Default::default()).await;
        created.err().ok_or("the policy is not in force yet")
    })
    .await;
    assert!(refusal.contains("must be your own name, admin,"), "{refusal}");
    unserved.try_create("elsewhere", forged).await.unwrap();

    for by in ["alice", "callback", "webhook/payments"] {
        assert!(patch("bob", "run", add("x", by.into())).await.unwrap_err().contains("your own name, bob,"));
    }
    patch("bob", "run", add("own", "bob".into())).await.unwrap();
    patch("bob", "run", add("nameless", Value::Null)).await.unwrap();
    patch("system:serviceaccount:default:redrive", "run", add("relayed", "alice".into())).await.unwrap();
    patch("backup", "run", add("restored", "alice".into())).await.unwrap();
    for (path, value) in
        [("0/by", "alice"), ("1/by", "alice"), ("2/type", "other"), ("2/id", "moved"), ("2/data/ok", "yes")]
    {
        let edit = json!({"op": "add", "path": format!("/spec/events/{path}"), "value": value});
        assert!(patch("bob", "run", edit).await.is_err(), "{path}");
    }
    world.redrive(&["send", "run", "--type", "t"]).await;

    // The rule stays within the API server's limit on cost with as many events as there may be.
    patch("backup", "full", add("last", "alice".into())).await.unwrap();
    patch("bob", "full", json!({"op": "add", "path": "/spec/suspend", "value": true})).await.unwrap();
    patch("bob", "full", json!({"op": "remove", "path": "/spec/events/500"})).await.unwrap();
    assert!(patch("bob", "full", add("500", "carol".into())).await.is_err());
    patch("bob", "full", add("500", "bob".into())).await.unwrap();
    world.kubectl(&["delete", "--filename", shell.folder.join("policy.json").to_str().unwrap()]).await.unwrap();
}
