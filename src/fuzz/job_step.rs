//! The `job` step: what a container prints or leaves behind, and what Kubernetes says of it.

use std::convert::Infallible;

use kube::{Api, Client, api::LogParams, client::Body};
use serde_json::{from_value, json};

use super::{NOW, without_network};
use crate::{
    actions::logs::printable,
    api::{JobOutput, StepStatus},
    engine::{
        JobFacts, JobObservation, PodFacts, json,
        steps::job::{JobState, PrintedResult},
    },
    runtime::PodLog,
};

/// The bytes as a termination message, as a refusal, and as a log. A result must survive being written and read again.
pub fn job(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(bytes);
    let JobState::Succeeded(output) = ended("Complete", "Succeeded", 0, text) else { panic!("it has succeeded") };
    assert_eq!(json::parse(json::to_string(&output.value).as_bytes()).ok().as_ref(), Some(&output.value));
    let JobState::Failed(why) = ended("Failed", "Failed", 1, text) else { panic!("it has failed") };
    assert!(why.len() <= 512 && !why.contains(char::is_control), "{why}");

    let refused = json!({"name": "a", "phase": "Blocked", "reason": "Forbidden", "message": text});
    let has_quota = from_value::<StepStatus>(refused).expect("it is a status").refusing_quota().is_some();
    without_network(log(bytes.to_vec())) || has_quota || !output.value.is_string()
}

/// The state of a Job whose only container has left this message.
fn ended(condition: &str, phase: &str, exit_code: i32, message: &str) -> JobState {
    let job = json!({"status": {"conditions": [{"type": condition, "status": "True"}]}});
    let container = json!({"name": "main", "state": {"terminated": {"exitCode": exit_code, "message": message}}});
    let pod = json!({"status": {"phase": phase, "containerStatuses": [container]}});
    let job = JobFacts::of(&from_value(job).expect("it is a Job"));
    JobObservation::new(Some(&job), &[&PodFacts::of(&from_value(pod).expect("it is a pod"))], NOW).state
}

async fn log(bytes: Vec<u8>) -> bool {
    let answer = move |_: http::Request<Body>| {
        std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(bytes.clone()))))
    };
    let pods = Api::default_namespaced(Client::new(tower::service_fn(answer), "default"));
    let mut log = PodLog::open(&pods, "pod", LogParams::default()).await.expect("the answer is a 200");
    let mut results = [JobOutput::Stdout, JobOutput::LastLine].map(PrintedResult::new);
    while let Ok(Some(piece)) = log.next().await {
        assert!(!printable(&piece.bytes).contains(|c: char| c.is_control() && c != '\t'));
        results.iter_mut().for_each(|result| result.push(&piece.bytes, piece.at.is_some()));
    }
    assert_eq!(results[0].is_blank(), results[1].is_blank());
    results.map(|result| result.output().value).iter().all(|value| !value.is_null())
}
