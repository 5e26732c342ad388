//! A template as it is offered to the Executions that name it.

use serde_json::value::{RawValue, to_raw_value};

use crate::api::{ExecutionTemplate, ExecutionTemplateSpec, Ttl};

/// A template's spec without its schedule. Every template is in memory all the time, so it is kept as JSON, which can be
/// 70 times smaller than the decoded form.
pub struct TemplateCopy {
    json: Box<RawValue>,
    pub ttl: Ttl,
}

impl TemplateCopy {
    pub fn of(template: &ExecutionTemplate) -> Option<Self> {
        let spec = ExecutionTemplateSpec { schedule: None, ..template.spec.clone() };
        Some(Self { json: to_raw_value(&spec).ok()?, ttl: spec.ttl })
    }

    pub fn decode(&self) -> ExecutionTemplateSpec {
        serde_json::from_str(self.json.get()).expect("this JSON was made from a decoded template")
    }
}

impl PartialEq for TemplateCopy {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get()
    }
}
