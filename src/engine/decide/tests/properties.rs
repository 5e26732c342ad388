//! What holds under any order of polls, events, early wakes and restarts.

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::{api::ExecutionStatus, simulate::seeded};

#[derive(Clone, Debug)]
enum Happening {
    Wait(i64),
    Restart,
    Noise,
    Request,
    Unhelpful(u16),
    /// What the blocked step needs: its event, or the answer that it polls for.
    Help,
}

fn unhelpful() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => (0..40i64).prop_map(Happening::Wait),
        1 => Just(Happening::Restart),
        1 => Just(Happening::Noise),
        1 => Just(Happening::Request),
        3 => prop::sample::select(&[200, 503][..]).prop_map(Happening::Unhelpful),
    ]
}

fn any_happening() -> impl Strategy<Value = Happening> {
    prop_oneof![9 => unhelpful(), 1 => Just(Happening::Help)]
}

/// Steps that poll or await an event, some needing the one before, under a budget with at least one bound.
fn spec() -> impl Strategy<Value = String> {
    let bounds = (0..6u32, 0..200u32).prop_filter("a bound is on", |bounds| *bounds != (0, 0));
    (vec(any::<(bool, bool)>(), 1..5), bounds, 1..20u32).prop_map(|(shapes, (max_noops, max_stall), interval)| {
        let steps = shapes.iter().enumerate().map(|(n, (polls, follows))| {
            let needs = Vec::from_iter((*follows && n > 0).then(|| format!("s{}", n - 1)));
            match polls {
                true => json!({"name": format!("s{n}"), "needs": needs, "http": {"url": "http://host", "until": "response.body.done"}}),
                false => json!({"name": format!("s{n}"), "needs": needs, "event": {"type": "help"}}),
            }
        });
        let give_up = json!({"maxNoops": max_noops, "maxStall": format!("{max_stall}s")});
        json!({"steps": Vec::from_iter(steps), "giveUp": give_up, "backoff": {"pollInterval": format!("{interval}s")}}).to_string()
    })
}

/// Lets one thing happen, and checks what must hold across any reconcile.
fn apply(run: &mut Simulation, happening: &Happening) {
    let before = run.status().clone();
    let id = run.execution.spec.events.len();
    match happening {
        Happening::Wait(seconds) => run.wait(*seconds),
        Happening::Restart => run.restart(),
        Happening::Noise => run.append(&format!("{{id: e{id}, type: noise}}")).reconcile(),
        Happening::Request => run.request().reconcile(),
        Happening::Unhelpful(status) => run.answer(&answer(*status, json!({"done": false}))),
        Happening::Help => run.append(&format!("{{id: e{id}, type: help}}")).answer(&done()),
    };
    check(&before, run.status());
}

fn check(before: &ExecutionStatus, after: &ExecutionStatus) {
    let milestones =
        |status: &ExecutionStatus| Vec::from_iter(status.steps.iter().map(|step| (step.started_at, step.finished_at)));
    let progressed = milestones(before) != milestones(after);
    let (was, is) = (&before.standing.budget, &after.standing.budget);
    let gave_up = is.give_ups() > was.give_ups();
    assert!(!(progressed && gave_up), "advancing work was tombstoned");
    if progressed || gave_up {
        assert_eq!(is.noops(), 0);
    } else {
        assert!([was.noops(), was.noops() + 1].contains(&is.noops()), "the count went from {was:?} to {is:?}");
        assert!(was.since().is_none() || is.since() == was.since(), "the stall clock was reset");
    }

    let holds = |type_| after.standing.holds(type_);
    assert_eq!(["Ready", "Reconciling", "Stalled"].map(holds).iter().filter(|holds| **holds).count(), 1);
    assert_eq!(holds("Tombstoned"), after.phase == Some(Phase::Tombstoned));
    for (old, new) in before.steps.iter().zip(&after.steps) {
        assert!(!old.phase.is_final() || old == new, "a recorded step changed");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn blocked_work_is_tombstoned_once_events_stop_and_then_costs_nothing(
        spec in spec(),
        history in vec(any_happening(), 0..40),
        crashes in vec(any::<bool>(), 20),
    ) {
        let mut run = Simulation::start(&spec);
        history.iter().for_each(|happening| apply(&mut run, happening));
        // A pending request can buy one more budget, and no budget here outlasts 5 polls or 200 seconds.
        for crash in crashes {
            apply(&mut run, if crash { &Happening::Restart } else { &Happening::Unhelpful(200) });
            apply(&mut run, &Happening::Wait(120));
        }
        prop_assert!(matches!(run.phase(), Phase::Tombstoned | Phase::Succeeded), "{:?}", run.status());
        let cost = (run.writes, run.sent.len());
        run.wait(1_000_000);
        run.restart();
        prop_assert_eq!((run.writes, run.sent.len()), cost);
    }

    #[test]
    fn events_that_do_not_advance_cannot_hold_off_the_tombstone(spec in spec(), noise in vec(vec(unhelpful(), 0..6), 12)) {
        let mut run = Simulation::start(&spec);
        for burst in noise {
            burst.iter().for_each(|happening| apply(&mut run, happening));
            apply(&mut run, &Happening::Wait(120));
            apply(&mut run, &Happening::Unhelpful(200));
        }
        prop_assert!(run.budget().give_ups() > 0, "{:?}", run.status());
    }

    #[test]
    fn work_that_advances_within_each_budget_is_never_tombstoned(rounds in vec(vec(unhelpful(), 0..8), 1..12)) {
        // Each round takes at most 7 reconciles and 273 seconds. All of them together take many budgets.
        let steps = (0..rounds.len()).map(|n| {
            json!({"name": format!("s{n}"), "needs": Vec::from_iter(n.checked_sub(1).map(|n| format!("s{n}"))), "event": {"type": "help"}})
        });
        let backoff_config = json!({"steps": Vec::from_iter(steps), "giveUp": {"maxNoops": 8, "maxStall": "274s"}, "backoff": {"pollInterval": "1s"}});
        let mut run = Simulation::start(&backoff_config.to_string());
        for round in rounds {
            round.iter().chain([&Happening::Help]).for_each(|happening| apply(&mut run, happening));
        }
        prop_assert_eq!((run.phase(), run.budget().give_ups()), (Phase::Succeeded, 0));
    }
}
