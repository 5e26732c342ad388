use super::*;

fn call(http: &str) -> Simulation {
    Simulation::start(&format!("steps: [{{name: a, http: {{url: 'http://host', {http}}}}}]"))
}

#[test]
fn success_is_2xx_unless_success_if_says_otherwise() {
    for (http, status, phase) in [
        ("", 204, Phase::Succeeded),
        ("", 404, Phase::Failed),
        ("successIf: response.status == 404", 404, Phase::Succeeded),
        ("successIf: response.status == 404", 200, Phase::Failed),
        ("successIf: response.body.ok", 200, Phase::Failed),
    ] {
        let mut run = call(http);
        run.answer(&answer(status, json!("")));
        assert_eq!(run.phase(), phase, "{http} on {status}");
    }
}

#[test]
fn under_until_a_failed_call_or_a_strange_answer_blocks() {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    for (outcome, reason, words) in [
        (answer(503, json!("busy")), Reason::CallFailed, "answered 503: busy"),
        (Outcome::Unanswered("refused".to_owned()), Reason::CallFailed, "refused"),
        (answer(200, json!({})), Reason::UntilFalse, r#"spec.steps[0].http.until: no such key "done""#),
    ] {
        run.answer(&outcome);
        assert_eq!((run.phase(), run.status().reason), (Phase::Blocked, Some(reason)));
        assert!(run.status().standing.message.contains(words), "{}", run.status().standing.message);
        run.poll();
    }
}

#[test]
fn each_poll_has_its_own_key_unless_it_is_a_resend() {
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    run.answer(&not_yet());
    run.poll();
    run.restart();
    run.poll();
    let keys = run.keys();
    assert!(keys[0] != keys[1] && keys[1] == keys[2], "{keys:?}");
}

#[test]
fn a_call_that_must_not_be_resent_fails_as_interrupted() {
    let mut run = call("resend: false");
    run.restart();
    assert_eq!((run.phase(), run.status().reason, run.sent.len()), (Phase::Failed, Some(Reason::Interrupted), 1));
}

#[test]
fn a_missing_secret_blocks_and_spends_no_attempt() {
    let mut run = call("");
    run.answer(&Outcome::NotSent(Cause::new(Reason::SecretMissing, "no Secret")));
    assert_eq!((run.status().reason, run.step("a").attempts), (Some(Reason::SecretMissing), 0));
    run.poll();
    run.answer(&done());
    assert_eq!((run.phase(), run.step("a").attempts), (Phase::Succeeded, 1));
}

#[test]
fn a_queued_call_waits_without_an_attempt_or_a_poll() {
    let mut run = Simulation::start("steps: [{name: s, sleep: 1s}, {name: a, needs: [s], http: {url: 'http://host'}}]");
    run.admission = Admission::Wait(Cause::new(Reason::Queued, "full"));
    run.wait(1);
    run.wait(100_000);
    assert_eq!((run.phase(), run.step("a").attempts, run.budget().since()), (Phase::Waiting, 0, None));
    run.admission = Admission::Go { is_probe: false };
    run.reconcile();
    assert_eq!((run.phase(), run.sent.len()), (Phase::Running, 1));
}

#[test]
fn an_output_past_a_limit_fails_with_advice() {
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    let bodies = [json!("x".repeat(33_000)), json!("<".repeat(6_000)), json!("x".repeat(1 << 20)), deep];
    let reserved_key = answer_with_headers(200, json!({"$serde_json::private::RawValue": 5}), json!(""));
    for outcome in bodies.map(|body| answer(200, body)).into_iter().chain([reserved_key]) {
        let mut run = Simulation::start("steps: [{name: a, http: {url: 'http://host', output: response}}]");
        run.answer(&outcome);
        assert_eq!((run.status().reason, &run.step("a").output), (Some(Reason::OutputTooLarge), &None));
        assert!(run.status().standing.message.contains("http.output"));
    }
}

#[test]
fn outputs_are_bounded_together() {
    let steps: Vec<_> = (0..9)
        .map(|n| json!({"name": format!("s{n}"), "http": {"url": "http://host", "output": "response"}}))
        .collect();
    let mut run = Simulation::start(&json!({"steps": steps}).to_string());
    run.answer(&answer(200, json!("x".repeat(32_000))));
    assert_eq!((run.status().done.as_str(), run.status().reason), ("8/9", Some(Reason::OutputTooLarge)));
}

#[test]
fn a_resend_that_is_withheld_is_still_the_same_attempt() {
    let mut run = call("");
    run.restart();
    run.answer(&Outcome::NotSent(Cause::new(Reason::SecretMissing, "no Secret")));
    assert_eq!(run.step("a").attempts, 1);
    run.poll();
    assert_eq!((run.step("a").attempts, run.sent.len()), (1, 3));
}

#[test]
fn a_409_is_retried_only_if_the_same_key_may_have_arrived_before() {
    let cases = [
        (Outcome::TimedOut(String::new()), 409, Phase::Waiting),
        (Outcome::TimedOut(String::new()), 404, Phase::Failed),
        (Outcome::Unreachable(String::new()), 409, Phase::Failed),
    ];
    for (first, status, phase) in cases {
        let mut run = Simulation::start(&format!("steps: [{}]", call_step("a", "retry: {attempts: 3}")));
        run.answer(&first);
        run.wait(60);
        run.answer(&answer(status, json!("")));
        assert_eq!(run.phase(), phase, "{first:?} {status}");
    }
}

#[test]
fn retry_if_has_a_failure_retried_that_would_otherwise_be_final() {
    for (http, status) in [("", 400), ("successIf: 'false'", 200)] {
        for (code, phase) in [("busy", Phase::Waiting), ("wrong", Phase::Failed)] {
            let retry = "retry: {if: response.body.code == 'busy'}";
            let mut run =
                Simulation::start(&format!("steps: [{{name: a, {retry}, http: {{url: 'http://host', {http}}}}}]"));
            run.answer(&answer(status, json!({"code": code})));
            assert_eq!(run.phase(), phase, "{status} {code}");
        }
    }
}

#[test]
fn a_call_that_ends_in_a_permanent_error_may_have_acted_unless_it_was_never_made() {
    for (reason, may_have_acted) in [(Reason::ResponseTooLarge, true), (Reason::EgressDenied, false)] {
        let mut run = call("");
        run.answer(&Outcome::PermanentError(Cause::new(reason, "")));
        assert_eq!((run.phase(), run.step("a").may_have_acted), (Phase::Failed, Some(may_have_acted)));
    }
}

#[test]
fn a_refusal_counts_against_a_breaker_only_if_it_says_when_to_come_back() {
    for (status, is_healthy) in [(200, true), (399, true), (400, false), (403, false)] {
        let outcome = answer_with_headers(status, json!({"retry-after": "5"}), json!(""));
        assert_eq!([outcome.is_healthy(), answer(status, json!("")).is_healthy()], [Some(is_healthy), Some(true)]);
    }
}

#[test]
fn a_secret_that_has_changed_resumes_a_tombstone() {
    let missing = Outcome::NotSent(Cause::new(Reason::SecretMissing, ""));
    let mut run = Simulation::start(&format!("{{giveUp: {{maxNoops: 1}}, steps: [{}]}}", call_step("a", "")));
    run.answer(&missing);
    run.poll();
    run.answer(&missing);
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.is_healed = true;
    assert_eq!((run.reconcile(), run.sent.len()), (Some(Stage::Resumed), 3));
}

#[test]
fn a_callback_url_needs_a_public_url() {
    let run = call("body: \"${{ callbackUrl('done') }}\"");
    assert!(run.step("a").message.contains("--public-url"), "{}", run.step("a").message);
}

#[test]
fn a_step_reads_the_secrets_that_it_declares() {
    let run = call("secrets: {token: {name: s, key: k}}, headers: {x-token: '${{ secrets.token }}'}");
    assert_eq!(run.sent[0].1.headers["x-token"], "secret token");
}
