//! `crds/` is what the types generate.

use serde_json::Value;

#[test]
fn the_checked_in_crds_have_not_drifted() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_redrive")).arg("crds").output().unwrap();
    assert!(output.stdout == include_bytes!("../../crds/redrive.yaml"), "run `make crds`");
    assert!(output.stdout == include_bytes!("../../charts/redrive/files/crds.yaml"), "run `make crds`");
}

#[test]
fn every_field_has_a_description_for_kubectl_explain() {
    fn check(schema: &Value, path: &str) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            assert!(field["description"].is_string(), "{path} has no description");
            [field, &field["items"], &field["additionalProperties"]].into_iter().for_each(|inner| check(inner, &path));
        }
    }
    for crd in redrive::api::crds() {
        check(&serde_json::json!(crd.spec.versions[0].schema)["openAPIV3Schema"], &crd.spec.names.kind);
    }
}
