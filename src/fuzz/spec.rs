//! What users write in manifests.

use std::path::Path;

use jiff::Timestamp;
use serde_json::json;

use super::NOW;
use crate::{
    api::{Duration, Execution, Schedule},
    cli::manifest::{FindingSeverity, objects, parse_documents},
    controllers::template::ScheduleClock,
    engine::{
        expr::{Scope, Template},
        mentions,
    },
    simulate::TestSuite,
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

/// A file, as `redrive validate` and `redrive test` read it. Each finding must point at one of its lines.
pub fn manifest(bytes: &[u8]) -> bool {
    let (text, path) = (String::from_utf8_lossy(bytes), Path::new("file"));
    let Ok(documents) = parse_documents(&text, path) else { return false };
    let is_test = documents.iter().any(|document| document.decode::<TestSuite>().is_ok());
    let Ok(manifests) = objects(documents, path) else { return is_test };
    let lines = 1..=text.split(['\n', '\r']).count() as u64;
    let mut is_valid = true;
    for manifest in manifests {
        for finding in manifest.check() {
            assert!(lines.contains(&finding.line), "{finding:?}");
            is_valid &= finding.severity != FindingSeverity::Error;
        }
        let Ok(execution) = manifest.decode::<Execution>() else { continue };
        mentions::knows_param([&serde_json::json!(execution.spec), &serde_json::Value::Null], "a");
        for step in 0..execution.spec.steps.len() {
            mentions::is_output_read(&execution, step);
            mentions::event_data_read(&execution, step);
        }
    }
    is_valid
}

/// A cron line. Looking forward and looking back must find the same times, also while Europe's clocks change.
pub fn schedule(bytes: &[u8]) -> bool {
    let schedule = Schedule { cron: String::from_utf8_lossy(bytes).into_owned(), ..Schedule::default() };
    let Ok(clock) = ScheduleClock::new(&schedule, NOW) else { return false };
    for moment in ["2026-03-29T00:59:30Z", "2026-10-25T00:59:30Z"] {
        let moment: Timestamp = moment.parse().expect("it is a time");
        let next = clock.after(moment).expect("a later moment has a next time");
        assert!(next > moment && clock.at_or_before(moment).is_none_or(|last| last <= moment), "{moment}");
        assert_eq!(clock.at_or_before(next), Some(next));
        assert_eq!(clock.local(next).parse().ok(), Some(next));
    }
    true
}
