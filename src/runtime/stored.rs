//! An object in the form in which the cache keeps it.
//!
//! A decoded object can take 70 times the memory of its JSON, and most objects are at rest. So only active
//! objects are kept decoded. Only an outline is kept of an object at rest that is large, or that needs no reconcile
//! until it changes. Objects are also decoded one at a time, and apart from the list that holds them, so that one that
//! cannot be decoded harms no other.

use std::{borrow::Cow, fmt, io, ops::Range, sync::Arc};

use kube::{
    Resource,
    core::{NamespaceResourceScope, ObjectMeta},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::Kind;
use crate::{
    api::{CommonStatus, text},
    engine::sizes::{self, KIB},
    limits::{MemoryPool, Reservation},
};

/// An active object that takes more than this counts against the memory budget, and is kept only while there is room.
const UNCOUNTED_BYTES: usize = 96 * KIB;
/// An object that is not kept decoded is kept as JSON, if that is no larger than this.
const SMALL_JSON_BYTES: usize = 8 * KIB;

/// One of our objects, in the form in which the cache holds it. This is the type that the controllers watch.
#[derive(Clone, Debug)]
pub enum Stored<K> {
    Decoded(Decoded<K>),
    Packed(Arc<Packed>),
    Undecodable(Arc<Undecodable>),
}

/// An object that is ready to use.
#[derive(Clone)]
pub struct Decoded<K> {
    object: Arc<K>,
    parsed_bytes: usize,
    _reservation: Option<Arc<Reservation>>,
}

/// An object's outline, and its JSON unless that has been dropped.
#[derive(Clone)]
pub struct Packed {
    meta: ObjectMeta,
    urgency: Urgency,
    parsed_bytes: usize,
    json: Option<Box<str>>,
    /// Where in `json` the value of `metadata.managedFields` is, if it has one.
    managed_fields: Option<Range<usize>>,
}

/// Whether an object needs to be reconciled, and in which queue it waits for that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    Fresh,
    /// It is blocked or tombstoned, and has no real event to answer.
    Stuck,
    /// It has ended or is dormant. This version of it is never reconciled.
    None,
}

/// An object that does not fit our types, such as one that a newer version has written.
#[derive(Clone, Debug)]
pub struct Undecodable {
    meta: ObjectMeta,
    /// The field, and what is wrong with it.
    pub problem: String,
    pub has_ended: bool,
    /// What its status says now.
    pub message: Option<String>,
}

/// Why [`Stored::open`] gives no object.
pub enum Unopened {
    /// Only its outline was kept, so it must be read from the API server.
    Dropped,
    Undecodable(Arc<Undecodable>),
}

impl<K: Kind> Stored<K> {
    /// Puts an object into the form in which to keep it. It takes about `parsed_bytes` as it is.
    pub fn keep(object: Arc<K>, parsed_bytes: usize, cache_memory: &MemoryPool) -> Self {
        let urgency = urgency_of(object.as_ref());
        if urgency != Urgency::None && (!object.is_at_rest() || has_real_event(object.as_ref())) {
            let is_counted = parsed_bytes > UNCOUNTED_BYTES;
            let reserve = || cache_memory.try_reserve(object.meta().namespace.as_deref()?, parsed_bytes).map(Arc::new);
            let reservation = is_counted.then(reserve).flatten();
            if !is_counted || reservation.is_some() {
                return Self::Decoded(Decoded { object, parsed_bytes, _reservation: reservation });
            }
        }
        let ObjectMeta { name, namespace, uid, resource_version, generation, .. } = object.meta().clone();
        Self::Packed(Arc::new(Packed {
            meta: ObjectMeta { name, namespace, uid, resource_version, generation, ..ObjectMeta::default() },
            urgency,
            parsed_bytes,
            // Whatever gives it something to do again is a change, and the watch brings each change whole.
            json: (urgency != Urgency::None).then(|| small_json(object.as_ref())).flatten(),
            managed_fields: None,
        }))
    }

    pub fn urgency(&self) -> Urgency {
        match self {
            Self::Decoded(decoded) => urgency_of(decoded.object.as_ref()),
            Self::Packed(packed) => packed.urgency,
            Self::Undecodable(_) => Urgency::Fresh,
        }
    }

    /// An upper estimate of the memory that the object takes when it is decoded.
    pub fn parsed_bytes(&self) -> usize {
        match self {
            Self::Decoded(decoded) => decoded.parsed_bytes,
            Self::Packed(packed) => packed.parsed_bytes,
            Self::Undecodable(_) => 0,
        }
    }

    /// The object as the API server has sent it, or as it is kept at rest.
    pub fn json(&self) -> Option<&str> {
        let Self::Packed(packed) = self else { return None };
        packed.json.as_deref()
    }

    pub fn open(&self) -> Result<Arc<K>, Unopened> {
        match self {
            Self::Decoded(decoded) => Ok(decoded.object.clone()),
            Self::Packed(packed) => decode(&packed.json_to_decode().ok_or(Unopened::Dropped)?, &packed.meta),
            Self::Undecodable(undecodable) => Err(Unopened::Undecodable(undecodable.clone())),
        }
    }
}

impl Packed {
    /// The JSON without its managed fields. We never read them, and they are dense, so they are slow to decode.
    fn json_to_decode(&self) -> Option<Cow<'_, str>> {
        let json = self.json.as_deref()?;
        let without = |Range { start, end }| [&json[..start], "null", &json[end..]].concat().into();
        Some(self.managed_fields.clone().map_or(json.into(), without))
    }
}

fn small_json(object: &impl Kind) -> Option<Box<str>> {
    // Writing to a buffer of a fixed size stops as soon as that is full.
    let mut buffer = io::Cursor::new([0; SMALL_JSON_BYTES]);
    serde_json::to_writer(&mut buffer, object).ok()?;
    str::from_utf8(&buffer.get_ref()[..buffer.position() as usize]).ok().map(Box::from)
}

fn urgency_of(object: &impl Kind) -> Urgency {
    let is_stuck = |status: &CommonStatus| status.is_tombstoned() || status.budget.since().is_some();
    if object.is_final() || object.is_dormant() {
        Urgency::None
    } else if object.common_status().is_some_and(is_stuck) && !has_real_event(object) {
        Urgency::Stuck
    } else {
        Urgency::Fresh
    }
}

fn has_real_event(object: &impl Kind) -> bool {
    let meta = object.meta();
    object.common_status().is_some_and(|status| status.has_new_spec(meta) || status.has_new_request(meta))
}

fn decode<K: Kind>(json: &str, meta: &ObjectMeta) -> Result<Arc<K>, Unopened> {
    // Keeping track of the path slows decoding down, so it is done only to explain a failure.
    let with_path = |_| serde_path_to_error::deserialize::<_, K>(&mut serde_json::Deserializer::from_str(json));
    let error = match serde_json::from_str::<K>(json).or_else(with_path) {
        Ok(mut object) => {
            // We never read this copy of the spec.
            if let Some(annotations) = &mut object.meta_mut().annotations {
                annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            }
            return Ok(Arc::new(object));
        }
        Err(error) => error,
    };
    let status = serde_json::from_str::<Outline>(json).map(|outline| outline.status).unwrap_or_default();
    Err(Unopened::Undecodable(Arc::new(Undecodable {
        meta: meta.clone(),
        problem: problem(&error),
        has_ended: status.finished_at.is_some(),
        message: status.message,
    })))
}

impl<K: fmt::Debug> fmt::Debug for Decoded<K> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.object.fmt(formatter)
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.meta.fmt(formatter)
    }
}

/// What can be read of any object. Fields that are left out are skipped without recursion, however deep.
#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    metadata: OutlineMeta<'a>,
    #[serde(default)]
    status: OutlineStatus,
}

/// The part of `metadata` that identifies one version of an object, and the part that is left out when it is decoded.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutlineMeta<'a> {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl From<OutlineMeta<'_>> for ObjectMeta {
    fn from(OutlineMeta { name, namespace, uid, resource_version, generation, .. }: OutlineMeta) -> Self {
        Self { name, namespace, uid, resource_version, generation, ..Self::default() }
    }
}

/// The part of `status` that says whether an undecodable object must be reported.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutlineStatus {
    message: Option<String>,
    finished_at: Option<de::IgnoredAny>,
}

/// This reads only the outline. The cache decodes the rest when the object's turn comes.
impl<'de, K: Kind> Deserialize<'de> for Stored<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<str>::from(Box::<RawValue>::deserialize(deserializer)?);
        let Outline { metadata, .. } = serde_json::from_str(&json).map_err(de::Error::custom)?;
        // A borrowed raw value is a slice of the text that it was read from.
        let managed_fields = metadata.managed_fields.map(|fields| {
            let start = fields.get().as_ptr().addr() - json.as_ptr().addr();
            start..start + fields.get().len()
        });
        Ok(Self::Packed(Arc::new(Packed {
            meta: metadata.into(),
            urgency: Urgency::Fresh,
            parsed_bytes: sizes::parsed_bytes(json.as_bytes()),
            json: Some(json),
            managed_fields,
        })))
    }
}

/// Without the line and column, which mean nothing to a user and would move with each write.
fn problem(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let inner = error.inner().to_string();
    let what = inner.rsplit_once(" at line ").map_or(inner.as_str(), |(what, _)| what);
    format!("{}: {what}", text::excerpt(&error.path().to_string(), 120))
}

impl<K: Kind> Resource for Stored<K> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Decoded(decoded) => decoded.object.meta(),
            Self::Packed(packed) => &packed.meta,
            Self::Undecodable(object) => &object.meta,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Decoded(decoded) => Arc::make_mut(&mut decoded.object).meta_mut(),
            Self::Packed(packed) => &mut Arc::make_mut(packed).meta,
            Self::Undecodable(object) => &mut Arc::make_mut(object).meta,
        }
    }
}
