//! Records each call that the engine asks for, and answers it from the case's scripts.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;

use super::{CallRecord, CaseRun};
use crate::{
    api::{Duration, Execution, Reason},
    engine::{self, Cause, Effect, InFlightCall, InvalidSpec, Outcome, OutgoingCall},
    simulate::{
        answers::{self, ScriptedObject},
        resource, sql,
    },
};

impl CaseRun<'_> {
    pub(super) fn make_call(
        &mut self,
        id: usize,
        OutgoingCall { key, effect, timeout }: OutgoingCall,
    ) -> Result<(), InvalidSpec> {
        let (own, workflows, now) = (&self.executions[id], self.workflows, self.now);
        let path = own.path.join(&own.execution, key);
        let attempt = key.find(own.execution.stored_steps()).map_or(0, |step| step.attempts);
        let policy = own.execution.step(key.step).policy.as_ref().and_then(|name| workflows.policy(name).ok());
        let policy = policy.map(|(spec, _)| spec);
        let record = |request, is_scripted| CallRecord { path: path.clone(), attempt, request, is_scripted };
        let send = |run: &mut Self, request: Result<engine::HttpRequest, Cause>| match request
            .and_then(|request| answers::authorize(request, policy, &mut run.scripts))
        {
            Ok(request) => {
                run.calls.push(record(answers::describe_request(&request), true));
                answers::send(request, timeout, &path, &mut run.scripts)
            }
            Err(cause) if cause.reason == Reason::SecretMissing => Ok((Duration::default(), Outcome::NotSent(cause))),
            Err(cause) => Ok((Duration::default(), Outcome::PermanentError(cause))),
        };
        let (takes, outcome) = match effect {
            Effect::Http(request) => send(self, Ok(*request))?,
            Effect::HttpWithSecrets(request) => {
                let request = answers::build(*request, &mut self.scripts);
                send(self, request)?
            }
            Effect::Resource(request) => {
                self.calls.push(record(resource::describe(&request), true));
                let mut bodies =
                    self.calls.iter().rev().filter(|call| call.path == path).map(|call| &call.request["body"]);
                let applied = bodies.find(|body| body.is_object());
                resource::send(*request, applied, timeout, &path, &mut self.scripts)?
            }
            Effect::Sql(statement) => match self.scripts.database_url(&statement.secret) {
                Ok(_) => {
                    self.calls.push(record(json!({"query": statement.text, "args": statement.args}), true));
                    sql::run(statement.dialect, timeout, &path, &mut self.scripts)?
                }
                Err(cause) => (Duration::default(), Outcome::NotSent(cause)),
            },
            Effect::Job(manifest) => {
                self.calls.push(record(answers::describe_job(&manifest), true));
                let name = manifest["metadata"]["name"].as_str().unwrap_or_default().to_owned();
                let (result, _) = self.scripts.take(&path, "job")?;
                self.executions[id]
                    .objects
                    .insert(key, ScriptedObject { name, is_child: false, result, created_at: now });
                (Duration::default(), Outcome::Created)
            }
            Effect::Child(child) => {
                let is_scripted = self.scripts.has_script(&path);
                let request = json!({"template": child.spec.template, "params": child.spec.params});
                self.calls.push(record(request, is_scripted));
                // A scripted child does not need its template, so that may be missing.
                if let Ok(loaded) = workflows.with_template(Execution::clone(&child)) {
                    // A child that really runs checks its params itself, and a case may expect it to fail.
                    let unfit = engine::params::check(&loaded).err().filter(|_| is_scripted).map(|cause| cause.message);
                    if let Some(problem) = unfit.or_else(|| engine::mentions::misspelt_param(&loaded)) {
                        return Err(InvalidSpec::new(&format!("steps.{path}"), problem));
                    }
                }
                if is_scripted {
                    let (result, _) = self.scripts.take(&path, "run")?;
                    let object = ScriptedObject { name: child.name_any(), is_child: true, result, created_at: now };
                    self.executions[id].objects.insert(key, object);
                } else {
                    let child = self.start_child(id, &path, *child)?;
                    self.executions[id].children.insert(key, child);
                }
                (Duration::default(), Outcome::Created)
            }
        };
        let call = InFlightCall { sent_at: now, outcome: Some(Arc::new(outcome)) };
        self.executions[id].calls.insert(key, (call, takes.after(now)));
        Ok(())
    }
}
