//! The phase and the cause of a PackReconcile or a Webhook, as `redrive why` and the console show them.
//!
//! Lists cannot rely on an object being readable as a whole, so [`super::ObjectSummary::with_inner_cause`] has the same
//! rule for the few fields that they read. A test holds the two together.

use jiff::Timestamp;

use super::recent_failures;
use crate::api::{PackReason, PackReconcileStatus, RuleError, WebhookStatus};

/// Why the trigger has paused by itself, with the message.
pub fn trigger_pause(status: &PackReconcileStatus) -> Option<(PackReason, &str)> {
    let trigger = status.trigger.as_ref()?;
    Some((trigger.reason.filter(|reason| *reason != PackReason::Suspended)?, trigger.message.as_str()))
}

/// The reason and the message of its pass, or else of its trigger, or else of its queue.
pub fn pack_cause(status: &PackReconcileStatus) -> Option<(&'static str, &str)> {
    let of_pass = status.reason.map(|reason| (reason, status.standing.message.as_str()));
    let of_queue = status.queue.as_ref().map(|queue| (queue.reason, queue.message.as_str()));
    of_pass.or(trigger_pause(status)).or(of_queue).map(|(reason, message)| (reason.as_str(), message))
}

/// It has none until an operator has seen it.
pub fn webhook_phase(status: &WebhookStatus) -> Option<&'static str> {
    if status.reason.is_some() { Some("NotReady") } else { status.url.is_some().then_some("Ready") }
}

/// Why it is not ready, or else why a rule has failed lately. It keeps its last error for good, though later deliveries
/// succeed, so an old one is no cause.
pub fn webhook_cause(status: &WebhookStatus, now: Timestamp) -> Option<(&'static str, &str)> {
    let error = status.last_error.as_ref().filter(|error| error.at >= recent_failures(now));
    let of_rule = error.map(|error| (RuleError::REASON, error.message.as_str()));
    status.reason.map(|reason| (reason.as_str(), status.message.as_str())).or(of_rule)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use crate::view::{CommandBuilder, ObjectSummary, explain_pack, explain_webhook};

    const AT: &str = "2026-01-01T00:00:00Z";

    fn object(kind: &str, spec: Value, status: Value) -> Value {
        let metadata =
            json!({"name": "a", "namespace": "ns", "uid": "u", "resourceVersion": "1", "creationTimestamp": AT});
        json!({"kind": kind, "metadata": metadata, "spec": spec, "status": status})
    }

    #[test]
    fn why_gives_a_catalog_the_cause_that_stuck_gives_it_and_a_command() {
        let trigger = |reason| json!({"pending": 0, "active": 0, "stuck": 0, "reason": reason, "message": "trigger"});
        let queue = json!({"reason": "QueueFailed", "message": "queue"});
        for (mut status, reason, command) in [
            (json!({"trigger": trigger("TemplateMissing")}), "TemplateMissing", "redrive wake"),
            (json!({"trigger": trigger("InvalidSpec")}), "InvalidSpec", "kubectl edit"),
            (json!({"trigger": trigger("MaxStuck")}), "MaxStuck", "kubectl get"),
            (json!({"trigger": trigger("StartFailed"), "queue": queue}), "StartFailed", "redrive wake"),
            (json!({"trigger": trigger("Suspended"), "queue": queue}), "QueueFailed", "redrive wake"),
            (json!({"trigger": trigger("MaxStuck"), "reason": "ListFailed"}), "ListFailed", "redrive wake"),
            (json!({"trigger": trigger("Suspended")}), "", ""),
        ] {
            status["phase"] = "Synced".into();
            let catalog = json!({"postgres": {"secretRef": {"name": "s"}}});
            let spec = json!({"source": {"bucket": "b"}, "format": "Opaque", "catalog": catalog});
            let object = object("PackReconcile", spec, status);
            let listed = ObjectSummary::deserialize(&object).unwrap().with_inner_cause().status;
            let pack = serde_json::from_value(object).unwrap();
            let why = explain_pack(&pack, &CommandBuilder::default(), AT.parse().unwrap());
            assert_eq!((why.reason.unwrap_or_default(), &why.message), (reason, &listed.message));
            assert_eq!(listed.reason, reason);
            let offered = why.advice.first().and_then(|advice| advice.command.clone()).unwrap_or_default();
            assert!(offered.starts_with(command) && offered.is_empty() == command.is_empty(), "{reason}: {offered}");
        }
    }

    #[test]
    fn the_error_of_a_rule_is_the_cause_for_a_day_and_then_only_a_fact() {
        let spec = json!({"verify": {"scheme": "GitHub", "secretRef": {"name": "s"}}, "rules": []});
        let status = json!({"url": "/a", "lastError": {"at": AT, "generation": 1, "message": "no such key"}});
        let webhook = serde_json::from_value(object("Webhook", spec, status)).unwrap();
        let why = |now: &str| explain_webhook(&webhook, &CommandBuilder::default(), now.parse().unwrap());
        assert_eq!(why("2026-01-01T23:00:00Z").reason, Some("RuleFailed"));
        let later = why("2026-01-04T00:00:00Z");
        assert_eq!(later.reason, None);
        assert!(later.facts.contains(&("Last error", "3d0h ago: no such key".to_owned())), "{:?}", later.facts);
        assert!(later.advice[0].text.starts_with("To see the runs"));
    }
}
