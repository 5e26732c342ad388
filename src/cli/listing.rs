//! Finds Executions and PackReconciles, a page at a time, and keeps only the few fields that a list needs.

use std::str::FromStr;

use jiff::Timestamp;
use kube::{
    Resource,
    api::{GetParams, ListParams},
    core::{ListMeta, Request},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    access::{self, Session},
    output::{self, Error},
};
use crate::api::{Budget, Execution, PackReason, PackReconcile, Reason, text};

/// A page is held whole, and one object may take a megabyte.
const PAGE: u32 = 250;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Execution,
    PackReconcile,
}

impl Kind {
    pub const BOTH: &[Self] = &[Self::Execution, Self::PackReconcile];

    pub fn word(self) -> &'static str {
        if self == Self::Execution { "execution" } else { "packreconcile" }
    }

    pub fn request(self, namespace: Option<&str>) -> Request {
        let path = if self == Self::Execution { Execution::url_path } else { PackReconcile::url_path };
        Request::new(path(&(), namespace))
    }

    pub async fn get<T: DeserializeOwned>(self, session: &Session, namespace: &str, name: &str) -> kube::Result<T> {
        let request = self.request(Some(namespace)).get(name, &GetParams::default());
        session.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }
}

/// `NAME`, or `KIND/NAME`.
#[derive(Clone)]
pub struct Name {
    kind: Option<Kind>,
    name: String,
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((kind, name)) = text.split_once('/') else {
            return Ok(Self { kind: None, name: access::name(text)? });
        };
        let word = kind.to_lowercase();
        let word = word.trim_end_matches(".redrive.dev").trim_end_matches('s');
        let kind =
            Kind::BOTH.iter().find(|kind| kind.word() == word).ok_or("the kind must be execution or packreconcile")?;
        Ok(Self { kind: Some(*kind), name: access::name(name)? })
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// For a command that takes no other kind.
    pub fn of_execution(text: &str) -> Result<String, String> {
        let Self { kind, name } = text.parse()?;
        if kind == Some(Kind::PackReconcile) { Err("this is for Executions only".to_owned()) } else { Ok(name) }
    }

    /// A bare name is an Execution's, and failing that a PackReconcile's.
    pub async fn get<T: DeserializeOwned>(&self, session: &Session) -> Result<T, Error> {
        let get = |kind: Kind| kind.get(session, &session.namespace, &self.name);
        let found = match get(self.kind.unwrap_or_default()).await {
            Err(error) if self.kind.is_none() && access::is_absent(&error) => {
                get(Kind::PackReconcile).await.or(Err(error))
            }
            found => found,
        };
        found.map_err(|error| session.explain(error))
    }
}

#[derive(Deserialize)]
pub struct Row {
    pub kind: Kind,
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(default)]
    pub annotations: Annotations,
}

#[derive(Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "redrive.dev/rerunAs")]
    pub rerun_as: Option<String>,
}

#[derive(Deserialize)]
pub struct Spec {
    #[serde(default)]
    pub suspend: bool,
    #[serde(default)]
    pub cancel: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub reason: String,
    pub step: String,
    pub message: String,
    pub budget: Budget,
    pub tombstoned_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub trigger: Option<Box<Self>>,
}

impl Row {
    /// Whether it is blocked, tombstoned or unreadable, or owes a pass that has failed.
    pub fn is_stuck(&self) -> bool {
        let Status { phase, reason, .. } = &self.status;
        match self.kind {
            Kind::Execution => phase == "Blocked" || phase == "Tombstoned" || reason == crate::runtime::UNDECODABLE,
            Kind::PackReconcile => phase != "Suspended" && !reason.is_empty(),
        }
    }

    /// Takes the cause of a trigger that has paused by itself for the object's own, if that has none.
    fn with_trigger(mut self) -> Self {
        let trigger = self.status.trigger.take().filter(|trigger| trigger.reason != "Suspended");
        if let Some(trigger) = trigger.filter(|_| self.status.reason.is_empty()) {
            (self.status.reason, self.status.message) = (trigger.reason, trigger.message);
        }
        self
    }
}

#[derive(clap::Args)]
pub struct Selection {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as team=shop
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = labels)]
    pub selector: Option<String>,
    /// Only objects with this reason in their status, such as ChainGap
    #[arg(long, value_parser = reason)]
    pub reason: Option<&'static str>,
    /// Only Executions that stand at this step
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
}

/// An unset variable in a script must not select everything.
fn labels(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty, and would select everything") } else { Ok(text.to_owned()) }
}

fn reason(text: &str) -> Result<&'static str, String> {
    let mut known = Reason::WORDS.iter().chain(PackReason::WORDS).copied();
    let meant = text::did_you_mean(text, known.clone());
    let cure = if meant.is_empty() { "; see the REASON column of redrive stuck" } else { &meant };
    known.find(|word| word.eq_ignore_ascii_case(text)).ok_or_else(|| format!("there is no such reason{cure}"))
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Row>,
}

impl Selection {
    pub fn namespace<'a>(&self, session: &'a Session) -> Option<&'a str> {
        Some(session.namespace.as_str()).filter(|_| !self.all_namespaces)
    }

    pub fn is_narrowed(&self) -> bool {
        self.selector.is_some() || self.reason.is_some() || self.step.is_some()
    }

    /// Whether its status is as wanted. The API server judges its labels.
    pub fn fits(&self, Row { status, .. }: &Row) -> bool {
        self.reason.is_none_or(|reason| status.reason == reason)
            && self.step.as_ref().is_none_or(|step| status.step == *step)
    }

    /// Gives each selected object that has not succeeded to `visit`.
    pub async fn each(&self, session: &Session, kinds: &[Kind], mut visit: impl FnMut(Row)) -> Result<(), Error> {
        for &kind in kinds {
            match self.each_of(session, kind, &mut visit).await {
                // Many who work with Executions have no need to read the other kind.
                Err(kube::Error::Api(status)) if status.code == 403 && kind != kinds[0] => {
                    output::warn(&status.message)
                }
                listed => listed.map_err(|error| session.explain(error))?,
            }
        }
        Ok(())
    }

    async fn each_of(&self, session: &Session, kind: Kind, visit: &mut impl FnMut(Row)) -> kube::Result<()> {
        let mut params = ListParams::default().limit(PAGE).fields("status.phase!=Succeeded");
        params.label_selector = self.selector.clone();
        loop {
            let request = kind.request(self.namespace(session)).list(&params).map_err(kube::Error::BuildRequest)?;
            let page: Page = session.client.request(request).await?;
            page.items.into_iter().map(Row::with_trigger).filter(|row| self.fits(row)).for_each(&mut *visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}
