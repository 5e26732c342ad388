//! Which commands `why` offers for each reason.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

/// What is offered for an Execution whose one step, or which itself, is in this phase for this reason. Each command is
/// given without its namespace, and advice that has none as `-`.
fn offered(phase: &str, reason: &str) -> Vec<String> {
    let has_ended = matches!(phase, "Failed" | "Cancelled");
    let step = match reason {
        "AwaitingEvent" | "ChainGap" => json!({"name": "a", "event": {"type": "go"}}),
        _ => json!({"name": "a", "policy": "p", "http": {"url": "http://h"}, "undo": {"sleep": 0}}),
    };
    let mut object = json!({
        "metadata": {"name": "run", "namespace": "ns"},
        "spec": {"steps": [step], "resumeFrom": {"name": "source"}},
        "status": {
            "phase": phase, "reason": reason, "finishedAt": has_ended.then_some("2026-01-01T00:00:00Z"),
            "resumedFrom": {"uid": "u", "spec": {}},
        },
    });
    let own = |name: &str| json!([{"name": name, "phase": phase, "reason": reason}]);
    let status: &mut Value = &mut object["status"];
    match reason {
        "Superseded" => status["supersededBy"] = "next".into(),
        "UndoFailed" => {
            (status["steps"], status["undo"]) = (json!([{"name": "a", "phase": "Succeeded"}]), own("a.undo"));
        }
        "SourceMissing" | "SourceNotResumable" | "AlreadyResumed" | "AwaitingSource" => {}
        "TemplateMissing" | "InvalidSpec" | "InvalidParams" | "SpecTooLarge" | "Undecodable" => {}
        _ => (status["step"], status["steps"]) = ("a".into(), own("a")),
    }
    let advice = for_execution(&serde_json::from_value(object).unwrap(), &CommandBuilder::default());
    let bare = |command: String| command.trim_start_matches("redrive ").replace(" -n ns", "");
    advice.into_iter().map(|advice| advice.command.map_or("-".to_owned(), bare)).collect()
}

#[test]
fn every_reason_has_its_commands() {
    let outside = "CallFailed TimedOut BulkheadFull Interrupted EgressDenied FailIfTrue DeadlineExceeded JobFailed";
    let own = "InvalidJob InvalidResource InvalidRequest ExpressionFailed TooManyItems TooManyPages ResponseTooLarge OutputTooLarge";
    let of_pods = "ImagePullBackOff ErrImageNeverPull CreateContainerConfigError CreateContainerError CrashLoopBackOff \
        Unschedulable PodPending";
    let table: &[(&str, &str, &[&str])] = &[
        ("Waiting", "Sleeping Queued Retrying RateLimited BulkheadQueued", &[]),
        ("Succeeded", "WhenFalse NeedSkipped ExecutionFailed ExecutionCancelled Overridden NothingToUndo", &[]),
        ("Blocked", "AwaitingEvent ChainGap", &["send run --type go"]),
        ("Blocked", "PolicyMissing TemplateMissing", &["-"]),
        ("Blocked", "CircuitOpen", &["kubectl get steppolicy p"]),
        ("Blocked", "SecretMissing", &["wake run"]),
        (
            "Blocked",
            "UntilFalse RetriesExhausted Forbidden KindMissing ObjectMissing",
            &["wake run", "skip run --step a"],
        ),
        // These have no Job here. The next test gives them one.
        ("Blocked", of_pods, &["wake run", "skip run --step a"]),
        ("Blocked", outside, &["wake run", "skip run --step a"]),
        ("Blocked", own, &["retry run", "skip run --step a"]),
        ("Blocked", "InvalidImageName", &["retry run", "skip run --step a"]),
        ("Blocked", "QueryFailed", &["wake run", "retry run", "skip run --step a"]),
        ("Failed", "QueryFailed", &["retry run", "retry run --skip a"]),
        ("Blocked", "UndoFailed", &["wake run", "skip run --step a.undo"]),
        ("Blocked", "Undecodable", &["kubectl edit execution run"]),
        ("Failed", outside, &["retry run", "retry run --skip a"]),
        ("Failed", own, &["retry run", "retry run --skip a"]),
        ("Failed", "FinallyFailed", &["retry run", "retry run --skip a"]),
        ("Failed", "InvalidSpec", &["retry run"]),
        ("Failed", "InvalidParams", &["retry run -p 'NAME=VALUE'"]),
        ("Blocked", "WorkspaceLost", &["retry run", "wake run"]),
        ("Failed", "SpecTooLarge", &["rerun run"]),
        ("Failed", "SourceMissing", &["kubectl get executions"]),
        ("Failed", "SourceNotResumable AlreadyResumed", &["why source"]),
        ("Waiting", "AwaitingSource", &["why source"]),
        ("Waiting", "AwaitingChild", &[]),
        ("Blocked", "ChildStuck", &["-"]),
        ("Failed", "ChildFailed TooManyChildren ConcurrencyDeadlock", &["retry run", "retry run --skip a"]),
        ("Waiting", "ConcurrencyQueued", &["-"]),
        ("Cancelled", "ConcurrencySkipped", &["retry run", "rerun run"]),
        ("Cancelled", "Superseded", &["why next"]),
    ];
    let mut untested = BTreeSet::from_iter(Reason::WORDS.iter().copied());
    for (phase, reasons, commands) in table {
        for reason in reasons.split_whitespace() {
            assert_eq!(offered(phase, reason), *commands, "{phase} as {reason}");
            untested.remove(reason);
        }
    }
    assert_eq!(untested, BTreeSet::new());
}

fn commands_for(spec: Value, status: Value) -> Vec<String> {
    let object = json!({"metadata": {"name": "run", "namespace": "ns"}, "spec": spec, "status": status});
    let advice = for_execution(&serde_json::from_value(object).unwrap(), &CommandBuilder::default());
    advice.into_iter().filter_map(|advice| advice.command).collect()
}

#[test]
fn a_pod_is_described_while_it_does_not_run_and_its_logs_are_read_once_it_has_failed() {
    let offered = |phase: &str, reason: &str, job: Value| {
        let steps = json!([{"name": "a", "phase": phase, "reason": reason, "job": job}]);
        commands_for(json!({"steps": [{"name": "a", "sleep": 0}]}), json!({"phase": phase, "steps": steps})).remove(0)
    };
    let (at, pods) = ("2026-01-01T00:00:00Z", "-l 'batch.kubernetes.io/job-name=j'");
    let live = json!({"name": "j", "createdAt": at});
    assert_eq!(offered("Blocked", "Unschedulable", live), format!("kubectl describe 'jobs,pods' {pods} -n ns"));
    for phase in ["Failed", "Blocked"] {
        let ended = json!({"name": "j", "createdAt": at, "endedAt": at});
        assert_eq!(offered(phase, "JobFailed", ended), "redrive logs run --step a -n ns");
    }
}

#[test]
fn a_step_whose_output_is_read_is_not_offered_to_be_skipped_without_one() {
    let offered = |phase: &str| {
        let reader = json!({"name": "b", "needs": ["a"], "when": "steps.a.output.ok", "sleep": 0});
        let steps = json!([{"name": "a", "phase": phase, "reason": "CallFailed"}]);
        let end = (phase == "Failed").then_some("2026-01-01T00:00:00Z");
        let status = json!({"phase": phase, "reason": "CallFailed", "step": "a", "steps": steps, "finishedAt": end});
        commands_for(json!({"steps": [{"name": "a", "sleep": 0}, reader]}), status)
    };
    assert_eq!(offered("Blocked")[1], "redrive skip run --step a --output JSON -n ns");
    assert_eq!(offered("Failed"), ["redrive retry run -n ns"]);
}

#[test]
fn a_question_is_shown_with_the_fields_of_its_answer() {
    let schema = json!({"required": ["ok"], "properties": {"ok": {"type": "boolean"}, "comment": {}}});
    let event = json!({"type": "review", "prompt": "Ship\u{1b}it?", "schema": schema});
    let steps = json!([{"name": "a", "phase": "Blocked", "reason": "AwaitingEvent"}]);
    let object = json!({
        "metadata": {"name": "run", "namespace": "ns"},
        "spec": {"steps": [{"name": "a", "event": event}]},
        "status": {"phase": "Blocked", "reason": "AwaitingEvent", "step": "a", "steps": steps},
    });
    let advice = for_execution(&serde_json::from_value(object).unwrap(), &CommandBuilder::default());
    assert_eq!(advice[0].text, r#"It asks "Ship it?" Answer with a JSON object, with ok, comment (optional):"#);
    assert_eq!(advice[0].command.as_deref(), Some("redrive send run --type review --data JSON -n ns"));
}
