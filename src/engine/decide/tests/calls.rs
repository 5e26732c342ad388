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
