//! The chain of events: which are ready, in what order, and what the others are missing.

use std::collections::{HashMap, HashSet};

use crate::api::Event;

/// Why an event is not ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap<'a> {
    /// `follower`, the event itself or one before it, names `missing` as its `prev`.
    Missing { follower: &'a str, missing: &'a str },
    /// Following `prev` from the event leads back to `through`.
    Loop { through: &'a str },
}

/// The events that no step has taken, in the order in which they are offered: the ready ones with
/// the earlier in the chain first, then the others, each with its gap.
pub fn untaken<'a>(events: &'a [Event], taken: &HashSet<&str>) -> Vec<(&'a Event, Option<Gap<'a>>)> {
    let by_id: HashMap<&str, &Event> = events.iter().map(|event| (event.id.as_str(), event)).collect();
    let mut places = HashMap::new();
    let mut offered: Vec<_> = events
        .iter()
        .filter(|event| !taken.contains(event.id.as_str()))
        .map(|event| (event, place(event, &by_id, taken, &mut places)))
        .collect();
    offered.sort_by_key(|(_, place)| place.unwrap_or(usize::MAX));
    offered.into_iter().map(|(event, place)| (event, place.err())).collect()
}

/// How many untaken events lie before one in its chain.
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
        untaken(events, &taken).into_iter().map(|(event, gap)| (event.id.as_str(), gap)).collect()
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
    fn a_loop_is_a_gap() {
        let gap = Some(Gap::Loop { through: "a" });
        assert_eq!(offered(&events("a<b b<a c<b"), &[]), [("a", gap), ("b", gap), ("c", gap)]);
        assert_eq!(offered(&events("a<a"), &[]), [("a", gap)]);
    }
}
