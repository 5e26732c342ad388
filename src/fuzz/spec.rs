//! What users write in manifests.

use serde_json::json;

use crate::{
    api::Duration,
    engine::expr::{Scope, Template},
};

pub fn duration(bytes: &[u8]) -> bool {
    let Ok(duration) = String::from_utf8_lossy(bytes).parse::<Duration>() else { return false };
    assert_eq!(duration.to_string().parse().ok(), Some(duration));
    true
}

pub fn template(bytes: &[u8]) -> bool {
    let source = String::from_utf8_lossy(bytes);
    let Ok(template) = Template::compile(&source, "field") else { return false };
    let mut scope = Scope::new();
    scope.bind("params", &json!({"n": 1, "l": [1, "${{ 1 }}", null]}));
    let text = template.text(&scope).ok();
    assert!(source.contains("${{") || text.as_deref() == Some(&source));
    text.is_some()
}
