//! Facts about watched objects, in groups, for whoever else must be woken when a group changes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    task::Waker,
};

use parking_lot::Mutex;

/// Facts about watched objects, in named groups. A controller can ask to be woken when a group changes, which is how
/// one kind reacts to another without polling.
pub struct WatchIndex<V>(Arc<Mutex<IndexGroups<V>>>);

/// A namespace, and a name within it.
type GroupKey = (String, String);

/// The contents of a [`WatchIndex`]. Each member and watcher has a serial number, by which its guard knows it.
struct IndexGroups<V> {
    groups: HashMap<GroupKey, IndexGroup<V>>,
    serial: u64,
}

/// The members of one group by name, and the wakers of those who watch it.
struct IndexGroup<V> {
    members: BTreeMap<String, (u64, V)>,
    watchers: HashMap<u64, Waker>,
}

/// A member or a watcher stays until this is dropped, unless a newer version has taken the member's place.
pub struct IndexGuard<V> {
    index: WatchIndex<V>,
    group: GroupKey,
    member: Option<String>,
    serial: u64,
}

impl<V> Default for WatchIndex<V> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(IndexGroups { groups: HashMap::new(), serial: 0 })))
    }
}

impl<V> Clone for WatchIndex<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: Clone + PartialEq> WatchIndex<V> {
    #[must_use]
    pub fn enter(&self, namespace: &str, group: &str, name: &str, value: V) -> IndexGuard<V> {
        self.add(namespace, group, Some(name), |group, serial| {
            if group.members.get(name).is_none_or(|(_, old)| *old != value) {
                group.watchers.values().for_each(Waker::wake_by_ref);
            }
            group.members.insert(name.to_owned(), (serial, value));
        })
    }

    /// Watch before reading, or a change in between wakes nobody.
    #[must_use]
    pub fn watch(&self, namespace: &str, group: &str, waker: &Waker) -> IndexGuard<V> {
        self.add(namespace, group, None, |group, serial| _ = group.watchers.insert(serial, waker.clone()))
    }

    /// Like [`Self::watch`], but returns nothing if the group has no members.
    pub fn watch_until_empty(&self, namespace: &str, group: &str, waker: &Waker) -> Option<IndexGuard<V>> {
        let watch = self.watch(namespace, group, waker);
        let has_members = self.0.lock().groups.get(&watch.group).is_some_and(|group| !group.members.is_empty());
        has_members.then_some(watch)
    }

    pub fn members(&self, namespace: &str, group: &str) -> BTreeMap<String, V> {
        let all = self.0.lock();
        let members = all.groups.get(&(namespace.to_owned(), group.to_owned())).map(|group| &group.members);
        members.into_iter().flatten().map(|(name, (_, value))| (name.clone(), value.clone())).collect()
    }

    pub fn member(&self, namespace: &str, group: &str, name: &str) -> Option<V> {
        Some(self.0.lock().groups.get(&(namespace.to_owned(), group.to_owned()))?.members.get(name)?.1.clone())
    }

    pub fn wake_all(&self) {
        self.0.lock().groups.values().flat_map(|group| group.watchers.values()).for_each(Waker::wake_by_ref);
    }

    fn add(
        &self,
        namespace: &str,
        group: &str,
        member: Option<&str>,
        add: impl FnOnce(&mut IndexGroup<V>, u64),
    ) -> IndexGuard<V> {
        let key = (namespace.to_owned(), group.to_owned());
        let mut all = self.0.lock();
        all.serial += 1;
        let serial = all.serial;
        let empty = || IndexGroup { members: BTreeMap::new(), watchers: HashMap::new() };
        add(all.groups.entry(key.clone()).or_insert_with(empty), serial);
        IndexGuard { index: self.clone(), group: key, member: member.map(str::to_owned), serial }
    }
}

impl<V> Drop for IndexGuard<V> {
    fn drop(&mut self) {
        let mut all = self.index.0.lock();
        let Some(group) = all.groups.get_mut(&self.group) else { return };
        group.watchers.remove(&self.serial);
        if let Some(name) = &self.member
            && group.members.get(name).is_some_and(|(serial, _)| *serial == self.serial)
        {
            group.members.remove(name);
            group.watchers.values().for_each(Waker::wake_by_ref);
        }
        if group.members.is_empty() && group.watchers.is_empty() {
            all.groups.remove(&self.group);
        }
    }
}
