//! What `wake`, `rerun`, `suspend`, `resume` and `cancel` each do to one object, and which objects they are for.

use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    access::{FIELD_MANAGER, Session},
    listing::{Kind, Row},
    output::{self, Error},
};
use crate::api::{Execution, ExecutionSpec, REQUESTED_AT, marks};

/// How often a status write may come between our read and our own write.
const TRIES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Wake,
    Rerun,
    Suspend,
    Resume,
    Cancel,
}

impl Change {
    pub fn kinds(self) -> &'static [Kind] {
        if matches!(self, Self::Rerun | Self::Cancel) { &[Kind::Execution] } else { Kind::BOTH }
    }

    pub fn done(self) -> &'static str {
        match self {
            Self::Wake => "woken",
            Self::Rerun => "rerun",
            Self::Suspend => "suspended",
            Self::Resume => "resumed",
            Self::Cancel => "cancelled",
        }
    }

    pub fn obstacle(self, row: &Row) -> Option<&'static str> {
        let has_ended = row.status.finished_at.is_some();
        match self {
            _ if !self.kinds().contains(&row.kind) => Some("this is for Executions only"),
            Self::Rerun => {
                (!has_ended && row.status.phase != "Tombstoned").then_some("it is under way; cancel it first")
            }
            _ if has_ended => Some("it has ended; rerun starts it anew"),
            Self::Wake if row.spec.suspend && !row.spec.cancel => Some("it is suspended; resume it"),
            _ => None,
        }
    }

    /// A selector leaves out what the change would do nothing for, and what would then run beside its own rerun.
    pub fn selects(self, row: &Row) -> bool {
        let is_replaced = row.metadata.annotations.rerun_as.is_some();
        let is_wanted = match self {
            Self::Wake => row.is_stuck() && !is_replaced,
            Self::Rerun => !is_replaced,
            Self::Suspend => !row.spec.suspend,
            Self::Resume => row.spec.suspend && !is_replaced,
            Self::Cancel => !row.spec.cancel,
        };
        is_wanted && self.obstacle(row).is_none()
    }

    /// Gives the name of the Execution that it has started, if any. A change that cannot be undone is made only while
    /// `is_wanted` still holds, since a paced run comes to an object long after it was listed.
    pub async fn apply(
        self,
        session: &Session,
        listed: &Row,
        is_wanted: impl Fn(&Row) -> bool,
    ) -> Result<Option<String>, Error> {
        let explain = |error| session.explain(error);
        let afresh = async || {
            let Row { kind, metadata, .. } = listed;
            let object: Value = kind.get(session, &metadata.namespace, &metadata.name).await.map_err(explain)?;
            match Row::deserialize(&object).map_err(Error::of)? {
                row if row.metadata.uid == metadata.uid && is_wanted(&row) => Ok((row, object)),
                _ => Err(Error::of("it has moved on since it was listed")),
            }
        };
        let fields = match self {
            Self::Wake => json!({"metadata": {"annotations": {REQUESTED_AT: Timestamp::now()}}}),
            Self::Suspend | Self::Resume => json!({"spec": {"suspend": self == Self::Suspend}}),
            Self::Rerun => return rerun(session, listed, afresh().await?.1).await.map(Some),
            Self::Cancel => {
                for _ in 0..TRIES {
                    let version = afresh().await?.0.metadata.resource_version;
                    let fields = json!({"metadata": {"resourceVersion": version}, "spec": {"cancel": true}});
                    match patch(session, listed, fields).await {
                        Err(kube::Error::Api(status)) if status.is_conflict() => {}
                        done => return done.map(|()| None).map_err(explain),
                    }
                }
                // One that changes all the time is under way, and was wanted each time.
                json!({"spec": {"cancel": true}})
            }
        };
        patch(session, listed, fields).await.map(|()| None).map_err(explain)
    }
}

async fn patch(session: &Session, Row { kind, metadata, .. }: &Row, mut fields: Value) -> kube::Result<()> {
    // Not a later object of the same name.
    fields["metadata"]["uid"] = metadata.uid.as_str().into();
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let request =
        kind.request(Some(&metadata.namespace)).patch_metadata(&metadata.name, &params, &Patch::Merge(fields));
    session.client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
}

async fn rerun(session: &Session, row: &Row, earlier: Value) -> Result<String, Error> {
    let api = Api::<Execution>::namespaced(session.client.clone(), &row.metadata.namespace);
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
    let again = rerun_of(serde_json::from_value(earlier).map_err(Error::of)?);
    let name = api.create(&params, &again).await.map_err(|error| session.explain(error))?.name_any();
    if let Err(error) = patch(session, row, json!({"metadata": {"annotations": {marks::RERUN_AS: name}}})).await {
        output::warn(&format!("{} is not marked as rerun: {}", row.metadata.name, session.explain(error)));
    }
    Ok(name)
}

/// It keeps its scheduled time, but no schedule or trigger counts it as its own.
fn rerun_of(earlier: Execution) -> Execution {
    let mut again =
        Execution::new("", ExecutionSpec { events: Vec::new(), suspend: false, cancel: false, ..earlier.spec.clone() });
    let first = earlier.annotations().get(marks::RERUN_OF).cloned().unwrap_or_else(|| earlier.name_any());
    (again.metadata.name, again.metadata.generate_name) = (None, Some(super::run::prefix(&first)));
    *again.labels_mut() = earlier.labels().clone();
    again.labels_mut().retain(|label, _| ![marks::SCHEDULE, marks::TRIGGER].contains(&label.as_str()));
    let scheduled_at = earlier.annotations().get_key_value(marks::SCHEDULED_AT);
    again.annotations_mut().extend(scheduled_at.map(|(name, at)| (name.clone(), at.clone())));
    again.annotations_mut().insert(marks::RERUN_OF.to_owned(), first);
    again
}
