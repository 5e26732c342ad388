use jiff::Timestamp;

use super::*;
use crate::simulate::Simulation;

/// The Job that a step asks for, or why there is none.
fn manifest(params: Value, job: &str) -> Result<Value, String> {
    let mut run = Simulation::start(&format!("{{params: {params}, steps: [{{name: a, job: {job}}}]}}"));
    run.launched.pop().ok_or_else(|| run.status().standing.message.clone())
}

#[test]
fn a_container_becomes_an_owned_job_that_kubernetes_does_not_retry() {
    let job = manifest(json!({}), "{container: {image: i}}").unwrap();
    assert_eq!(
        (&job["metadata"]["ownerReferences"][0]["uid"], &job["spec"]["backoffLimit"]),
        (&json!("uid"), &json!(0))
    );
    assert_eq!(
        job["spec"]["template"]["spec"],
        json!({"containers": [{"name": "main", "image": "i", "terminationMessagePolicy": "FallbackToLogsOnError"}], "restartPolicy": "Never"})
    );
    assert_eq!(job["spec"]["template"]["metadata"]["labels"], job["metadata"]["labels"]);
}

#[test]
fn a_value_takes_the_type_of_its_place_and_is_safe_from_expansion() {
    let job = manifest(
        json!({"n": 3, "text": "$(X) ${{ 1 }}", "words": ["$(X)", 2]}),
        "{jobSpec: {parallelism: '${{ params.n }}', template: {spec: {containers: [{name: c, image: 'i:${{ params.n }}',
          args: '${{ params.words }}', workingDir: '${{ params.text }}',
          startupProbe: {exec: {command: '${{ params.words }}'}},
          env: [{name: A, value: '${{ params.n }}'}, {name: T, value: '$(A) $${{ params.text }}'}]}]}}}}",
    );
    let spec = &job.unwrap()["spec"];
    let expected = json!({
        "name": "c", "image": "i:3", "args": ["$$(X)", "2"], "workingDir": "$(X) ${{ 1 }}",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "startupProbe": {"exec": {"command": ["$$(X)", "2"]}},
        "env": [{"name": "A", "value": "3"}, {"name": "T", "value": "$(A) $$$$(X) $${{ 1 }}"}],
    });
    assert_eq!((&spec["parallelism"], &spec["template"]["spec"]["containers"][0]), (&json!(3), &expected));
}

#[test]
fn an_expression_in_a_shells_script_is_refused_and_one_beside_it_is_not() {
    for (words, is_refused) in [
        ("command: [sh, -c, 'echo X']", true),
        ("command: [/bin/bash, -eo, pipefail, -c], args: ['echo X']", true),
        ("command: [env, bash, -lc, --, 'X']", true),
        ("args: [-c, 'echo X']", true),
        ("command: [sh, -c, 'echo \"$1\"', sh, 'X']", false),
        ("command: [gzip, -c, 'X']", false),
    ] {
        let job = manifest(
            json!({"x": 1}),
            &format!("{{container: {{image: i, {}}}}}", words.replace('X', "${{ params.x }}")),
        );
        assert_eq!(
            job.err().map(|message| message.contains("pass it through env")),
            is_refused.then_some(true),
            "{words}"
        );
    }
}

#[test]
fn what_can_be_seen_to_be_wrong_is_refused_with_its_field() {
    for (job, words) in [
        ("{container: {image: i, comand: [x]}}", "job.container.comand: unknown field; did you mean \"command\"?"),
        ("{container: {image: i, env: [{name: A, value: 3}]}}", "env[0].value: this must be a string"),
        ("{container: {image: i, command: 'ls -l'}}", "container.command: this must be a list"),
        ("{container: {image: i, command: [sh, -c, 'cat $(F)'], env: [{name: F, value: '${{ 1 }}'}]}}", "read \"$F\""),
        ("{container: {name: c}}", "image is missing"),
        ("{container: {image: i, ttlSecondsAfterFinished: 5}}", "use jobSpec"),
    ] {
        let message = manifest(json!({}), job).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

/// What a Job with these conditions, and one pod with this status, say so many seconds after both were created.
fn state(conditions: &str, pod: &str, seconds: i64) -> JobState {
    let job = format!("{{metadata: {{name: j}}, status: {{conditions: [{conditions}]}}}}");
    let job = JobFacts::of(&serde_saphyr::from_str(&job).unwrap());
    let pod = Some(pod).filter(|pod| !pod.is_empty()).map(|pod| format!("{{metadata: {{name: p}}, status: {pod}}}"));
    let pod = pod.map(|pod| PodFacts::of(&serde_saphyr::from_str(&pod).unwrap()));
    JobObservation::new(Some(&job), &Vec::from_iter(&pod), Timestamp::from_second(seconds).unwrap()).state
}

fn pod(phase: &str, restarts: u32, state: &str) -> String {
    format!("{{phase: {phase}, containerStatuses: [{{name: main, restartCount: {restarts}, state: {state}}}]}}")
}

#[test]
fn a_pod_that_does_not_run_is_stuck_with_its_own_cause() {
    let waiting = |reason| pod("Pending", 0, &format!("{{waiting: {{reason: {reason}}}}}"));
    let unschedulable = "{conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}";
    for (pod, seconds, expected) in [
        (waiting("ErrImagePull"), 0, Some(Reason::ImagePullBackOff)),
        (waiting("CreateContainerConfigError"), 0, Some(Reason::CreateContainerConfigError)),
        (waiting("ErrImageNeverPull"), 0, Some(Reason::ErrImageNeverPull)),
        (waiting("InvalidImageName"), 0, Some(Reason::InvalidImageName)),
        (waiting("RunContainerError"), 0, Some(Reason::CreateContainerError)),
        (waiting("CrashLoopBackOff"), 0, Some(Reason::CrashLoopBackOff)),
        ("{conditions: [{type: PodScheduled, status: 'True'}]}".to_owned(), 0, None),
        (unschedulable.to_owned(), 0, Some(Reason::Unschedulable)),
        (waiting("ContainerCreating"), 59, None),
        (waiting("ContainerCreating"), 60, Some(Reason::PodPending)),
        (String::new(), 2, None),
        (String::new(), 3, Some(Reason::PodPending)),
    ] {
        let reason = if let JobState::Stuck(cause) = state("", &pod, seconds) { Some(cause.reason) } else { None };
        assert_eq!(reason, expected, "{pod}");
    }
}

#[test]
fn a_container_that_has_crashed_counts_as_running_only_once_it_stays_up() {
    let up = |restarts| pod("Running", restarts, "{running: {startedAt: '1970-01-01T00:00:00Z'}}");
    assert_eq!(
        [state("", &up(0), 0), state("", &up(1), 59), state("", &up(1), 60)],
        [JobState::Running, JobState::Starting, JobState::Running]
    );
}

#[test]
fn an_end_gives_the_termination_message_or_the_exit_code() {
    for (message, output) in [
        ("{\"a\": 1}", json!({"a": 1})),
        ("plain ", json!("plain")),
        ("", Value::Null),
        ("1.10", json!("1.10")),
        ("007", json!("007")),
        ("7", json!(7)),
    ] {
        let ended = pod("Succeeded", 0, &format!("{{terminated: {{exitCode: 0, message: '{message}'}}}}"));
        assert_eq!(state("{type: Complete, status: 'True'}", &ended, 0), JobState::Succeeded(output.into()));
    }
    let killed = pod("Failed", 0, "{terminated: {exitCode: 137, reason: OOMKilled}}");
    let why = "container \"main\" exited with code 137 (OOMKilled)".to_owned();
    assert_eq!(state("{type: Failed, status: 'True'}", &killed, 0), JobState::Failed(why));
}

#[test]
fn a_failure_keeps_what_the_job_knows_beyond_its_pod() {
    let why = |reason: &str, pod: &str| {
        format!("{:?}", state(&format!("{{type: Failed, status: 'True', reason: {reason}, message: words}}"), pod, 0))
    };
    let stopped = pod("Failed", 0, "{terminated: {exitCode: 143}}");
    assert!(why("DeadlineExceeded", &stopped).contains("words; container"));
    assert!(!why("BackoffLimitExceeded", &stopped).contains("words"));
    assert!(why("BackoffLimitExceeded", "").contains("its pod was deleted"));
}

#[test]
fn an_old_pod_whose_container_has_just_exited_is_not_stuck() {
    for phase in ["Running", "Pending"] {
        let exited = pod(phase, 0, "{terminated: {exitCode: 0, finishedAt: '1970-01-01T01:00:00Z'}}");
        assert_eq!(state("", &exited, 3659), JobState::Starting);
        assert!(matches!(state("", &exited, 3660), JobState::Stuck(_)));
    }
}

#[test]
fn a_failing_job_whose_pod_never_stops_has_failed_after_five_minutes() {
    let doomed = "{type: FailureTarget, status: 'True', lastTransitionTime: '1970-01-01T00:00:00Z'}";
    let lost = pod("Running", 0, "{running: {startedAt: '1970-01-01T00:00:00Z'}}");
    assert_eq!(state(doomed, &lost, 299), JobState::Running);
    assert!(matches!(state(doomed, &lost, 300), JobState::Failed(why) if why.contains("node is lost")));
}

/// What becomes of a step that reads the result of a Job which has succeeded with this pod: the body that it sends, or
/// the message that it fails with.
fn read_result(pod: &str) -> Result<String, String> {
    let mut run = Simulation::start(
        "steps:
         - {name: a, job: {container: {image: i}}}
         - {name: b, needs: [a], http: {url: 'http://host', body: ['${{ steps.a.output }}']}}",
    );
    run.show("a", state("{type: Complete, status: 'True'}", pod, 0));
    assert_eq!(run.step("a").phase, crate::api::StepPhase::Succeeded);
    let body = run.sent.pop().map(|(_, request)| String::from_utf8(request.body.unwrap().into()).unwrap());
    body.ok_or_else(|| run.step("b").message.clone())
}

#[test]
fn a_result_that_was_cut_or_lost_fails_only_the_step_that_reads_it() {
    let wrote = |message: &str, others: usize| {
        let others = ", {name: other, state: {terminated: {exitCode: 0}}}".repeat(others);
        let main = format!("{{name: main, state: {{terminated: {{exitCode: 0, message: '{message}'}}}}}}");
        read_result(&format!("{{phase: Succeeded, containerStatuses: [{main}{others}]}}"))
    };
    assert_eq!(wrote("1.10", 0).unwrap(), r#"["1.10"]"#);
    assert_eq!(wrote("18446744073709551616", 0).unwrap(), "[18446744073709551616]");
    assert_eq!(wrote(&"x".repeat(4095), 2).unwrap().len(), 4099);
    assert_eq!(wrote(&format!(r#"["{}"]"#, "x".repeat(4092)), 0).unwrap().len(), 4098);
    for (message, others) in [("x".repeat(4096), 0), ("1".repeat(4096), 0), (format!("[{}", "x".repeat(3071)), 3)] {
        let expected =
            format!("steps.a.output cannot be read: Kubernetes cut the Job's termination message at {}", message.len());
        assert!(wrote(&message, others).unwrap_err().contains(&expected));
    }
    assert!(read_result("").unwrap_err().contains("pod was deleted"));
}

#[test]
fn a_job_is_created_with_its_ttl_set_aside() {
    let job = |ttl: Value| {
        let spec = "{ttlSecondsAfterFinished: '${{ params.ttl }}', template: {spec: {containers: [{image: i}]}}}";
        manifest(json!({"ttl": ttl}), &format!("{{jobSpec: {spec}}}")).unwrap()
    };
    let valid = job(json!(0));
    assert_eq!(
        (valid["spec"].get(JobStep::TTL), &valid["metadata"]["annotations"][marks::JOB_TTL]),
        (None, &json!("0"))
    );
    assert_eq!(job(json!(-1))["spec"][JobStep::TTL], -1);
}

#[test]
fn a_failure_shows_the_last_lines_of_the_log_and_a_stopped_sidecar_gives_no_result() {
    let log = format!("{}Traceback:\\n  line 3\\nKeyError: 'id'\\n", "working\\n".repeat(200));
    let failed = pod("Failed", 0, &format!("{{terminated: {{exitCode: 1, message: \"{log}\"}}}}"));
    let mut run = Simulation::start("steps: [{name: a, retry: {attempts: 1}, job: {container: {image: i}}}]");
    run.show("a", state("{type: Failed, status: 'True'}", &failed, 0));
    let message = &run.status().standing.message;
    assert!(message.contains("code 1: … | working") && message.ends_with("line 3 | KeyError: 'id'"), "{message}");

    let sidecar = "initContainerStatuses: [{name: proxy, state: {terminated: {exitCode: 143, message: listening}}}]";
    assert_eq!(read_result(&format!("{{phase: Succeeded, {sidecar}}}")).unwrap(), "[null]");
}

#[test]
fn a_printed_result_is_whole_or_it_is_none() {
    use crate::api::JobOutput::{LastLine, Stdout};
    let output = |source, log: &[u8]| {
        let mut result = PrintedResult::new(source);
        let pieces = log.split_inclusive(|byte| *byte == b'\n').flat_map(|line| line.chunks(1000).enumerate());
        pieces.for_each(|(at, piece)| result.push(piece, at == 0));
        let output = result.output();
        output.omitted.map_or(Ok(output.value), |omitted| Err(omitted.message))
    };
    let long = "x".repeat(40_000);
    assert_eq!(output(Stdout, b"{\n \"a\": 1\n}\n"), Ok(json!({"a": 1})));
    assert_eq!(output(Stdout, b"1.10\n"), Ok(json!("1.10")));
    assert_eq!(output(LastLine, b""), Ok(Value::Null));
    assert_eq!(output(LastLine, format!("{long}\n[1]\r\n\n").as_bytes()), Ok(json!([1])));
    assert_eq!(output(LastLine, format!("a\n{}", &long[..30_000]).as_bytes()), Ok(json!(long[..30_000])));
    assert!(output(Stdout, "line\n".repeat(6_000).as_bytes()).unwrap_err().contains("lastLine"));
    assert!(output(LastLine, long.as_bytes()).unwrap_err().contains("over 32 KiB"));
    assert!(output(Stdout, b"caf\xe9").unwrap_err().contains("not UTF-8"));
}

#[test]
fn every_container_mounts_the_workspace_unless_it_does_so_itself() {
    let mut run = Simulation::start(
        "{workspace: {size: 1Gi, mountPath: /w, fsGroup: 7}, steps: [{name: a, job: {jobSpec: {template: {spec: {
            volumes: [{name: tmp}], initContainers: [{image: i, volumeMounts: [{name: tmp, mountPath: /tmp}]}],
            containers: [{image: i, volumeMounts: [{name: redrive-workspace, mountPath: /in, readOnly: true}]}]}}}}}]}",
    );
    let pod = run.launched.remove(0)["spec"]["template"]["spec"].take();
    assert_eq!(
        pod["volumes"][1]["persistentVolumeClaim"]["claimName"].as_str().unwrap(),
        run.status().workspace.as_ref().unwrap()
    );
    assert_eq!(pod["initContainers"][0]["volumeMounts"][1], json!({"name": "redrive-workspace", "mountPath": "/w"}));
    assert_eq!(
        (pod["containers"][0]["volumeMounts"].as_array().unwrap().len(), &pod["securityContext"]["fsGroup"]),
        (1, &json!(7))
    );
}

#[test]
fn a_retry_never_goes_on_in_an_empty_workspace_unless_it_repeats_every_job() {
    let ended = |last: JobState| {
        let job = "job: {container: {image: i}}";
        let mut run = Simulation::start(&format!(
            "{{workspace: {{size: 1Gi}}, steps: [{{name: a, {job}}}, {{name: b, needs: [a], {job}}}]}}"
        ));
        run.show("a", JobState::Succeeded(Value::Null.into()));
        run.show("b", last);
        run
    };
    let retry = |source: &Simulation, repeat: &[&str]| {
        let mut successor = source.successor("");
        successor.spec.resume_from.as_mut().unwrap().repeat = repeat.iter().map(|step| (*step).to_owned()).collect();
        let taken =
            crate::engine::resume::take_over(&successor, &source.execution, None).map_err(|cause| cause.message)?;
        let claim = workspace::claim(&taken).unwrap();
        Ok::<_, String>((Some(claim.name) == source.status().workspace, claim.manifest.is_some()))
    };
    let (failed, succeeded) = (ended(JobState::Failed(String::new())), ended(JobState::Succeeded(Value::Null.into())));
    let (same_claim, new_claim) = (Ok((true, false)), Ok((false, true)));
    assert_eq!((retry(&failed, &[]), retry(&failed, &["b"])), (same_claim.clone(), same_claim));
    assert_eq!((retry(&failed, &["a"]), retry(&succeeded, &["a"])), (new_claim.clone(), new_claim));
    assert!(retry(&succeeded, &["b"]).unwrap_err().contains("(--from a)"));
}

#[test]
fn a_pod_has_run_once_a_container_has_started_whatever_it_does_now() {
    let waiting = "{waiting: {reason: ContainerCreating}}";
    for (status, has_run) in [
        (pod("Pending", 0, waiting), false),
        (pod("Pending", 1, waiting), true),
        (pod("Pending", 0, "{terminated: {exitCode: 0, finishedAt: '1970-01-01T00:00:00Z'}}"), true),
        (pod("Running", 0, "{running: {startedAt: '1970-01-01T00:00:00Z'}}"), true),
    ] {
        let pod = PodFacts::of(&serde_saphyr::from_str(&format!("status: {status}")).unwrap());
        assert_eq!(JobObservation::new(None, &[&pod], Timestamp::UNIX_EPOCH).has_run, has_run, "{status}");
    }
}

#[test]
fn a_job_gets_eleven_minutes_to_replace_a_pod_that_has_failed() {
    let failed = pod("Failed", 0, "{terminated: {exitCode: 1}}");
    assert_eq!(state("", &failed, 659), JobState::Starting);
    assert!(matches!(state("", &failed, 660), JobState::Stuck(cause) if cause.message == "Job j has no further pod"));
}

#[test]
fn a_job_without_a_pod_is_looked_at_again_and_then_takes_its_cause_from_a_warning() {
    let job = JobFacts::of(&serde_saphyr::from_str("{metadata: {name: j}, spec: {template: {}}}").unwrap());
    let at = |seconds| JobObservation::new(Some(&job), &[], Timestamp::from_second(seconds).unwrap());
    assert_eq!([at(0), at(3)].map(|seen| seen.changes_at.map(|at| at.as_second())), [Some(3), None]);
    let mut seen = at(3);
    seen.add_warning("pod p is forbidden");
    assert_eq!(seen.state, JobState::Stuck(Cause::new(Reason::Forbidden, "Job j has no pod: pod p is forbidden")));
}

#[test]
fn a_workspace_holds_files_once_an_item_has_succeeded_and_goes_once_all_have() {
    let mut run = Simulation::start(
        "{workspace: {size: 1Gi}, steps: [{name: a, forEach: {items: '[1, 2]'}, job: {container: {image: i}}}]}",
    );
    let may_be_made = |run: &Simulation| workspace::claim(&run.execution).unwrap().manifest.is_some();
    assert!(may_be_made(&run));
    run.show("a[0]", JobState::Succeeded(Value::Null.into()));
    assert_eq!((may_be_made(&run), workspace::to_delete(&run.execution)), (false, None));
    run.show("a[1]", JobState::Succeeded(Value::Null.into()));
    assert_eq!(workspace::to_delete(&run.execution), Some(run.status().workspace.as_deref().unwrap()));
}

#[test]
fn the_first_container_of_the_spec_gives_the_result_whatever_its_name() {
    let ended = |name| format!("{{name: {name}, state: {{terminated: {{exitCode: 0, message: of-{name}}}}}}}");
    let status = format!("{{phase: Succeeded, containerStatuses: [{}, {}]}}", ended("agent"), ended("main"));
    let pod = format!("{{spec: {{containers: [{{name: main}}, {{name: agent}}]}}, status: {status}}}");
    let pod = PodFacts::of(&serde_saphyr::from_str(&pod).unwrap());
    let job =
        JobFacts::of(&serde_saphyr::from_str("status: {conditions: [{type: Complete, status: 'True'}]}").unwrap());
    let state = JobObservation::new(Some(&job), &[&pod], Timestamp::UNIX_EPOCH).state;
    assert_eq!(state, JobState::Succeeded(json!("of-main").into()));
}
