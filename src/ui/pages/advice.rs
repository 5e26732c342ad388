//! What `redrive why` says, as a card: the cause, and each piece of advice with its button and its command.

use maud::{Markup, html};

use crate::{
    ui::{Visit, links, parts},
    view::{Advice, Explanation, Offer, clean},
};

/// `control` draws the button or the form for an offer, which is at this position among the advice.
pub fn card(visit: &Visit, explanation: &Explanation, control: impl Fn(&Offer, usize) -> Markup) -> Markup {
    let (tone, _) = parts::look(explanation.phase.unwrap_or_default());
    let tone = if tone == "good" && explanation.reason.is_some() { "warn" } else { tone };
    html! {
        @if explanation.reason.is_some() || !explanation.advice.is_empty() {
            section #next.card.next.(tone) {
                h2 { (explanation.reason.unwrap_or("What now")) }
                @if !explanation.message.is_empty() { p.cause { (clean(&explanation.message)) } }
                @for (at, advice) in explanation.advice.iter().enumerate() { (one(advice, advice.offer.as_ref().map(|offer| control(offer, at)))) }
                @if let Some(cause) = &explanation.caused_by {
                    @let url = links::run(&visit.cluster().namespace, &cause.name);
                    div #caused-by.advice {
                        p { "The cause is in " a href=(url) { (cause.name) } " " (parts::badge(cause.phase.unwrap_or_default())) }
                        @if let Some(reason) = cause.reason { p.cause { (reason) ": " (clean(&cause.message)) } }
                        div.buttons { a.button href=(url) { "Open that run" (parts::icon("arrow")) } }
                    }
                }
            }
        }
    }
}

/// Its id follows from what it says, so that a form which is being filled in stays while other advice comes and goes.
fn one(advice: &Advice, control: Option<Markup>) -> Markup {
    let command = advice.command.as_deref().map(parts::command).unwrap_or_default();
    html! {
        div.advice id={ "advice " (advice.command.as_ref().unwrap_or(&advice.text)) } {
            // A question's form shows the question.
            @if let (Some(Offer::Answer { .. }), Some(form)) = (&advice.offer, &control) {
                (form) (command)
            } @else {
                p { (clean(&advice.text)) }
                @if advice.command.is_some() { div.buttons { (control.unwrap_or_default()) (command) } }
            }
        }
    }
}
