//! `checkpointEvery`: what is stored when, and what holds after a crash has lost the rest.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;

use super::*;
use crate::simulate::seeded;

const UNDO_B: &str = "undo: {http: {url: 'http://host/undo-b-${{ output }}'}}";

/// A run with checkpoints of the steps `a` to `d` in a row. `b` is the second step, and the spec has `more` as well.
fn line_with(b: &str, more: &str) -> Simulation {
    let steps = [call_step("a", ""), b.to_owned(), call_step("c", "needs: [b]"), call_step("d", "needs: [c]")];
    Simulation::start(&format!("{{checkpointEvery: 10s, steps: [{}], {more}}}", steps.join(", ")))
}

fn b(more: &str) -> String {
    call_step("b", &format!("needs: [a], {more}"))
}

fn line(more: &str) -> Simulation {
    line_with(&b(""), more)
}

/// Lets so many calls in a row succeed. Returns how many writes there have been after each.
fn succeed(run: &mut Simulation, calls: usize) -> Vec<usize> {
    Vec::from_iter((0..calls).map(|_| {
        run.answer(&ok());
        run.writes
    }))
}

#[test]
fn quick_steps_are_stored_once_at_the_end() {
    let mut run = line("");
    assert_eq!((succeed(&mut run, 4), run.phase()), (vec![0, 0, 0, 1], Phase::Succeeded));
}

#[test]
fn progress_is_stored_when_the_interval_has_passed_and_a_crash_goes_back_only_to_there() {
    let mut run = line("");
    succeed(&mut run, 1);
    run.wait(9);
    assert_eq!(run.writes, 0);
    run.wait(1);
    assert_eq!(succeed(&mut run, 2), [1, 1]);
    run.restart();
    succeed(&mut run, 3);
    assert_eq!((run.paths(), run.phase()), (vec!["a", "b", "c", "d", "b", "c", "d"], Phase::Succeeded));
    assert_eq!(run.keys()[1..4], run.keys()[4..]);
}

#[test]
fn a_step_that_is_not_safe_to_repeat_is_stored_before_its_call_and_so_is_its_result() {
    for step in [b(UNDO_B), "{name: b, needs: [a], http: {url: 'http://host/b', resend: false}}".to_owned()] {
        assert_eq!(succeed(&mut line_with(&step, ""), 4), [1, 2, 2, 3], "{step}");
    }
}

#[test]
fn only_requests_and_statements_with_a_key_start_without_a_write() {
    let sql = "postgres: {secretRef: {name: db}}, query: 'SELECT 1'";
    for (body, writes) in [
        ("job: {container: {image: i}}".to_owned(), 1),
        ("run: {template: t}".to_owned(), 1),
        ("resource: {apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: m}}}".to_owned(), 1),
        ("sleep: 1s".to_owned(), 1),
        ("event: {type: t}".to_owned(), 1),
        ("forEach: {items: '[1]'}, http: {url: 'http://host'}".to_owned(), 1),
        (format!("sql: {{{sql}}}"), 1),
        (format!("sql: {{{sql}, exactlyOnce: true}}"), 0),
    ] {
        let mut run = line_with(&format!("{{name: b, needs: [a], {body}}}"), "");
        assert_eq!((succeed(&mut run, 1), run.execution.has_ended()), (vec![writes], false), "{body}");
    }
}

#[test]
fn a_probe_a_queue_a_backoff_and_an_excused_failure_are_stored_at_once() {
    for admission in [Admission::Go { is_probe: true }, Admission::Wait(Cause::new(Reason::Queued, "queued"))] {
        let mut run = line("");
        run.admission = admission;
        assert_eq!(succeed(&mut run, 1), [1]);
    }
    for more in ["retry: {}", "continueOnError: true"] {
        let mut run = line_with(&b(more), "");
        succeed(&mut run, 1);
        run.answer(&unavailable());
        assert_eq!(run.writes, 1, "{more}");
    }
}

#[test]
fn the_outcome_is_stored_before_finally_acts_on_it() {
    let mut run = line(&format!("finally: [{}, {}]", call_step("y", ""), call_step("z", "needs: [y]")));
    assert_eq!(succeed(&mut run, 6), [0, 0, 0, 1, 1, 2]);
}

#[test]
fn a_cancel_and_a_suspension_are_stored_at_once_with_all_progress() {
    let mut run = line("");
    succeed(&mut run, 1);
    run.edit(|spec| spec.suspend = true);
    assert_eq!((run.writes, succeed(&mut run, 1), run.paths()), (1, vec![2], vec!["a", "b"]));

    let mut run = line("");
    succeed(&mut run, 1);
    run.edit(|spec| spec.cancel = true);
    run.restart();
    assert_eq!((run.phase(), run.step("a").phase), (Phase::Cancelled, StepPhase::Succeeded));
}

#[test]
fn a_call_that_crashes_the_operator_each_time_runs_out_of_budget_after_one_more_crash_than_without_checkpoints() {
    let crashes_until_tombstone = |mut run: Simulation, fatal: &str| {
        let mut crashes = 0;
        while run.phase() != Phase::Tombstoned {
            if run.calling().iter().any(|name| name == fatal) {
                crashes += 1;
                run.restart();
            } else if run.has_calls_under_way() {
                run.answer(&ok());
            } else {
                run.poll();
            }
        }
        crashes
    };
    let items = b("forEach: {items: '[1, 2, 3, 4]', parallelism: 1}");
    for (step, fatal) in [(b(""), "a"), (b(""), "d"), (b(UNDO_B), "d"), (items, "b[3]")] {
        let run = line_with(&step, "giveUp: {maxNoops: 3}");
        let mut plain = run.execution.clone();
        (plain.spec.checkpoint_every, plain.status) = (None, None);
        let without = crashes_until_tombstone(Simulation::of(plain), fatal);
        assert_eq!(crashes_until_tombstone(run, fatal), without + 1, "{fatal} of {step}");
    }
}

#[test]
fn a_step_is_undone_with_its_output_if_the_run_is_cancelled_or_late_after_a_crash() {
    let endings: [fn(&mut Simulation); 2] = [|run| run.edit(|spec| spec.cancel = true), |run| _ = run.wait(3600)];
    for end in endings {
        let mut run = line_with(&b(UNDO_B), "deadline: 1h");
        succeed(&mut run, 3);
        end(run.crash());
        succeed(&mut run, 1);
        assert_eq!((run.paths(), run.execution.has_ended()), (vec!["a", "b", "c", "d", "undo-b-7"], true));
    }
}

#[test]
fn a_step_that_a_crashed_run_never_reached_is_not_undone() {
    let mut run = line_with(&b(UNDO_B), "");
    run.crash().edit(|spec| spec.cancel = true);
    assert_eq!((run.paths(), run.phase()), (vec!["a"], Phase::Cancelled));
    assert_eq!(["a", "b", "c"].map(|name| run.step(name).may_have_acted), [Some(true), None, None]);
}

#[test]
fn a_retry_inherits_the_interval_and_keeps_the_keys_of_steps_and_items_that_ran_unrecorded() {
    for (step, calls) in [(b(""), 4), (b("forEach: {items: '[1, 2, 3]', parallelism: 1}"), 6)] {
        let mut run = line_with(&step, "");
        succeed(&mut run, calls - 1);
        run.crash().edit(|spec| spec.cancel = true);
        let mut retry = run.retry("").unwrap();
        while retry.has_calls_under_way() {
            retry.answer(&ok());
        }
        assert!(retry.execution.checkpoint_every().is_some() && retry.phase() == Phase::Succeeded);
        assert!(retry.keys().len() >= 4 && run.keys().ends_with(&retry.keys()), "{step}");
    }
}

#[test]
fn an_event_and_a_wake_are_acknowledged_at_once() {
    let mut run = line("");
    run.wait(10);
    run.append("{id: e, type: noise}").reconcile();
    assert_eq!(run.writes, 2);
    run.request().reconcile();
    assert_eq!(run.writes, 3);
}

#[test]
fn a_result_is_stored_at_once_if_no_call_follows_by_which_a_crash_would_be_noticed() {
    let steps = [&call_step("a", ""), "{name: job, job: {container: {image: i}}}"].join(",");
    let mut run = Simulation::start(&format!("{{checkpointEvery: 10s, steps: [{steps}]}}"));
    run.show("job", JobState::Running);
    let writes = run.writes;
    assert_eq!(succeed(&mut run, 1), [writes + 1]);
}

#[test]
fn an_items_failure_is_stored_at_once_while_other_items_run() {
    let mut run = line_with(&b("forEach: {items: '[1, 2]'}, continueOnError: true"), "");
    succeed(&mut run, 1);
    run.answer_step("b[0]", &refused());
    assert_eq!((run.step("b").phase, run.writes), (StepPhase::Running, 2));
}

#[test]
fn a_crash_before_the_outcome_is_stored_does_not_mark_finally() {
    let mut run = line(&format!("finally: [{}]", call_step("y", "")));
    run.restart();
    assert_eq!(["d", "y"].map(|name| run.step(name).may_have_acted), [Some(true), None]);
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Each step may need the one before it, have an undo, and have items. The run meets crashes, is
    /// cancelled after a last crash, and is then retried.
    #[test]
    fn whatever_a_crash_loses_each_call_is_undone_or_keeps_its_key(
        shapes in prop::collection::vec(any::<(bool, bool, bool)>(), 1..6),
        moves in prop::collection::vec(0..10_u8, 0..14),
    ) {
        let step = |(number, (needs, undo, items)): (usize, &(bool, bool, bool))| {
            let fields = [
                (*needs && number > 0).then(|| format!("needs: [s{}]", number.saturating_sub(1))),
                undo.then(|| "undo: {http: {url: 'http://host/undo'}}".to_owned()),
                items.then(|| "forEach: {items: '[1, 2, 3]', parallelism: 1}".to_owned()),
            ];
            call_step(&format!("s{number}"), &Vec::from_iter(fields.into_iter().flatten()).join(", "))
        };
        let steps = Vec::from_iter(shapes.iter().enumerate().map(step)).join(", ");
        let mut run = Simulation::start(&format!("{{checkpointEvery: 2s, steps: [{steps}]}}"));
        for choice in moves {
            match (choice, run.calling().first()) {
                (0, _) => _ = run.restart(),
                (1 | 2, _) | (_, None) => _ = run.wait(1),
                (_, Some(name)) => run.answer_step(name, &ok()),
            }
        }
        run.crash().edit(|spec| spec.cancel = true);
        while run.has_calls_under_way() {
            run.answer(&ok());
        }
        let called: HashSet<_> = run.sent.iter().map(|(name, _)| name.clone()).collect();
        let mut keys = HashMap::new();
        for ((name, _), key) in run.sent.iter().zip(run.keys()).filter(|((name, _), _)| !name.contains("undo")) {
            if shapes[usize::from(name.as_bytes()[1] - b'0')].1 {
                let undo = format!("{}.undo{}", &name[..2], &name[2..]);
                prop_assert!(called.contains(&undo) || run.phase() == Phase::Succeeded, "{undo}");
            } else {
                prop_assert_eq!(keys.entry(name.clone()).or_insert_with(|| key.to_owned()), key);
            }
        }
        if run.phase() == Phase::Cancelled {
            let mut retry = run.retry("").unwrap();
            while retry.has_calls_under_way() {
                retry.answer(&ok());
            }
            for ((name, _), key) in retry.sent.iter().zip(retry.keys()) {
                prop_assert!(keys.get(name).is_none_or(|earlier| earlier == key), "{name}");
            }
        }
    }
}
