//! An object as the API server has it, whether or not we can decode it, so that one bad object
//! cannot break the list that holds it.

use std::{borrow::Cow, sync::Arc};

use kube::{
    Resource,
    core::{NamespaceResourceScope, ObjectMeta},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::Kind;
use crate::api::{CommonStatus, text};

/// One of our objects, in the form in which the cache holds it. This is the type that the controllers watch.
#[derive(Clone, Debug)]
pub enum Stored<K> {
    Decoded(Arc<K>),
    /// As the cache keeps an object that is at rest: its JSON takes a sixth of the memory.
    Packed(Arc<Packed>),
    Undecodable(Arc<Undecodable>),
}

/// An object as JSON, with the little that must be known of it without decoding that.
#[derive(Clone, Debug)]
pub struct Packed {
    meta: ObjectMeta,
    urgency: Urgency,
    json: Box<str>,
}

/// Whether an object needs to be reconciled, and in which queue it waits for that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    Fresh,
    /// It is blocked or tombstoned, and has no real event to answer.
    Stuck,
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

impl<K: Kind> Stored<K> {
    /// The same object, in the form in which to keep it.
    pub fn packed(self) -> Self {
        let Self::Decoded(object) = &self else { return self };
        let Some(Ok(json)) = object.is_at_rest().then(|| serde_json::to_string(object)) else { return self };
        let ObjectMeta { name, namespace, uid, resource_version, generation, deletion_timestamp, .. } =
            object.meta().clone();
        let meta = ObjectMeta {
            name,
            namespace,
            uid,
            resource_version,
            generation,
            deletion_timestamp,
            ..ObjectMeta::default()
        };
        Self::Packed(Arc::new(Packed { meta, urgency: self.urgency(), json: json.as_str().into() }))
    }

    pub fn urgency(&self) -> Urgency {
        let is_stuck = |standing: &CommonStatus| {
            let has_real_event = standing.has_new_spec(self.meta()) || standing.has_new_request(self.meta());
            (standing.is_tombstoned() || standing.budget.since().is_some()) && !has_real_event
        };
        match self {
            Self::Packed(packed) => packed.urgency,
            Self::Decoded(object) if object.is_final() => Urgency::None,
            Self::Decoded(object) if object.common_status().is_some_and(is_stuck) => Urgency::Stuck,
            _ => Urgency::Fresh,
        }
    }

    pub fn open(&self) -> Result<Arc<K>, Arc<Undecodable>> {
        match self {
            Self::Decoded(object) => Ok(object.clone()),
            Self::Packed(packed) => serde_json::from_str::<Self>(&packed.json).expect("it has an outline").open(),
            Self::Undecodable(undecodable) => Err(undecodable.clone()),
        }
    }
}

/// What can be read of any object. Fields that are left out are skipped without recursion, however deep.
#[derive(Deserialize)]
struct Outline {
    metadata: OutlineMeta,
    #[serde(default)]
    status: OutlineStatus,
}

/// The part of `metadata` that identifies one version of an object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutlineMeta {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
}

impl From<OutlineMeta> for ObjectMeta {
    fn from(OutlineMeta { name, namespace, uid, resource_version, generation }: OutlineMeta) -> Self {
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

impl<'de, K: Kind> Deserialize<'de> for Stored<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_path_to_error::deserialize::<_, K>(&mut serde_json::Deserializer::from_str(raw.get())) {
            Ok(mut object) => {
                // We read neither, and together they are most of an object.
                object.meta_mut().managed_fields = None;
                if let Some(annotations) = &mut object.meta_mut().annotations {
                    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
                }
                return Ok(Self::Decoded(Arc::new(object)));
            }
            Err(error) => error,
        };
        let Outline { metadata, status } = serde_json::from_str(raw.get()).map_err(de::Error::custom)?;
        Ok(Self::Undecodable(Arc::new(Undecodable {
            meta: metadata.into(),
            problem: problem(&error),
            has_ended: status.finished_at.is_some(),
            message: status.message,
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
            Self::Decoded(object) => object.meta(),
            Self::Packed(packed) => &packed.meta,
            Self::Undecodable(object) => &object.meta,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Decoded(object) => Arc::make_mut(object).meta_mut(),
            Self::Packed(packed) => &mut Arc::make_mut(packed).meta,
            Self::Undecodable(object) => &mut Arc::make_mut(object).meta,
        }
    }
}
