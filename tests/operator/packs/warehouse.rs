//! The destination of a trigger's loads: an endpoint that remembers what it has taken.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::*;

pub struct Warehouse {
    pub endpoint: Endpoint,
    pub state: Arc<Mutex<WarehouseState>>,
    /// While this is true, requests get no answer.
    pub is_held: tokio::sync::watch::Sender<bool>,
}

#[derive(Default)]
pub struct WarehouseState {
    /// The ETag of the last successful load of each key.
    pub contents: BTreeMap<String, String>,
    /// Whether it refuses the runs that it has not met before.
    pub is_broken: bool,
    /// Each run, in the order of its first request: its template and its keys, such as `load a+b`.
    pub runs: Vec<String>,
    /// The keys that a run has called about after a later run had.
    pub overtaken: Vec<String>,
    /// By UID: each run's place in `runs`, and whether it is refused. A call that a crash repeats gets the same answer.
    verdicts: HashMap<String, (usize, bool)>,
    latest_run: HashMap<String, usize>,
}

impl WarehouseState {
    fn take(&mut self, call: &Received) -> u16 {
        let params: Value = serde_json::from_str(&call.body).unwrap();
        let packs = params["packs"].as_array().cloned().unwrap_or_else(|| vec![params["pack"].clone()]);
        let text = |pack: &Value, field: &str| pack[field].as_str().unwrap().to_owned();
        let template = call.path.split('/').nth(1).unwrap();
        let (place, is_refused) = *self.verdicts.entry(call.path.clone()).or_insert((self.runs.len(), self.is_broken));
        if place == self.runs.len() {
            self.runs
                .push(format!("{template} {}", Vec::from_iter(packs.iter().map(|pack| text(pack, "key"))).join("+")));
        }
        for pack in &packs {
            let key = text(pack, "key");
            if self.latest_run.insert(key.clone(), place) > Some(place) {
                self.overtaken.push(key.clone());
            }
            match template {
                _ if is_refused => {}
                "unload" => _ = self.contents.remove(&key),
                _ => _ = self.contents.insert(key, text(pack, "etag")),
            }
        }
        if is_refused { 422 } else { 200 }
    }
}

impl Warehouse {
    /// Creates the templates `load` and `unload`, which post their params to it.
    pub async fn of(packs: &Packs, ttl: Value) -> Self {
        let (state, is_held) =
            (Arc::new(Mutex::new(WarehouseState::default())), tokio::sync::watch::Sender::new(false));
        let endpoint = Endpoint::start({
            let (state, is_held) = (state.clone(), is_held.clone());
            move |call| {
                let (status, mut is_held) = (state.lock().take(&call), is_held.subscribe());
                async move {
                    _ = is_held.wait_for(|is_held| !is_held).await;
                    reply(status, json!({}))
                }
            }
        })
        .await;
        for name in ["load", "unload"] {
            let url = format!("{}/{name}/${{{{ execution.uid }}}}", endpoint.url);
            let step = json!({"name": "a", "http": {"url": url, "body": "${{ params }}"}});
            packs.world.template(name, &json!({"ttl": ttl, "steps": [step]}).to_string()).await;
        }
        Self { endpoint, state, is_held }
    }

    pub fn runs(&self) -> Vec<String> {
        self.state.lock().runs.clone()
    }

    /// Waits until exactly these runs have come, and no others.
    pub async fn has_had(&self, runs: &[&str]) {
        eventually_equals(Vec::from_iter(runs.iter().map(|run| run.to_string())), async || self.runs()).await;
    }

    pub fn last_params(&self) -> Value {
        serde_json::from_str(&self.endpoint.all().pop().unwrap().body).unwrap()
    }
}
