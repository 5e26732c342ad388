//! The manual is true: its manifests are accepted and compile, and its tables are complete.

use std::{fs, path::Path};

use redrive::api::Reason;
use serde_json::{Value, json};

use crate::harness::*;

/// The text of each file in a folder of the repository.
fn files(folder: &str) -> Vec<String> {
    let paths =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.is_file() && path.extension().is_none_or(|ending| ending != "png"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

fn manual() -> String {
    files("docs").concat() + include_str!("../../README.md")
}

pub fn manifests() -> Vec<Value> {
    let manual = manual();
    let blocks = manual.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned());
    blocks
        .chain(files("examples"))
        .chain(files("examples/packs"))
        .chain(files("examples/workloads"))
        .flat_map(|text| serde_saphyr::from_multiple::<Value>(&text).unwrap())
        .collect()
}

#[tokio::test]
async fn every_manifest_is_accepted_and_all_steps_compile() {
    let manifests = manifests();
    assert!(manifests.len() > 5);
    let (accepting, compiling) = (World::new().await, World::new().await);
    let _operator = compiling.operator(&[]).await;
    for (number, mut manifest) in manifests.into_iter().enumerate() {
        let name = format!("manifest-{number}");
        manifest["metadata"] = json!({"name": name});
        accepting.try_apply(manifest.clone()).await.unwrap_or_else(|refusal| panic!("{refusal} in {manifest:#}"));
        if manifest["kind"] == "ExecutionTemplate" {
            if let Some(schedule) = manifest["spec"].get_mut("schedule") {
                schedule["suspend"] = true.into();
            }
            compiling.try_apply(manifest).await.unwrap();
            let status = crate::templates::checked(&compiling, &name).await;
            assert_eq!(status.reason, None, "{}", status.message);
            continue;
        }
        if manifest["kind"] != "Execution" || manifest["spec"]["steps"].is_null() {
            continue;
        }
        // Their hosts are not ours to look up, so the copy that an operator sees starts nothing.
        let steps = manifest["spec"]["steps"].as_array_mut().unwrap();
        steps.iter_mut().filter(|step| step["needs"].is_null()).for_each(|step| step["needs"] = json!(["never"]));
        steps.push(json!({"name": "never", "sleep": "1d"}));
        compiling.try_apply(manifest).await.unwrap();
        let status = compiling.history.first(&name, |status| status.phase.is_some()).await;
        assert_eq!(status.reason, Some(Reason::Sleeping), "{}", status.standing.message);
    }
}

#[test]
fn every_reason_and_every_flag_is_in_the_manual() {
    let manual = manual();
    for crd in redrive::api::crds() {
        let schema = json!(crd.spec.versions[0].schema);
        let reasons = schema["openAPIV3Schema"]["properties"]["status"]["properties"]["reason"]["enum"].as_array();
        for reason in reasons.into_iter().flatten().filter_map(Value::as_str) {
            assert!(manual.contains(&format!("`{reason}`")), "{reason}");
        }
    }
    let help = std::process::Command::new(env!("CARGO_BIN_EXE_redrive")).args(["operator", "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    for flag in help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(manual.contains(&format!("`{flag}`")), "{flag}");
    }
}
