//! Works out what the user can do about a stuck or failed object, with a command to paste where there is one.

use std::collections::BTreeSet;

use kube::ResourceExt;
use regex_lite::Regex;
use serde::Serialize;
use serde_json::json;

use super::CommandBuilder;
use crate::{
    api::{Execution, PackReason, PackReconcile, Phase, Reason, StepKey, StepPhase, StepStatus, marks},
    engine::{Awaited, awaited},
};

/// Only this many steps are looked at, so that a thousand blocked items do not each get their own advice.
const MAX_ADVISED_STEPS: usize = 10;

/// One thing that the user can do: a sentence, and often a command.
#[derive(PartialEq, Serialize)]
pub struct Advice {
    pub text: String,
    pub command: Option<String>,
}

/// Whether `redrive wake` is worth offering: the cause may have been fixed in a way that the operator cannot see.
pub fn waking_helps(reason: &str) -> bool {
    use Reason::{AwaitingEvent, ChainGap, CircuitOpen, PolicyMissing, TemplateMissing, Undecodable};
    let needs_more = [AwaitingEvent.as_str(), ChainGap.as_str(), PackReason::MaxStuck.as_str(), Undecodable.as_str()];
    let resumes_by_itself =
        [CircuitOpen.as_str(), PolicyMissing.as_str(), TemplateMissing.as_str(), PackReason::TemplateInvalid.as_str()];
    !needs_more.contains(&reason) && !resumes_by_itself.contains(&reason)
}

/// Writes the advice for one object.
struct Adviser<'a> {
    commands: &'a CommandBuilder,
    namespace: String,
    name: String,
}

impl Adviser<'_> {
    fn redrive(&self, text: &str, verb: &str, more: &[&str]) -> Advice {
        let command = self.commands.redrive(&[&[verb, &self.name], more].concat(), Some(&self.namespace));
        Advice { text: text.to_owned(), command: Some(command) }
    }

    fn kubectl(&self, text: &str, words: &[&str]) -> Advice {
        Advice { text: text.to_owned(), command: Some(self.commands.kubectl(words, Some(&self.namespace))) }
    }

    fn no_operator(&self) -> Advice {
        Advice { text: "No operator has taken it up yet. Is one running for this namespace?".to_owned(), command: None }
    }

    fn resume(&self) -> Advice {
        self.redrive("It is suspended. To go on:", "resume", &[])
    }

    fn wake(&self) -> Advice {
        self.redrive("Once the cause is mended, try it again now:", "wake", &[])
    }

    /// Advice for a step that waits for an event. `data` lists the paths that the steps read from that event.
    fn event(&self, awaited: Awaited, data: &[String]) -> Advice {
        match awaited {
            Awaited::Type(type_) => {
                let type_ = type_.as_deref().unwrap_or("TYPE");
                if data.is_empty() {
                    return self.redrive("Send the event:", "send", &["--type", type_]);
                }
                let text = format!("Send the event, with your own JSON. The steps read {}:", data.join(", "));
                self.redrive(&text, "send", &["--type", type_, "--data", "JSON"])
            }
            Awaited::Id(id) => {
                let text = format!(
                    "Have the event {id:?} sent again. If it is gone for good, and no step needs it, stand in for it:"
                );
                self.redrive(&text, "send", &["--id", &id, "--type", "lost"])
            }
            Awaited::NoLoop => self.kubectl("Remove the event from spec.events:", &["edit", "execution", &self.name]),
        }
    }

    fn step(&self, execution: &Execution, key: StepKey, step: &StepStatus) -> Option<Advice> {
        let policy = || execution.step(key.step).policy.as_deref().unwrap_or_default();
        let pods = step.job.as_ref().map(|job| format!("batch.kubernetes.io/job-name={}", job.name));
        Some(match (step.phase, step.reason?) {
            (StepPhase::Failed, Reason::JobFailed) => {
                self.kubectl("Read its logs:", &["logs", "-l", &pods?, "--tail", "100"])
            }
            (StepPhase::Blocked | StepPhase::Waiting, Reason::AwaitingEvent | Reason::ChainGap) => {
                self.event(awaited(execution, key)?, &data_read(execution, key))
            }
            (StepPhase::Blocked, Reason::PolicyMissing) => Advice {
                text: format!("Apply the StepPolicy {:?}. It then resumes by itself.", policy()),
                command: None,
            },
            (StepPhase::Blocked, Reason::CircuitOpen) => {
                self.kubectl("It resumes by itself once a probe closes the breaker:", &["get", "steppolicy", policy()])
            }
            (StepPhase::Blocked, _) if step.is_held_by_pod() => self.kubectl(
                "It resumes by itself once its pod runs. For more on the pod:",
                &["describe", "jobs,pods", "-l", &pods?],
            ),
            (StepPhase::Blocked, _) => self.wake(),
            _ => return None,
        })
    }
}

/// The paths into an `event` step's data that appear in its own expressions or in those of other steps.
fn data_read(execution: &Execution, key: StepKey) -> Vec<String> {
    let own = execution.step(key.step);
    let by_name = format!(r"\bsteps\W+{}\W+output(?:\[\w+\])?", regex_lite::escape(&own.name));
    let places = [(json!(own), r"(?:^|[^.\w])(?:event|output)"), (json!(execution.sections()), &by_name)];
    let paths = places.iter().flat_map(|(text, owner)| {
        let text = text.to_string();
        let path = Regex::new(&format!(r"{owner}\.(data\b(?:\.\w+\b)*)")).ok();
        Vec::from_iter(path.iter().flat_map(|path| path.captures_iter(&text)).map(|found| found[1].to_owned()))
    });
    Vec::from_iter(BTreeSet::from_iter(paths))
}

pub fn for_execution(execution: &Execution, commands: &CommandBuilder) -> Vec<Advice> {
    let adviser =
        Adviser { commands, namespace: execution.namespace().unwrap_or_default(), name: execution.name_any() };
    let Some((status, phase)) = execution.status.as_ref().and_then(|status| Some((status, status.phase?))) else {
        return vec![adviser.no_operator()];
    };
    let mut all = Vec::new();
    let has_cause = |(_, step): &(StepKey, &StepStatus)| {
        matches!(step.phase, StepPhase::Blocked | StepPhase::Failed) || step.reason == Some(Reason::AwaitingEvent)
    };
    for (key, step) in status.work().filter(has_cause).take(MAX_ADVISED_STEPS) {
        all.extend(adviser.step(execution, key, step).filter(|advice| !all.contains(advice)));
    }
    match (phase, execution.missing_template()) {
        (Phase::Suspended, _) => all = vec![adviser.resume()],
        // Its own steps cannot be edited, so they would fail again.
        (Phase::Failed, _) if status.reason == Some(Reason::InvalidSpec) && execution.spec.template.is_none() => {}
        (Phase::Failed | Phase::Cancelled, _) => {
            all.push(adviser.redrive("To run it again from the start:", "rerun", &[]))
        }
        (_, Some(name)) => {
            all.push(Advice {
                text: format!("Apply the ExecutionTemplate {name:?}. It then starts by itself."),
                command: None,
            });
        }
        _ => {}
    }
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
    let is_full = status.trigger.as_ref().is_some_and(|trigger| trigger.reason == Some(PackReason::MaxStuck));
    let words = ["get", "executions", "-l", &runs, "--field-selector", "status.phase!=Succeeded"];
    let look = is_full
        .then(|| adviser.kubectl("The trigger goes on once these are woken, or rerun and then deleted:", &words));
    status.reason.map(|_| adviser.wake()).into_iter().chain(look).collect()
}
