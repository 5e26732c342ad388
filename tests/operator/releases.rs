//! Objects that a release has stored open whole, and carry on.

use kube::api::{Patch, PatchParams};
use redrive::api::{Execution, ExecutionTemplate, PackReconcile, Phase, StepPolicy};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::harness::*;

fn through<K: DeserializeOwned + Serialize>(object: &Value) -> Value {
    json!(serde_json::from_value::<K>(object.clone()).unwrap())
}

#[test]
fn no_part_of_a_stored_status_is_lost_in_decoding() {
    for object in of_each_release("objects.jsonl").concat().lines().map(yaml) {
        let decoded = match object["kind"].as_str().unwrap() {
            "Execution" => through::<Execution>(&object),
            "ExecutionTemplate" => through::<ExecutionTemplate>(&object),
            "PackReconcile" => through::<PackReconcile>(&object),
            _ => through::<StepPolicy>(&object),
        };
        assert_eq!(decoded["status"], object["status"]);
    }
}

#[tokio::test]
async fn stored_executions_carry_on_from_where_they_were() {
    for objects in objects_stored_an_hour_ago() {
        let world = World::new().await;
        let endpoint = Endpoint::start(async |_| reply(200, json!({"done": true}))).await;
        let objects: Vec<_> = objects.replace("http://service.example", &endpoint.url).lines().map(yaml).collect();
        for object in objects.iter().filter(|object| object["kind"] != "PackReconcile") {
            world.restore(object).await;
            // A schedule can come due at any moment of the test, and its run would make calls of its own.
            if object["spec"]["schedule"].is_object() {
                let name = object["metadata"]["name"].as_str().unwrap();
                let suspend = Patch::Merge(yaml("spec: {schedule: {suspend: true}}"));
                world.api::<ExecutionTemplate>().patch(name, &PatchParams::default(), &suspend).await.unwrap();
            }
        }
        let _operator = world.operator(&[]).await;
        world.append("gap", "{id: e2, type: lost}").await;
        world.try_patch("suspended", yaml("spec: {suspend: false}")).await.unwrap();

        for object in objects.iter().filter(|object| object["kind"] == "Execution") {
            let name = object["metadata"]["name"].as_str().unwrap();
            let was = &object["status"];
            let now = world.reaches(name, if name == "failed" { Phase::Failed } else { Phase::Succeeded }).await;
            let mut steps = was["steps"].as_array().unwrap().iter().zip(&now.steps);
            assert!(steps.all(|(was, now)| was["finishedAt"].is_null() || *was == json!(now)), "{name}: {now:#?}");
        }
        let mut called: Vec<_> = endpoint.all().into_iter().map(|call| call.path).collect();
        called.sort();
        let unfinished = "/items/a/2 /items/a/3 /parked/a/down /polled/b/ok /retrying/a/down /sleeping/b/ok \
                          /suspended/a/ok /templated/b/hang";
        assert_eq!(called.join(" "), unfinished);
    }
}
