//! The buttons and forms that change one run. Those that the visitor has no right to use are shown, but disabled.

use kube::ResourceExt;
use maud::{Markup, html};

use crate::{
    actions::BulkAction,
    api::{Event, Execution, StepPhase},
    engine::{self, QuestionState, form},
    server::form_fields,
    ui::{PageProblem, Visit, links, parts, visit::FIELD_PREFIX},
    view::{ObjectSummary, Offer, clean},
};

/// A retry's form has a field for each of the first so many params that fit in one short line.
const MAX_PARAM_FIELDS: usize = 20;
const MAX_PARAM_BYTES: usize = 256;

/// Draws the controls for one run and one visitor.
pub struct RunForms<'a> {
    execution: &'a Execution,
    summary: ObjectSummary,
    url: String,
    may_patch: bool,
    may_create: bool,
}

fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

fn json_field(name: &str, title: &str, hint: &str, is_required: bool) -> Markup {
    html! {
        label.field {
            span.title { (title) } span.hint.description { (hint) }
            textarea name=(name) rows="4" placeholder="JSON" required[is_required] spellcheck="false" {}
        }
    }
}

impl<'a> RunForms<'a> {
    pub async fn new(visit: &Visit, execution: &'a Execution, summary: ObjectSummary) -> Result<Self, PageProblem> {
        let (may_patch, may_create) =
            tokio::try_join!(visit.may::<Execution>("patch"), visit.may::<Execution>("create"))?;
        Ok(Self { execution, summary, url: visit.path.clone(), may_patch, may_create })
    }

    pub fn is_read_only(&self) -> bool {
        !self.may_patch && !self.may_create
    }

    fn form(&self, action: &str, content: Markup) -> Markup {
        parts::form(&format!("{}/{action}", self.url), html! { (hidden("uid", &self.summary.metadata.uid)) (content) })
    }

    /// A button that acts at once, and what is said when it has.
    fn button(&self, action: &str, label: &str, done: &str, is_primary: bool, fields: Markup) -> Markup {
        let is_allowed = if action == "retry" { self.may_create } else { self.may_patch };
        self.form(
            action,
            html! { (fields) button.primary[is_primary] disabled[!is_allowed] data-done=(done) { (label) } },
        )
    }

    /// What can be done to a run in any state. What mends it is in the advice.
    pub fn toolbar(&self) -> Markup {
        let applies = |action: BulkAction| action.obstacle(&self.summary).is_none();
        let spec = &self.summary.spec;
        let can_retry = matches!(
            self.summary.status.phase.as_str(),
            "Succeeded" | "Failed" | "Cancelled" | "Blocked" | "Tombstoned" | "Suspended"
        );
        html! {
            @if applies(BulkAction::Suspend) && !spec.suspend && !spec.cancel {
                div #suspend { (self.button("suspend", "Suspend", "Suspended.", false, html! {})) }
            }
            @if can_retry && self.summary.successor().is_none() && self.execution.awaited_source().is_none() {
                div #retry-with-changes { (parts::dialog("retry-dialog", "Retry with changes", "Retry with changes", self.may_create, self.retry_form())) }
            }
            @if applies(BulkAction::Rerun) && self.execution.awaited_source().is_none() { div #rerun { (self.rerun("rerun-dialog")) } }
            @if applies(BulkAction::Cancel) && !spec.cancel {
                div #cancel {
                    (parts::dialog("cancel-dialog", "Cancel", "Cancel this run?", self.may_patch, self.form("cancel", html! {
                        p { "Its running steps are stopped, and its undos and finally run. This cannot be taken back." }
                        button.danger data-done="Cancelled." { "Cancel the run" }
                    })))
                }
            }
        }
    }

    /// The control for a piece of advice. The first one stands out.
    pub fn for_offer(&self, offer: &Offer, position: usize) -> Markup {
        let (id, is_first) = (format!("offer-{position}"), position == 0);
        let namespace = &self.summary.metadata.namespace;
        let retry = |label: &str, fields| self.button("retry", label, "Retried.", is_first, fields);
        let with_changes = || {
            html! {
                button.primary[is_first] type="button" popovertarget="retry-dialog" disabled[!self.may_create] { "Retry with changes…" }
            }
        };
        match offer {
            Offer::Wake => self.button("wake", "Wake", "Woken. It is being tried again.", is_first, html! {}),
            Offer::Resume => self.button("resume", "Resume", "Resumed.", is_first, html! {}),
            Offer::Retry => retry("Retry", html! {}),
            Offer::RetryFrom(steps) => {
                retry("Retry from there", html! { @for step in steps { (hidden("from", step)) } })
            }
            Offer::RetryWithout(step) => retry(&format!("Retry without {}", clean(step)), hidden("skip", step)),
            Offer::CorrectedRetry => with_changes(),
            Offer::RetryWithParams(source) if *source == self.execution.name_any() => with_changes(),
            Offer::RetryWithParams(other) | Offer::LookAt(other) => {
                html! { a.button href=(links::run(namespace, other)) { "Open " (clean(other)) } }
            }
            Offer::Rerun => self.rerun(&id),
            Offer::Skip { step, needs_output } => self.skip(&id, step, *needs_output),
            Offer::Send { type_, needs_data } => self.send(&id, type_.as_deref(), *needs_data),
            Offer::Answer { type_, .. } => self.answer(type_),
            Offer::StandIn(event) => {
                let form = self.form("send", html! {
                    p { "An event with the id " code { (clean(event)) } " and no data takes its place. If the real one arrives later, it is dropped." }
                    (hidden("event", event)) (hidden("type", Offer::LOST))
                    button.primary data-done="Sent." { "Stand in for it" }
                });
                parts::dialog(&id, "Stand in for it", "Go on without the lost event?", self.may_patch, form)
            }
            Offer::Logs(step) => html! { a.button href=(self.logs_url(step)) { "Read the logs" } },
        }
    }

    pub fn logs_url(&self, step: &str) -> String {
        links::with_terms(&format!("{}/logs", self.url), [("step", step)])
    }

    fn rerun(&self, id: &str) -> Markup {
        let form = self.form("rerun", html! {
            p { "A new run repeats every step, also those that have succeeded, with the same params and the template as it is now." }
            button.primary { "Rerun" }
        });
        parts::dialog(id, "Rerun", "Run it again from the start?", self.may_create, form)
    }

    pub fn skip(&self, id: &str, step: &str, needs_output: bool) -> Markup {
        let form = self.form("skip", html! {
            p { "The step counts as succeeded without doing its work, and the run goes on." }
            (hidden("step", step))
            @if needs_output { (json_field("output", "Output", "Other steps read this step's output, and will get this.", false)) }
            label.field { span.title { "Why" } span.hint { " (optional)" } input name="note" maxlength="512"; }
            button.primary data-done="Skipped." { "Skip the step" }
        });
        parts::dialog(id, "Skip", &format!("Skip {}?", clean(step)), self.may_patch, form)
    }

    fn send(&self, id: &str, type_: Option<&str>, needs_data: bool) -> Markup {
        let form = self.form(
            "send",
            html! {
                label.field { span.title { "Type" } input name="type" value=[type_] required; }
                (json_field("data", "Data", if needs_data { "The steps read this." } else { "Optional." }, needs_data))
                button.primary data-done="Sent." { "Send" }
            },
        );
        parts::dialog(id, "Send the event", "Send an event", self.may_patch, form)
    }

    /// The form's id is the question's, so what was typed for one question is never sent for the next.
    fn answer(&self, type_: &str) -> Markup {
        let event = Event { type_: type_.to_owned(), ..Event::default() };
        let QuestionState::Open(question) = engine::question(self.execution, &event) else { return html! {} };
        let fields = question.schema.as_ref().map(form::fields).unwrap_or_default();
        let content = html! {
            p.question dir="auto" { (question.prompt.as_deref().unwrap_or("Your answer is needed")) }
            (hidden("type", type_)) (hidden("question", &question.id))
            (form_fields::draw(&fields, FIELD_PREFIX, None))
            button.primary disabled[!self.may_patch] data-done="Your answer has been recorded." { (if fields.is_empty() { "Approve" } else { "Send the answer" }) }
        };
        html! { div id={ "question-" (question.id) } { (self.form("send", content)) } }
    }

    fn retry_form(&self) -> Markup {
        let params = self.execution.params();
        let lines = params.iter().map(|(name, value)| (name, engine::json::spell(value)));
        // A field drops line breaks, which would look like a change.
        let lines = lines.filter(|(name, text)| {
            text.len() <= MAX_PARAM_BYTES && !text.contains(char::is_control) && !name.contains(['=', ':'])
        });
        let steps = |title: &str, hint: &str, field: &str, is_listed: fn(StepPhase) -> bool| {
            let stored = self.execution.status.iter().flat_map(|status| &status.steps);
            let names = Vec::from_iter(stored.filter(|step| is_listed(step.phase)).map(|step| &step.name));
            html! {
                @if !names.is_empty() {
                    label.field {
                        span.title { (title) } span.hint.description { (hint) }
                        select name=(field) { option value="" { "None" } @for name in names { option { (name) } } }
                    }
                }
            }
        };
        self.form("retry", html! {
            p { "A new run goes on from where this one stopped, and keeps what has succeeded." }
            @for (name, text) in lines.take(MAX_PARAM_FIELDS) {
                label.field { span.title { (clean(name)) } input name={ (FIELD_PREFIX) (name) } value=(text); }
            }
            (steps("Run again from", "This step runs again, with all that need it.", "from", |phase| phase == StepPhase::Succeeded))
            (steps("Skip", "This step counts as succeeded without running.", "skip", |phase| matches!(phase, StepPhase::Failed | StepPhase::Blocked)))
            details {
                summary { "Other params" }
                label.field { span.hint { "One to a line, as NAME=TEXT or NAME:=JSON." } textarea name="params" rows="3" spellcheck="false" {} }
            }
            button.primary { "Retry" }
        })
    }
}
