//! The operator's binary against real servers. Run these through `make test` or `hack/with-servers`.

mod harness;

mod api_connection;
mod bad_input;
mod budget_guards;
mod callbacks;
mod calls;
mod chart;
mod cli;
mod contact_sync;
mod cost;
mod crds;
mod docs;
mod egress;
mod events_route;
mod failover;
mod fairness;
mod for_each;
mod healing;
mod jobs;
mod lifecycle;
mod limits;
mod memory;
mod metrics;
mod packs;
mod policies;
mod releases;
mod retries;
mod schema;
mod secrets;
mod templates;
mod traces;
mod trouble;
mod tutorial;
mod undo;
mod workloads;
