//! Recognises text that was meant to be an expression, but would be sent as it is.

use super::fields::FieldSyntax;
use crate::{api::text, engine::expr::Template};

/// How other tools mark a value, and the usual slips for `${{ }}`. The longer of two that begin alike comes first.
const BRACKETS: [(&str, &str); 5] = [("$ {{", "}}"), ("{{", "}}"), ("${", "}"), ("$(", ")"), ("{", "}")];
const VARIABLES: [&str; 7] = ["params", "steps", "execution", "item", "secrets", "output", "response"];
/// What the rules of a Webhook read. `request` alone is too common a word in other tools' templates.
const OF_REQUEST: [&str; 3] = ["request.body", "request.headers", "request.query"];
/// The names under which Argo Workflows and Tekton have the same things.
const FOREIGN: [&str; 4] = ["inputs.parameters.", "workflow.", "tasks.", "inputs.params."];

/// Says what is wrong with the braces in a field, if anything is.
pub fn misuse(mut source: &str, syntax: FieldSyntax) -> Option<String> {
    match syntax {
        FieldSyntax::Bare => None,
        FieldSyntax::Plain => source
            .contains("${{")
            .then(|| "this field cannot hold an expression, so the ${{ }} is plain text".to_owned()),
        FieldSyntax::Key => source.contains("${{").then(|| {
            "a key cannot hold an expression, so the ${{ }} is plain text; \
            build the whole body with one expression, or put the parameter in the url"
                .to_owned()
        }),
        FieldSyntax::Template => {
            let mut follows_expression = false;
            while let Some((text, _, rest)) = Template::split_first(source) {
                if let Some(problem) = in_text(text) {
                    return Some(problem);
                }
                (source, follows_expression) = (rest, true);
            }
            in_text(source).or_else(|| without_braces(source).filter(|_| !follows_expression))
        }
    }
}

fn in_text(text: &str) -> Option<String> {
    text.match_indices(['$', '{']).find_map(|(at, _)| {
        let rest = &text[at..];
        let rest = &rest[..rest.floor_char_boundary(200)];
        let (open, close) = BRACKETS.into_iter().find(|(open, _)| rest.starts_with(open))?;
        // Only the start is looked at first, since most braces are those of JSON or of a script.
        let start = rest[open.len()..].trim_start_matches([' ', '.']);
        let is_foreign = FOREIGN.iter().any(|name| start.starts_with(name));
        let is_item = open.ends_with("{{") && ["item", "index"].iter().any(|name| start.starts_with(name));
        if !(is_foreign || is_item || reads_variable(start)) {
            return None;
        }
        let inner = start.split_once(close)?.0.trim();
        let written = &rest[..rest.find(close)? + close.len()];
        let meant = if is_foreign { "params.NAME" } else { inner };
        (!is_item || reads_variable(inner) || ["item", "index"].contains(&inner))
            .then(|| format!("{written} is plain text here; to put a value in, write ${{{{ {meant} }}}}"))
    })
}

/// A whole field such as `params.id`.
fn without_braces(text: &str) -> Option<String> {
    let is_path = text.len() < 200 && text.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    let is_file = ["json", "yaml", "yml", "txt", "env", "py", "sh"].contains(&text.rsplit('.').next()?);
    let is_output = text.starts_with("steps.") && text.contains(".output");
    (is_path && !is_file && (text.starts_with("params.") || is_output || reads_request(text)))
        .then(|| format!("this is plain text; to put a value in, write ${{{{ {} }}}}", text::excerpt(text, 100)))
}

/// A shell's `${item}` and `${params[0]}` are left alone: there must be a field.
fn reads_variable(code: &str) -> bool {
    let rests = VARIABLES.iter().filter_map(|name| code.strip_prefix(name));
    rests.into_iter().any(|rest| [".", "[\"", "['"].iter().any(|access| rest.starts_with(access)))
        || reads_request(code)
}

fn reads_request(code: &str) -> bool {
    OF_REQUEST.iter().any(|part| code.starts_with(part))
}
