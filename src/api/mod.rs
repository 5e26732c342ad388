//! The custom resources of `redrive.dev/v1alpha1`, and their pure methods.
//!
//! Doc comments on these types are what `kubectl explain` shows.

#![allow(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a repeat")]

mod auth;
mod budget;
mod child;
mod common_status;
mod concurrency;
mod dormant;
mod duration;
mod event;
mod execution;
mod execution_status;
mod healing;
mod http;
pub(crate) mod marks;
mod pack;
mod pack_status;
mod pack_trigger;
mod policy;
pub(crate) mod quantity;
mod repair;
mod resource;
mod schema;
mod sql;
mod step;
mod step_format;
mod step_key;
mod step_status;
mod template;
pub(crate) mod text;
mod webhook;
mod workspace;

pub use auth::{Auth, BasicAuth, CredentialsIn, OAuth2, Tls};
pub use budget::{Backoff, Budget, GiveUp};
pub(crate) use budget::{BackoffConfig, Bound, GaveUp, Noop};
pub use child::RunStep;
pub use common_status::{CommonStatus, Standing};
pub(crate) use common_status::{Health, Stage};
pub use concurrency::{Concurrency, ConcurrencyStatus, KeyPolicy};
pub use duration::{Duration, InvalidDuration};
pub use event::Event;
pub use execution::{Execution, ExecutionSpec, Ttl};
pub use execution_status::{ExecutionStatus, Phase, Reason};
pub use healing::Healing;
pub(crate) use healing::SecretVersions;
pub use http::{HttpStep, Method, Pages, SecretHeader, SecretKey};
pub use marks::{OWED_AT, REQUESTED_AT};
pub use pack::{
    Addressing, Catalog, Format, Notifications, PackReconcile, PackReconcileSpec, SecretRef, Source, SqsQueue, Table,
};
pub use pack_status::{PackPhase, PackReason, PackReconcileStatus, Pass, Problem, QueueProblem, Tally, TriggerStatus};
pub(crate) use pack_trigger::ReloadRequest;
pub use pack_trigger::{PackBatch, PackOrder, Trigger};
pub use policy::{
    Bulkhead, Circuit, CircuitBreaker, Exhausted, RateLimit, Retry, StepPolicy, StepPolicySpec, StepPolicyStatus,
};
pub(crate) use repair::NoSuchWork;
pub use repair::{OnFailure, Origin, Override, ResumeFrom, ResumedFrom};
pub use resource::{ResourceRef, ResourceStep};
pub use sql::{SqlDatabase, SqlStep};
pub(crate) use step::StepBody;
pub use step::{EventStep, ForEach, JobOutput, JobStep, Step};
pub(crate) use step_key::{StepKey, StepList};
pub use step_status::{Call, Items, JobStatus, Omitted, Page, StepPhase, StepStatus};
pub use template::{ConcurrencyPolicy, ExecutionTemplate, ExecutionTemplateSpec, ExecutionTemplateStatus, Schedule};
pub use webhook::{
    HmacAlgorithm, RuleError, SignatureEncoding, Webhook, WebhookReason, WebhookRule, WebhookScheme, WebhookSend,
    WebhookSpec, WebhookStart, WebhookStatus, WebhookVerify,
};
pub use workspace::{AccessMode, Workspace};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// Every CustomResourceDefinition that the operator needs.
pub fn crds() -> Vec<CustomResourceDefinition> {
    [Execution::crd(), ExecutionTemplate::crd(), PackReconcile::crd(), StepPolicy::crd(), Webhook::crd()]
        .map(schema::finish)
        .into()
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares an enum whose variants are stored, logged and used as metric labels under their own names.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $name {
            pub(crate) const WORDS: &[&str] = &[$(stringify!($variant)),+];

            /// The word as it is stored.
            pub fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }
    };
}
use words;
