//! Follows children, their retries and the holders of concurrency keys to the Execution in which the real cause is.

use super::ClusterClient;
use crate::api::Execution;

/// More than the deepest tree has levels, with room for retries on the way. Keys can lead in a circle.
const MAX_HOPS: usize = 32;

/// Stops at an Execution that it cannot read, since the first one's own message still says much.
///
/// `holder_of` names the Execution that holds a concurrency key now. A message names the one that was ahead when this one
/// joined the queue, which may have ended since.
pub async fn find_cause<F: Future<Output = Option<String>>>(
    cluster: &ClusterClient,
    execution: &Execution,
    holder_of: impl Fn(String) -> F,
) -> Option<Execution> {
    let mut cause: Option<Execution> = None;
    for _ in 0..MAX_HOPS {
        let last = cause.as_ref().unwrap_or(execution);
        let awaited = last.concurrency_status().filter(|status| !status.acquired && !last.has_ended());
        let name = match (cause.as_ref().and_then(Execution::successor).or(last.child_at_fault()), awaited) {
            (Some(name), _) => Some(name.to_owned()),
            (None, Some(awaited)) => holder_of(awaited.key.clone()).await,
            (None, None) => None,
        };
        let Some(name) = name else { break };
        let Ok(next) = cluster.find_run(&name, None).await.and_then(|found| found.decode()) else { break };
        cause = Some(next);
    }
    cause
}
