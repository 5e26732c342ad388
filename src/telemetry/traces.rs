//! Sends traces by OTLP over HTTP, when the standard `OTEL_*` variables name a collector.
//!
//! A trace's id is derived from the object's UID. All reconciles and attempts of an object therefore fall into one trace,
//! whichever process made them, and nothing needs to be stored.

use std::{cell::Cell, collections::HashMap, env};

use opentelemetry::{
    Context, KeyValue, SpanId, TraceId, global,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{IdGenerator, RandomIdGenerator, SdkTracerProvider},
};

thread_local! {
    /// The id for the trace that this thread is starting. The SDK has no other way to be told it.
    static NEXT_TRACE: Cell<Option<TraceId>> = const { Cell::new(None) };
}

/// Gives a new trace the id that [`Span::of_object`] has derived from a UID, and all else a random id.
#[derive(Debug)]
struct UidTraceIds;

impl IdGenerator for UidTraceIds {
    fn new_trace_id(&self) -> TraceId {
        NEXT_TRACE.take().unwrap_or_else(|| RandomIdGenerator::default().new_trace_id())
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

/// Why the `OTEL_*` variables cannot be followed.
#[derive(Debug, thiserror::Error)]
pub enum TraceSetupError {
    #[error(
        "{0} is grpc, and redrive sends OTLP over HTTP only; set it to http/protobuf, and use the collector's HTTP \
         port, usually 4318"
    )]
    Grpc(&'static str),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
}

/// Starts the exporter, if a collector is configured. Shut the result down to send the last spans.
pub fn init() -> Result<Option<SdkTracerProvider>, TraceSetupError> {
    let has_collector = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        .into_iter()
        .any(|name| !variable(name).is_empty());
    if !has_collector || variable("OTEL_SDK_DISABLED") == "true" || variable("OTEL_TRACES_EXPORTER") == "none" {
        return Ok(None);
    }
    check_protocol()?;
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if variable("OTEL_SERVICE_NAME").is_empty() && !variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=") {
        resource = resource.with_service_name("redrive");
    }
    let provider = SdkTracerProvider::builder().with_batch_exporter(SpanExporter::builder().with_http().build()?);
    let provider = provider.with_id_generator(UidTraceIds).with_resource(resource.build()).build();
    global::set_tracer_provider(provider.clone());
    Ok(Some(provider))
}

/// The exporter falls back to `http/protobuf` without a word, and a gRPC port would then drop every trace.
fn check_protocol() -> Result<(), TraceSetupError> {
    let names = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"];
    let Some(name) = names.into_iter().find(|name| !variable(name).is_empty()) else { return Ok(()) };
    match variable(name).as_str() {
        "http/protobuf" => {}
        "grpc" => return Err(TraceSetupError::Grpc(name)),
        // A collector takes both encodings on its HTTP port, so these traces do arrive.
        other => tracing::warn!("{name} is {other}, but traces are sent as http/protobuf"),
    }
    Ok(())
}

/// The value of an environment variable in lower case. It is empty if the variable is not set.
fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default().trim().to_lowercase()
}

/// A span that ends when it is dropped. With no collector it does nothing.
#[derive(Default)]
pub struct Span(Context);

impl Span {
    /// Starts a top-level span in the trace of the object with this UID.
    pub fn of_object(name: &'static str, uid: &str) -> Self {
        // A ratio sampler reads the top bits of the second half, which in a UUID are always the same.
        let uid = u128::from_str_radix(&uid.replace('-', ""), 16).ok();
        NEXT_TRACE.set(uid.map(|uid| TraceId::from(uid.rotate_left(64))));
        Self::default().child(name, SpanKind::Internal)
    }

    /// Starts a child span for outgoing work: a call, or a pass.
    pub fn client(&self, name: &'static str) -> Self {
        self.child(name, SpanKind::Client)
    }

    fn child(&self, name: &'static str, kind: SpanKind) -> Self {
        let tracer = global::tracer("redrive");
        Self(Context::new().with_span(tracer.span_builder(name).with_kind(kind).start_with_context(&tracer, &self.0)))
    }

    pub fn set(&self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.0.span().set_attribute(KeyValue::new(key, value));
    }

    pub fn fail(&self, message: String) {
        self.0.span().set_status(Status::error(message));
    }

    /// Adds an event. `describe` gives its name and attributes, and is called only if the span is recorded.
    pub fn event(&self, describe: impl FnOnce() -> (&'static str, Vec<(&'static str, String)>)) {
        if self.0.span().is_recording() {
            let (name, attributes) = describe();
            self.0
                .span()
                .add_event(name, attributes.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect());
        }
    }

    /// The W3C header that makes a server's spans children of this one.
    pub fn traceparent(&self) -> Option<String> {
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut headers);
        headers.remove("traceparent")
    }
}
