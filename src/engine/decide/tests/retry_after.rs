//! `Retry-After` is honoured, but cannot keep work from being given up on.

use proptest::{collection::vec, option, prelude::*};

use super::*;
use crate::simulate::seeded;

const DAY: i64 = 24 * 3600;

fn asking_for(status: u16, retry_after: impl ToString) -> Outcome {
    answer_with_headers(status, json!({"retry-after": retry_after.to_string()}), json!({"done": false}))
}

/// Goes to the next moment at which the operator would be woken. Returns false if there is none.
fn sleep_until_woken(run: &mut Simulation) -> bool {
    let poll = run.budget().next_poll_at().map(|at| at.as_second());
    let Some(next) = poll.into_iter().chain(run.timer).min() else { return false };
    run.wait((next - run.now.as_second()).max(1));
    true
}

#[test]
fn items_that_ask_for_time_in_turns_each_get_one_more_try_and_are_then_tombstoned() {
    let step = UNTIL.replace("poll,", "poll, forEach: {items: params.l},");
    let params = json!({"l": vec![0; 10]});
    let mut run = Simulation::start(&format!("{{params: {params}, giveUp: {{maxNoops: 5}}, steps: [{step}]}}"));
    let mut calls_before_the_end = None;
    while run.phase() != Phase::Tombstoned {
        assert!(run.budget().noops() < 25, "it is never given up on");
        run.answer_each(|key| asking_for(429, 1000 + 130 * key.item.unwrap()));
        if run.budget().noops() == 5 {
            calls_before_the_end.get_or_insert(run.sent.len());
        }
        sleep_until_woken(&mut run);
    }
    let last_tries = &run.sent[calls_before_the_end.unwrap()..];
    for item in 0..10 {
        assert!(last_tries.iter().any(|(name, _)| *name == format!("poll[{item}]")), "item {item} had no last try");
    }
}

#[test]
fn a_retry_after_in_the_far_future_is_capped_and_the_message_says_so() {
    for (cap, seconds) in [("", DAY), ("maxRetryAfter: 1h", 3600)] {
        for header in ["Fri, 01 Jan 2083 00:00:00 GMT", "99999999999999999999999"] {
            let mut run =
                Simulation::start(&format!("steps: [{{name: a, retry: {{{cap}}}, http: {{url: 'http://h'}}}}]"));
            run.answer(&asking_for(503, header));
            assert_eq!(run.timer, Some(seconds));
            assert!(
                run.step("a").message.contains("retry.maxRetryAfter cuts a longer Retry-After"),
                "{:?}",
                run.step("a")
            );
        }
    }
    let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
    run.answer(&asking_for(429, "Fri, 01 Jan 2083 00:00:00 GMT"));
    assert_eq!(run.step("poll").retry_after.unwrap().as_second(), DAY);
}

#[test]
fn a_step_that_fails_says_nothing_of_the_cap() {
    for retry in ["", "retry: {attempts: 1},"] {
        let mut run = Simulation::start(&format!("steps: [{{name: a, {retry} http: {{url: 'http://h'}}}}]"));
        run.answer(&asking_for(503, 2 * DAY));
        assert_eq!((run.phase(), run.step("a").message.contains("maxRetryAfter")), (Phase::Failed, false));
    }
}

#[test]
fn a_stored_wait_is_cut_once_to_a_cap_that_is_lower_now() {
    for is_from_earlier_release in [false, true] {
        let mut run = Simulation::start("steps: [{name: a, policy: p, http: {url: 'http://h'}}]");
        run.policy.retry = serde_saphyr::from_str("{attempts: 2}").ok();
        run.answer(&asking_for(503, DAY));
        if is_from_earlier_release {
            run.execution.status.as_mut().unwrap().steps[0].retry_after = None;
        }
        run.policy.retry = serde_saphyr::from_str("{attempts: 2, maxRetryAfter: 1m}").ok();
        for seconds in [10, 20] {
            run.wait(seconds);
            assert_eq!((run.timer, run.step("a").message.matches("maxRetryAfter").count()), (Some(70), 1));
        }
        run.wait(40);
        assert_eq!(run.sent.len(), 2);
    }
}

#[test]
fn a_wake_tries_at_once_whatever_retry_after_says() {
    let patient = "{name: a, retry: {maxDelay: 2h}, http: {url: 'http://host'}}";
    for step in [UNTIL, patient, "{name: a, retry: {}, http: {url: 'http://host'}}"] {
        let mut run = Simulation::start(&format!("steps: [{step}]"));
        run.answer(&asking_for(429, 3600));
        run.append("{id: e, type: noise}").reconcile();
        assert_eq!(run.sent.len(), 1, "an event is no reason to call early");
        run.request().reconcile();
        assert_eq!(run.sent.len(), 2);
    }
}

#[test]
fn a_wake_leaves_an_ordinary_backoff_alone() {
    let mut run = Simulation::start("steps: [{name: a, retry: {initialDelay: 1h}, http: {url: 'http://host'}}]");
    run.answer(&answer(503, json!("")));
    run.request().reconcile();
    assert_eq!((run.status().reason, run.sent.len()), (Some(Reason::Retrying), 1));
}

#[test]
fn an_until_step_keeps_to_retry_after_on_any_status() {
    for status in [200, 202, 404] {
        let mut run = Simulation::start(&format!("steps: [{UNTIL}]"));
        run.answer(&asking_for(status, 20));
        assert_eq!((run.poll(), run.sent.len(), run.poll(), run.sent.len()), (8, 1, 16, 2), "{status}");
    }
}

/// An answer that gets no step anywhere, and how many seconds it takes to come.
fn unhelpful_answer() -> impl Strategy<Value = (Outcome, i64)> {
    let header = prop_oneof![
        (0..600u64).prop_map(|seconds| seconds.to_string()),
        any::<u64>().prop_map(|seconds| seconds.to_string()),
        Just("Fri, 01 Jan 2083 00:00:00 GMT".to_owned()),
        "[ -~]{0,8}",
    ];
    let response = (100..600u16, option::weighted(0.9, header)).prop_map(|(status, header)| match header {
        Some(header) => asking_for(status, header),
        None => answer(status, json!("")),
    });
    let no_response = prop_oneof![Just(Outcome::TimedOut(String::new())), Just(Outcome::Unanswered(String::new()))];
    (prop_oneof![9 => response, 1 => no_response], 0..30i64)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn an_execution_that_makes_no_progress_is_tombstoned_whatever_its_endpoints_answer(
        steps in vec((any::<bool>(), 1..8usize), 1..3),
        (max_noops, max_stall) in (0..6u32, 0..900u32).prop_filter("a bound is on", |bounds| *bounds != (0, 0)),
        answers in vec(unhelpful_answer(), 1..40),
    ) {
        let steps = steps.iter().enumerate().map(|(number, (has_until, items))| {
            let mut step = json!({
                "name": format!("s{number}"),
                "policy": "p",
                "continueOnError": true,
                "forEach": {"items": json!(vec![0; *items]).to_string(), "parallelism": 5},
                "http": {"url": "http://host"},
            });
            step["http"][if *has_until { "until" } else { "successIf" }] = "false".into();
            step
        });
        let give_up = json!({"maxNoops": max_noops, "maxStall": format!("{max_stall}s")});
        let mut run = Simulation::start(&json!({"steps": Vec::from_iter(steps), "giveUp": give_up}).to_string());
        run.policy.retry = serde_saphyr::from_str("{attempts: 2, exhausted: Block, maxRetryAfter: 10m}").ok();

        // An item makes progress when it starts and when it fails, and each time the budget is refilled.
        let milestones = |run: &Simulation| Vec::from_iter(run.status().work().map(|(_, item)| item.finished_at));
        let mut answers = answers.into_iter().cycle();
        let mut last_progress = run.now;
        loop {
            let before = milestones(&run);
            if run.has_calls_under_way() {
                run.wait(answers.next().unwrap().1);
                run.answer_each(|_| answers.next().unwrap().0);
            } else if !sleep_until_woken(&mut run) {
                break;
            }
            if milestones(&run) != before {
                last_progress = run.now;
            }
            // That is the longest budget here, the wait for a second attempt and for a last try, and some polls.
            prop_assert!(run.now.duration_since(last_progress).as_secs() < 900 + 2 * 600 + 600, "{:?}", run.status());
        }
        prop_assert!(matches!(run.phase(), Phase::Tombstoned | Phase::Succeeded), "{:?}", run.status());
    }
}

#[test]
fn any_retry_after_makes_a_refusal_retryable_and_a_repeated_one_counts_at_its_latest() {
    let dates = "Thu, 01 Jan 1970 00:01:00 GMT, Thu, 01 Jan 1970 00:02:00 GMT";
    for (header, seconds) in [("7.5", 8), ("5, 9", 9), (dates, 120), ("soon", 1), ("inf", 1)] {
        let mut run =
            Simulation::start("steps: [{name: a, retry: {initialDelay: 1s, jitter: false}, http: {url: 'http://h'}}]");
        run.answer(&asking_for(403, header));
        assert_eq!(run.timer, Some(seconds), "{header}");
    }
}
