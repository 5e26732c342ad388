//! The small pieces that pages are made of. maud escapes every value in them.

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;

use super::{Section, links, visit::Visit};
use crate::{
    api::text,
    engine::json,
    view::{self, clean},
};

/// A value is shown up to this length. An Execution's values may take half a megabyte together.
const MAX_VALUE_BYTES: usize = 32 << 10;

pub fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

/// The colour and the icon of a phase.
pub fn look(phase: &str) -> (&'static str, &'static str) {
    match phase {
        "Succeeded" | "Synced" | "Ready" | "Closed" => ("good", "succeeded"),
        "Failed" | "Invalid" => ("bad", "failed"),
        "Tombstoned" => ("bad", "tombstoned"),
        "Blocked" | "Owed" | "NotReady" | "Open" | "HalfOpen" | "Paused" => ("warn", "blocked"),
        "Running" | "Reconciling" => ("busy", "running"),
        "Waiting" => ("busy", "waiting"),
        "Suspended" => ("idle", "suspended"),
        "Skipped" | "Cancelled" => ("idle", "cancelled"),
        _ => ("idle", "pending"),
    }
}

/// A phase as an icon and a word, and so never by colour alone.
pub fn badge(phase: &str) -> Markup {
    let (tone, shape) = look(phase);
    html! { span.badge.(tone) { (icon(shape)) (if phase.is_empty() { "New" } else { phase }) } }
}

/// A time as its distance from now. The time itself shows on hovering.
pub fn when(at: Timestamp, now: Timestamp) -> Markup {
    let distance = match view::elapsed(at.min(now), at.max(now)) {
        distance if distance.ends_with("ms") => "just now".to_owned(),
        distance if at > now => format!("in {distance}"),
        distance => format!("{distance} ago"),
    };
    html! { time datetime=(at) title=(exact(at)) { (distance) } }
}

pub fn exact(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// A number with its thousands apart.
pub fn number(count: impl ToString) -> String {
    let digits = Vec::from_iter(count.to_string().chars());
    Vec::from_iter(digits.rchunks(3).rev().map(String::from_iter)).join(",")
}

/// Such as `1 run` or `1,200 runs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A message that was written to follow `error:`, as a sentence of its own. One that begins with a name keeps its case.
pub fn sentence(message: &str) -> String {
    let mut sentence = clean(message);
    if sentence
        .split(' ')
        .next()
        .is_some_and(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase()))
    {
        sentence[..1].make_ascii_uppercase();
    }
    if sentence.ends_with(['.', '?', '…']) { sentence } else { sentence + "." }
}

/// A value as indented JSON.
pub fn value(value: &Value) -> Markup {
    let text = json::to_pretty_string(value);
    let shown = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
    html! {
        pre tabindex="0" { (shown) }
        @if shown.len() < text.len() { p.hint { "This is the first 32 KiB. kubectl shows all of it." } }
    }
}

/// What a step or a template was told to do, folded away.
pub fn definition(spec: &Value) -> Markup {
    html! { details.definition { summary { "Definition" } (value(spec)) } }
}

/// A value in one short line.
pub fn brief(value: &Value, max_bytes: usize) -> String {
    text::excerpt(&json::spell(value), max_bytes)
}

/// A command with a button that copies it.
pub fn command(line: &str) -> Markup {
    html! { div.command { code { (line) } button.copy type="button" aria-label="Copy" { (icon("copy")) } } }
}

/// A form that changes something. The script never touches what is inside it, and shows a refusal there.
pub fn form(action: &str, content: Markup) -> Markup {
    html! { form method="post" action=(action) { (content) } }
}

/// A button that opens a small window.
pub fn dialog(id: &str, label: &str, title: &str, is_allowed: bool, content: Markup) -> Markup {
    html! {
        button type="button" popovertarget=(id) disabled[!is_allowed] { (label) "…" }
        @if is_allowed {
            div.dialog popover id=(id) role="dialog" aria-label=(title) {
                button.close type="button" popovertarget=(id) popovertargetaction="hide" aria-label="Close" { (icon("close")) }
                h2 { (title) }
                (content)
            }
        }
    }
}

/// `tone` is one of those of [`look`].
pub fn notice(id: &str, tone: &str, content: Markup) -> Markup {
    html! { div.notice.(tone) id=(id) { (icon(if tone == "good" { "succeeded" } else { "blocked" })) div { (content) } } }
}

pub fn card(id: &str, title: &str, content: Markup) -> Markup {
    html! { section.card id=(id) { h2 { (title) } (content) } }
}

/// What stands in place of an empty list.
pub fn empty(shape: &str, title: &str, content: Markup) -> Markup {
    html! { section #empty.empty { (icon(shape)) h2 { (title) } (content) } }
}

pub fn facts(facts: impl IntoIterator<Item = (impl AsRef<str>, Markup)>) -> Markup {
    html! { dl.facts { @for (label, fact) in facts { dt { (clean(label.as_ref())) } dd { (fact) } } } }
}

pub fn plain(text: impl AsRef<str>) -> Markup {
    html! { (clean(text.as_ref())) }
}

/// The heading of the page of the object in the path.
pub fn object_heading(visit: &Visit, section: Section, phase: &str, buttons: Markup) -> Markup {
    html! {
        header #heading.heading {
            div {
                p.crumbs {
                    a href=(links::scoped(section.path(), None, [])) { (section.title()) } " / "
                    a href=(visit.link(section.path(), [])) { (visit.cluster().namespace) }
                }
                div.named { h1 { (visit.name) } (badge(phase)) }
            }
            div.buttons { (buttons) }
        }
    }
}
