//! The guarantees of retries and undo, under any order of answers, crashes and repairs.
//!
//! They are checked against what the endpoint has seen, and not against what status says of it.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;
use crate::simulate::seeded;

#[derive(Clone, Debug)]
struct Shape {
    needs: Vec<bool>,
    has_undo: bool,
    has_items: bool,
    retries: bool,
}

#[derive(Clone, Debug)]
enum Happening {
    Answer(Index, u16),
    Wait,
    Restart,
    Wake,
    Cancel,
    SkipUndo,
    Retry,
}

fn shapes() -> impl Strategy<Value = Vec<Shape>> {
    let shape = (vec(any::<bool>(), 5), prop::bool::weighted(0.7), prop::bool::weighted(0.3), any::<bool>());
    vec(shape.prop_map(|(needs, has_undo, has_items, retries)| Shape { needs, has_undo, has_items, retries }), 1..6)
}

fn happening() -> impl Strategy<Value = Happening> {
    let status = prop::sample::select(&[200, 200, 200, 200, 400, 503][..]);
    prop_oneof![
        20 => (any::<Index>(), status).prop_map(|(call, status)| Happening::Answer(call, status)),
        3 => Just(Happening::Wait),
        2 => Just(Happening::Restart),
        1 => Just(Happening::Wake),
        1 => Just(Happening::Cancel),
        1 => Just(Happening::SkipUndo),
        6 => Just(Happening::Retry),
    ]
}

fn spec(shapes: &[Shape], parks: bool) -> String {
    let steps = shapes.iter().enumerate().map(|(n, shape)| {
        let call = json!({"method": "POST", "url": "http://host"});
        json!({
            "name": format!("s{n}"),
            "needs": Vec::from_iter((0..n).filter(|other| shape.needs[*other]).map(|other| format!("s{other}"))),
            "http": call,
            "retry": shape.retries.then(|| json!({"attempts": 2})),
            "forEach": shape.has_items.then(|| json!({"items": "[1, 2, 3]", "parallelism": 2})),
            "undo": shape.has_undo.then(|| json!({"http": call})),
        })
    });
    json!({"steps": Vec::from_iter(steps), "onFailure": if parks { "Park" } else { "Fail" }}).to_string()
}

fn position(name: &str) -> usize {
    name[1..2].parse().unwrap()
}

fn comes_after(shapes: &[Shape], later: usize, earlier: usize) -> bool {
    (0..later).any(|need| shapes[later].needs[need] && (need == earlier || comes_after(shapes, need, earlier)))
}

/// What the endpoint knows of one step or item.
#[derive(Default, Debug)]
struct Effect {
    /// The key of a call that has not been refused or undone.
    key: Option<String>,
    has_succeeded: bool,
    /// Whether an earlier call under that key had an unknown outcome, so that a refusal settles nothing.
    was_in_doubt: bool,
}

/// A chain of retries, and the endpoint that they call.
struct World {
    shapes: Vec<Shape>,
    run: Simulation,
    /// The retry that has claimed `run`, and waits for it to end.
    claimant: Option<crate::api::Execution>,
    calls_seen: usize,
    effects: BTreeMap<String, Effect>,
    used_keys: BTreeSet<String>,
    /// The steps whose undo someone has passed over.
    skipped: BTreeSet<usize>,
}

impl World {
    fn standing(&self) -> impl Iterator<Item = usize> {
        let standing = self.effects.iter().filter(|(_, effect)| effect.key.is_some()).map(|(name, _)| position(name));
        standing.filter(|step| self.shapes[*step].has_undo)
    }

    fn receive_calls(&mut self) {
        for index in self.calls_seen..self.run.sent.len() {
            let (name, key) = (self.run.sent[index].0.clone(), self.run.keys()[index].to_owned());
            assert!(self.claimant.is_none(), "the source called {name} after it was claimed");
            if name.contains(".undo") {
                assert!(self.effects[&name.replace(".undo", "")].key.is_some(), "{name} has nothing to undo");
                let mut left = self.standing().filter(|step| !self.skipped.contains(step));
                assert!(!left.any(|step| comes_after(&self.shapes, step, position(&name))), "{name} is too early");
                continue;
            }
            let effect = self.effects.entry(name.clone()).or_default();
            assert!(!effect.has_succeeded, "{name} was called again after it had succeeded");
            match &effect.key {
                Some(earlier) => assert_eq!(*earlier, key, "{name} may have acted, and got a new key"),
                None => assert!(
                    !self.used_keys.contains(&key),
                    "{name} kept a key that was undone, or that its source was refused"
                ),
            }
            effect.was_in_doubt = effect.key.replace(key).is_some();
        }
        self.calls_seen = self.run.sent.len();
    }

    fn answer(&mut self, name: &str, status: u16) {
        let effect = self.effects.get_mut(&name.replace(".undo", "")).unwrap();
        match (name.contains(".undo"), status) {
            (true, 200) => self.used_keys.extend(std::mem::take(effect).key),
            (false, 200) => effect.has_succeeded = true,
            (false, 400) if !effect.was_in_doubt => effect.key = None,
            _ => {}
        }
        self.run.answer_step(name, &answer(status, json!({})));
    }

    fn claim(&mut self) {
        let successor = self.run.successor("");
        if self.claimant.is_none() && self.run.be_claimed(&successor).is_ok() {
            let mut rival = successor.clone();
            rival.metadata.uid = Some("rival".to_owned());
            assert_eq!(self.run.be_claimed(&rival).unwrap_err().reason, Reason::AlreadyResumed);
            self.claimant = Some(successor);
        }
    }

    fn hand_over(&mut self) {
        let Some(successor) = self.claimant.take_if(|_| self.run.execution.has_ended()) else { return };
        assert!(!self.run.has_calls_under_way());
        // An undo that was under way may have left its step in doubt. Then the claim is withdrawn.
        let Ok(next) = self.run.hand_over(&successor) else { return };
        let kept: BTreeSet<_> = self.effects.values().filter_map(|effect| effect.key.as_deref()).collect();
        self.used_keys.extend(self.run.keys().into_iter().filter(|key| !kept.contains(key)).map(str::to_owned));
        (self.run, self.calls_seen) = (next, 0);
        self.skipped.clear();
        self.receive_calls();
    }

    fn apply(&mut self, happening: &Happening) {
        let calling = self.run.calling();
        match happening {
            Happening::Answer(call, status) if !calling.is_empty() => {
                self.answer(call.get::<String>(&calling), *status)
            }
            Happening::Answer(..) | Happening::Wait => _ = self.run.wait(60),
            Happening::Restart => _ = self.run.restart(),
            Happening::Wake => _ = self.run.request().reconcile(),
            Happening::Cancel => self.run.edit(|spec| spec.cancel = true),
            Happening::SkipUndo => {
                let blocked = self.run.status().undo.iter().find(|undo| undo.phase == StepPhase::Blocked);
                if let Some(name) = blocked.map(|undo| undo.name.clone()) {
                    self.skipped.insert(position(&name));
                    self.run.skip(&format!("{{step: {name}}}"));
                }
            }
            Happening::Retry => self.claim(),
        }
        self.receive_calls();
        self.hand_over();
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_retry_repeats_no_success_never_overlaps_its_source_and_all_is_undone_in_reverse(
        shapes in shapes(),
        parks in any::<bool>(),
        history in vec(happening(), 0..60),
    ) {
        let run = Simulation::start(&spec(&shapes, parks));
        let (effects, used_keys, skipped) = Default::default();
        let mut world = World { shapes, run, claimant: None, calls_seen: 0, effects, used_keys, skipped };
        world.receive_calls();
        history.iter().for_each(|happening| world.apply(happening));
        while !world.run.execution.has_ended() {
            match world.run.calling().first() {
                Some(name) => world.answer(name, 200),
                None => _ = world.run.request().wait(60),
            }
            world.receive_calls();
            world.hand_over();
        }

        let status = world.run.status();
        if world.run.phase() == Phase::Succeeded {
            let parts: usize = world.shapes.iter().map(|shape| if shape.has_items { 3 } else { 1 }).sum();
            prop_assert_eq!(world.effects.values().filter(|effect| effect.has_succeeded).count(), parts);
        } else {
            let said = status.standing.message.strip_prefix("Not undone: ").and_then(|rest| rest.split('.').next());
            for step in world.standing() {
                prop_assert!(said.is_some_and(|said| said.contains(&format!("s{step}"))), "s{step} stands: {status:?}");
            }
        }
    }
}
