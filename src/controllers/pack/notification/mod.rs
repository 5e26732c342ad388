//! Notifications, which say that some keys have changed. They come to the notify route of any replica, or from a queue
//! that the leader reads. Whoever carries one out tells the object's controller through an annotation.

mod body;
mod queue;
mod recount;

use jiff::Timestamp;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

pub use self::body::{BadNotification, keys};
pub(super) use self::{queue::QueueTask, recount::Recounter};
use crate::{
    api::{PackReconcile, marks},
    runtime::client,
};

/// Marks that rows may have changed. The mark has whole seconds, so that a burst changes the object once a second.
pub async fn mark_indexed(api: &Api<PackReconcile>, object: &PackReconcile) -> Result<(), kube::Error> {
    annotate(api, object, marks::INDEXED_AT, format!("{:.0}", Timestamp::now())).await
}

/// Marks the object as owing a pass, unless it has a mark that no pass has taken up yet.
///
/// `object` was read after the notification came, so the pass for such a mark starts later and finds these keys too.
pub async fn owe_pass(api: &Api<PackReconcile>, object: &PackReconcile) -> Result<(), kube::Error> {
    match object.new_owed_mark() {
        Some(_) => Ok(()),
        None => annotate(api, object, marks::OWED_AT, Timestamp::now().to_string()).await,
    }
}

async fn annotate(
    api: &Api<PackReconcile>,
    object: &PackReconcile,
    annotation: &str,
    value: String,
) -> Result<(), kube::Error> {
    let params = client::patch_params();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: value}}}));
    api.patch_metadata(&object.name_any(), &params, &patch).await.map(drop)
}
