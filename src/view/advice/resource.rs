//! Advice for a `resource` step that is blocked: the commands that give its account what it lacks.

use regex_lite::Regex;

use super::{Advice, Adviser, Offer};
use crate::api::{Execution, Reason, ResourceStep, StepStatus};

/// The API server's words for a missing right. They must follow the status directly, since a webhook's may be anything.
const MISSING_RIGHT: &str = r#"^\w+ \S+ \S+ answered 403: \S+ "[^"]*" is forbidden: User "[^"]+" cannot \w+ resource "([-a-z0-9]+)" in API group "([-.a-z0-9]*)" (?:at the cluster scope|in the namespace "([-a-z0-9]+)")"#;

impl Adviser<'_> {
    pub(super) fn resource(&self, execution: &Execution, resource: &ResourceStep, step: &StepStatus) -> Vec<Advice> {
        match (step.reason, execution.service_account_name()) {
            (Some(Reason::KindMissing), _) => {
                let text = "Install the kind's CRD, or check its apiVersion and kind against these:";
                vec![self.kubectl(text, &["api-resources"]), self.corrected_retry(execution)]
            }
            // Rights that are given to `default` reach every pod of the namespace, so that is not offered.
            (Some(Reason::Forbidden), None) => {
                let text = "It names no service account, and so acts as default. Set serviceAccountName";
                vec![match execution.template_name() {
                    Some(name) => self.offer(&format!("{text} in the template {name:?}, and go on:"), Offer::Retry),
                    None => {
                        Advice::words(format!("{text} in a new Execution with resumeFrom: {{name: {}}}.", self.name))
                    }
                }]
            }
            (Some(Reason::Forbidden), Some(account))
                if step.message.starts_with(&format!("the service account {account:?} does not exist")) =>
            {
                vec![self.kubectl("Create the service account:", &["create", "serviceaccount", account])]
            }
            (Some(Reason::Forbidden), Some(account)) => {
                self.grant(account, resource, &step.message).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    /// The commands that give `account` all that the step needs for the resource that `message` names.
    fn grant(&self, account: &str, step: &ResourceStep, message: &str) -> Option<Vec<Advice>> {
        let missing = Regex::new(MISSING_RIGHT).ok()?.captures(message)?;
        let resource = [&missing[1], &missing[2]].join(".").trim_end_matches('.').to_owned();
        let namespace = missing.get(3).map(|namespace| namespace.as_str());
        let needed = [
            ("get", step.get.is_some() || step.until.is_some()),
            ("create,patch", step.apply.is_some()),
            ("delete", step.delete.is_some()),
        ];
        let verbs = Vec::from_iter(needed.into_iter().filter_map(|(verbs, is_needed)| is_needed.then_some(verbs)));
        let verbs = verbs.join(",");
        let home = if namespace == Some(&self.namespace) { String::new() } else { format!("{}-", self.namespace) };
        let name = format!("{home}{account}-{}-{resource}", verbs.replace(',', "-"));
        let role = if namespace.is_some() { "role" } else { "clusterrole" };
        let subject = format!("{}:{account}", self.namespace);
        let create = |text: &str, kind: &str, more: [&str; 4]| {
            let words = [&["create", kind, &name][..], &more].concat();
            let command = self.commands.kubectl(&words, Some(namespace.unwrap_or(&self.namespace)));
            Advice { command: Some(command), ..Advice::words(text) }
        };
        let text = format!("If the service account {account:?} is meant to have that right, make a role with it:");
        let binding = [&format!("--{role}"), &name, "--serviceaccount", &subject];
        Some(vec![
            create(&text, role, ["--verb", &verbs, "--resource", &resource]),
            create("And give it that role:", &format!("{role}binding"), binding),
        ])
    }
}
