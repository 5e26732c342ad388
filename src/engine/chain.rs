//! The chain of events: which are ready, in what order, and what the others are missing.

use std::{
    cell::{OnceCell, RefCell},
    collections::{HashMap, HashSet},
    ptr,
};

use serde_json::json;

use super::expr::{Equality, EqualityKey, Scope, SharedValue};
use crate::api::Event;

/// Why an event is not ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap<'a> {
    /// `follower`, the event itself or one before it, names `missing` as its `prev`.
    Missing { follower: &'a str, missing: &'a str },
    /// Following `prev` from the event leads back to `through`.
    Loop { through: &'a str },
}

/// The events that no step has taken. It is built once for a decision, however many steps and items search it.
pub struct UntakenEvents<'a> {
    /// In the order of `spec.events`.
    events: Vec<UntakenEvent<'a>>,
    /// The positions in `events` of those that are still untaken, in the order in which they are offered.
    order: Vec<usize>,
}

/// An event on offer, with what has been worked out about it so far.
pub struct UntakenEvent<'a> {
    pub event: &'a Event,
    depth: ChainDepth<'a>,
    /// The position of the event that its `prev` names, unless that has been taken.
    previous: Option<usize>,
    value: OnceCell<SharedValue>,
    /// The condition that was last asked about, and this event's side of it. A step's items all ask about the same one.
    key: RefCell<Option<(&'a Equality, Option<EqualityKey>)>>,
}

impl<'a> UntakenEvents<'a> {
    pub fn new(events: &'a [Event], taken: &HashSet<&str>) -> Self {
        let by_id: HashMap<&str, &Event> = events.iter().map(|event| (event.id.as_str(), event)).collect();
        let untaken = events.iter().filter(|event| !taken.contains(event.id.as_str()));
        let positions: HashMap<_, _> = untaken.clone().enumerate().map(|(at, event)| (event.id.as_str(), at)).collect();
        let mut places = HashMap::new();
        let events: Vec<_> = untaken
            .map(|event| UntakenEvent {
                event,
                depth: place(event, &by_id, taken, &mut places),
                previous: event.prev.as_deref().and_then(|prev| positions.get(prev)).copied(),
                value: OnceCell::new(),
                key: RefCell::new(None),
            })
            .collect();
        let mut untaken = Self { order: (0..events.len()).collect(), events };
        untaken.sort();
        untaken
    }

    /// First the events that are ready, the earlier in the chain first. Then the others, each of which has a gap.
    pub fn iter(&self) -> impl Iterator<Item = &UntakenEvent<'a>> {
        self.order.iter().map(|at| &self.events[*at])
    }

    /// Takes an event that is ready. Those that follow it move up.
    pub fn take(&mut self, id: &str) {
        let Some(at) = self.order.iter().position(|at| self.events[*at].event.id == id) else { return };
        let taken = self.order.remove(at);
        let mut has_followers = false;
        // In this order, each event comes after its `prev`.
        for &position in &self.order[at..] {
            let Some(previous) = self.events[position].previous else { continue };
            if previous == taken {
                has_followers = true;
                self.events[position].previous = None;
                self.events[position].depth = Ok(1);
            } else if let Ok(depth) = self.events[previous].depth {
                self.events[position].depth = Ok(depth + 1);
            }
        }
        if has_followers {
            self.sort();
        }
    }

    fn sort(&mut self) {
        self.order.sort_by_key(|at| (self.events[*at].depth.unwrap_or(usize::MAX), *at));
    }
}

impl<'a> UntakenEvent<'a> {
    pub fn gap(&self) -> Option<Gap<'a>> {
        self.depth.err()
    }

    /// The event as expressions read it.
    pub fn value(&self) -> SharedValue {
        self.value.get_or_init(|| SharedValue::from_json(&json!(self.event))).clone()
    }

    /// Whether `equality` is certainly false for this event, given that its other side is `wanted`.
    pub fn differs(&self, equality: &'a Equality, wanted: &EqualityKey, scope: &mut Scope) -> bool {
        let mut key = self.key.borrow_mut();
        key.take_if(|(asked_about, _)| !ptr::eq(*asked_about, equality));
        let (_, own) = key.get_or_insert_with(|| {
            scope.share("event", self.value());
            (equality, scope.equality_key(&equality.of_candidate))
        });
        own.as_ref().is_some_and(|own| own != wanted)
    }
}

/// How far down its chain an event is. The first event that is untaken has the depth 1.
type ChainDepth<'a> = Result<usize, Gap<'a>>;

/// Walks back from `event`, and remembers the place of all that it passes, so that no link is walked twice.
fn place<'a>(
    event: &'a Event,
    by_id: &HashMap<&str, &'a Event>,
    taken: &HashSet<&str>,
    places: &mut HashMap<&'a str, ChainDepth<'a>>,
) -> ChainDepth<'a> {
    let mut current = event;
    let mut passed = Vec::new();
    let mut place = loop {
        if let Some(known) = places.get(current.id.as_str()) {
            break *known;
        }
        // This stands only if the walk comes round to it again.
        places.insert(&current.id, Err(Gap::Loop { through: &current.id }));
        passed.push(current.id.as_str());
        let Some(prev) = current.prev.as_deref().filter(|prev| !taken.contains(prev)) else { break Ok(0) };
        let Some(before) = by_id.get(prev) else { break Err(Gap::Missing { follower: &current.id, missing: prev }) };
        current = before;
    };
    for id in passed.into_iter().rev() {
        place = place.map(|depth| depth + 1);
        places.insert(id, place);
    }
    place
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `b<a` is the event `b` whose `prev` is `a`.
    fn events(text: &str) -> Vec<Event> {
        let event = |word: &str| {
            let (id, prev) = word.split_once('<').map_or((word, None), |(id, prev)| (id, Some(prev.to_owned())));
            Event { id: id.to_owned(), prev, ..Event::default() }
        };
        text.split(' ').map(event).collect()
    }

    fn offered<'a>(events: &'a [Event], taken: &[&str]) -> Vec<(&'a str, Option<Gap<'a>>)> {
        let taken = taken.iter().copied().collect();
        UntakenEvents::new(events, &taken).iter().map(|offered| (offered.event.id.as_str(), offered.gap())).collect()
    }

    #[test]
    fn events_that_arrive_out_of_order_are_offered_in_chain_order() {
        assert_eq!(offered(&events("c<b a b<a"), &[]), [("a", None), ("b", None), ("c", None)]);
    }

    #[test]
    fn a_gap_names_the_id_that_would_repair_it() {
        let gap = Some(Gap::Missing { follower: "c", missing: "b" });
        assert_eq!(offered(&events("d<c c<b a"), &[]), [("a", None), ("d", gap), ("c", gap)]);
    }

    #[test]
    fn a_taken_event_holds_the_chain_together_after_it_is_removed() {
        assert_eq!(offered(&events("b<a c<b"), &["a", "b"]), [("c", None)]);
        assert_eq!(offered(&events("b<a"), &["a"]), [("b", None)]);
    }

    #[test]
    fn taking_an_event_leaves_the_order_that_a_new_decision_would_find() {
        let events = events("e<d c<b x d<b a b<a y<x g<f z<y");
        for ids in [["a", "b", "x"], ["b", "y", "d"], ["e", "x", "a"]] {
            let mut untaken = UntakenEvents::new(&events, &HashSet::new());
            for count in 1..=ids.len() {
                untaken.take(ids[count - 1]);
                let left: Vec<_> = untaken.iter().map(|offered| (offered.event.id.as_str(), offered.gap())).collect();
                assert_eq!(left, offered(&events, &ids[..count]));
            }
        }
    }

    #[test]
    fn a_loop_is_a_gap() {
        let gap = Some(Gap::Loop { through: "a" });
        assert_eq!(offered(&events("a<b b<a c<b"), &[]), [("a", gap), ("b", gap), ("c", gap)]);
        assert_eq!(offered(&events("a<a"), &[]), [("a", gap)]);
    }
}
