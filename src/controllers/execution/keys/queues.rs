//! Who holds each concurrency key, and who waits for it.
//!
//! All of it follows from stored status, which the watch enters here before any reconcile. A reconcile also enters
//! what it is about to store, so that two which run at once cannot both take the last place.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

/// How long a key is kept free for an earlier Execution that has not been reconciled, and so might want it.
const NEWCOMER_GRACE: Duration = Duration::from_secs(10);

/// The queues of all keys.
#[derive(Clone, Default)]
pub struct KeyQueues(Arc<Mutex<QueueState>>);

/// The contents of [`KeyQueues`].
#[derive(Default)]
struct QueueState {
    /// By namespace and key.
    queues: HashMap<(String, String), KeyQueue>,
    /// By namespace, the Executions whose key is not known yet, each with when it arrived.
    newcomers: HashMap<String, BTreeMap<QueuePlace, Instant>>,
}

/// Orders Executions by their creation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePlace {
    pub since: Timestamp,
    pub ticket: u64,
    pub uid: String,
}

/// The Executions with one key.
#[derive(Default)]
struct KeyQueue {
    holders: BTreeMap<QueuePlace, Claimant>,
    waiters: BTreeMap<QueuePlace, Claimant>,
}

/// One Execution that holds a key, or waits for it.
struct Claimant {
    name: String,
    max: usize,
    guards: usize,
    waker: Option<Waker>,
    is_replaced: bool,
}

/// An Execution stays in its key's queue until its last guard is dropped.
pub struct KeyClaim {
    queues: KeyQueues,
    queue: (String, String),
    pub place: QueuePlace,
}

/// An Execution counts as a newcomer until this is dropped, or it has been reconciled.
pub struct Newcomer {
    queues: KeyQueues,
    namespace: String,
    place: QueuePlace,
}

/// The answer to asking for a key.
#[derive(Debug, PartialEq)]
pub enum KeyTurn {
    Granted,
    /// The key is free, but an earlier Execution may be about to ask for it.
    Undecided,
    /// The Execution of this name holds the key, or if none does, is ahead in the queue.
    Behind {
        name: String,
        is_next: bool,
    },
}

impl KeyQueue {
    /// Only the first waiter can take the key, and only its message follows the holder. When it takes the key, or
    /// leaves, that is a change which wakes the next.
    fn wake_first(&self) {
        self.waiters.values().take(2).filter_map(|waiter| waiter.waker.as_ref()).for_each(Waker::wake_by_ref);
    }

    fn get_mut(&mut self, place: &QueuePlace) -> Option<&mut Claimant> {
        self.holders.get_mut(place).or(self.waiters.get_mut(place))
    }

    fn grant(&mut self, place: &QueuePlace) {
        if let Some((place, claimant)) = self.waiters.remove_entry(place) {
            self.holders.insert(place, claimant);
            self.wake_first();
        }
    }
}

impl KeyQueues {
    pub fn join(
        &self,
        (namespace, key): (&str, &str),
        place: QueuePlace,
        name: &str,
        max: usize,
        holds: bool,
    ) -> KeyClaim {
        let id = (namespace.to_owned(), key.to_owned());
        let mut state = self.0.lock();
        let queue = state.queues.entry(id.clone()).or_default();
        match queue.get_mut(&place) {
            Some(claimant) => claimant.guards += 1,
            None => {
                let claimant = Claimant { name: name.to_owned(), max, guards: 1, waker: None, is_replaced: false };
                queue.waiters.insert(place.clone(), claimant);
            }
        }
        if holds {
            queue.grant(&place);
        }
        KeyClaim { queues: self.clone(), queue: id, place }
    }

    pub fn add_newcomer(&self, namespace: &str, place: QueuePlace) -> Newcomer {
        self.0.lock().newcomers.entry(namespace.to_owned()).or_default().insert(place.clone(), Instant::now());
        Newcomer { queues: self.clone(), namespace: namespace.to_owned(), place }
    }

    pub fn remove_newcomer(&self, namespace: &str, place: &QueuePlace) {
        let mut state = self.0.lock();
        let Some(newcomers) = state.newcomers.get_mut(namespace) else { return };
        newcomers.remove(place);
        if newcomers.is_empty() {
            state.newcomers.remove(namespace);
        }
    }
}

impl KeyClaim {
    pub fn key(&self) -> &str {
        &self.queue.1
    }

    /// Takes the key if it is this Execution's turn. `source` is an Execution that is known to have ended.
    pub fn ask(&self, source: Option<&str>, waker: &Waker) -> KeyTurn {
        let QueueState { queues, newcomers } = &mut *self.queues.0.lock();
        let Some(queue) = queues.get_mut(&self.queue) else { return KeyTurn::Undecided };
        let Some(own) = queue.waiters.get_mut(&self.place) else { return KeyTurn::Granted };
        own.waker = Some(waker.clone());
        let own_max = own.max;
        let is_present = |other: &&Claimant| Some(other.name.as_str()) != source;
        let holders = Vec::from_iter(queue.holders.values().filter(is_present));
        let ahead = queue.waiters.range(..&self.place).map(|(_, other)| other).find(is_present);
        // Executions may differ in their `max`, and each one's must hold.
        let is_full = holders.len() >= holders.iter().map(|holder| holder.max).fold(own_max, usize::min);
        if let Some(other) = holders.first().copied().filter(|_| is_full).or(ahead) {
            return KeyTurn::Behind { name: other.name.clone(), is_next: ahead.is_none() };
        }
        let mut earlier = newcomers.get(&self.queue.0).into_iter().flat_map(|all| all.range(..&self.place));
        if earlier.any(|(place, arrived)| place.uid != self.place.uid && arrived.elapsed() < NEWCOMER_GRACE) {
            return KeyTurn::Undecided;
        }
        queue.grant(&self.place);
        KeyTurn::Granted
    }

    /// Whether later Executions fill all the places, so that replacing them would put old work in the place of new.
    pub fn is_outdated(&self, max: usize) -> bool {
        self.with_queue(|queue| queue.holders.range(&self.place..).count() >= max).unwrap_or_default()
    }

    /// The earlier Executions that must end so that this one can run, with their names. The latest may stay if `max` allows.
    pub fn to_replace(&self, max: usize) -> Vec<(QueuePlace, String)> {
        let find = |queue: &mut KeyQueue| {
            let earlier = queue.holders.range(..&self.place).chain(queue.waiters.range(..&self.place));
            let mut earlier = Vec::from_iter(earlier.filter(|(_, other)| !other.is_replaced));
            earlier.sort_by_key(|(place, _)| *place);
            earlier.truncate(earlier.len().saturating_sub(max - 1));
            earlier.into_iter().map(|(place, other)| (place.clone(), other.name.clone())).collect()
        };
        self.with_queue(find).unwrap_or_default()
    }

    pub fn note_replaced(&self, place: &QueuePlace) {
        self.with_queue(|queue| queue.get_mut(place).map(|other| other.is_replaced = true));
    }

    /// Gives the key back without waiting for the watch, which still holds a guard. Only for an Execution that has ended.
    pub fn release(self) {
        self.with_queue(|queue| queue.get_mut(&self.place).map(|own| own.guards = 1));
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut KeyQueue) -> T) -> Option<T> {
        self.queues.0.lock().queues.get_mut(&self.queue).map(work)
    }
}

impl Drop for KeyClaim {
    fn drop(&mut self) {
        let mut state = self.queues.0.lock();
        let Some(queue) = state.queues.get_mut(&self.queue) else { return };
        let Some(own) = queue.get_mut(&self.place) else { return };
        own.guards -= 1;
        if own.guards == 0 {
            queue.holders.remove(&self.place);
            queue.waiters.remove(&self.place);
            queue.wake_first();
        }
        if queue.holders.is_empty() && queue.waiters.is_empty() {
            state.queues.remove(&self.queue);
        }
    }
}

impl Drop for Newcomer {
    fn drop(&mut self) {
        self.queues.remove_newcomer(&self.namespace, &self.place);
    }
}
