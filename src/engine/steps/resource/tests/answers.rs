//! What each answer of the API server means for a `resource` step, and what the step says of it.

use super::*;

const SECRET: &str = "{apiVersion: v1, kind: Secret, name: s}";

fn not_found() -> Value {
    json!({"details": {"name": "m"}})
}

/// The step with this `resource`, after one answer.
fn answered(resource: &str, status: u16, body: Value) -> Simulation {
    let mut run = start("", resource);
    reply(&mut run, status, body);
    run
}

#[test]
fn a_refusal_says_whether_to_retry_whether_it_may_have_acted_and_whether_the_server_is_well() {
    let by_policy = "configmaps \"m\" is forbidden: ValidatingAdmissionPolicy 'p' denied the request";
    for (status, message, reason, may_have_acted, is_healthy) in [
        (422, "", Reason::InvalidResource, false, true),
        (422, by_policy, Reason::Forbidden, false, true),
        (500, "failed to create typed patch object", Reason::InvalidResource, false, true),
        (410, "", Reason::CallFailed, false, true),
        (409, "", Reason::Retrying, false, true),
        (429, "", Reason::Retrying, false, false),
        (500, "", Reason::Retrying, true, false),
    ] {
        let mut run = Simulation::start(&format!("steps: [{{name: a, retry: {{}}, resource: {{apply: {MAP}}}}}]"));
        let (operation, body) = (run.resource_requests[0].operation.clone(), json!({"message": message}));
        let answer = ResourceAnswer::new(operation, status, body.to_string().into());
        assert_eq!(answer.is_healthy(), is_healthy, "{status} {message}");
        reply(&mut run, status, body);
        let step = run.step("a");
        assert_eq!((step.reason, step.may_have_acted), (Some(reason), Some(may_have_acted)), "{status} {message}");
    }
}

#[test]
fn a_server_that_asks_for_time_gets_it() {
    let mut run = Simulation::start(&format!("steps: [{{name: a, retry: {{}}, resource: {{get: {REF}}}}}]"));
    reply(&mut run, 429, json!({"details": {"retryAfterSeconds": 30}}));
    assert_eq!(run.timer, Some(30));
}

#[test]
fn a_missing_object_is_waited_for_only_under_until() {
    for (resource, phase, message) in [
        (format!("{{get: {REF}}}"), Phase::Failed, "ConfigMap m does not exist"),
        (format!("{{get: {REF}, until: 'true'}}"), Phase::Blocked, "ConfigMap m does not exist yet"),
        (format!("{{apply: {MAP}}}"), Phase::Failed, "apply ConfigMap m answered 404"),
        (format!("{{delete: {REF}}}"), Phase::Succeeded, ""),
    ] {
        let run = answered(&resource, 404, not_found());
        assert_eq!((run.phase(), run.step("a").message.as_str()), (phase, message));
    }
}

#[test]
fn an_apply_does_not_succeed_on_an_object_that_is_being_deleted() {
    let vanishing = || json!({"kind": "ConfigMap", "metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}});
    assert_eq!(answered(&format!("{{apply: {MAP}}}"), 200, vanishing()).phase(), Phase::Blocked);
    assert_eq!(answered(&format!("{{get: {REF}}}"), 200, vanishing()).phase(), Phase::Succeeded);
}

#[test]
fn a_step_that_waits_says_what_the_object_shows() {
    for (deleted_at, state, hint) in [
        (json!(null), "exists", "its status has phase=Pending"),
        (json!("1970-01-01T00:00:00Z"), "is being deleted", r#"its finalizers are ["f"]"#),
    ] {
        let metadata = json!({"deletionTimestamp": deleted_at, "finalizers": ["f"]});
        let object = json!({"kind": "ConfigMap", "metadata": metadata, "status": {"phase": "Pending"}});
        let run = answered(&format!("{{get: {REF}, until: 'false'}}"), 200, object);
        assert_eq!(run.step("a").message, format!("ConfigMap m {state}, and until is false; {hint}"));
    }
}

#[test]
fn until_waits_for_a_field_that_is_missing_but_not_for_a_secrets_data() {
    let secret = || json!({"kind": "Secret", "metadata": {}, "data": {"key": "aHVudGVyMg=="}});
    for (until, phase) in [("object.status.ready", Phase::Blocked), ("object.data.key == 'x'", Phase::Failed)] {
        assert_eq!(answered(&format!("{{get: {SECRET}, until: \"{until}\"}}"), 200, secret()).phase(), phase);
    }
}

#[test]
fn the_output_is_the_object_without_a_secrets_data_or_a_part_that_is_too_large() {
    let output = |resource: String, data: &str| {
        let object = json!({"kind": "K", "metadata": {}, "data": {"key": data}});
        answered(&resource, 200, object).step("a").output.clone()
    };
    let without_data = Some(json!({"kind": "K", "metadata": {}}));
    assert_eq!(output(format!("{{get: {REF}}}"), "small").unwrap()["data"]["key"], "small");
    assert_eq!(output(format!("{{get: {REF}}}"), &"x".repeat(40_000)), without_data);
    assert_eq!(output(format!("{{get: {SECRET}}}"), "small"), without_data);
    assert_eq!(output(format!("{{delete: {REF}}}"), "small"), None);
}

#[test]
fn a_refusal_about_a_secret_is_quoted_only_if_it_is_about_rights_or_the_namespace() {
    let fault = json!([{"field": "data.key", "reason": "FieldValueInvalid"}]);
    for (message, shown) in [
        (r#"secrets "s" is forbidden: User "u" cannot get it"#, r#"User "u" cannot get it"#),
        (r#"secrets "s" is forbidden: "#, r#"User "system:serviceaccount::default" cannot create resource"#),
        (r#"namespaces "s" not found"#, "not found"),
        (r#"secrets "s" is forbidden: hunter2 is weak"#, "data.key: FieldValueInvalid; "),
    ] {
        let refusal = json!({"message": message, "details": {"name": "s", "causes": fault}});
        let run = answered(&format!("{{get: {SECRET}}}"), 403, refusal);
        let message = &run.step("a").message;
        assert!(message.contains(shown) && !message.contains("hunter2"), "{message}");
    }
}
