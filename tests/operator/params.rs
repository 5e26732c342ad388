//! A template's `paramsSchema`, in the operator and at the command line.

use redrive::api::{Execution, Phase, Reason};
use serde_json::json;

use crate::{harness::*, templates::checked};

const SCALE: &str = "
params: {zone: eu}
paramsSchema:
  required: [count, version]
  properties: {count: {type: integer, minimum: 1}, version: {type: string}, zone: {enum: [eu, us]}}
steps: [{name: a, sleep: 0, when: '10 / (params.count - 5) > 0 && params.version != params.zone'}]";

#[tokio::test]
async fn wrong_params_fail_before_any_step_and_a_retry_with_wrong_ones_claims_nothing() {
    let world = World::new().await;
    let (_operator, shell) = (world.operator(&[]).await, Shell::of(&world));
    world.template("scale", SCALE).await;
    assert_eq!(checked(&world, "scale").await.message, "");
    world.create("wrong", "{template: scale, params: {count: '3', version: v1}}").await;
    let status = world.reaches("wrong", Phase::Failed).await;
    assert_eq!((status.reason, status.steps.len()), (Some(Reason::InvalidParams), 0));
    assert!(status.standing.message.contains("params.count: \"3\" is not of type"), "{}", status.standing.message);
    assert_eq!(shell.quietly("redrive retry wrong -p count=6").await.code, 0);
    let retry = world.names().await.into_iter().find(|name| name != "wrong").unwrap();
    world.reaches(&retry, Phase::Succeeded).await;

    world.create("source", "{template: scale, params: {count: 5, version: v1}}").await;
    world.reaches("source", Phase::Failed).await;
    let refused = shell.quietly("redrive retry source -p count=0").await;
    assert!(refused.code == 1 && refused.stderr.contains("params.count: 0 is less"), "{}", refused.stderr);
    assert_eq!(world.names().await.len(), 3);
    world.create("by-hand", "{resumeFrom: {name: source}, params: {zone: mars}}").await;
    assert_eq!(world.reaches("by-hand", Phase::Failed).await.reason, Some(Reason::InvalidParams));
    assert_eq!(world.api::<Execution>().get("source").await.unwrap().metadata.annotations, None);
    assert!(shell.quietly("redrive why by-hand").await.stdout.contains("redrive retry source -p"));
}

#[tokio::test]
async fn run_takes_types_from_the_schema_and_creates_nothing_with_wrong_params() {
    let world = World::new().await;
    let shell = Shell::of(&world);
    world.template("scale", SCALE).await;
    let refused = shell.quietly("redrive run --template scale -p count=many").await;
    assert_eq!((refused.code, world.names().await.len()), (1, 0));
    assert!(["params.count: \"many\"", "\"version\" is a required"].iter().all(|words| refused.stderr.contains(words)));
    let created = shell.json("redrive run --template scale -p count=3 -p version=2").await;
    assert_eq!(created["spec"]["params"], json!({"count": 3, "version": "2"}));
}

#[tokio::test]
async fn a_bad_schema_is_reported_by_validate_by_its_template_and_by_its_runs() {
    let world = World::new().await;
    let (_operator, shell) = (world.operator(&[]).await, Shell::of(&world));
    let (spec, words) = (SCALE.replace("minimum", "minimun"), "spec.paramsSchema.properties.count.minimun: ");
    let head = "apiVersion: redrive.dev/v1alpha1\nkind: ExecutionTemplate\nmetadata: {name: bad}\nspec:";
    shell.write("bad.yaml", format!("{head}{}", spec.replace('\n', "\n  ")));
    let report = shell.quietly("redrive validate bad.yaml").await.stdout;
    assert!(report.starts_with(&format!("bad.yaml:8: error: {words}")) && report.contains("warnings: 0"), "{report}");
    world.template("bad", &spec).await;
    assert!(checked(&world, "bad").await.message.starts_with(words));
    world.create("run", "template: bad").await;
    assert_eq!(world.reaches("run", Phase::Failed).await.reason, Some(Reason::InvalidSpec));
}
