//! `redrive reload`: asks a trigger to load packs again. The request is an annotation on the PackReconcile, so the command
//! needs no access to the database. The operator removes it once the packs are marked in the ledger.

use std::process::ExitCode;

use kube::api::Patch;
use serde_json::json;

use super::{
    access::ClusterFlags,
    error::CliError,
    listing::{ObjectName, Since},
    output::{self, OutputFlags},
};
use crate::{
    actions::patch_params,
    api::{PackReconcile, ReloadRequest, marks},
    view::clean,
};

/// The arguments of `redrive reload`.
#[derive(clap::Args)]
#[group(skip)]
pub struct ReloadArgs {
    /// The PackReconcile
    #[arg(value_parser = ObjectName::of_pack_reconcile)]
    name: String,
    /// Only keys that begin with this, from the top of the bucket
    #[arg(long, allow_hyphen_values = true)]
    prefix: Option<String>,
    /// Only packs whose last run has failed or was cancelled
    #[arg(long)]
    failed: bool,
    /// Only packs last modified since this time, such as 2026-03-01T00:00:00Z, or within this time, such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<Since>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    access: ClusterFlags,
}

/// Why no reload is asked for.
#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("packreconcile/{0} has no spec.trigger, so it loads nothing")]
    NoTrigger(String),
    #[error("--prefix {given:?} matches no pack: it must begin as spec.source.prefix does, with {source_prefix:?}")]
    PrefixOutside { given: String, source_prefix: String },
}

pub async fn run(
    ReloadArgs { name, prefix, failed, since, output, access }: ReloadArgs,
    outer: ClusterFlags,
) -> Result<ExitCode, CliError> {
    let cluster = access.connect(outer).await?;
    let api = cluster.api::<PackReconcile>();
    let object = api.get(&name).await.map_err(|error| cluster.explain(error))?;
    if object.spec.trigger.is_none() {
        return Err(ReloadError::NoTrigger(name).into());
    }
    let (prefix, source_prefix) = (prefix.unwrap_or_default(), object.spec.source.prefix);
    if !prefix.starts_with(&source_prefix) && !source_prefix.starts_with(&prefix) {
        return Err(ReloadError::PrefixOutside { given: prefix, source_prefix }.into());
    }

    let request = ReloadRequest { prefix, failed, since: since.map(|since| since.moment) };
    let annotation = format!("{}{:016x}", marks::RELOAD, getrandom::u64().map_err(CliError::Random)?);
    let metadata = json!({"uid": object.metadata.uid, "annotations": {&annotation: serde_json::to_string(&request)?}});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    api.patch_metadata(&name, &patch_params(), &patch).await.map_err(|error| cluster.explain(error))?;
    if output.is_json() {
        output::print_json(&json!({"name": name, "annotation": annotation, "request": request}))?;
    } else {
        output::print(&format!("packreconcile/{name}: reload requested"))?;
    }
    if let Some(reason) = object.status.and_then(|status| status.trigger.filter(|trigger| trigger.reason.is_some())) {
        output::warn(&format!("its trigger is paused, so the loads wait: {}", clean(&reason.message)));
    }
    Ok(ExitCode::SUCCESS)
}
