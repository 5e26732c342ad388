//! The trigger's rules, with no database and no cluster.

use std::time::Duration;

use serde_json::{Value, json};

use super::{backlog::*, loads::*, rules::*};
use crate::{
    api::{PackReconcileSpec, ReloadRequest},
    controllers::pack::catalog::{KeyFacts, LoadAction, LoadRow, LoadState, RowState, StartedRun},
};

fn try_rules(mut trigger: Value) -> Result<TriggerRules, String> {
    trigger["template"] = "t".into();
    let spec: PackReconcileSpec = serde_json::from_value(json!({
        "source": {"bucket": "b", "prefix": "in/"},
        "format": "Opaque",
        "catalog": {"postgres": {"secretRef": {"name": "s"}}},
        "trigger": trigger,
    }))
    .unwrap();
    TriggerRules::new(&spec, spec.trigger.as_ref().unwrap()).map_err(|invalid| invalid.to_string())
}

fn rules(trigger: Value) -> TriggerRules {
    try_rules(trigger).unwrap()
}

fn maker(rules: &TriggerRules) -> RowMaker<'_> {
    RowMaker { rules, owner: "ns/p", now_micros: 5 }
}

fn pack(key: &str) -> KeyFacts {
    KeyFacts {
        key: key.to_owned(),
        etag: "A".to_owned(),
        generation: 1,
        size: 1,
        records: None,
        last_modified: 100,
        indexed_micros: 0,
        state: if key.ends_with("_SUCCESS") { RowState::Marker } else { RowState::Indexed },
        has_run: false,
        last: None,
    }
}

/// The key after a run of its own that has ended so.
fn after(rules: &TriggerRules, facts: &KeyFacts, action: LoadAction, state: LoadState) -> KeyFacts {
    let row = maker(rules).planned(action, &[facts], None).remove(0);
    KeyFacts { has_run: true, last: Some(LoadRow { state, ..row }), ..facts.clone() }
}

fn loaded(rules: &TriggerRules, facts: &KeyFacts) -> KeyFacts {
    after(rules, facts, LoadAction::Load, LoadState::Succeeded)
}

#[test]
fn a_pack_needs_a_load_unless_its_last_run_was_of_its_generation() {
    let rules = rules(json!({"since": "1970-01-01T00:01:00Z"}));
    let done = loaded(&rules, &pack("in/a"));
    for (facts, need) in [
        (pack("in/a"), KeyNeed::Load),
        (done.clone(), KeyNeed::Nothing),
        (after(&rules, &pack("in/a"), LoadAction::Load, LoadState::Failed), KeyNeed::Nothing),
        (KeyFacts { generation: 3, ..done.clone() }, KeyNeed::Load),
        (KeyFacts { etag: "B".to_owned(), ..done.clone() }, KeyNeed::Load),
        (KeyFacts { has_run: false, ..done.clone() }, KeyNeed::Load),
        (KeyFacts { state: RowState::Missing, ..done }, KeyNeed::Nothing),
        (KeyFacts { state: RowState::Archived, ..pack("in/a") }, KeyNeed::Nothing),
        (KeyFacts { last_modified: 59, ..pack("in/a") }, KeyNeed::Nothing),
        (pack("outside/a"), KeyNeed::Nothing),
        (pack("in/_temporary/0/a"), KeyNeed::Skip),
    ] {
        assert_eq!(rules.need(&facts), need, "{facts:?}");
    }
    assert_eq!(self::rules(json!({"skipWorkFiles": false})).need(&pack("in/_temporary/0/a")), KeyNeed::Load);
}

#[test]
fn a_missing_pack_is_unloaded_once_if_any_load_of_it_has_succeeded() {
    let rules = rules(json!({"onDelete": "u"}));
    let gone = |facts: KeyFacts| KeyFacts { state: RowState::Missing, ..facts };
    let fails = |facts: &KeyFacts| after(&rules, facts, LoadAction::Load, LoadState::Failed);
    let done = loaded(&rules, &pack("in/a"));
    let unloaded = |state| after(&rules, &gone(done.clone()), LoadAction::Unload, state);
    for (facts, need) in [
        (gone(done.clone()), KeyNeed::Unload),
        (gone(fails(&done)), KeyNeed::Unload),
        (gone(fails(&pack("in/a"))), KeyNeed::Nothing),
        (gone(pack("in/a")), KeyNeed::Nothing),
        (unloaded(LoadState::Succeeded), KeyNeed::Nothing),
        (unloaded(LoadState::Failed), KeyNeed::Nothing),
        (gone(fails(&unloaded(LoadState::Succeeded))), KeyNeed::Nothing),
        (KeyFacts { state: RowState::Indexed, ..unloaded(LoadState::Succeeded) }, KeyNeed::Load),
    ] {
        assert_eq!(rules.need(&facts), need, "{facts:?}");
    }
    let failed = unloaded(LoadState::Failed);
    let last = rules.reloaded(&failed, &ReloadRequest::default(), 1);
    assert_eq!(rules.need(&KeyFacts { last, ..failed }), KeyNeed::Unload);
}

#[test]
fn a_reload_takes_only_the_packs_that_meet_all_of_its_conditions() {
    let rules = rules(json!({}));
    let (done, failed) =
        (loaded(&rules, &pack("in/a")), after(&rules, &pack("in/b"), LoadAction::Load, LoadState::Failed));
    for (request, expected) in [
        (json!({}), [true, true]),
        (json!({"failed": true}), [false, true]),
        (json!({"prefix": "in/a"}), [true, false]),
        (json!({"prefix": "in/a", "failed": true}), [false, false]),
        (json!({"since": "1970-01-01T00:01:40Z"}), [true, true]),
        (json!({"since": "1970-01-01T00:01:41Z"}), [false, false]),
    ] {
        let parsed = serde_json::from_value(request.clone()).unwrap();
        let is_due = |facts: &KeyFacts| {
            let last = rules.reloaded(facts, &parsed, 1).or(facts.last.clone());
            rules.need(&KeyFacts { last, ..facts.clone() }) == KeyNeed::Load
        };
        assert_eq!([&done, &failed].map(is_due), expected, "{request}");
    }
}

#[test]
fn a_directory_waits_for_its_marker_and_is_then_loaded_whole() {
    let rules = rules(json!({"marker": "_SUCCESS"}));
    let [a, b, marker, crc] = ["a", "b", "_SUCCESS", ".a.crc"].map(|name| pack(&format!("in/d/{name}")));
    let [done_a, done_marker] = [&a, &marker].map(|facts| loaded(&rules, facts));
    let rewritten = KeyFacts { generation: 2, ..done_marker.clone() };
    let archived = KeyFacts { state: RowState::Archived, ..b.clone() };
    let corrupt = KeyFacts { state: RowState::Rejected, ..b.clone() };
    let excluded = loaded(&rules, &pack("out/d/a"));
    for (all, expected) in [
        (vec![&corrupt, &rewritten], "nothing"),
        (vec![&excluded, &rewritten], "nothing"),
        (vec![&crc, &rewritten], "load 0"),
        (vec![&a, &b, &crc], "wait 2"),
        (vec![&a, &b, &crc, &marker], "load 2"),
        (vec![&a, &archived, &marker], "wait 1"),
        (vec![&done_a, &done_marker, &crc], "nothing"),
        (vec![&done_a, &b, &done_marker], "load 2"),
        (vec![&done_a, &rewritten], "load 1"),
        (vec![&rewritten], "load 0"),
        (vec![&marker], "nothing"),
        (vec![&done_a, &marker], "nothing"),
    ] {
        let all = Vec::from_iter(all.into_iter().cloned());
        let need = match rules.directory_need(&all) {
            DirectoryNeed::Nothing => "nothing".to_owned(),
            DirectoryNeed::Wait(packs) => format!("wait {packs}"),
            DirectoryNeed::Load { packs, .. } => format!("load {}", packs.len()),
        };
        assert_eq!(need, expected, "{all:?}");
    }
}

#[test]
fn a_retry_of_older_content_has_the_current_content_loaded_after_it() {
    let rules = rules(json!({"marker": "_SUCCESS"}));
    let run = |packs: &[&KeyFacts], marker: &KeyFacts| maker(&rules).planned(LoadAction::Load, packs, Some(marker));
    let with = |rows: &[LoadRow], facts: &KeyFacts| KeyFacts {
        has_run: true,
        last: rows.iter().find(|row| row.key == facts.key).cloned().or(facts.last.clone()),
        ..facts.clone()
    };
    let is_due_after_retry = |source: &[LoadRow], all: &[KeyFacts]| {
        let foreign = ForeignRun::new(&rules, "t", &execution_of(source, false, "p").unwrap().spec.params);
        let rows = maker(&rules).adopted(&foreign, "retry", false, all);
        let all = Vec::from_iter(all.iter().map(|facts| with(&rows, facts)));
        matches!(rules.directory_need(&all), DirectoryNeed::Load { .. })
    };
    let [a, b, marker] = ["a", "b", "_SUCCESS"].map(|name| pack(&format!("in/d/{name}")));
    let first = run(&[&a], &marker);
    let (a, marker) = (with(&first, &a), with(&first, &marker));
    assert!(!is_due_after_retry(&first, &[a.clone(), marker.clone()]));
    assert!(is_due_after_retry(&first, &[KeyFacts { generation: 2, ..a.clone() }, marker.clone()]));
    let second = run(&[&a, &b], &marker);
    assert!(is_due_after_retry(&first, &[&a, &b, &marker].map(|facts| with(&second, facts))));
}

/// The key once the trigger has found a run of this template and ETag that it had not planned.
fn after_adopting(rules: &TriggerRules, facts: &KeyFacts, template: &str, etag: &str) -> KeyFacts {
    let params = json!({"pack": {"bucket": "b", "key": facts.key, "etag": etag}});
    let run = ForeignRun::new(rules, template, params.as_object().unwrap());
    let last = maker(rules).adopted(&run, &format!("{template}-{etag}"), false, std::slice::from_ref(facts)).pop();
    KeyFacts { has_run: true, last, ..facts.clone() }
}

#[test]
fn two_runs_of_a_release_that_overlap_are_followed_by_a_third_in_whichever_order_they_are_found() {
    let rules = rules(json!({}));
    for etags in [["old", "A"], ["A", "old"]] {
        let facts = etags.into_iter().fold(pack("in/a"), |facts, etag| after_adopting(&rules, &facts, "t", etag));
        assert_eq!(rules.need(&facts), KeyNeed::Load, "{etags:?}");
    }
    assert_eq!(rules.need(&after_adopting(&rules, &pack("in/a"), "t", "A")), KeyNeed::Nothing);
}

#[test]
fn the_retry_of_an_earlier_template_is_followed_by_a_run_of_the_current_one() {
    let rules = rules(json!({"onDelete": "u"}));
    let mut retried = after_adopting(&rules, &loaded(&rules, &pack("in/a")), "earlier", "A");
    assert_eq!((rules.need(&retried), retried.last.as_ref().unwrap().load_template.as_str()), (KeyNeed::Load, "t"));
    retried.state = RowState::Missing;
    assert_eq!(rules.need(&retried), KeyNeed::Unload);
}

#[test]
fn what_a_release_has_run_is_not_run_again_even_if_it_was_overtaken() {
    let rules = rules(json!({}));
    let facts = KeyFacts { has_run: true, ..pack("in/a") };
    let run = |etag: &str, started_micros| StartedRun {
        key: facts.key.clone(),
        etag: etag.to_owned(),
        execution: String::new(),
        started_micros,
    };
    assert!(rules.predates_ledger(&facts) && !rules.predates_ledger(&KeyFacts { generation: 2, ..facts.clone() }));
    for (other_started, state) in [(1, LoadState::Succeeded), (3, LoadState::Failed)] {
        let last = maker(&rules).inherited(&facts, &[run("B", other_started), run("A", 2)]);
        assert_eq!(last.as_ref().unwrap().state, state);
        assert_eq!(rules.need(&KeyFacts { last, ..facts.clone() }), KeyNeed::Nothing);
    }
}

#[test]
fn the_stored_rows_give_the_same_execution_in_any_order() {
    let rules = rules(json!({"batch": {}}));
    let (old, new) = (pack("in/dt=1/z"), KeyFacts { last_modified: 101, ..pack("in/a") });
    let mut rows = maker(&rules).planned(LoadAction::Load, &[&old, &new], None);
    let execution = execution_of(&rows, true, "p").unwrap();
    assert_eq!(execution.spec.params["packs"][0]["partition"], json!({"dt": "1"}));
    assert!(execution.spec.params["packs"][0].to_string().len() <= param_bytes(&old.key));
    rows.reverse();
    assert_eq!(json!(execution_of(&rows, true, "p")), json!(execution));
    assert_eq!(execution_of(&rows, false, "p").unwrap().spec.params["packs"][0]["key"], "in/a");
}

#[test]
fn a_mistake_in_the_trigger_is_named_by_its_field() {
    for (trigger, field) in
        [(json!({"onDelete": "t"}), "onDelete"), (json!({"batch": {"maxBytes": "0Mi"}}), "batch.maxBytes")]
    {
        assert!(try_rules(trigger).err().unwrap().starts_with(&format!("spec.trigger.{field}")));
    }
    assert_eq!(rules(json!({"batch": {"maxBytes": "1Ti"}})).batch.unwrap().bytes, 1 << 40);
}

fn waiting(name: &str, modified: i64, size: u64) -> BacklogFinding {
    BacklogFinding {
        name: name.to_owned(),
        place: Some((Shelf::Loads, BacklogEntry { packs: 1, size, modified, since_micros: modified })),
    }
}

#[test]
fn a_batch_starts_when_it_is_full_or_has_waited_and_a_busy_key_holds_up_no_other() {
    let mut backlog = Backlog::new(true);
    for (name, modified, size) in [("a", 1, 1), ("busy", 2, 1), ("b", 3, 1), ("c", 4, 1), ("large", 5, 99), ("d", 6, 1)]
    {
        backlog.set(&waiting(name, modified, size));
    }
    let limits = BatchLimits { packs: 2, bytes: 10, wait: Duration::from_micros(100) };
    let ready = |room, now| {
        let ReadyBatches { batches, next_micros } = backlog.loads.ready(limits, room, now, |name| name == "busy");
        (Vec::from_iter(batches.iter().map(|batch| batch.join("+"))).join(" "), next_micros)
    };
    assert_eq!(ready(1, 0), ("a+b".to_owned(), None));
    assert_eq!(ready(9, 105), ("a+b c large".to_owned(), Some(106)));
    assert_eq!(ready(9, 106), ("a+b c large d".to_owned(), None));
}

#[test]
fn long_keys_fill_a_batch_before_its_params_grow_too_large() {
    let mut backlog = Backlog::new(true);
    (0..1000).for_each(|number| backlog.set(&waiting(&format!("{number}{}", "\"".repeat(1000)), number, 1)));
    let limits = BatchLimits { packs: 1000, ..BatchLimits::SINGLE };
    let batches = backlog.loads.ready(limits, 99, i64::MAX, |_| false).batches;
    assert!(
        batches.concat().len() == 1000 && batches.iter().all(|batch| json!(batch).to_string().len() < PARAMS_BYTES)
    );
}

#[test]
fn a_long_backlog_keeps_its_front_in_order_and_counts_the_rest() {
    const PACKS: i64 = 60_000;
    for is_oldest_first in [true, false] {
        let mut backlog = Backlog::new(is_oldest_first);
        (0..PACKS).map(|number| number * 7919 % PACKS).for_each(|at| backlog.set(&waiting(&at.to_string(), at, 1)));
        assert_eq!((backlog.pending(), backlog.oldest_micros(), backlog.runs_low()), (PACKS as u64, Some(0), false));
        let front = backlog.loads.ready(BatchLimits::SINGLE, usize::MAX, 0, |_| false).batches.concat();
        let in_turn = (0..PACKS).map(|place| if is_oldest_first { place } else { PACKS - 1 - place }.to_string());
        assert!((10_000..30_000).contains(&front.len()) && in_turn.take(front.len()).eq(front.iter().cloned()));
        front.into_iter().for_each(|name| backlog.set(&BacklogFinding { name, place: None }));
        assert!(backlog.runs_low());
    }
}
