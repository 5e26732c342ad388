//! `finally`, the deadlines, `suspend` and `cancel`.

use super::*;

const REPORT: &str =
    "finally: [{name: report, http: {url: 'http://host/${{ execution.outcome }}/${{ steps.a.phase }}'}}]";

#[test]
fn finally_runs_after_each_kind_of_end_and_knows_which() {
    type End = fn(&mut Simulation);
    let ends: [(End, _, _, _); 4] = [
        (|run| _ = run.answer(&done()), "/Succeeded/Succeeded", Phase::Succeeded, None),
        (|run| _ = run.answer(&answer(400, json!(""))), "/Failed/Failed", Phase::Failed, Some(Reason::CallFailed)),
        (|run| run.edit(|spec| spec.cancel = true), "/Cancelled/Cancelled", Phase::Cancelled, None),
        (|run| _ = run.wait(30), "/Failed/Cancelled", Phase::Failed, Some(Reason::DeadlineExceeded)),
    ];
    for (end, path, phase, reason) in ends {
        let mut run =
            Simulation::start(&format!("deadline: 30s\nsteps: [{{name: a, http: {{url: 'http://host'}}}}]\n{REPORT}"));
        end(&mut run);
        assert_eq!((run.phase(), run.sent[1].1.url.path()), (Phase::Running, path));
        run.wait(40);
        run.answer(&done());
        assert_eq!((run.phase(), run.status().reason), (phase, reason));
    }
}

#[test]
fn finally_goes_on_past_its_own_failure_which_fails_the_execution() {
    let mut run = Simulation::start(
        "{steps: [{name: a, sleep: 0}], finally: [{name: b, http: {url: 'http://host'}}, {name: c, needs: [b], sleep: 0}]}",
    );
    run.answer(&answer(400, json!("")));
    let seen = (run.phase(), run.status().reason, run.step("c").phase);
    assert_eq!(seen, (Phase::Failed, Some(Reason::FinallyFailed), StepPhase::Succeeded));
}

#[test]
fn a_step_with_a_deadline_fails_then_and_is_not_given_up_on_before() {
    let mut run = Simulation::start(&format!(
        "{{giveUp: {{maxNoops: 1}}, steps: [{}]}}",
        UNTIL.replace("poll,", "a, deadline: 1h,")
    ));
    while !run.execution.has_ended() {
        run.answer(&not_yet());
        assert_eq!(run.phase(), Phase::Blocked);
        run.poll();
    }
    assert_eq!((run.status().reason, run.now.as_second() / 120), (Some(Reason::DeadlineExceeded), 30));
}

#[test]
fn the_deadline_ends_a_tombstoned_execution() {
    let mut run = Simulation::start("{deadline: 1d, giveUp: {maxNoops: 1}, steps: [{name: a, event: {type: t}}]}");
    run.poll();
    assert_eq!(run.phase(), Phase::Tombstoned);
    run.wait(86_400);
    assert_eq!((run.phase(), run.status().standing.is_tombstoned()), (Phase::Failed, false));
}

#[test]
fn while_suspended_nothing_starts_or_is_spent_and_what_is_under_way_is_recorded() {
    let mut run = Simulation::start(
        "steps:
         - {name: a, http: {url: 'http://host'}}
         - {name: b, needs: [a], http: {url: 'http://host'}}
         - {name: c, event: {type: t}}",
    );
    run.edit(|spec| spec.suspend = true);
    run.answer(&done());
    run.wait(1_000_000);
    assert_eq!((run.phase(), run.step("a").phase, run.sent.len()), (Phase::Suspended, StepPhase::Succeeded, 1));
    assert_eq!(run.budget().next_poll_at(), None);
    run.edit(|spec| spec.suspend = false);
    run.answer(&done());
    assert_eq!((run.poll(), run.phase(), run.sent.len()), (8, Phase::Blocked, 2));
}

#[test]
fn a_cancel_overrides_suspend() {
    let mut run = Simulation::start(&format!("suspend: true\nsteps: [{{name: a, sleep: 1h}}]\n{REPORT}"));
    run.edit(|spec| spec.cancel = true);
    run.answer(&done());
    assert_eq!((run.phase(), run.sent.len()), (Phase::Cancelled, 1));
}

#[test]
fn a_call_that_is_left_to_end_after_a_failure_still_keeps_to_its_deadline() {
    let mut run = Simulation::start(&format!("steps: [{}, {}]", call_step("bad", ""), call_step("a", "deadline: 1m")));
    run.answer_step("bad", &refused());
    assert_eq!(run.phase(), Phase::Running);
    run.wait(60);
    assert_eq!((run.phase(), run.step("a").reason), (Phase::Failed, Some(Reason::DeadlineExceeded)));
}
