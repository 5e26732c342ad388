//! What each release has stored, in `tests/fixtures/RELEASE`. A release adds a folder, and none is ever edited.

use jiff::{SignedDuration, Timestamp};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use regex_lite::{Captures, Regex};
use serde_json::{Value, json};

use super::World;

/// The text of the file with this name, for each release.
pub fn of_each_release(file: &str) -> Vec<String> {
    let releases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    releases.map(|release| std::fs::read_to_string(release.unwrap().path().join(file)).unwrap()).collect()
}

/// The stored objects of each release, with all their times moved by the same amount, so that the earliest was an hour
/// ago. Their sleeps and retries have then come due and their `maxStall` has passed, whatever today's date is.
pub fn objects_stored_an_hour_ago() -> Vec<String> {
    let whole_seconds = Regex::new(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d").unwrap();
    let parse = |text: &str| format!("{text}Z").parse::<Timestamp>().unwrap();
    let an_hour_ago = Timestamp::now() - SignedDuration::from_hours(1);
    let move_times = |objects: String| {
        let earliest = whole_seconds.find_iter(&objects).map(|time| parse(time.as_str())).min().unwrap();
        let shift = an_hour_ago.duration_since(earliest);
        let moved = |time: &Captures| (parse(&time[0]) + shift).strftime("%Y-%m-%dT%H:%M:%S").to_string();
        whole_seconds.replace_all(&objects, moved).into_owned()
    };
    of_each_release("objects.jsonl").into_iter().map(move_times).collect()
}

impl World {
    /// Stores an object with its status, and checks that today's CRD keeps all of both.
    pub async fn restore(&self, object: &Value) {
        let created = self.try_apply(object.clone()).await.unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(created.types.unwrap()).unwrap());
        let api = Api::<DynamicObject>::namespaced_with(self.cluster.client.clone(), &self.namespace, &resource);
        let (name, status) = (created.metadata.name.unwrap(), Patch::Merge(json!({"status": object["status"]})));
        let stored = api.patch_status(&name, &PatchParams::default(), &status).await.unwrap().data;
        // This list is empty by default, so that a JSON Patch can append to it.
        let mut spec = object["spec"].clone();
        if object["kind"] == "Execution" && spec["overrides"].is_null() {
            spec["overrides"] = json!([]);
        }
        assert_eq!((&stored["spec"], &stored["status"]), (&spec, &object["status"]));
    }
}
