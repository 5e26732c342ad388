//! Sorts every reason by what mends it. `why` and `stuck` both take their commands from here, so a new reason does not
//! compile until it has a cure.

use serde::{Deserialize, de::value};

use crate::api::{PackReason, Reason};

/// What mends work that has some reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cure {
    /// Nothing is wrong with it, or the fault is another step's.
    None,
    Event,
    Policy,
    Breaker,
    Template,
    Secret,
    /// Something outside has failed. Once that is mended, the same work may succeed.
    Dependency,
    /// The same work would fail again. It needs other steps or other params.
    Definition,
    /// Its params do not fit the schema of its template.
    Params,
    /// The files that its earlier Jobs wrote are gone.
    Workspace,
    /// A database has rejected a statement. The fault may be in either.
    Query,
    /// The Execution is too large to run, and a retry would inherit that.
    SmallerSpec,
    /// The spec must be edited before anything can read it.
    Edit,
    /// An undo has failed.
    Undo,
    /// This is a retry that has not taken over from its source.
    Source,
    /// A retry has taken its place.
    Successor,
    /// The cause is in a child Execution.
    Child,
    /// Another Execution holds its concurrency key.
    Key,
}

impl Cure {
    pub fn of(reason: Reason) -> Self {
        use Reason::*;
        match reason {
            Sleeping | Queued | Retrying | RateLimited | BulkheadQueued => Self::None,
            WhenFalse | NeedSkipped | ExecutionFailed | ExecutionCancelled | Overridden | NothingToUndo => Self::None,
            AwaitingEvent | ChainGap => Self::Event,
            PolicyMissing => Self::Policy,
            CircuitOpen => Self::Breaker,
            TemplateMissing => Self::Template,
            SecretMissing => Self::Secret,
            QueryFailed => Self::Query,
            UntilFalse | CallFailed | TimedOut | RetriesExhausted | BulkheadFull | Interrupted | EgressDenied
            | FailIfTrue | DeadlineExceeded | FinallyFailed | JobFailed | Forbidden => Self::Dependency,
            KindMissing | ObjectMissing => Self::Dependency,
            ImagePullBackOff
            | ErrImageNeverPull
            | CreateContainerConfigError
            | CreateContainerError
            | CrashLoopBackOff
            | Unschedulable
            | PodPending => Self::Dependency,
            InvalidImageName | InvalidJob | InvalidRequest | ExpressionFailed | InvalidSpec | TooManyItems
            | TooManyPages | ResponseTooLarge | OutputTooLarge => Self::Definition,
            InvalidResource => Self::Definition,
            InvalidParams => Self::Params,
            WorkspaceLost => Self::Workspace,
            SpecTooLarge => Self::SmallerSpec,
            Undecodable => Self::Edit,
            UndoFailed => Self::Undo,
            AwaitingSource | SourceMissing | SourceNotResumable | AlreadyResumed => Self::Source,
            Superseded => Self::Successor,
            AwaitingChild | ChildStuck => Self::Child,
            ChildFailed => Self::Dependency,
            TooManyChildren | ConcurrencyDeadlock => Self::Definition,
            ConcurrencyQueued => Self::Key,
            ConcurrencySkipped => Self::None,
        }
    }

    /// The cure for a reason as a list gives it, be that an Execution's or a PackReconcile's.
    pub fn of_word(reason: &str) -> Self {
        match Reason::deserialize(value::StrDeserializer::<value::Error>::new(reason)) {
            Ok(reason) => Self::of(reason),
            // A trigger goes on by itself once its runs or its template have been seen to.
            Err(_) if reason == PackReason::MaxStuck.as_str() => Self::None,
            Err(_) if reason == PackReason::TemplateInvalid.as_str() => Self::Template,
            Err(_) => Self::Dependency,
        }
    }

    /// What to do about a whole group with this cure. `redrive why` has the details for each member.
    pub fn in_words(self, has_failed: bool) -> &'static str {
        match self {
            Self::Definition => "The same work would fail again. Correct the steps or the params, and then retry.",
            Self::Params => "Retry each run with params that fit the template's schema.",
            Self::SmallerSpec => "The run is too large. Run it again from the start, without its events.",
            Self::Source => "The retry could not take over from its source, and has run nothing.",
            Self::Workspace => "The files of earlier Jobs are gone. Retry from the first Job, or restore the claim.",
            Self::Edit => "Correct the spec.",
            _ if has_failed => "Once the cause is mended, a retry goes on from the step that failed.",
            Self::Event => "It goes on as soon as the event or the answer arrives.",
            Self::Policy => "Apply the StepPolicy. The work then resumes by itself.",
            Self::Breaker => "The work resumes by itself once a probe closes the breaker.",
            Self::Template => "Apply or correct the ExecutionTemplate. The work then starts by itself.",
            Self::Secret => {
                "Create or mend the Secret. The work resumes by itself soon after, or at once if you wake it."
            }
            Self::Dependency | Self::Query => "Once the cause is mended, wake the work to try it again.",
            Self::Undo => "Mend the cause and wake the work, or undo the step by hand and skip its undo.",
            Self::Child => "It goes on by itself when its child does.",
            Self::Key => "It starts by itself when its turn comes.",
            Self::None | Self::Successor => "It goes on by itself once the runs that hold it up have been seen to.",
        }
    }

    /// Whether `redrive wake` is worth offering: the cause may be mended in a way that the operator cannot see at once.
    pub fn is_waking_of_use(self) -> bool {
        matches!(self, Self::Secret | Self::Dependency | Self::Query | Self::Undo)
    }

    /// Whether a retry of work that has failed for this reason can succeed.
    pub fn is_retrying_of_use(self) -> bool {
        !matches!(self, Self::SmallerSpec | Self::Edit | Self::Source | Self::Successor)
    }
}
