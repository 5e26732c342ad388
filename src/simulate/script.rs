//! Hands out a case's scripted results and Secrets, and notes which of them have been used.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    TestCase,
    case::{ScriptedResult, check_script},
    path::WorkPath,
};
use crate::{
    api::Reason,
    engine::{Cause, InvalidSpec},
};

/// How far a run has come in the scripts of its case.
pub struct Scripts<'a> {
    case: &'a TestCase,
    /// How many results each step or item has had. Items go through a script apart, so their order does not matter.
    taken: BTreeMap<WorkPath, usize>,
    /// How many results of each script were used, by the step or item that came furthest.
    used_scripts: BTreeMap<&'a WorkPath, usize>,
    used_secrets: BTreeSet<String>,
}

impl<'a> Scripts<'a> {
    pub fn new(case: &'a TestCase) -> Self {
        Self { case, taken: BTreeMap::new(), used_scripts: BTreeMap::new(), used_secrets: BTreeSet::new() }
    }

    /// Of the scripts that name this step or item, the one with the most indexes.
    fn script(&self, path: &WorkPath) -> Option<(&'a WorkPath, &'a Vec<ScriptedResult>)> {
        let case = self.case;
        case.steps.iter().filter(|(name, _)| name.covers(path)).max_by_key(|(name, _)| name.indexes())
    }

    pub fn has_script(&self, path: &WorkPath) -> bool {
        self.script(path).is_some()
    }

    /// The next result of a step or an item of this kind, and the field of the case that it is written in.
    pub fn take(&mut self, path: &WorkPath, kind: &str) -> Result<(&'a ScriptedResult, String), InvalidSpec> {
        let Some((name, results)) = self.script(path) else {
            let example = match kind {
                "job" | "run" => "output: done",
                "sql" => "rows: []",
                _ => "status: 200",
            };
            let problem = format!("the {kind} step {path} is run, and has no script; add \"{path}\": [{{{example}}}]");
            return Err(InvalidSpec::new("steps", problem));
        };
        check_script(name, results, kind)?;
        let taken = self.taken.entry(path.clone()).or_default();
        let at = (*taken).min(results.len() - 1);
        *taken += 1;
        let used = self.used_scripts.entry(name).or_default();
        *used = (*used).max(at + 1);
        Ok((&results[at], format!("steps.{name}[{at}]")))
    }

    /// The data that the case gives a Secret, if it lists that. The error blocks the step.
    pub fn secret(&mut self, name: &str) -> Result<Option<&'a BTreeMap<String, String>>, Cause> {
        self.used_secrets.insert(name.to_owned());
        let case = self.case;
        let absent = || Cause::new(Reason::SecretMissing, format!("Secret {name:?} does not exist in this namespace"));
        case.secrets.get(name).map(|data| data.as_ref().ok_or_else(absent)).transpose()
    }

    /// A Secret that the case does not list has every key.
    pub fn secret_value(&mut self, name: &str, key: &str) -> Result<String, Cause> {
        let Some(data) = self.secret(name)? else { return Ok(format!("secret-{name}-{key}")) };
        let no_key = || Cause::new(Reason::SecretMissing, format!("Secret {name:?} has no key {key:?}"));
        data.get(key).map(|value| value.trim().to_owned()).ok_or_else(no_key)
    }

    /// The URL in a database's Secret, under either of the keys that the operator reads.
    pub fn database_url(&mut self, name: &str) -> Result<String, Cause> {
        self.secret_value(name, "uri").or_else(|_| self.secret_value(name, "url"))
    }

    /// What the case has and the run has not used. Such a case does not test what its author believes.
    pub fn unused(&self) -> Vec<InvalidSpec> {
        let scripts = self.case.steps.iter().filter_map(|(name, results)| match self.used_scripts.get(name).copied() {
            None => Some(InvalidSpec::new(
                &format!("steps.{name}"),
                "this script was never used; remove it if that is right",
            )),
            Some(used) if used < results.len() => {
                let problem = "the script was not used from this result on; shorten it if that is right";
                Some(InvalidSpec::new(&format!("steps.{name}[{used}]"), problem))
            }
            Some(_) => None,
        });
        let secrets = self.case.secrets.keys().filter(|name| !self.used_secrets.contains(*name));
        let secrets = secrets.map(|name| InvalidSpec::new(&format!("secrets.{name}"), "no step has read this Secret"));
        scripts.chain(secrets).collect()
    }
}
