//! What a collector receives.

use std::sync::Arc;

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, common::v1::any_value::Value, trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use redrive::api::{Phase, Reason};

use crate::harness::*;

/// Each as `name value value…`.
fn events(span: &Span) -> Vec<String> {
    let text =
        |value: &Option<Value>| if let Some(Value::StringValue(text)) = value { text.clone() } else { String::new() };
    let words = |event: &opentelemetry_proto::tonic::trace::v1::span::Event| {
        let values = event.attributes.iter().skip(1).map(|pair| text(&pair.value.as_ref().unwrap().value));
        format!("{} {}", event.name, Vec::from_iter(values).join(" "))
    };
    span.events.iter().map(words).collect()
}

#[tokio::test]
async fn one_trace_holds_an_executions_drives_attempts_and_decisions_across_a_restart() {
    let (world, spans) = (World::new().await, Arc::new(Mutex::new(Vec::<Span>::new())));
    let received = spans.clone();
    let collect = move |body: Bytes| async move {
        let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
        received
            .lock()
            .extend(resources.into_iter().flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans));
    };
    let (collector, _server) = serve(Router::new().route("/v1/traces", post(collect))).await;
    let start = async || {
        let mut command = redrive(&world.cluster.kubeconfig);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector);
        Operator::launch(command, &["--namespace", &world.namespace, "--allow-egress=127.0.0.1"]).await
    };
    let endpoint =
        Endpoint::start(async |request| reply(if request.earlier == 0 { 503 } else { 200 }, yaml("{}"))).await;
    world.try_policy("p", "{retry: {}, bulkhead: {maxConcurrency: 1}}").await.unwrap();
    let call = format!("http: {{url: '{}'}}", endpoint.url);
    let steps = format!(
        "[{{name: a, policy: p, {call}}}, {{name: b, needs: [a], event: {{type: go}}}}, {{name: c, needs: [b], {call}}}]"
    );
    world.create("run", &format!("steps: {steps}")).await;

    let mut operator = start().await;
    world.history.first("run", |status| status.reason == Some(Reason::AwaitingEvent)).await;
    operator.signal("TERM").await;
    operator.exit().await;
    let uid = world.append("run", "{id: e1, type: go}").await.metadata.uid.unwrap().replace('-', "");
    let trace = [&uid[16..], &uid[..16]].concat();
    let mut operator = start().await;
    world.reaches("run", Phase::Succeeded).await;
    operator.signal("TERM").await;
    operator.exit().await;

    let spans: Vec<_> = spans.lock().iter().filter(|span| hex::encode(&span.trace_id) == trace).cloned().collect();
    let attempts: Vec<_> = spans.iter().filter(|span| span.name == "attempt").collect();
    let parents: Vec<_> = attempts.iter().map(|span| format!("00-{trace}-{}-01", hex::encode(&span.span_id))).collect();
    assert_eq!(
        Vec::from_iter(endpoint.all().iter().map(|call| call.header("traceparent").unwrap().to_owned())),
        parents
    );
    assert!(
        attempts
            .iter()
            .all(|attempt| spans.iter().any(|drive| drive.name == "drive" && drive.span_id == attempt.parent_span_id))
    );
    assert_eq!(events(attempts[1]), ["redrive_retry_attempts p 503", "redrive_policy_invocations p bulkhead ok"]);
    assert!(spans.iter().flat_map(events).any(|event| event == "redrive_policy_invocations p retry ok"));
}

#[tokio::test]
async fn grpc_is_refused_at_start_unless_traces_have_a_protocol_of_their_own() {
    let (collector, _server) = serve(Router::new()).await;
    let error = async |variables: &[(&str, &str)]| {
        let mut command = redrive("/nonexistent".as_ref());
        command.arg("operator").env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector).envs(variables.iter().copied());
        let output = command.output().await.unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let all = "OTEL_EXPORTER_OTLP_PROTOCOL";
    let own = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL";
    assert!(error(&[(all, "grpc")]).await.contains(&format!("{all} is grpc")));
    assert!(error(&[(all, "http/protobuf"), (own, "GRPC")]).await.contains(&format!("{own} is grpc")));
    // These get as far as looking for a cluster.
    for variables in [[(all, "grpc"), (own, "http/protobuf")], [(all, "grpc"), ("OTEL_SDK_DISABLED", "true")]] {
        assert!(error(&variables).await.contains("cannot find a cluster"));
    }
}
