//! What a piece of advice offers to do. The command line prints it as a command, and the console draws it as a button.

/// One action on the object that the advice is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    Wake,
    Resume,
    Rerun,
    Retry,
    /// A retry that is of use only once something has been corrected.
    CorrectedRetry,
    /// A retry that runs these steps again.
    RetryFrom(Vec<String>),
    /// A retry that skips this step.
    RetryWithout(String),
    /// A retry, with other params, of the Execution of this name.
    RetryWithParams(String),
    Skip {
        step: String,
        needs_output: bool,
    },
    /// An event of this type, or of any.
    Send {
        type_: Option<String>,
        needs_data: bool,
    },
    /// The answer to a step's question, which is an event of this type.
    Answer {
        type_: String,
        needs_data: bool,
    },
    /// An event in place of the lost one with this id.
    StandIn(String),
    /// The logs of this step.
    Logs(String),
    /// The explanation of another Execution.
    LookAt(String),
}

impl Offer {
    /// The type of an event that stands in for a lost one.
    pub const LOST: &str = "lost";

    /// The words of its command, for the object of this name.
    pub(super) fn words<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let if_needed = |is_needed: bool, flag| if is_needed { vec![flag, "JSON"] } else { Vec::new() };
        let send = |type_, needs_data| [vec!["send", name, "--type", type_], if_needed(needs_data, "--data")].concat();
        match self {
            Self::Wake => vec!["wake", name],
            Self::Resume => vec!["resume", name],
            Self::Rerun => vec!["rerun", name],
            Self::Retry | Self::CorrectedRetry => vec!["retry", name],
            Self::RetryFrom(steps) => {
                ["retry", name].into_iter().chain(steps.iter().flat_map(|step| ["--from", step])).collect()
            }
            Self::RetryWithout(step) => vec!["retry", name, "--skip", step],
            Self::RetryWithParams(source) => vec!["retry", source, "-p", "NAME=VALUE"],
            Self::Skip { step, needs_output } => {
                [vec!["skip", name, "--step", step], if_needed(*needs_output, "--output")].concat()
            }
            Self::Send { type_, needs_data } => send(type_.as_deref().unwrap_or("TYPE"), *needs_data),
            Self::Answer { type_, needs_data } => send(type_, *needs_data),
            Self::StandIn(id) => vec!["send", name, "--id", id, "--type", Self::LOST],
            Self::Logs(step) => vec!["logs", name, "--step", step],
            Self::LookAt(other) => vec!["why", other],
        }
    }
}
