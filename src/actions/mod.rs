//! What a person can do to work, with their own credentials: find it, start it, and repair it.
//!
//! The command line and the console both call these, so each action has the same checks and the same result in both.
//! The console adds one check to a bulk action: it changes only objects that are still as its preview showed them.
//! Nothing here prints. A warning is part of the result.

mod bulk;
mod cause;
mod cluster;
mod history;
pub mod logs;
mod operators;
mod params;
mod rerun;
mod retry;
mod send;
mod skip;
mod start;
mod triggered;

pub use self::{
    bulk::{Applied, BulkAction, Obstacle, paced},
    cause::find_cause,
    cluster::{ClusterClient, ClusterError, FoundRun, is_absent, patch_params, requests},
    history::{HistoryClient, HistoryUnavailable},
    operators::{OperatorDirectory, OperatorToken},
    params::{ParamError, param_value, split_param},
    retry::{Retrier, RetryChanges},
    send::{random_event_id, send},
    skip::skip,
    start::{check_params, create, from_template},
};
use crate::runtime::AppendError;

/// Why an action on one object has failed.
#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("{absent}, and the history cannot be asked: {history}")]
    AbsentWithoutHistory { absent: ClusterError, history: HistoryUnavailable },
    #[error(transparent)]
    Param(#[from] ParamError),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Retry(#[from] retry::RetryError),
    #[error(transparent)]
    Skip(#[from] skip::SkipError),
    #[error(transparent)]
    Append(AppendError),
    #[error("{0}")]
    NameTaken(String),
    #[error("this version of redrive cannot read {0}")]
    Undecodable(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error("{0}")]
    Random(getrandom::Error),
}
