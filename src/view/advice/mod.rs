//! Works out what the user can do about a stuck or failed object, with a command to paste where there is one.

mod offer;
mod resource;
mod webhook;

use kube::ResourceExt;
use serde::Serialize;

pub use self::{offer::Offer, webhook::for_webhook};
use super::{CommandBuilder, Cure, mentions, trigger_pause};
use crate::{
    api::{
        Event, Execution, ExecutionStatus, PackReason, PackReconcile, Phase, Reason, StepKey, StepPhase, StepStatus,
        marks, text,
    },
    engine::{Awaited, Question, QuestionState, awaited, form, question},
};

/// Only this many steps are looked at, so that a thousand blocked items do not each get their own advice.
const MAX_ADVISED_STEPS: usize = 10;

/// One thing that the user can do: a sentence, and often a command.
#[derive(PartialEq, Serialize)]
pub struct Advice {
    pub text: String,
    pub command: Option<String>,
    /// What the command does, if it is one of redrive's own.
    #[serde(skip)]
    pub offer: Option<Offer>,
}

impl Advice {
    fn words(text: impl Into<String>) -> Self {
        Self { text: text.into(), command: None, offer: None }
    }
}

/// Writes the advice for one object.
struct Adviser<'a> {
    commands: &'a CommandBuilder,
    namespace: String,
    name: String,
}

impl Adviser<'_> {
    fn offer(&self, text: &str, offer: Offer) -> Advice {
        let command = self.commands.redrive(&offer.words(&self.name), Some(&self.namespace));
        Advice { text: text.to_owned(), command: Some(command), offer: Some(offer) }
    }

    fn kubectl(&self, text: &str, words: &[&str]) -> Advice {
        Advice { command: Some(self.commands.kubectl(words, Some(&self.namespace))), ..Advice::words(text) }
    }

    /// Sends the reader on to another Execution of the namespace.
    fn look_at(&self, text: &str, other: &str) -> Advice {
        self.offer(text, Offer::LookAt(other.to_owned()))
    }

    fn no_operator(&self) -> Advice {
        Advice::words("No operator has taken it up yet. Is one running for this namespace?")
    }

    fn resume(&self) -> Advice {
        self.offer("It is suspended. To go on:", Offer::Resume)
    }

    fn wake(&self) -> Advice {
        self.offer("Once the cause is mended, try it again now:", Offer::Wake)
    }

    /// Advice for a step that waits for an event. `data` lists the paths that the steps read from that event.
    fn event(&self, awaited: Awaited, data: &[String]) -> Advice {
        match awaited {
            Awaited::Type(type_) => {
                let text = match data {
                    [] => "Send the event:".to_owned(),
                    _ => format!("Send the event, with your own JSON. The steps read {}:", data.join(", ")),
                };
                self.offer(&text, Offer::Send { type_, needs_data: !data.is_empty() })
            }
            Awaited::Id(id) => {
                let text = format!(
                    "Have the event {id:?} sent again. If it is gone for good, and no step needs it, stand in for it:"
                );
                self.offer(&text, Offer::StandIn(id))
            }
            Awaited::NoLoop => self.kubectl("Remove the event from spec.events:", &["edit", "execution", &self.name]),
        }
    }

    /// Advice for a step that asks a person, if this one does: its question, and the fields of the answer.
    fn answer(&self, execution: &Execution, key: StepKey, awaited: &Awaited) -> Option<Advice> {
        let Awaited::Type(Some(type_)) = awaited else { return None };
        let answer = |needs_data| Offer::Answer { type_: type_.clone(), needs_data };
        let event = Event { type_: type_.clone(), ..Event::default() };
        let QuestionState::Open(Question { prompt, schema, .. }) = question(execution, &event) else {
            execution.step(key.step).event.as_ref()?.schema.as_ref()?;
            let offer = Offer::Send { type_: Some(type_.clone()), needs_data: true };
            return Some(self.offer("Send the event, with JSON that fits the step's schema:", offer));
        };
        let asks = prompt.map(|prompt| format!("It asks \"{}\" ", text::excerpt(&prompt, 300))).unwrap_or_default();
        let Some(schema) = schema else {
            return Some(self.offer(&format!("{asks}To confirm:"), answer(false)));
        };
        let fields = form::fields(&schema);
        let fields = fields.iter().map(|it| format!("{}{}", it.name, if it.is_required { "" } else { " (optional)" }));
        let fields = text::excerpt(&Vec::from_iter(fields).join(", "), 300);
        let with = if fields.is_empty() { String::new() } else { format!(", with {fields}") };
        Some(self.offer(&format!("{asks}Answer with a JSON object{with}:"), answer(true)))
    }

    /// A retry of work that would fail again as it is.
    fn corrected_retry(&self, execution: &Execution) -> Advice {
        let text = match execution.template_name() {
            Some(name) => format!("Correct the template {name:?}, or add -p NAME=VALUE to correct a param, and go on:"),
            None => format!(
                "To correct the steps, apply them in a new Execution with resumeFrom: {{name: {}}}. \
                To correct a param, add -p NAME=VALUE to:",
                self.name
            ),
        };
        self.offer(&text, Offer::CorrectedRetry)
    }

    fn skip(&self, execution: &Execution, key: StepKey, step: &StepStatus) -> Advice {
        if mentions::is_output_read(execution, key.step) {
            let text = "Or go on without that step, with your own JSON as the output that other steps read:";
            return self.offer(text, Offer::Skip { step: step.name.clone(), needs_output: true });
        }
        self.offer("Or go on without that step:", Offer::Skip { step: step.name.clone(), needs_output: false })
    }

    /// Advice for a step of an Execution that has not ended.
    fn held_step(&self, execution: &Execution, key: StepKey, step: &StepStatus, cure: Cure) -> Vec<Advice> {
        let policy = execution.step(key.step).policy.as_deref().unwrap_or_default();
        let skip = || self.skip(execution, key, step);
        match cure {
            Cure::Event => {
                let data = mentions::event_data_read(execution, key.step);
                let advice =
                    |awaited| self.answer(execution, key, &awaited).unwrap_or_else(|| self.event(awaited, &data));
                Vec::from_iter(awaited(execution, key).map(advice))
            }
            Cure::Policy => vec![Advice::words(format!("Apply the StepPolicy {policy:?}. It then resumes by itself."))],
            Cure::Breaker => {
                let text = "It resumes by itself once a probe closes the breaker:";
                vec![self.kubectl(text, &["get", "steppolicy", policy])]
            }
            Cure::Secret => {
                let text = "It resumes by itself soon after the Secret is created or mended. To try it again now:";
                vec![self.offer(text, Offer::Wake)]
            }
            Cure::Dependency if let Some(job) = step.job.as_ref().filter(|_| step.is_held_by_pod()) => {
                let text = "It resumes by itself once its pod runs. For more on the pod:";
                vec![self.kubectl(text, &["describe", "jobs,pods", "-l", &pods_of(&job.name)])]
            }
            Cure::Dependency if let Some(resource) = &execution.step(key.step).resource => {
                self.resource(execution, resource, step).into_iter().chain([self.wake(), skip()]).collect()
            }
            Cure::Dependency if step.parked => {
                let retry =
                    self.offer("Or go on in a new Execution, to which -p can give corrected params:", Offer::Retry);
                vec![self.wake(), retry, skip()]
            }
            Cure::Dependency => vec![self.wake(), skip()],
            Cure::Definition => vec![self.corrected_retry(execution), skip()],
            Cure::Workspace => {
                let jobs = execution.sections().0.iter().filter(|step| step.job.is_some());
                let from = Vec::from_iter(jobs.map(|step| step.name.clone()));
                vec![
                    self.offer("To run its Jobs again, in an empty workspace:", Offer::RetryFrom(from)),
                    self.offer("Or restore the claim under the same name, and then:", Offer::Wake),
                ]
            }
            Cure::Query => vec![self.wake(), self.corrected_retry(execution), skip()],
            Cure::Undo => {
                let by_hand = self.offer(
                    "Or undo it by hand, and then:",
                    Offer::Skip { step: step.name.clone(), needs_output: false },
                );
                vec![self.wake(), by_hand]
            }
            Cure::Child => vec![Advice::words("It goes on by itself when its child does.")],
            // These are never the reasons of a blocked step.
            Cure::None
            | Cure::Key
            | Cure::Template
            | Cure::Params
            | Cure::SmallerSpec
            | Cure::Edit
            | Cure::Source
            | Cure::Successor => Vec::new(),
        }
    }

    /// Advice for the Execution as a whole, which comes after that for its steps.
    fn whole(&self, execution: &Execution, status: &ExecutionStatus) -> Vec<Advice> {
        let cure = status.reason.map_or(Cure::None, Cure::of);
        match cure {
            Cure::Template => {
                let name = execution.template_name().unwrap_or_default();
                vec![Advice::words(format!("Apply the ExecutionTemplate {name:?}. It then starts by itself."))]
            }
            Cure::Source if let Some(step) = &status.step => {
                vec![self.offer("To run that step afresh:", Offer::RetryFrom(vec![step.clone()]))]
            }
            Cure::Source if status.reason == Some(Reason::SourceMissing) => {
                vec![self.kubectl("Check the name in spec.resumeFrom against these:", &["get", "executions"])]
            }
            Cure::Source => {
                let text = "It has run nothing. To see where its source stands:";
                Vec::from_iter(execution.spec.resume_from.iter().map(|source| self.look_at(text, &source.name)))
            }
            Cure::Key => vec![Advice::words("It starts by itself when its turn comes.")],
            Cure::Edit => vec![self.kubectl("Correct the spec:", &["edit", "execution", &self.name])],
            _ if !execution.has_ended() => Vec::new(),
            _ if status.phase != Some(Phase::Succeeded)
                && let Some(parent) = execution.parent_name() =>
            {
                vec![self.look_at("A retry or a wake of its parent resumes it. To see where that stands:", parent)]
            }
            // A retry whose params were refused has not claimed its source.
            Cure::Params => {
                let name = execution.awaited_source().unwrap_or(&self.name);
                vec![self.offer("Correct the params:", Offer::RetryWithParams(name.to_owned()))]
            }
            Cure::SmallerSpec => {
                vec![self.offer("To run it again from the start, without its events:", Offer::Rerun)]
            }
            _ if status.phase == Some(Phase::Succeeded) => Vec::new(),
            _ if status.phase == Some(Phase::Cancelled) => vec![
                self.offer("To go on from where it stopped:", Offer::Retry),
                self.offer("Or to repeat every step:", Offer::Rerun),
            ],
            _ => {
                let retry = match cure {
                    Cure::Definition => self.corrected_retry(execution),
                    _ => self.offer("Once the cause is mended, go on from the step that failed:", Offer::Retry),
                };
                // `retry --skip` gives a step no output, so it would only move the failure to a step that reads one.
                let is_unread = |step: &&String| {
                    execution.find_work(step).is_ok_and(|key| !mentions::is_output_read(execution, key.step))
                };
                let step = status.step.as_ref().filter(is_unread);
                let skip =
                    step.map(|step| self.offer("Or go on without that step:", Offer::RetryWithout(step.clone())));
                [retry].into_iter().chain(skip).collect()
            }
        }
    }
}

/// The label selector for a Job's pods.
fn pods_of(job: &str) -> String {
    format!("batch.kubernetes.io/job-name={job}")
}

pub fn for_execution(execution: &Execution, commands: &CommandBuilder) -> Vec<Advice> {
    let adviser =
        Adviser { commands, namespace: execution.namespace().unwrap_or_default(), name: execution.name_any() };
    if let Some(successor) = execution.successor().or(execution.superseded_by()) {
        return vec![adviser.look_at("A retry has taken its place:", successor)];
    }
    let Some((status, phase)) = execution.status.as_ref().and_then(|status| Some((status, status.phase?))) else {
        let unsaved = Advice::words("With checkpointEvery, it may also be making calls before its first status write.");
        return [adviser.no_operator()].into_iter().chain(execution.spec.checkpoint_every.map(|_| unsaved)).collect();
    };
    if phase == Phase::Suspended {
        return vec![adviser.resume()];
    }
    let is_held = |step: &StepStatus| {
        step.phase == StepPhase::Blocked
            || (step.phase == StepPhase::Waiting && step.reason == Some(Reason::AwaitingEvent))
    };
    let with_cause = status.work().filter(|(_, step)| is_held(step) || step.phase == StepPhase::Failed);
    let mut all: Vec<Advice> = Vec::new();
    for (key, step) in with_cause.take(MAX_ADVISED_STEPS) {
        let failed_job = step.job.as_ref().filter(|_| step.reason == Some(Reason::JobFailed));
        let logs = failed_job.map(|_| adviser.offer("Read its logs:", Offer::Logs(step.name.clone())));
        let cure = step.reason.filter(|_| is_held(step)).map_or(Cure::None, Cure::of);
        for advice in logs.into_iter().chain(adviser.held_step(execution, key, step, cure)) {
            if !all.contains(&advice) {
                all.push(advice);
            }
        }
    }
    all.extend(adviser.whole(execution, status));
    all
}

pub fn for_pack(pack: &PackReconcile, commands: &CommandBuilder) -> Vec<Advice> {
    let adviser = Adviser {
        commands,
        namespace: pack.namespace().unwrap_or_default(),
        name: format!("packreconcile/{}", pack.name_any()),
    };
    let Some(status) = pack.status.as_ref().filter(|status| status.phase.is_some()) else {
        return vec![adviser.no_operator()];
    };
    if pack.spec.suspend {
        return vec![adviser.resume()];
    }
    let runs = format!("{}={}", marks::TRIGGER, marks::label(&pack.name_any()));
    let words = ["get", "executions", "-l", &runs, "--field-selector", "status.phase!=Succeeded"];
    let for_trigger = trigger_pause(status).map(|(reason, _)| match reason {
        PackReason::MaxStuck => adviser.kubectl("The trigger goes on once these are woken or retried:", &words),
        PackReason::InvalidSpec => adviser.kubectl("Correct the spec:", &["edit", &adviser.name]),
        _ => adviser.wake(),
    });
    let for_catalog = (status.reason.is_some() || status.queue.is_some()).then(|| adviser.wake());
    let mut all = Vec::from_iter(for_catalog.into_iter().chain(for_trigger));
    all.dedup();
    all
}

#[cfg(test)]
mod tests;
