//! What is known of a value before anything runs.

use serde_json::{Map, Value};

use crate::api::Reason;

/// The phases in which a step can be read. It has always ended by then.
const STEP_PHASES: &[&str] = &["Succeeded", "Failed", "Skipped", "Cancelled"];
const OUTCOMES: &[&str] = &["Succeeded", "Failed", "Cancelled"];

/// The type of a part of an expression, as far as the spec alone tells it.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape<'a> {
    Unknown,
    Bool,
    Int,
    Text,
    /// A string that is one of these words. The first field is what messages call it.
    Word(&'static str, &'static [&'static str]),
    /// A list of values of this shape.
    List(Box<Self>),
    /// `params`, or an object inside it.
    Params(&'a Map<String, Value>),
    /// A param that is a string or a list. Little is made of that, since an expression may be written for several types.
    SizedParam,
    Steps,
    /// `steps.NAME`, with the step as it was written. It is null if that is not known.
    Step(&'a Value),
    Execution,
    Response,
    /// The default output of an `http` step.
    KeptResponse,
    Headers,
    SqlResult,
    /// The default output of a `sql` step, which has `code` if the step has failed.
    KeptSqlResult,
    Event,
    /// A delivery to a Webhook.
    Request,
}

impl<'a> Shape<'a> {
    /// What messages call it, and all its fields, if it has a fixed set of them.
    pub fn fields(&self) -> Option<(&'static str, &'static [&'static str])> {
        Some(match self {
            Self::Step(_) => ("a step", &["output", "phase", "reason", "message", "attempts"]),
            Self::Execution => ("execution", &["name", "namespace", "uid", "createdAt", "scheduledAt", "outcome"]),
            Self::Response => ("response", &["status", "headers", "body", "text", "links"]),
            Self::KeptResponse => ("the output of this http step", &["status", "headers", "body"]),
            Self::SqlResult => ("the result of a statement", &["rows", "rowCount"]),
            Self::KeptSqlResult => ("the output of this sql step", &["rows", "rowCount", "code"]),
            Self::Event => ("an event", &["id", "type", "source", "prev", "data", "query", "by"]),
            Self::Request => ("request", &["body", "headers", "query"]),
            Self::List(_) => ("a list", &[]),
            Self::Text | Self::Word(..) => ("a string", &[]),
            Self::Int => ("a number", &[]),
            _ => return None,
        })
    }

    /// The shape of one of its [`Self::fields`].
    pub fn field(&self, name: &str) -> Self {
        match (self, name) {
            (Self::Step(step), "output") if step["forEach"].is_object() => Self::List(Box::new(Self::output_of(step))),
            (Self::Step(step), "output") => Self::output_of(step),
            (Self::Execution, "outcome") => Self::Word("execution.outcome", OUTCOMES),
            (Self::SqlResult | Self::KeptSqlResult, "rows") => Self::List(Box::new(Self::Unknown)),
            (Self::SqlResult | Self::KeptSqlResult, _) => Self::Unknown,
            (_, "phase") => Self::Word("the phase of a step that has ended", STEP_PHASES),
            (_, "reason") => Self::Word("a step's reason", Reason::WORDS),
            (_, "status" | "attempts") => Self::Int,
            (_, "headers") => Self::Headers,
            (_, "body" | "data" | "links" | "query") => Self::Unknown,
            _ => Self::Text,
        }
    }

    /// The output of a step, or of each of its items.
    pub fn output_of(step: &Value) -> Self {
        let is_default = |kind: &str| step[kind].is_object() && step[kind]["output"].is_null();
        if is_default("http") && step["http"]["pages"].is_null() {
            Self::KeptResponse
        } else if is_default("sql") {
            Self::KeptSqlResult
        } else if is_default("event") {
            Self::Event
        } else {
            Self::Unknown
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Word(..))
    }

    /// What to do instead of reading a field that it does not have, where no similar name explains the slip.
    pub fn advice(&self, name: &str) -> Option<String> {
        Some(match (self, name) {
            (Self::Response | Self::KeptResponse, "code" | "statusCode" | "status_code" | "ok") => {
                "use status".to_owned()
            }
            (Self::Response | Self::KeptResponse, "json" | "data" | "content") => "use body".to_owned(),
            (Self::KeptResponse, "text" | "links") => format!("keep response.{name} with http.output"),
            (Self::Response | Self::KeptResponse | Self::Request, _) => format!("a field of the body is body.{name}"),
            (Self::SqlResult | Self::KeptSqlResult, _) => format!("a column of the first row is rows[0].{name}"),
            (Self::Event, "payload" | "body") => "use data".to_owned(),
            (Self::Event, _) => format!("a field of its data is data.{name}"),
            (Self::Step(_), "status" | "state" | "outcome" | "conclusion") => "use phase".to_owned(),
            (Self::Step(_), "result" | "response") => "use output".to_owned(),
            (Self::Step(_), "error") => "use message".to_owned(),
            (Self::Execution, "status" | "phase" | "result") => "use outcome".to_owned(),
            (Self::List(_) | Self::Text, "length" | "size" | "len") => "use size(x)".to_owned(),
            (Self::List(_), _) => format!("take one item with [0], or all with map(x, x.{name})"),
            _ => return None,
        })
    }
}
