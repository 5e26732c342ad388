//! A step can work with a Secret, but shows none of its data.

use super::*;

const VALUE: &str = "hunter2-hunter2";
const ENCODED: &str = "aHVudGVyMi1odW50ZXIy";

#[tokio::test]
async fn its_data_reaches_no_status_event_or_log() {
    let world = world_with("secrets").await;
    let shell = Shell::of(&world);
    let mut command = redrive(&world.cluster.kubeconfig);
    command.env("RUST_LOG", "debug");
    let operator = Operator::launch(command, &["--namespace", &world.namespace]).await;
    // This leaves a copy of the data in an annotation.
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": VALUE}});
    shell.write("secret.json", secret.to_string());
    assert_eq!(shell.quietly("kubectl apply -f secret.json").await.code, 0);

    let get = |more: &str| format!("{{get: {{apiVersion: v1, kind: Secret, name: s}}, {more}}}");
    let apply = |more: &str| format!("{{apply: {{apiVersion: v1, kind: Secret, metadata: {{name: s}}, {more}}}}}");
    for resource in [get(""), get("until: \"'key' in object.data\""), apply("stringData: {more: text}")] {
        let step = step(&world, &resource).await;
        assert_eq!(step.output.as_ref().map(|secret| &secret["type"]), Some(&json!("Opaque")), "{step:#?}");
        assert_eq!(step.omitted[0].field.as_deref(), Some("data"));
    }
    for more in [
        "output: object",
        "output: 'json.encode(object)'",
        "output: \"object['da' + 'ta'].values()\"",
        "output: object.metadata.annotations",
        "until: \"object.data.key.startsWith('a') || true\"",
        "until: 'int(object.data.key) > 0'",
    ] {
        assert_cause(&step(&world, &get(more)).await, "Failed", Reason::ExpressionFailed, "never shown");
    }
    for more in [format!("stringData: {{key: [{VALUE}]}}"), format!("data: {{key: {VALUE}}}")] {
        assert_cause(&step(&world, &apply(&more)).await, "Failed", Reason::InvalidResource, "left out");
    }
    assert_cause(&step(&world, &apply("type: other")).await, "Failed", Reason::InvalidResource, "type: ");

    let runs = world.executions.list(&Default::default()).await.unwrap();
    let statuses = json!(Vec::from_iter(runs.iter().map(|run| world.history.of(run.metadata.name.as_ref().unwrap()))));
    for shown in [statuses.to_string(), kubectl(&world, "get events -o json").await.unwrap(), operator.log()] {
        // Each token begins with these letters.
        assert!([VALUE, ENCODED, "eyJhbGci"].iter().all(|secret| !shown.contains(secret)), "{shown}");
    }
}
