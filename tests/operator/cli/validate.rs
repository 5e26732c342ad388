//! `validate`.

use super::*;

const FAULTY: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: misspelt}
spec:
  giveUp: {maxStall: 30}
  steps:
    - name: a
      sleep: 1s
    - name: b
      need: [a]
      http:
        url: http://host
        method: get
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata: {name: dangling}
spec:
  steps:
    - name: charge
      sleep: 1s
    - name: ship
      needs: [chrage]
      sleep: 1s
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: in-git}
spec:
  template: dangling
  ttl: {succeeded: 1h}
  events: []
---
apiVersion: redrive.dev/v1alpha1
kind: StepPolicies
metadata: {name: plural}
";

#[tokio::test]
async fn each_fault_has_its_file_line_and_field() {
    let (_world, mut shell) = begin().await;
    shell.write("faulty.yaml", FAULTY);
    shell.write("photo.yaml", b"\x89PNG\r\n");
    shell.run("KUBECONFIG=absent redrive validate faulty.yaml").await;
    shell.run("redrive validate examples examples/packs examples/workloads").await;
    shell.run("redrive validate - -o json < examples/lost-event.yaml").await;
    shell.run("redrive validate photo.yaml absent.yaml examples/hello.yaml").await;
    shell.run("printf 'a: 1\\n\\tb: [' | redrive validate -").await;
    shell.run("echo some words | redrive validate -").await;
    shell.run("printf 'kind: a\\nkind: b' | redrive validate -").await;
    shell.run("true | redrive validate -").await;
    shell.run("sed 's/name: hello/{name: a-, labels: {a b: c}}/; s/needs: .*/retyr:/' examples/hello.yaml | redrive validate -").await;
    shell.run("yes -- '--- {kind: ConfigMap}' | head -n 2000 | redrive validate -").await;
    shell.run("yes | redrive validate -").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let (_world, shell) = begin().await;
    let findings = async |text: &str| {
        shell.write("saved.yaml", text);
        shell.json("redrive validate saved.yaml").await
    };
    let clean = findings(FAULTY).await;
    assert_eq!(clean["findings"].as_array().unwrap().len(), 7);
    for saved in [
        FAULTY.replace('\n', "\r\n"),
        format!("\u{feff}{FAULTY}"),
        FAULTY.replace('\n', "   # größe: [\n"),
        FAULTY.trim_end().to_owned(),
        format!("{FAULTY}---\n# nothing\n---\n...\n"),
    ] {
        assert_eq!(findings(&saved).await, clean, "{saved:?}");
    }
    let mut later = findings(&format!("# Source: chart\n---\n---\n{FAULTY}")).await;
    for finding in later["findings"].as_array_mut().unwrap() {
        finding["line"] = (finding["line"].as_u64().unwrap() - 3).into();
    }
    assert_eq!(later, clean);
}

#[tokio::test]
async fn it_refuses_what_the_api_server_refuses() {
    let (world, shell) = begin().await;
    let (mut accepted, mut refused) = (0, 0);
    // Each field of each manifest in turn is taken out, and given values of other types.
    let ours = crate::docs::manifests().into_iter().filter(|manifest| manifest["apiVersion"] == "redrive.dev/v1alpha1");
    for (number, mut manifest) in ours.enumerate().step_by(2) {
        manifest["metadata"] = json!({"generateName": format!("m{number}-")});
        let mut mutants = Vec::new();
        for pointer in pointers(&manifest["spec"], "/spec") {
            for value in [json!(null), json!(-1), json!(""), json!([])] {
                let mut mutant = manifest.clone();
                *mutant.pointer_mut(&pointer).unwrap() = value;
                mutants.push(mutant);
            }
        }
        shell.write("mutants.yaml", String::from_iter(mutants.iter().map(|mutant| format!("--- {mutant}\n"))));
        let report = shell.json("redrive validate mutants.yaml").await;
        assert_eq!(report["unreadable"], json!([]));
        for (line, mutant) in (1..).zip(mutants) {
            let findings = report["findings"].as_array().unwrap();
            let is_found = findings.iter().any(|found| found["line"] == line && found["severity"] == "error");
            match world.try_apply(mutant.clone()).await {
                Ok(_) => accepted += usize::from(!is_found),
                Err(refusal) => {
                    assert!(is_found, "{refusal} in {mutant}");
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} and {refused}");
}

fn pointers(value: &serde_json::Value, own: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(name, field)| (name.replace('/', "~1"), field));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(at, item)| (at.to_string(), item));
    let inner = fields.chain(items).flat_map(|(part, inner)| pointers(inner, &format!("{own}/{part}")));
    inner.chain([own.to_owned()]).collect()
}

const MISTAKEN: &str = r#"apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: mistaken}
spec:
  params: {name: ada}
  steps:
    - name: fetch
      http:
        url: http://host/{{ params.name }}
        successIf: response.code == 200
    - name: check
      needs: [fecth]
      failIf: steps.fetch.outputs.ok
      sleep: 1s
    - name: greet
      needs: [check, absent]
      http:
        url: http://host/${{ params.nmae }}
        body:
          name: ${{ params.name.toUpper() }}
          id: ${{ steps.fetch.output.id }}
    - name: broken
      retyr: {attempts: 3}
      http:
        url: http://host/${{ 1 + }}
        until: response.status = 200
    - name: stray
      sleep: ${{ param.name }}
  finally:
    - name: tell
      failIf: execution.outcome == "failed"
      event: {match: event.payload.ok}
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata: {name: mistaken}
spec:
  steps:
    - {name: a, sleep: "${{ params.minutes }}m"}
    - {name: b, needs: [c], sleep: 1s}
  schedule: {cron: "@daily", timeZone: Berlin}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: repaired}
spec:
  onFailure: Park
  overrides: [{step: reserve.undo}, {step: reserv}]
  steps:
    - name: reserve
      http: {url: "http://host"}
      undo:
        when: response.status == 200
        http: {url: "http://host/${{ output.id }}"}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: retry}
spec:
  resumeFrom: {name: repaired}
  overrides: [{step: inherited}]
  finally: [{name: tell, when: steps.inherited.output == params.inherited, sleep: 1s}]
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: retry-with-steps}
spec:
  resumeFrom: {name: repaired}
  steps: [{name: reserve, needs: [absent], sleep: "${{ params.inherited }}"}]
"#;

#[tokio::test]
async fn all_mistakes_of_an_object_are_reported_together_each_with_its_cure() {
    let (_world, mut shell) = begin().await;
    shell.write("mistaken.yaml", MISTAKEN);
    shell.run("redrive validate mistaken.yaml").await;
    assert_snapshot!(shell.transcript());
}

#[tokio::test]
async fn a_mistake_that_is_never_reached_is_warned_of_and_stops_nothing() {
    let (world, mut shell) = begin().await;
    let _operator = world.operator(&[]).await;
    let steps = "steps: [{name: a, when: 'true || params.name.toUpper() == 1', sleep: '0'}]";
    let head = "apiVersion: redrive.dev/v1alpha1, kind: Execution, metadata: {name: inline}";
    shell.write("run.yaml", format!("{{{head}, spec: {{{steps}}}}}"));
    shell.run("redrive run run.yaml -p name=ada").await;
    let transcript = shell.transcript();
    assert!(
        transcript.contains("warning: spec.steps[0].when: there is no function") && !transcript.contains("spec.params")
    );

    world.template("mistaken", &format!("{{params: {{name: x}}, {steps}}}")).await;
    world.template("plain", "steps: [{name: a, sleep: '${{ params.pause }}'}]").await;
    for (name, note) in [("mistaken", "upperAscii"), ("plain", "each run must set it")] {
        let status = crate::templates::checked(&world, name).await;
        assert!(status.reason.is_none() && status.conditions[0].status == "True" && status.message.contains(note));
    }
    world.create("copy", "template: mistaken").await;
    world.reaches("copy", Phase::Succeeded).await;
    world.reaches("inline", Phase::Succeeded).await;
    world.create("lacking", "template: plain").await;
    world.try_policy("policy", "retry: {if: response.code == 400}").await.unwrap();
    for (name, words) in [
        ("inline", "upperAscii"),
        ("mistaken", "upperAscii"),
        ("lacking", r#"has no "pause""#),
        ("policy", "use status"),
    ] {
        let notes =
            async || Some(world.events(name, "SpecWarning").await).filter(|notes| !notes.is_empty()).ok_or(name);
        let notes = eventually(notes).await;
        assert!(notes.len() == 1 && notes[0].contains(words), "{notes:?}");
    }
    for name in ["copy", "plain"] {
        assert_eq!(world.events(name, "SpecWarning").await, [""; 0]);
    }
}
