//! What each release has stored, in `tests/fixtures/RELEASE`. A release adds a folder, and none is ever edited.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};

use super::World;

/// The text of the file with this name, for each release.
pub fn of_each_release(file: &str) -> Vec<String> {
    let releases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    releases.map(|release| std::fs::read_to_string(release.unwrap().path().join(file)).unwrap()).collect()
}

impl World {
    /// Stores an object with its status, and checks that today's CRD keeps all of both.
    pub async fn restore(&self, object: &Value) {
        let created = self.try_apply(object.clone()).await.unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(created.types.unwrap()).unwrap());
        let api = Api::<DynamicObject>::namespaced_with(self.cluster.client.clone(), &self.namespace, &resource);
        let (name, status) = (created.metadata.name.unwrap(), Patch::Merge(json!({"status": object["status"]})));
        let stored = api.patch_status(&name, &PatchParams::default(), &status).await.unwrap().data;
        assert_eq!((&stored["spec"], &stored["status"]), (&object["spec"], &object["status"]));
    }
}
