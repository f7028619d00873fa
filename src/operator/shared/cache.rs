//! The operator's copy of one kind of object. Its own writes go straight in, so that it never acts twice because a
//! watch is behind.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Resource, api::ObjectMeta};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::key::{Key, Tag};

/// An object that was looked for: absent, unreadable, or there.
pub type Found<K> = Option<Result<Arc<K>, String>>;

struct State<K> {
    objects: BTreeMap<Key, Arc<K>>,
    index: BTreeSet<(Tag, Key)>,
    /// Why each object that could not be read could not.
    invalid: BTreeMap<Key, (ObjectMeta, String)>,
    /// By namespace, as each may have a watch of its own: the newest version that it has shown.
    watched: BTreeMap<String, u64>,
    /// The watches that have listed. `None` is that of all namespaces.
    listed: BTreeSet<Option<String>>,
    /// While the watch lists: the objects that it has not shown and that have not been written since.
    unlisted: BTreeSet<Key>,
}

pub struct Cache<K> {
    state: Mutex<State<K>>,
    tags: fn(&K) -> Vec<Tag>,
    /// Cancelled once the first list of each watch is in.
    pub filled: CancellationToken,
}

fn is_within(namespace: &str, scope: Option<&str>) -> bool {
    scope.is_none_or(|scope| scope == namespace)
}

fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

impl<K: Resource> Cache<K> {
    pub fn new(tags: fn(&K) -> Vec<Tag>) -> Self {
        let (objects, index, invalid, watched, listed, unlisted) = Default::default();
        let state = Mutex::new(State { objects, index, invalid, watched, listed, unlisted });
        Self { state, tags, filled: CancellationToken::new() }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.state.lock().objects.get(key).cloned()
    }

    pub fn invalid(&self, key: &Key) -> Option<(ObjectMeta, String)> {
        self.state.lock().invalid.get(key).cloned()
    }

    pub fn find(&self, key: &Key) -> Found<K> {
        self.get(key).map(Ok).or_else(|| self.invalid(key).map(|(_, why)| Err(why)))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.state.lock().objects.values().cloned().collect()
    }

    pub fn tagged(&self, tag: &Tag) -> Vec<Arc<K>> {
        let state = self.state.lock();
        let entries = state.index.range((tag.clone(), Key::default())..).take_while(|(other, _)| other == tag);
        entries.filter_map(|(_, key)| state.objects.get(key).cloned()).collect()
    }

    fn set(&self, state: &mut State<K>, key: &Key, new: Option<Arc<K>>) -> Option<Arc<K>> {
        let old = state.objects.remove(key);
        for tag in old.iter().flat_map(|old| (self.tags)(old)) {
            state.index.remove(&(tag, key.clone()));
        }
        if let Some(new) = new {
            state.index.extend((self.tags)(&new).into_iter().map(|tag| (tag, key.clone())));
            state.objects.insert(key.clone(), new);
        }
        state.invalid.remove(key);
        state.unlisted.remove(key);
        old
    }

    /// Takes in the API server's answer to a write, unless the watch has already gone past it.
    pub fn written(&self, mut object: K) -> Arc<K> {
        object.meta_mut().managed_fields = None;
        let (state, key, object) = (&mut *self.state.lock(), Key::of(object.meta()), Arc::new(object));
        let known = state.objects.get(&key).map_or(0, |known| version(known.meta()));
        if version(object.meta()) > state.watched.get(&key.namespace).map_or(known, |watched| known.max(*watched)) {
            self.set(state, &key, Some(object.clone()));
        }
        object
    }

    /// Takes in what the watch says of an object, `None` being its deletion, and returns what was known before.
    pub fn watched(&self, meta: &ObjectMeta, new: Option<Result<Arc<K>, String>>) -> Option<Arc<K>> {
        let (state, key) = (&mut *self.state.lock(), Key::of(meta));
        let watched = state.watched.entry(key.namespace.clone()).or_default();
        *watched = version(meta).max(*watched);
        let written_since = !state.unlisted.contains(&key);
        if let Some(newer) = state.objects.get(&key).filter(|k| written_since && version(k.meta()) > version(meta)) {
            return Some(newer.clone());
        }
        let old = self.set(state, &key, new.clone().and_then(Result::ok));
        if let Some(Err(why)) = new {
            state.invalid.insert(key, (meta.clone(), why));
        }
        old
    }

    pub fn list_begins(&self, scope: Option<&str>) {
        let state = &mut *self.state.lock();
        let keys = state.objects.keys().chain(state.invalid.keys());
        state.unlisted.extend(keys.filter(|key| is_within(&key.namespace, scope)).cloned());
        // Versions go back if the cluster is restored from a backup.
        state.watched.retain(|namespace, _| !is_within(namespace, scope));
    }

    pub fn wait_no_more_for(&self, scope: Option<&str>, watches: usize) {
        let listed = &mut self.state.lock().listed;
        listed.insert(scope.map(str::to_owned));
        if listed.len() == watches {
            self.filled.cancel();
        }
    }

    /// Returns the objects that were deleted while the watch, one of `watches`, was away.
    pub fn list_ends(&self, scope: Option<&str>, watches: usize) -> Vec<Arc<K>> {
        self.wait_no_more_for(scope, watches);
        let state = &mut *self.state.lock();
        let gone: Vec<_> = state.unlisted.iter().filter(|key| is_within(&key.namespace, scope)).cloned().collect();
        gone.iter().filter_map(|key| self.set(state, key, None)).collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    fn pod(name: &str, version: u32) -> Pod {
        let metadata = serde_json::json!({"name": name, "resourceVersion": version.to_string()});
        Pod { metadata: serde_json::from_value(metadata).unwrap(), ..Pod::default() }
    }

    fn watch(cache: &Cache<Pod>, pod: Pod) {
        cache.watched(&pod.metadata.clone(), Some(Ok(Arc::new(pod))));
    }

    fn cache() -> Cache<Pod> {
        Cache::new(|pod| vec![Tag::Source(version(&pod.metadata).to_string())])
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let cache = cache();
        watch(&cache, pod("a", 1));
        cache.written(pod("a", 3));
        watch(&cache, pod("a", 2));
        assert_eq!(cache.tagged(&Tag::Source("3".into())), [Arc::new(pod("a", 3))]);
        assert_eq!(cache.tagged(&Tag::Source("1".into())), []);
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let cache = cache();
        cache.watched(&pod("a", 5).metadata, None);
        cache.written(pod("a", 4));
        assert_eq!(cache.all(), []);
    }

    #[test]
    fn one_namespace_says_nothing_of_another() {
        let (cache, mut other) = (cache(), pod("b", 9));
        other.metadata.namespace = Some("other".into());
        watch(&cache, other);
        cache.written(pod("a", 4));
        cache.list_begins(Some("other"));
        assert_eq!((cache.list_ends(Some("other"), 2).len(), cache.filled.is_cancelled()), (1, false));
        assert_eq!(cache.all(), [Arc::new(pod("a", 4))]);
    }

    #[test]
    fn a_new_list_drops_what_is_gone_and_keeps_what_was_written_meanwhile() {
        let cache = cache();
        watch(&cache, pod("gone", 1));
        cache.list_begins(None);
        cache.written(pod("new", 9));
        assert_eq!(cache.list_ends(None, 1), [Arc::new(pod("gone", 1))]);
        assert_eq!(cache.all(), [Arc::new(pod("new", 9))]);
    }
}
