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
use crate::api::text;

#[derive(Clone, Debug)]
pub enum Stored<K> {
    Decoded(Arc<K>),
    Undecodable(Arc<Undecodable>),
}

#[derive(Clone, Debug)]
pub struct Undecodable {
    meta: ObjectMeta,
    /// The field, and what is wrong with it.
    pub problem: String,
    pub has_ended: bool,
    /// What its status says now.
    pub message: Option<String>,
}

/// What can be read of any object. Fields that are left out are skipped without recursion, however deep.
#[derive(Deserialize)]
struct Outline {
    metadata: OutlineMeta,
    #[serde(default)]
    status: OutlineStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutlineMeta {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
}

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
        let OutlineMeta { name, namespace, uid, resource_version, generation } = metadata;
        Ok(Self::Undecodable(Arc::new(Undecodable {
            meta: ObjectMeta { name, namespace, uid, resource_version, generation, ..ObjectMeta::default() },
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
            Self::Undecodable(object) => &object.meta,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Decoded(object) => Arc::make_mut(object).meta_mut(),
            Self::Undecodable(object) => &mut Arc::make_mut(object).meta,
        }
    }
}
